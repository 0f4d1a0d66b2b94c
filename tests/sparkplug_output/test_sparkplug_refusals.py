"""Brokers whose access rules or limits refuse Sparkplug messages."""

import pytest

import sparkplug_host
from idlerwatch.outputs.sparkplug import node
from mosquitto import wait_until
from scada import ALARM, change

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
    wait_until(lambda: any(decoded.values.get("Alarm") for decoded in host.heard("DDATA")))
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
    wait_until(lambda: host.replayed() == ["alarm", "ok"])


@pytest.mark.parametrize("broker", [{"rules": f"topic write spBv1.0/#\n{SCADA}"}], indirect=True)
def test_a_node_that_may_write_but_not_read_its_topics_works(host, start):
    output = start(ALARM)
    wait_until(lambda: output.connected)
    assert not output.problems()
    assert host.await_message("DBIRTH", 3).values["Alarm"] is True
    assert output.status()["connections"] == 2


@pytest.mark.parametrize(
    "broker", [{"config": "allow_anonymous true\nmax_packet_size 600"}], indirect=True
)
def test_a_limit_too_small_for_a_birth_is_named(start):
    output = start()
    wait_until(lambda: "raise its max_packet_size" in str(output.problems()))
