"""The edge-node rules of Sparkplug B 3.0, against a real mosquitto and an independent reader.

The host audits every message of every test. Rules about whole sessions are named here, in brackets.
"""

import contextlib
import re
import threading
import time
from pathlib import Path
from typing import get_args

import pytest

import sparkplug_host
from idlerwatch.core import tags
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import (
    BaselineOpinion,
    Condition,
    CrossCheckOpinion,
    Finding,
    ModelOpinion,
    Speed,
)
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.link import connect
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings, node
from idlerwatch.storage.outbox import Outbox
from mosquitto import PATIENCE_S, Mosquitto, Subscriber, wait_until
from scada import ALARM, HELD, change, verdict
from sparkplug_host import Host, Reader

IDLERS = [("cv01", "042"), ("cv01", "043")]


@pytest.fixture(scope="module")
def reader():
    reader = Reader()
    with reader.node:
        yield reader


@pytest.fixture
def broker(request):
    with Mosquitto(**getattr(request, "param", {})) as broker:
        yield broker


@pytest.fixture
def host(broker, reader):
    with Host(broker, reader, login=("scada", "")) as host:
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
    wait_until(lambda: output.connected)
    output.close()
    death = host.hear("NDEATH")
    assert kinds(host)[:4] == ["NBIRTH", "DBIRTH", "DBIRTH", "NDEATH"]  # [payloads-dbirth-order]
    assert [said.device for said in host.said("DBIRTH")] == ["cv01_042", "cv01_043"]
    # [topics-nbirth-bdseq-increment] [payloads-ndeath-bdseq]
    assert host.hear("NBIRTH").values["bdSeq"] == death.values["bdSeq"] == 0
    client = "idlerwatch-sparkplug:pit:pc1"
    wait_until(lambda: f"DISCONNECT from {client}" in broker.log())
    in_order = [
        rf"as {client} \(p{level}, c1,",  # [principles-persistence-clean-session-*]
        r"Will message specified \(\d+ bytes\) \(r0, q1\)",  # [payloads-ndeath-will-message*]
        r"spBv1.0/pit/NDEATH/pc1",
        r"spBv1.0/pit/NCMD/pc1 \(QoS 1\)",  # [message-flow-edge-node-ncmd-subscribe]
        r"spBv1.0/pit/DCMD/pc1/\+ \(QoS 1\)",  # [message-flow-device-dcmd-subscribe]
        rf"PUBLISH from {client} .*?NBIRTH",
        rf"PUBLISH from {client} .*?NDEATH",  # [payloads-ndeath-will-message-publisher]
        rf"DISCONNECT from {client}",
    ]
    assert re.search(r"[\s\S]*".join(in_order), broker.log())
    assert not re.search(
        rf"PUBLISH from {client} \(d0, q., r1", broker.log()
    )  # [payloads-*-retain]
    if protocol == "5":  # [payloads-ndeath-will-message-publisher-disconnect-mqtt50]
        assert host.hear("NDEATH", 2).values == death.values


def test_a_birth_carries_the_standing_alarm_and_its_evidence(host, start):
    check = CrossCheckOpinion(fault="outer_race", frequency_hz=17.6, envsi=0.41)
    model = ModelOpinion(label="A22", confidence=0.93, trusted=False)
    place = {"roller": "wing", "position_m": 43.5}
    findings = [
        Finding(fault="outer_race", condition="alarm", **place),
        Finding(fault="cage", condition="watch", roller="centre", position_m=45),
    ]
    story = {"since": "2027-01-02T09:15:04Z", "trend": "growing", "reason": "Schäden"}
    setting = {"asset": "A-1", "microphone_m": 42, "plc": "stale", "notice": "Too slow."}
    evidence = {"cross_check": check, "model": model, "findings": findings, "position_error_m": 1}
    speed = Speed(source="heard", ratio=0.5, belt_speed_m_s=2)
    start(ALARM | place | story | setting | evidence | {"speed": speed, "learning": True})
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
        "Not Judged": False,
        "Roller": "wing",
        "Position m": 43.5,
        "Position Error m": 1,
        "Since": "2027-01-02T09:15:04.000Z",
        "Trend": "growing",
        "Findings/Count": 2,
        "Findings/Further": "watch cage in centre at 45 m",
        "Learning": True,
        "Speed/Source": "heard",
        "Speed/Ratio": 0.5,
        "Speed/Belt m_s": 2,
        "Speed/RPM": None,
        "PLC/Status": "stale",
        "PLC/Trouble": True,
        "Notice": "Too slow.",
        "Asset": "A-1",
        "Microphone m": 42,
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
    assert kinds(host)[-5:] == ["NBIRTH", "DBIRTH", "DBIRTH", "DDATA", "DDEATH"]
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


