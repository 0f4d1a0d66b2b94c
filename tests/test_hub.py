"""The real hub on mosquitto: with two real daemons, and with the messages of release 0.1."""

import io
import json
import urllib.error
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect

from browser import PHONE, chromium, fits, new_page
from hub_rig import Hub
from idlerwatch.service.config import load_config
from idlerwatch.simulation.belt import SimulatedBelt
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import GEOMETRY, Daemon, idlerwatch, write_wav

OLD_EVENTS = json.loads((Path(__file__).parent / "version_1/expected.json").read_text())["outbox"]
STRETCHES = {"pc1": {5: 0, 6: 60}, "pc2": {7: 66, 8: 126}}
"""Each PC's idlers, and their positions in metres."""
FAULT_M, FAULT_DB = 63, 12


def write_register(path, only_node=None):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["North pit, overland conveyor"])
    sheet.append(["Node", "Conveyor", "Name", "Position (m)", "Asset", "File", "Channel", "Owner"])
    for node, idlers in STRETCHES.items():
        for channel, (number, position_m) in enumerate(idlers.items(), 1):
            row = [number, position_m, f"IDL-{number}", f"{node}.wav", channel, "day shift"]
            sheet.append([only_node or node, "cv01", *row])
            sheet.cell(sheet.max_row, 3).number_format = "000"
    book.save(path)


def write_pc(folder, node, broker):
    (folder / node).mkdir()
    (folder / node / "site.toml").write_text(
        f'site = "pit"\nnode = "{node}"\ndata_dir = "data"\nregister = "../idlers.xlsx"\n'
        f'[mqtt]\nurl = "{broker.url}"\nheartbeat_s = 2\n[web]\nlisten = "127.0.0.1:0"\n'
        f'[[conveyor]]\nname = "cv01"\nframe_spacing_m = 1.5\n{GEOMETRY}\n'
    )
    return folder / node / "site.toml"


def write_plant(folder, broker):
    """One belt, with a loud fault between the two PCs' stretches. Gives each PC's site file."""
    write_register(folder / "idlers.xlsx", only_node="all")
    belt = SimulatedBelt(load_config(write_pc(folder, "all", broker)).conveyor[0].layout(), seed=1)
    belt.fail("A32", FAULT_M, level_db=FAULT_DB)
    channels = np.concatenate([belt.second() for _ in range(40)], axis=1)
    write_wav(folder / "pc1.wav", *channels[:2])
    write_wav(folder / "pc2.wav", *channels[2:])
    write_register(folder / "idlers.xlsx")
    return [write_pc(folder, node, broker) for node in STRETCHES]


def test_a_fault_is_followed_from_the_overview_to_the_planner_past_a_dead_pc(tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto())
        hub = stack.enter_context(Hub(tmp_path / "hub", broker))
        pcs = [stack.enter_context(Daemon(each)) for each in write_plant(tmp_path, broker)]

        def reporter():
            """The one idler that the hub gives the fault to, once both PCs report it."""
            own = [
                [v for v in pc.idlers().values() if v["fault"] and not v["source"]] for pc in pcs
            ]
            found = [v for v in hub.idlers().values() if v["fault"] and not v["source"]]
            return all(own) and len(found) == 1 and found[0]["alarm"] and found[0]

        failing = wait_until(reporter, 120, "one alarm on the hub")
        name, dead = failing["idler"], pcs[list(STRETCHES).index(failing["node"])]
        assert (name, failing["fault"]) in [("006", "outer_race"), ("007", "outer_race")]
        page = stack.enter_context(new_page(stack.enter_context(chromium())))
        page.goto(hub.url)
        expect(page.locator(".idler")).to_have_count(4)
        expect(row := page.locator("#work .row")).to_have_count(1)
        expect(row).to_contain_text(name)

        dead_url = dead.status()["dashboard"]
        dead.kill()
        hub.wait_for(name, condition="unknown", held="alarm")
        for idler in hub.idlers().values():
            assert (idler["condition"] == "unknown") == (idler["node"] == failing["node"])
        expect(page.locator("body")).to_contain_text(f"{failing['node']} is offline")
        page.locator("#work a", has_text=name).first.click()
        expect(page.locator(f'a[href^="{dead_url}"]').first).to_be_visible()

        def planned():
            book = openpyxl.load_workbook(io.BytesIO(hub.fetch("/export/planner.xlsx")))
            rows = [set(map(str, row)) for row in book.active.values]
            return [row for row in rows if any(cell.startswith("IDL-") for cell in row)]

        wait_until(lambda: [row for row in planned() if name in row] == planned() != [])
        assert [failing["asset"] in row for row in planned()] == [True]
        page.get_by_role("link", name="Planner").click()
        expect(row := page.locator("#planner tbody tr")).to_have_count(1)
        expect(row).to_contain_text(failing["asset"])
        page.set_viewport_size(PHONE)
        assert fits(page)


