"""The JSON topics, against a real mosquitto."""

import contextlib
import itertools
import json
import logging
import random
import subprocess
import sys
import textwrap
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

from full_disk import full_disk
from idlerwatch.core.messages import Finding
from idlerwatch.outputs import access, events
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.mqtt import MqttOutput
from idlerwatch.outputs.topics import NodeInfo
from mosquitto import Mosquitto, Subscriber, free_port, wait_until
from scada import ALARM, HELD, change, verdict

STATE, WINDOW, EVENT = (f"idlerwatch/pit/cv01/042/{kind}" for kind in ("state", "window", "event"))
STATUS = "idlerwatch/pit/pc1/status"
SCHEMAS = Path(__file__).parents[1] / "docs/schemas"


@pytest.fixture
def broker():
    with Mosquitto() as broker:
        yield broker


@pytest.fixture
def seen(broker):
    with Subscriber(broker, "idlerwatch/#") as seen:
        yield seen


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(url, node="pc1", site="pit", idlers=None, wait=True, **settings):
            settings = MqttSettings(url=url, **settings)
            output = MqttOutput(settings, site, node, tmp_path / node)
            if idlers:
                output.watch([("cv01", idler) for idler in idlers])
            stack.callback(output.close)
            output.start()
            wait_until(lambda: output.connected or not wait)
            return output

        yield start


def ids(seen, topic="idlerwatch/+/+/+/event"):
    """Event ids in order of arrival. Only an immediate repeat is folded away."""
    return [key for key, _ in itertools.groupby(m.json["id"] for m in seen.on(topic))]


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_topics_have_their_delivery_and_match_the_published_schemas(broker, seen, start, protocol):
    event = change(start(broker.url, protocol=protocol), **ALARM)
    for topic, qos, schema in [(STATE, 1, "state"), (WINDOW, 0, "window"), (EVENT, 1, "event")]:
        message = seen.wait_for(topic)
        assert (message.qos, message.json["fault"]) == (qos, "outer_race")
        jsonschema.validate(message.json, json.loads((SCHEMAS / f"{schema}.json").read_text()))
    assert seen.wait_for(EVENT).json["id"] == event.id
    kept = broker.retained()
    assert set(kept) == {STATE, STATUS}
    assert (kept[STATUS].payload, kept[STATUS].qos) == (b"online", 1)


def test_state_goes_on_change_and_as_a_heartbeat(broker, seen, start):
    output = start(broker.url, heartbeat_s=3600)
    output.publish(verdict(), None)
    seen.wait_for(STATE)
    output.publish(verdict(severity=5), None)
    seen.wait_for(WINDOW, lambda m: m.json["severity"] == 5)
    output.publish(verdict(**HELD), None)
    seen.wait_for(STATE, lambda m: m.json["held"] == "alarm")
    assert [m.json["condition"] for m in seen.on(STATE)] == ["ok", "unknown"]

    quick = start(broker.url, node="pc2", heartbeat_s=1, windows=False)
    wait_until(lambda: quick.publish(verdict("7"), None) or seen.on("+/+/+/7/state")[2:])
    assert not seen.on("+/+/+/7/window")


def test_a_dead_node_leaves_its_alarm_on_the_broker_but_not_its_ok(broker, seen, start):
    output = start(broker.url, heartbeat_s=1)
    change(output, "good")
    change(output, **HELD)
    state = seen.wait_for(STATE).json
    assert (state["node"], state["stale_after_s"]) == ("pc1", 3)
    seen.wait_for("+/+/+/good/state")
    output.close()
    wait_until(lambda: time.sleep(0.3) or set(broker.retained()) == {STATE, STATUS})
    assert [m.payload for m in seen.on(STATUS)] == [b"online", b"offline"]


def test_closing_sends_what_is_waiting(broker, seen, start):
    output = start(broker.url)
    seen.wait_for(STATUS)
    event = change(output, **ALARM)
    output.close()
    assert seen.wait_for(EVENT).json["id"] == event.id
    assert seen.wait_for(STATE).json["condition"] == "alarm"


def test_events_wait_on_disk_for_a_broker_and_state_is_restored(start):
    with Mosquitto(persistent=True) as broker, Subscriber(broker, persistent=True) as seen:
        broker.kill()
        first = start(broker.url, wait=False)
        sent = [change(first, str(n % 3)).id for n in range(50)]
        assert "cannot connect" in wait_until(lambda: first.status()["error"])
        first.close()
        second = start(broker.url, wait=False)
        assert second.status()["queued"] == 50
        sent.append(change(second, **ALARM).id)
        broker.start()
        wait_until(lambda: ids(seen) == sent and second.status()["queued"] == 0)
        assert seen.wait_for(STATE).json["condition"] == "alarm"