@pytest.mark.parametrize(
    ("sensor", "code"), [("silent", 1), ("ok", 2), ("clipping", 3), ("muffled", 4)]
)
def test_an_idler_that_is_not_judged_is_never_a_good_no_alarm(host, start, sensor, code):
    start({"condition": "unknown", "sensor": sensor})
    birth = host.hear("DBIRTH")
    assert (birth.values["Sensor/NE107"], birth.values["Condition Code"]) == (code, 0)
    assert birth.values["Not Judged"]
    assert (birth.quality("Alarm"), birth.quality("Sensor/NE107")) == (0, 192)


def test_rebirth_keeps_bd_seq_and_other_commands_are_ignored(host, start):
    output = start()
    host.hear("DBIRTH", 2)
    for garbage in (b"\xff" * 9, b"", b"\x12" * 200_000):
        host.publish("spBv1.0/pit/NCMD/pc1", garbage)
        host.publish("spBv1.0/pit/DCMD/pc1/cv01_042", garbage)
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
    assert kinds(host)[5:8] == ["NBIRTH", "DBIRTH", "DBIRTH"]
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


def test_a_dead_link_gives_the_will_then_history_before_live_data(broker, host, start, monkeypatch):
    output = start(mqtt={"keepalive_s": 1})
    wait_until(lambda: output.connected)  # false until the node has heard its own births
    will_heard = threading.Event()

    def connect_after_the_will(*arguments):
        """A broker may discard the will of a connection that a new one takes over."""
        will_heard.wait(PATIENCE_S)
        return connect(*arguments)

    monkeypatch.setattr("idlerwatch.outputs.link.connect", connect_after_the_will)
    broker.stall()
    missed = [change(output, **ALARM)]  # sent into a link that is already dead
    wait_until(lambda: not output.connected)
    missed += [change(output, condition="stopped"), change(output, "043", **HELD)]
    broker.resume()
    host.hear("NDEATH")
    will_heard.set()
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
    event = host.hear("DDATA")
    assert event.historical
    assert event.values["Alarm"] is True
    wait_until(lambda: output.status()["queued"] == 0)
    assert time.time() - event.payload["timestamp"] / 1000 > 2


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
    wait_until(lambda: output.status()["error"] == "the primary host scada is not online")

    host.state(online=True, timestamp=2000)
    host.hear("DBIRTH", 2)
    host.state(online=False, timestamp=1999)
    time.sleep(0.3)
    assert not host.said(
        "NDEATH"
    )  # [operational-behavior-edge-node-termination-host-offline-timestamp]

    host.state(online=False, timestamp=2000)
    host.hear("NDEATH")  # [operational-behavior-edge-node-termination-host-offline]
    change(output, **ALARM)
    host.state(online=True, timestamp=3000)
    # [operational-behavior-edge-node-termination-host-offline-reconnect]
    assert host.hear("NBIRTH", 2).values["bdSeq"] == 1
    assert host.hear("DDATA").historical


def replayed(host):
    """The conditions sent as history since the latest birth."""
    since = host.said()[-kinds(host)[::-1].index("NBIRTH") - 1 :]
    return [said.values["Condition"] for said in since if said.historical]


def test_a_primary_host_that_returns_before_its_old_will_gets_a_birth_and_a_replay(host, start):
    host.state(online=True, timestamp=1000)
    output = start(primary_host="scada")
    host.hear("DBIRTH", 2)
    change(output, **ALARM)
    change(output)
    host.hear("DDATA", 2)
    host.state(online=True, timestamp=2000)
    host.state(online=False, timestamp=1000)
    host.hear("NBIRTH", 2)
    wait_until(lambda: replayed(host) == ["alarm", "ok"])
    assert not host.said("NDEATH")


