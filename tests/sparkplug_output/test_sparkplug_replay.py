"""A host that was away, or on another broker, gets what it missed."""

import threading
import time

import pytest

from idlerwatch.outputs.link import connect
from mosquitto import PATIENCE_S, Mosquitto, wait_until
from scada import ALARM, HELD, change
from sparkplug_host import Host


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
    host.await_message("NDEATH")
    will_heard.set()
    host.await_message("DDEATH")
    change(output)
    wait_until(lambda: host.heard("DDATA")[-1].values.get("Condition") == "ok")
    births = [decoded.values["bdSeq"] for decoded in host.heard("NBIRTH")]
    assert births[0] == host.await_message("NDEATH").values["bdSeq"] < births[1]
    history = [decoded for decoded in host.heard("DDATA") if decoded.historical][-3:]
    assert [decoded.values["Condition"] for decoded in history] == [e.condition for e in missed]
    for decoded, event in zip(history, missed, strict=True):
        assert decoded.metrics["Alarm"]["timestamp"] == pytest.approx(
            1000 * event.time.timestamp(), abs=1
        )


def test_history_survives_a_restart_and_is_dropped_once_delivered(host, start):
    output = start(primary_host="scada")
    change(output, **ALARM)
    output.close()
    output = start(mqtt={"keepalive_s": 1}, replay_s=0)
    event = host.await_message("DDATA")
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
    assert not host.heard()  # [message-flow-edge-node-birth-publish-phid-wait*]
    wait_until(lambda: output.status()["error"] == "the primary host scada is not online")

    host.state(online=True, timestamp=2000)
    host.await_message("DBIRTH", 2)
    host.state(online=False, timestamp=1999)
    time.sleep(0.3)
    assert not host.heard(
        "NDEATH"
    )  # [operational-behavior-edge-node-termination-host-offline-timestamp]

    host.state(online=False, timestamp=2000)
    host.await_message("NDEATH")  # [operational-behavior-edge-node-termination-host-offline]
    change(output, **ALARM)
    host.state(online=True, timestamp=3000)
    # [operational-behavior-edge-node-termination-host-offline-reconnect]
    assert host.await_message("NBIRTH", 2).values["bdSeq"] == 1
    assert host.await_message("DDATA").historical


def test_a_primary_host_that_returns_before_its_old_will_gets_a_birth_and_a_replay(host, start):
    host.state(online=True, timestamp=1000)
    output = start(primary_host="scada")
    host.await_message("DBIRTH", 2)
    change(output, **ALARM)
    change(output)
    host.await_message("DDATA", 2)
    host.state(online=True, timestamp=2000)
    host.state(online=False, timestamp=1000)
    host.await_message("NBIRTH", 2)
    wait_until(lambda: host.replayed() == ["alarm", "ok"])
    assert not host.heard("NDEATH")


@pytest.mark.parametrize("asks", [Host.command, lambda host: host.state(True, timestamp=5)])
def test_without_a_primary_host_old_events_wait_for_a_host_that_asks(host, start, asks):
    quick = {"mqtt": {"keepalive_s": 1}, "replay_s": 0}
    output = start(**quick)
    host.await_message("DBIRTH", 2)
    change(output, **ALARM)
    change(output)
    wait_until(lambda: output.status()["queued"] == 0)
    output.close()
    output = start(**quick)
    host.await_message("DBIRTH", 4)
    change(output, condition="stopped")
    host.await_message("DDATA", 3)
    assert host.replayed() == []
    asks(host)
    wait_until(lambda: host.replayed()[:2] == ["alarm", "ok"])


def test_walks_to_the_broker_where_the_primary_host_is(broker, host, start, reader):
    host.state(online=True, timestamp=1)
    with Mosquitto() as other, Host(other, reader) as elsewhere:
        start(mqtt={"url": [other.url, broker.url]}, primary_host="scada")
        host.await_message(
            "NBIRTH"
        )  # [operational-behavior-primary-application-state-with-multiple-*]
        assert (
            elsewhere.await_message("NDEATH").payload["timestamp"]
            < host.await_message("NBIRTH").arrived * 1000
        )
        assert not elsewhere.heard("NBIRTH")
        elsewhere.state(online=True, timestamp=2)
        host.state(online=False, timestamp=1)
        assert elsewhere.await_message("NBIRTH").values["bdSeq"] == 2
