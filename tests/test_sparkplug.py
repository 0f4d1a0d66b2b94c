"""The edge-node rules of Sparkplug B 3.0, against a real mosquitto and an independent reader.

The host audits every message of every test. Rules about whole sessions are named here, in brackets.
"""

import contextlib
import re
import time
from pathlib import Path
from typing import get_args

import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import BaselineOpinion, Condition, CrossCheckOpinion, ModelOpinion
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.outputs.mqtt import MqttSettings
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings, tags
from idlerwatch.storage.outbox import Outbox
from mosquitto import Mosquitto, Subscriber, wait_until
from scada import ALARM, HELD, change, verdict
from sparkplug_host import Host, Reader

IDLERS = [("cv01", "042"), ("cv01", "043")]


@pytest.fixture(scope="module")
def reader():
    reader = Reader()
    with reader.node:
        yield reader


@pytest.fixture
def broker():
    with Mosquitto() as broker:
        yield broker


@pytest.fixture
def host(broker, reader):
    with Host(broker, reader) as host:
        yield host


@pytest.fixture
def start(host, broker, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(first=None, mqtt=None, **settings):
            """Start a node whose idlers have each given a verdict."""
            mqtt = MqttSettings(**{"url": broker.url} | (mqtt or {}))
            output = SparkplugOutput(
                SparkplugSettings(**settings), mqtt, "pit", "pc1", tmp_path, IDLERS
            )
            stack.callback(output.close)
            output.start()
            output.publish(verdict("042", **first or {}), None)
            output.publish(verdict("043"), None)
            return output

        yield start


def kinds(host):
    return [said.kind for said in host.said()]


@pytest.mark.parametrize(("protocol", "level"), [("5", 5), ("3.1.1", 2)])
def test_a_session_from_connect_to_disconnect(broker, host, start, protocol, level):
    output = start(mqtt={"protocol": protocol})
    host.hear("DBIRTH", 2)
    assert output.connected
    output.close()
    death = host.hear("NDEATH")
    assert kinds(host)[:4] == ["NBIRTH", "DBIRTH", "DBIRTH", "NDEATH"]  # [payloads-dbirth-order]
    assert [said.device for said in host.said("DBIRTH")] == ["cv01_042", "cv01_043"]
    # [topics-nbirth-bdseq-increment] [payloads-ndeath-bdseq]
    assert host.hear("NBIRTH").values["bdSeq"] == death.values["bdSeq"] == 0
    node = "idlerwatch-sparkplug:pit:pc1"
    wait_until(lambda: f"DISCONNECT from {node}" in broker.log())
    in_order = [
        rf"as {node} \(p{level}, c1,",  # [principles-persistence-clean-session-*]
        r"Will message specified \(\d+ bytes\) \(r0, q1\)",  # [payloads-ndeath-will-message*]
        r"spBv1.0/pit/NDEATH/pc1",
        r"spBv1.0/pit/NCMD/pc1 \(QoS 1\)",  # [message-flow-edge-node-ncmd-subscribe]
        rf"PUBLISH from {node} .*?NBIRTH",
        rf"PUBLISH from {node} .*?NDEATH",  # [payloads-ndeath-will-message-publisher]
        rf"DISCONNECT from {node}",
    ]
    assert re.search(r"[\s\S]*".join(in_order), broker.log())
    assert not re.search(rf"PUBLISH from {node} \(d0, q., r1", broker.log())  # [payloads-*-retain]
    if protocol == "5":  # [payloads-ndeath-will-message-publisher-disconnect-mqtt50]
        assert host.hear("NDEATH", 2).values == death.values


def test_a_birth_carries_the_standing_alarm_and_its_evidence(host, start):
    check = CrossCheckOpinion(fault="outer_race", frequency_hz=17.6, envsi=0.41)
    model = ModelOpinion(label="A22", confidence=0.93, trusted=False)
    start(ALARM | {"cross_check": check, "model": model, "reason": "Schäden"})
    assert host.hear("DBIRTH").values == {
        "Condition": "alarm",
        "Condition Code": 4,
        "Alarm": True,
        "Watch": False,
        "Held": False,
        "Fault": "outer_race",
        "Fault Code": 1,
        "Stage": "incipient",
        "Source": "",
        "Sensor/Status": "ok",
        "Sensor/NE107": 0,
        "Reason": "Schäden",
        "Severity": 70,
        "Cross Check/ENVSI": 0.41,
        "Cross Check/Frequency Hz": 17.6,
        "Baseline/Score": None,
        "Model/Label": "A22",
        "Model/Confidence": 0.93,
        "Model/Trusted": False,
    }
    assert host.hear("NBIRTH").values["Idlers/Alarm List"] == "cv01_042"


def test_reports_by_exception_and_holds_back_drifting_figures(host, start):
    output = start(interval_s=3600)
    host.hear("DBIRTH", 2)
    change(output, "043", condition="watch")
    assert host.hear("NDATA").values == {"Idlers/Watch Count": 1}
    output.publish(verdict(severity=3), None)
    change(output, "043")
    host.hear("NDATA", 2)
    output.publish(verdict(severity=4), None)
    time.sleep(0.1)
    change(output, condition="stopped", severity=4)
    stopped = wait_until(lambda: [s for s in host.said("DDATA") if s.values.get("Severity") == 4])
    assert stopped[0].values["Condition Code"] == 1
    assert stopped[0].quality("Severity") == 500
    assert "Fault" not in stopped[0].values


def test_figures_are_sent_at_their_interval(host, start):
    output = start(interval_s=1)
    host.hear("DBIRTH", 2)
    output.publish(verdict(severity=9), None)
    wait_until(lambda: output.publish(verdict(severity=9), None) or host.said("DDATA"))
    assert host.hear("DDATA").values == {"Severity": 9}


def test_every_change_is_sent_in_order_as_seq_wraps(host, start):
    output = start()
    host.hear("DBIRTH", 2)
    sent = [change(output, condition=c).condition for c in ["stopped", "ok"] * 150]
    host.hear("DDATA", 300)
    assert [said.values["Condition"] for said in host.said("DDATA")] == sent


def test_an_event_with_a_nan_in_it_still_raises_the_alarm(host, start):
    output = start({"baseline": BaselineOpinion(score=1, deviates=False)})
    host.hear("DBIRTH", 2)
    change(output, **ALARM, baseline=BaselineOpinion(score=float("nan"), deviates=True))
    assert host.hear("DDATA").values["Alarm"] is True
    assert output.status()["connections"] == 1


def test_a_lost_microphone_is_a_death_that_leaves_the_alarm_standing(host, start):
    output = start(ALARM)
    host.hear("DBIRTH", 2)
    change(output, **HELD)
    assert host.hear("DDEATH").device == "cv01_042"  # [operational-behavior-device-ddeath]
    last = host.hear("DDATA").values
    assert (last["Held"], last["Sensor/NE107"], "Alarm" in last) == (True, 1, False)
    assert host.hear("NDATA").values == {"Idlers/Unknown Count": 1}

    host.command()
    host.hear("DDEATH", 2)
    assert kinds(host)[-4:] == ["NBIRTH", "DBIRTH", "DBIRTH", "DDEATH"]
    again = host.hear("DBIRTH", 3)
    assert (again.values["Alarm"], again.quality("Alarm")) == (True, 192)
    assert host.hear("NBIRTH", 2).values["Idlers/Alarm Count"] == 1

    change(output, **ALARM)
    assert host.hear("DBIRTH", 5).values["Held"] is False


def test_a_held_alarm_can_be_cleared_while_the_microphone_is_away(host, start):
    output = start(HELD)
    host.hear("DDEATH")
    change(output, condition="unknown", sensor="no_audio")
    host.hear("DDEATH", 2)
    birth = host.hear("DBIRTH", 3)
    assert (birth.values["Alarm"], birth.quality("Alarm")) == (False, 0)
    assert host.hear("NDATA").values["Idlers/Alarm Count"] == 0


@pytest.mark.parametrize(("sensor", "code"), [("silent", 1), ("clipping", 3), ("muffled", 4)])
def test_a_bad_microphone_is_never_a_good_no_alarm(host, start, sensor, code):
    start({"condition": "unknown", "sensor": sensor})
    birth = host.hear("DBIRTH")
    assert (birth.values["Sensor/NE107"], birth.values["Condition Code"]) == (code, 0)
    assert (birth.quality("Alarm"), birth.quality("Sensor/NE107")) == (0, 192)


def test_rebirth_keeps_bd_seq_and_other_commands_are_ignored(host, start):
    output = start()
    host.hear("DBIRTH", 2)
    for garbage in (b"\xff" * 9, b"", b"\x12" * 200_000):
        host.publish("spBv1.0/pit/NCMD/pc1", garbage)
    host.command(value=False)
    host.command("Node Control/Reboot")
    time.sleep(1.2)
    change(output, **ALARM)
    host.hear("NDATA")
    assert kinds(host)[3:] == ["DDATA", "NDATA"]
    host.command()
    assert host.hear("DBIRTH", 3).values["Alarm"] is True
    host.hear("DBIRTH", 4)
    # [operational-behavior-data-commands-rebirth-action-1, -2 and -3]
    assert kinds(host)[5:] == ["NBIRTH", "DBIRTH", "DBIRTH"]
    assert host.hear("NBIRTH", 2).values["bdSeq"] == 0


def test_bd_seq_rises_with_each_connect_survives_a_restart_and_wraps(host, start, tmp_path):
    outbox = Outbox(tmp_path / "sparkplug.sqlite", 10)
    outbox.set_counter(255)
    outbox.close()
    for number in (1, 2):
        output = start()
        host.hear("NBIRTH", number)
        output.close()
    assert [said.values["bdSeq"] for said in host.said("NBIRTH")] == [255, 0]


def test_a_dead_link_gives_the_will_then_history_before_live_data(broker, host, start):
    output = start(mqtt={"keepalive_s": 1})
    host.hear("DBIRTH", 2)
    broker.stall()
    missed = [change(output, **ALARM)]  # sent into a link that is already dead
    wait_until(lambda: not output.connected)
    missed += [change(output, condition="stopped"), change(output, "043", **HELD)]
    broker.resume()
    host.hear("DDEATH")
    change(output)
    wait_until(lambda: host.said("DDATA")[-1].values.get("Condition") == "ok")
    births = [said.values["bdSeq"] for said in host.said("NBIRTH")]
    assert births[0] == host.hear("NDEATH").values["bdSeq"] < births[1]
    history = [said for said in host.said("DDATA") if said.historical][-3:]
    assert [said.values["Condition"] for said in history] == [e.condition for e in missed]
    for said, event in zip(history, missed, strict=True):
        assert said.metrics["Alarm"]["timestamp"] == pytest.approx(
            1000 * event.time.timestamp(), abs=1
        )


def test_history_survives_a_restart_and_is_dropped_once_delivered(host, start):
    output = start(primary_host="scada")
    change(output, **ALARM)
    output.close()
    output = start(mqtt={"keepalive_s": 1}, replay_s=0)
    replayed = host.hear("DDATA")
    assert replayed.historical
    assert replayed.values["Alarm"] is True
    wait_until(lambda: output.status()["queued"] == 0)
    assert time.time() - replayed.payload["timestamp"] / 1000 > 2


def test_waits_for_its_primary_host_and_leaves_with_it(broker, host, start):
    host.state(online=True, timestamp=1000, host_id="another")
    host.state(online=False, timestamp=1000)
    output = start(primary_host="scada")
    wait_until(lambda: "spBv1.0/STATE/scada (QoS 1)" in broker.log())
    host.publish("spBv1.0/STATE/scada", "ONLINE")
    host.publish("spBv1.0/STATE/scada", '{"online": "true", "timestamp": 5000}')
    host.state(online=True, timestamp=999)
    time.sleep(0.5)
    assert not host.said()  # [message-flow-edge-node-birth-publish-phid-wait*]
    assert output.status()["error"] == "the primary host scada is not online"

    host.state(online=True, timestamp=2000)
    host.hear("DBIRTH", 2)
    host.state(online=False, timestamp=1999)
    time.sleep(0.3)
    assert output.connected  # [operational-behavior-edge-node-termination-host-offline-timestamp]

    host.state(online=False, timestamp=2000)
    host.hear("NDEATH")  # [operational-behavior-edge-node-termination-host-offline]
    change(output, **ALARM)
    host.state(online=True, timestamp=3000)
    # [operational-behavior-edge-node-termination-host-offline-reconnect]
    assert host.hear("NBIRTH", 2).values["bdSeq"] == 1
    assert host.hear("DDATA").historical


def test_walks_to_the_broker_where_the_primary_host_is(broker, host, start, reader):
    host.state(online=True, timestamp=1)
    with Mosquitto() as other, Host(other, reader) as elsewhere:
        start(mqtt={"url": [other.url, broker.url]}, primary_host="scada")
        host.hear("NBIRTH")  # [operational-behavior-primary-application-state-with-multiple-*]
        assert elsewhere.hear("NDEATH").payload["timestamp"] < host.hear("NBIRTH").arrived * 1000
        assert not elsewhere.said("NBIRTH")
        elsewhere.state(online=True, timestamp=2)
        host.state(online=False, timestamp=1)
        assert elsewhere.hear("NBIRTH").values["bdSeq"] == 2


def test_the_first_birth_waits_for_verdicts_so_a_restart_does_not_blink(broker, host, tmp_path):
    settings = SparkplugSettings(group="pit"), MqttSettings(url=broker.url)
    with contextlib.closing(SparkplugOutput(*settings, "site", "pc1", tmp_path, IDLERS)) as output:
        output.start()
        output.publish(verdict("043"), None)
        wait_until(lambda: output.status()["connections"])
        output.publish(verdict(**ALARM), None)
        assert host.hear("DBIRTH").values["Alarm"] is True


def test_two_nodes_are_born_on_one_broker(broker, start, tmp_path):
    with Subscriber(broker, "spBv1.0/pit/NBIRTH/+") as seen:
        one = start()
        settings = SparkplugSettings(), MqttSettings(url=broker.url)
        with contextlib.closing(
            SparkplugOutput(*settings, "pit", "pc2", tmp_path / "2", [])
        ) as two:
            two.start()
            wait_until(lambda: len(seen.messages) == 2)
            assert one.status()["connections"] == two.status()["connections"] == 1


def test_idlers_that_would_share_a_device_id_are_refused(tmp_path):
    settings = SparkplugSettings(), MqttSettings(url="mqtt://127.0.0.1")
    with pytest.raises(UserError, match="a_b_c"):
        SparkplugOutput(*settings, "pit", "pc1", tmp_path, [("a_b", "c"), ("a", "b_c")])


def test_every_condition_and_fault_has_a_code_and_the_guide_lists_every_tag():
    assert set(tags.CONDITION_CODES) == set(get_args(Condition))
    assert {meaning.fault for meaning in CONDITIONS.values()} <= set(tags.FAULT_CODES)
    guide = (Path(__file__).parents[1] / "docs/scada.md").read_text()
    for name in tags.state_tags(verdict()) | tags.evidence_tags(verdict()) | tags.node_tags({}):
        assert f"`{name}`" in guide
    for name, code in (tags.CONDITION_CODES | tags.FAULT_CODES).items():
        assert name is None or f"{code} `{name}`" in guide