@pytest.mark.parametrize("asks", [Host.command, lambda host: host.state(True, timestamp=5)])
def test_without_a_primary_host_old_events_wait_for_a_host_that_asks(host, start, asks):
    quick = {"mqtt": {"keepalive_s": 1}, "replay_s": 0}
    output = start(**quick)
    host.hear("DBIRTH", 2)
    change(output, **ALARM)
    change(output)
    wait_until(lambda: output.status()["queued"] == 0)
    output.close()
    output = start(**quick)
    host.hear("DBIRTH", 4)
    change(output, condition="stopped")
    host.hear("DDATA", 3)
    assert replayed(host) == []
    asks(host)
    wait_until(lambda: replayed(host)[:2] == ["alarm", "ok"])


SCADA = "user scada\ntopic #\n"
LENIENT = "allow_anonymous true\nmax_queued_messages 1000"


@pytest.mark.parametrize(
    ("broker", "protocol", "named"),
    [
        ({"rules": f"topic idlerwatch/#\n{SCADA}", "config": LENIENT}, "5", "pit/NDEATH/pc1"),
        ({"rules": f"topic idlerwatch/#\n{SCADA}"}, "5", "pit/NDEATH/pc1"),
        ({"rules": f"topic idlerwatch/#\n{SCADA}", "config": LENIENT}, "3.1.1", "pit/NBIRTH/pc1"),
        ({"rules": f"topic spBv1.0/pit/+/pc1\n{SCADA}", "config": LENIENT}, "5", "pit/DBIRTH/pc1/"),
    ],
    indirect=["broker"],
)
def test_rules_that_refuse_sparkplug_are_named_and_the_alarm_waits(
    broker, host, start, protocol, named, monkeypatch
):
    monkeypatch.setattr(node, "REPLAY_KEEPALIVES", 0)
    monkeypatch.setattr(node, "UNHEARD_BIRTH_S", 0)
    monkeypatch.setattr(sparkplug_host, "audit", lambda _: None)  # the rules cut gaps into `seq`
    output = start(mqtt={"protocol": protocol}, replay_s=0)
    change(output, **ALARM)
    wait_until(lambda: named in str(output.problems()))
    assert (output.status()["connected"], output.status()["queued"]) == (False, 1)
    broker.allow(f"topic #\n{SCADA}")
    wait_until(lambda: any(said.values.get("Alarm") for said in host.said("DDATA")))
    wait_until(lambda: output.connected and not output.problems())


@pytest.mark.parametrize(
    "broker", [{"rules": f"topic #\n{SCADA}", "config": LENIENT}], indirect=True
)
def test_rules_that_are_tightened_during_a_session_lose_no_event(broker, host, start):
    host.state(online=True, timestamp=1)
    output = start(mqtt={"keepalive_s": 1}, replay_s=0, primary_host="scada")
    wait_until(lambda: output.connected)
    broker.allow(f"topic read #\n{SCADA}")
    wait_until(lambda: "Reloading config" in broker.log())
    change(output, **ALARM)
    change(output)
    wait_until(lambda: "refuses spBv1.0/pit/NDEATH/pc1" in str(output.problems()))
    broker.allow(f"topic #\n{SCADA}")
    wait_until(lambda: replayed(host) == ["alarm", "ok"])


@pytest.mark.parametrize("broker", [{"rules": f"topic write spBv1.0/#\n{SCADA}"}], indirect=True)
def test_a_node_that_may_write_but_not_read_its_topics_works(host, start):
    output = start(ALARM)
    wait_until(lambda: output.connected)
    assert not output.problems()
    assert host.hear("DBIRTH", 3).values["Alarm"] is True
    assert output.status()["connections"] == 2


@pytest.mark.parametrize(
    "broker", [{"config": "allow_anonymous true\nmax_packet_size 600"}], indirect=True
)
def test_a_limit_too_small_for_a_birth_is_named(start):
    output = start()
    wait_until(lambda: "raise its max_packet_size" in str(output.problems()))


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
    for name in [tag.name for tag in tags.TAGS] + list(tags.node_tags({})):
        assert f"`{name}`" in guide
    for name, code in (tags.CONDITION_CODES | tags.FAULT_CODES).items():
        assert name is None or f"{code} `{name}`" in guide
