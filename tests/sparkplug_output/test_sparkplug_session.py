"""An edge node's births and deaths, by Sparkplug B 3.0. Its rules are named in brackets."""

import contextlib
import re
import time

import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings
from idlerwatch.storage.outbox import Outbox
from mosquitto import Subscriber, wait_until
from scada import ALARM, change, verdict
from sparkplug_host import IDLERS


@pytest.mark.parametrize(("protocol", "level"), [("5", 5), ("3.1.1", 2)])
def test_a_session_from_connect_to_disconnect(broker, host, start, protocol, level):
    output = start(mqtt={"protocol": protocol})
    host.await_message("DBIRTH", 2)
    wait_until(lambda: output.connected)
    output.close()
    death = host.await_message("NDEATH")
    assert host.kinds()[:4] == ["NBIRTH", "DBIRTH", "DBIRTH", "NDEATH"]  # [payloads-dbirth-order]
    assert [decoded.device for decoded in host.heard("DBIRTH")] == ["cv01_042", "cv01_043"]
    # [topics-nbirth-bdseq-increment] [payloads-ndeath-bdseq]
    assert host.await_message("NBIRTH").values["bdSeq"] == death.values["bdSeq"] == 0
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
        assert host.await_message("NDEATH", 2).values == death.values


def test_rebirth_keeps_bd_seq_and_other_commands_are_ignored(host, start):
    output = start()
    host.await_message("DBIRTH", 2)
    for garbage in (b"\xff" * 9, b"", b"\x12" * 200_000):
        host.publish("spBv1.0/pit/NCMD/pc1", garbage)
        host.publish("spBv1.0/pit/DCMD/pc1/cv01_042", garbage)
    host.command(value=False)
    host.command("Node Control/Reboot")
    time.sleep(1.2)
    change(output, **ALARM)
    host.await_message("NDATA")
    assert host.kinds()[3:] == ["DDATA", "NDATA"]
    host.command()
    assert host.await_message("DBIRTH", 3).values["Alarm"] is True
    host.await_message("DBIRTH", 4)
    # [operational-behavior-data-commands-rebirth-action-1, -2 and -3]
    assert host.kinds()[5:8] == ["NBIRTH", "DBIRTH", "DBIRTH"]
    assert host.await_message("NBIRTH", 2).values["bdSeq"] == 0


def test_bd_seq_rises_with_each_connect_survives_a_restart_and_wraps(host, start, tmp_path):
    outbox = Outbox(tmp_path / "sparkplug.sqlite", 10)
    outbox.set_counter(255)
    outbox.close()
    for number in (1, 2):
        output = start()
        host.await_message("NBIRTH", number)
        output.close()
    assert [decoded.values["bdSeq"] for decoded in host.heard("NBIRTH")] == [255, 0]


def test_the_first_birth_waits_for_verdicts_so_a_restart_does_not_blink(broker, host, tmp_path):
    settings = SparkplugSettings(group="pit"), MqttSettings(url=broker.url)
    with contextlib.closing(SparkplugOutput(*settings, "site", "pc1", tmp_path, IDLERS)) as output:
        output.start()
        output.publish(verdict("043"), None)
        wait_until(lambda: output.status()["connections"])
        output.publish(verdict(**ALARM), None)
        assert host.await_message("DBIRTH").values["Alarm"] is True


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