def test_a_stalled_broker_is_noticed_and_loses_nothing(broker, seen, start):
    output = start(broker.url, keepalive_s=1)
    broker.stall()
    sent = [change(output).id for _ in range(30)]
    for _ in range(5000):
        output.publish(verdict(reason="x" * 2000), None)
    wait_until(lambda: not output.connected)
    assert output.status()["queued"] == 30
    broker.resume()
    wait_until(lambda: ids(seen) == sent)
    assert len(seen.on(WINDOW)) < 5000


def test_fails_over_to_the_next_broker_with_state_and_events(broker, seen, start):
    with Mosquitto() as first:
        output = start([first.url, broker.url])
        output.publish(verdict("other", **HELD), None)
        assert output.status()["broker"] == first.url
    event = change(output, **ALARM)
    assert seen.wait_for(EVENT).json["id"] == event.id
    assert seen.wait_for("+/+/+/other/state").json["held"] == "alarm"
    assert output.status()["broker"] == broker.url


NODE = """
    import itertools, sys, time
    from pathlib import Path
    from idlerwatch.outputs.broker import MqttSettings
    from idlerwatch.outputs.mqtt import MqttOutput
    from scada import change

    output = MqttOutput(MqttSettings(url=sys.argv[1]), "pit", "pc1", Path(sys.argv[2]))
    output.start()
    for n in itertools.count():
        sys.stdout.write(change(output, str(n % 4)).id + "\\n")
        time.sleep(0.002 * (n % 8 == 0))
"""


def test_recorded_events_survive_sigkill_in_order_and_the_will_says_offline(
    broker, seen, start, tmp_path
):
    command = [sys.executable, "-uc", textwrap.dedent(NODE), broker.url, tmp_path / "pc1"]
    recorded, chance = [], random.Random(1)
    for round_ in range(4):
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent
        ) as node:
            recorded += [node.stdout.readline().strip() for _ in range(chance.randint(20, 200))]
            wait_until(lambda n=round_: len(seen.on(STATUS)) == 2 * n + 1)
            node.kill()
            recorded += node.stdout.read().split()
        wait_until(lambda: seen.on(STATUS)[-1].payload == b"offline")
    last = change(start(broker.url))
    wait_until(lambda: ids(seen)[-1] == last.id)
    arrived, known = ids(seen), set(recorded)
    assert len(arrived) == len(set(arrived))
    assert [key for key in arrived if key in known] == recorded


def test_a_clock_step_neither_delays_nor_reorders(broker, seen, start):
    output = start(broker.url)
    now = datetime.now(UTC)
    steps = [timedelta(days=days) for days in (0, -400, 400, 0)]
    sent = [change(output, time=now + step).id for step in steps]
    sent.append(change(output, time=now + steps[1], **ALARM).id)
    wait_until(lambda: ids(seen) == sent)
    seen.wait_for(STATE, lambda m: m.json["condition"] == "alarm")


def test_retries_are_logged_once_and_the_problem_ends_with_the_outage(broker, start, caplog):
    caplog.set_level(logging.INFO)
    output = start(broker.url)
    broker.kill()
    wait_until(lambda: "cannot connect" in str(output.problems()))
    time.sleep(0.8)
    broker.start()
    wait_until(lambda: output.connected)
    assert caplog.text.count("cannot connect") == 1
    assert (output.status()["error"], output.problems()) == (None, [])


def test_a_damaged_outbox_is_set_aside_and_the_alarm_goes_out(broker, seen, start, tmp_path):
    (tmp_path / "pc1").mkdir()
    (tmp_path / "pc1/outbox.sqlite").write_bytes(b"not a database" * 100)
    event = change(start(broker.url), **ALARM)
    assert seen.wait_for(EVENT).json["id"] == event.id
    assert (tmp_path / "pc1/outbox.sqlite.damaged-1").read_bytes().startswith(b"not a database")


def test_the_alarm_goes_out_on_a_full_disk(broker, seen, start):
    output = start(broker.url)
    with full_disk():
        event = change(output, **ALARM)
        assert seen.wait_for(EVENT).json["id"] == event.id
        assert seen.wait_for(STATE).json["condition"] == "alarm"
        wait_until(lambda: output.status()["queued"] == 0)
        time.sleep(0.1)
        assert output.status()["disk_error"]
    change(output)
    assert not output.status()["disk_error"]


def test_the_alarm_goes_out_when_nothing_can_be_written(broker, seen, start, tmp_path):
    (tmp_path / "pc1").write_text("a file where the data folder should be")
    output = start(broker.url)
    event = change(output, **ALARM)
    assert seen.wait_for(EVENT).json["id"] == event.id
    assert output.status()["disk_error"]


ONE_IDLER = f"topic idlerwatch/pit/cv01/042/#\ntopic {STATUS}\ntopic marker\n"
LENIENT = "allow_anonymous true\nmax_queued_messages 1000"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(access, "RETRY_REFUSED_S", 0.2)
    monkeypatch.setattr(events, "RESCAN_S", 0.1)