class OldPc:
    """Publishes what release 0.1 does: no list of idlers, no positions and no findings."""

    def __init__(self, client):
        self.client = client
        client.publish("idlerwatch/pit/pc/status", "online", retain=True)

    def report(self, event):
        topic = f"idlerwatch/pit/cv01/{event['idler']}"
        state = {key: value for key, value in event.items() if key not in ("id", "previous")}
        state |= {"node": "pc", "stale_after_s": 600}
        self.client.publish(f"{topic}/event", json.dumps(event))
        self.client.publish(f"{topic}/state", json.dumps(state), retain=True)


def logged(hub):
    return [row["id"] for row in reversed(hub.table("/export/events.csv"))]


def test_events_sent_while_the_hub_was_down_arrive_once(tmp_path):
    first, second, *later = OLD_EVENTS
    with Mosquitto() as broker, Subscriber(broker) as client:
        pc = OldPc(client)
        with Hub(tmp_path, broker) as hub:
            wait_until(lambda: "hub-events 1 idlerwatch/pit/+/+/event" in broker.log())
            pc.report(first)
            pc.report(second)
            wait_until(lambda: len(logged(hub)) == 2)
        for event in (second, *later, later[-1]):
            pc.report(event)
        with hub:
            hub.wait_for("005", condition="alarm")
            wait_until(lambda: later[-1]["id"] in logged(hub))
            assert logged(hub) == [event["id"] for event in OLD_EVENTS]
            assert hub.table("/export/work-list.csv")[0]["idler"] == "005"
            assert b'idlerwatch_condition{condition="alarm"' in hub.fetch("/metrics")
            assert hub.stop() == 0

        broker.restart()  # it forgets everything, and the PC does not come back
        with hub:
            hub.wait_for("005", condition="unknown", held="alarm", reason="Its PC, pc, is offline.")
            hub.wait_for("006", condition="unknown", held=None)
            status = idlerwatch("status", "--config", hub.config).stdout
            assert "PROBLEM: pc is offline, so its 2 idler(s) are unknown." in status


def test_bad_messages_and_a_lost_broker_are_reported(tmp_path):
    with Mosquitto() as broker, Subscriber(broker) as client, Hub(tmp_path, broker) as hub:
        assert "accepts the hub's login" in idlerwatch("check", "--config", hub.config).stdout
        forged = json.dumps(OLD_EVENTS[-1] | {"idler": "006", "node": "pc", "stale_after_s": 600})
        bad = {"pc/info": b"\xff", "cv01/x/event": "{}", "cv02/y/state": forged}
        for topic, payload in bad.items():
            client.publish(f"idlerwatch/pit/{topic}", payload, retain=True)
        OldPc(client).report(OLD_EVENTS[0])
        hub.wait_for("005", condition="ok")
        assert list(hub.idlers()) == ["005"]
        wait_until(lambda: any("cannot be read" in each for each in hub.status()["problems"]))
        broker.kill()
        hub.wait_for("005", condition="unknown", reason="The hub is not connected to the broker.")
        assert "onnection" in idlerwatch("check", "--config", hub.config).stderr


def test_a_reload_takes_up_a_new_password_and_refuses_a_bad_one(tmp_path):
    (password := tmp_path / "password").write_text("the first password")
    with Mosquitto() as broker, Hub(tmp_path, broker, 'password_file = "password"') as hub:
        password.write_text("the second password")
        assert hub.reload()
        password.write_text("short")
        assert not hub.reload()
        assert hub.fetch("/export/work-list.csv", "the second password")
        for wrong in (None, "the first password"):
            with pytest.raises(urllib.error.HTTPError, match="401"):
                hub.fetch("/export/work-list.csv", wrong)
