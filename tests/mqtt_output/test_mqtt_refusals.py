"""Brokers whose access rules or limits refuse some messages."""

import time

import pytest

from idlerwatch.outputs import access, events
from idlerwatch.outputs.topics import NodeInfo
from mosquitto import Mosquitto, Subscriber, wait_until
from mqtt_rig import EVENT, STATE, STATUS, WINDOW, ids
from scada import ALARM, change, verdict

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


def test_a_refusal_of_the_nodes_description_is_no_problem(start):
    with Mosquitto(LENIENT, rules=ONE_IDLER) as strict, Subscriber(strict) as there:
        output = start(strict.url)
        output.describe(NodeInfo(node="pc1"))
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
