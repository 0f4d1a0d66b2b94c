"""No event is lost or reordered when the broker, the node or its disk fails."""

import logging
import random
import subprocess
import sys
import textwrap
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from full_disk import full_disk
from mosquitto import Mosquitto, Subscriber, wait_until
from mqtt_rig import EVENT, STATE, STATUS, WINDOW, ids
from scada import ALARM, HELD, change, verdict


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
            command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]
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