def keep_publishing(output, idlers, until):
    def publish():
        for idler in idlers:
            output.publish(verdict(idler, **ALARM), None)
        time.sleep(0.02)
        return until()

    return wait_until(publish)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize(("config", "connections"), [(LENIENT, 1), ("allow_anonymous true", 2)])
def test_a_refused_idler_is_named_harms_no_other_and_goes_once_allowed(start, config, connections):
    with Mosquitto(config, rules=ONE_IDLER) as broker, Subscriber(broker) as seen:
        output = start(broker.url, heartbeat_s=1)
        output.describe(NodeInfo(node="pc1"))
        refused = [change(output, "forbidden", **ALARM).id for _ in range(3)]
        event = change(output, **ALARM)
        keep_publishing(
            output, ["forbidden", "042"], lambda: broker.log().count("Denied PUBLISH") > 12
        )
        assert ids(seen) == [event.id]
        assert seen.on(WINDOW)
        assert (output.status()["queued"], output.status()["connections"]) == (3, connections)
        (problem,) = output.problems()
        assert "refuses idlerwatch/pit/cv01/forbidden/" in problem
        broker.allow("topic #\n")
        keep_publishing(output, ["forbidden"], lambda: seen.on("+/+/+/forbidden/window"))
        wait_until(lambda: ids(seen, "+/+/+/forbidden/event") == refused)
        seen.wait_for("+/+/pc1/info")
        assert not output.problems()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_refused_windows_alone_are_named_when_the_broker_hangs_up_on_them(start, protocol):
    with Mosquitto(rules=f"topic {STATE}\ntopic {EVENT}\ntopic {STATUS}\n") as broker:
        output = start(broker.url, protocol=protocol)
        keep_publishing(output, ["042"], lambda: f"refuses {WINDOW}" in str(output.problems()))
        with Subscriber(broker) as seen:
            event = change(output, **ALARM)
            assert seen.wait_for(EVENT).json["id"] == event.id
        assert output.status()["connections"] <= 3


def test_the_node_describes_itself_and_a_refusal_of_that_is_no_problem(broker, seen, start):
    info = NodeInfo(node="pc1", dashboard="http://pc1:8080", idlers=[("cv01", "042")])
    start(broker.url).describe(info)
    message = seen.wait_for("idlerwatch/pit/pc1/info")
    jsonschema.validate(message.json, json.loads((SCHEMAS / "info.json").read_text()))
    assert NodeInfo.model_validate_json(broker.retained()[message.topic].payload) == info
    with Mosquitto(LENIENT, rules=ONE_IDLER) as strict, Subscriber(strict) as there:
        output = start(strict.url)
        output.describe(info)
        wait_until(lambda: "Denied PUBLISH" in strict.log())
        change(output)
        there.wait_for(EVENT)
        assert not output.problems()


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ("retain_available false", ["retain_available"]),
        ("max_qos 0", ["max_qos"]),
        ("retain_available false\nmax_qos 0", ["retain_available", "max_qos"]),
        ("max_packet_size 1024", ["max_packet_size"]),
    ],
)
def test_an_alarm_goes_out_within_the_brokers_limits_and_they_are_named(start, limits, named):
    with Mosquitto(f"allow_anonymous true\n{limits}") as broker, Subscriber(broker) as seen:
        output = start(broker.url)
        event = change(output, **ALARM, reason="It knocks. " * 100)
        assert seen.wait_for(EVENT).json["id"] == event.id
        assert seen.wait_for(STATE).json["alarm"]
        seen.wait_for(WINDOW)
        wait_until(lambda: output.status()["queued"] == 0)
        assert all(name in text for name, text in zip(named, output.problems(), strict=True))
        assert output.status()["connections"] == 1


@pytest.mark.parametrize(
    ("limit", "named"), [("max_packet_size 300", "allows 300"), ("message_size_limit 300", "size")]
)
def test_an_event_that_cannot_fit_waits_and_the_limit_is_named(start, limit, named):
    with Mosquitto(f"allow_anonymous true\n{limit}") as broker:
        output = start(broker.url)
        change(output, **ALARM)
        wait_until(lambda: any(named in p and "/042/" in p for p in output.problems()))
        assert output.status()["queued"] == 1


@pytest.mark.parametrize(
    "fact",
    [
        {"roller": "centre"},
        {"position_m": 43.5},
        {"trend": "growing"},
        {"plc": "stale"},
        {"learning": True},
        {"notice": "The rollers turn as at 3.1 m/s, not 4.0."},
        {"findings": [Finding(fault="cage", condition="watch")] * 2},
    ],
)
def test_the_retained_state_follows_every_fact_at_once(broker, seen, start, fact):
    output = start(broker.url, heartbeat_s=3600)
    output.publish(verdict(**ALARM), None)
    seen.wait_for(STATE)
    output.publish(new := verdict(**ALARM | fact), None)
    wanted = new.model_dump(mode="json").items()
    seen.wait_for(STATE, lambda m: wanted <= m.json.items())


def alarmed_and_stopped(start, seen, url, **options):
    output = start(url, idlers=["042"], **options)
    output.describe(NodeInfo(node="pc1"))
    change(output, **ALARM)
    seen.wait_for(STATE)
    seen.wait_for("+/+/+/info")
    output.close()


WRITE_ONLY = "user pc1\ntopic write idlerwatch/#\nuser scada\ntopic #\n"


@pytest.mark.parametrize("renamed", [{"idlers": ["43"]}, {"idlers": ["042"], "site": "quarry"}])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_alarm_is_not_left_behind_by_a_renaming_while_stopped(start, renamed, protocol):
    scada, login = ("scada", ""), {"username": "pc1", "protocol": protocol}
    with Mosquitto(rules=WRITE_ONLY) as broker, Subscriber(broker, login=scada) as seen:
        alarmed_and_stopped(start, seen, broker.url, **login)
        start(broker.url, **login, **renamed)
        last = seen.wait_for(STATE, lambda m: not m.json["alarm"]).json
        assert (last["condition"], last["held"]) == ("unknown", None)
        if "site" in renamed:
            wait_until(
                lambda: not {STATUS, "idlerwatch/pit/pc1/info"} & set(broker.retained(scada))
            )


@pytest.mark.parametrize("memory", [b"", b"\xff garbage"])
def test_without_its_file_a_node_finds_its_old_alarms_on_the_broker(
    broker, seen, start, tmp_path, memory
):
    alarmed_and_stopped(start, seen, broker.url)
    (tmp_path / "pc1/retained.json").write_bytes(memory)
    start(broker.url, idlers=["43"])
    seen.wait_for(STATE, lambda m: not m.json["alarm"])


def test_an_idler_that_moved_to_another_node_keeps_its_alarm(broker, seen, start):
    alarmed_and_stopped(start, seen, broker.url)
    change(start(broker.url, node="pc2", idlers=["042"]), **ALARM)
    seen.wait_for(STATE, lambda m: m.json["node"] == "pc2")
    change(start(broker.url, idlers=["43"]), "43")
    seen.wait_for("+/+/+/43/window")
    assert broker.retained()[STATE].json["alarm"]


def test_an_old_alarm_is_cleared_on_a_broker_that_was_down_at_the_time(start):
    with Mosquitto(persistent=True) as first, Mosquitto() as second, Subscriber(first) as seen:
        urls = [first.url, second.url]
        alarmed_and_stopped(start, seen, urls)
        first.process.terminate()
        first.process.wait()
        start(urls, idlers=["43"]).close()
        first.start()
        assert first.retained()[STATE].json["alarm"]
        start(urls, idlers=["43"])
        wait_until(lambda: not first.retained()[STATE].json["alarm"])


def test_two_nodes_share_a_broker_and_fail_apart(broker, seen, start):
    one, two = start(broker.url), start(broker.url, node="pc2")
    sent = {
        name: [change(node, name).id for _ in range(20)] for name, node in [("a", one), ("b", two)]
    }
    wait_until(lambda: all(ids(seen, f"+/+/+/{name}/event") == sent[name] for name in sent))
    one.close()
    seen.wait_for(STATUS, lambda m: m.payload == b"offline")
    kept = broker.retained()
    nodes = {name: kept[f"idlerwatch/pit/cv01/{name}/state"].json["node"] for name in sent}
    status = {name: kept[f"idlerwatch/pit/{node}/status"].payload for name, node in nodes.items()}
    assert status == {"a": b"offline", "b": b"online"}
    assert two.status()["connections"] == 1


AMQTT = """
    import asyncio, sys
    from amqtt.broker import Broker

    async def serve():
        listeners = {"default": {"type": "tcp", "bind": f"127.0.0.1:{sys.argv[1]}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        await Broker({"listeners": listeners, "plugins": plugins}).start()
        print("ready", flush=True)
        await asyncio.Event().wait()

    asyncio.run(serve())
"""


def test_falls_back_to_3_1_1_for_a_broker_without_5(start):
    port = free_port()
    old = SimpleNamespace(port=port, url=f"mqtt://127.0.0.1:{port}")
    command = [sys.executable, "-c", textwrap.dedent(AMQTT), str(old.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as amqtt:
        try:
            assert amqtt.stdout.readline() == b"ready\n"
            with Subscriber(old) as seen:
                event = change(start(old.url), **ALARM)
                assert seen.wait_for(EVENT).json["id"] == event.id
        finally:
            amqtt.kill()
