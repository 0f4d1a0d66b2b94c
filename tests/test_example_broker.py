"""deploy/mosquitto as it is shipped, with nodes, the hub, SCADA and a PLC on it."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest

from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import LinkError
from idlerwatch.outputs.mqtt import MqttOutput
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings
from idlerwatch.outputs.topics import NodeInfo
from idlerwatch.outputs.trial import try_broker, try_sparkplug
from mosquitto import Mosquitto, Subscriber, wait_until
from scada import ALARM, Authority, change, verdict

EXAMPLE = Path(__file__).parents[1] / "deploy/mosquitto"


@pytest.fixture
def authority(tmp_path):
    (tmp_path / "certs").mkdir()
    authority = Authority(tmp_path / "certs")
    authority.issue("broker")
    return authority


def example_broker(folder, edit=str):
    """The example as shipped, but for its folder and its port."""
    passwords = folder / "idlerwatch.passwords"
    passwords.touch(0o600)
    for user in ("pc1", "pc2", "hub", "scada", "plc"):
        subprocess.run(["mosquitto_passwd", "-b", passwords, user, f"{user}-word"], check=True)
    (folder / "idlerwatch.acl").write_text((EXAMPLE / "idlerwatch.acl").read_text())
    config = edit((EXAMPLE / "idlerwatch.conf").read_text())
    config = config.replace("/etc/mosquitto", str(folder)).replace("listener 8883\n", "")
    return Mosquitto(f"persistence_location {folder}/\n{config}")


def check(settings, node, conveyor):
    for trial in (try_broker, try_sparkplug):
        assert not trial(settings, settings.addresses[0], "north-pit", node, [(conveyor, "042")])


def test_two_nodes_report_through_the_example_broker(tmp_path, authority):
    with example_broker(tmp_path) as broker, contextlib.ExitStack() as stack:

        def client(user):
            login = (user, f"{user}-word")
            return stack.enter_context(Subscriber(broker, login=login, tls=authority.context()))

        def settings(node):
            url = f"mqtts://{node}:{node}-word@127.0.0.1:{broker.port}"
            return MqttSettings(url=url, ca_file=authority.file)

        scada, hub, plc, pc2 = map(client, ("scada", "hub", "plc", "pc2"))
        scada.publish("spBv1.0/STATE/scada", '{"online": true, "timestamp": 1}', retain=True)
        for conveyor in ("cv01", "cv02"):
            plc.publish(f"plc/{conveyor}/running", "true")
        for forger in (scada, hub, plc, pc2):
            forger.publish("idlerwatch/north-pit/cv01/forged/state", "{}")
        for node, conveyor in [("pc1", "cv01"), ("pc2", "cv02")]:
            check(settings(node), node, conveyor)
            where = (settings(node), "north-pit", node, tmp_path / node)
            json_output = MqttOutput(*where)
            json_output.describe(NodeInfo(node=node))
            host = SparkplugSettings(primary_host="scada")
            for output in (json_output, SparkplugOutput(host, *where, [(conveyor, "042")])):
                stack.callback(output.close)
                output.start()
                output.publish(verdict(conveyor=conveyor), None)
                wait_until(lambda output=output: output.connected)
                change(output, conveyor=conveyor, **ALARM)
                assert (output.problems(), output.status()["connections"]) == ([], 1)
            for reader in (scada, hub):
                assert reader.wait_for(f"+/+/{node}/status").payload == b"online"
                assert reader.wait_for(f"+/+/{node}/info").json["node"] == node
                assert reader.wait_for(f"+/+/{conveyor}/042/event").json["alarm"]
            scada.wait_for(f"spBv1.0/north-pit/DDATA/{node}/{conveyor}_042")
        assert [message.topic for message in pc2.on("plc/#")] == ["plc/cv02/running"]
        assert not scada.on("+/+/+/forged/state")
        assert not plc.messages
        with pytest.raises(LinkError, match="refuses idlerwatch/north-pit/cv02/042/#"):
            check(settings("pc1"), "pc1", "cv02")
        nobody = MqttSettings(url=f"mqtts://127.0.0.1:{broker.port}", ca_file=authority.file)
        with pytest.raises(LinkError, match="username and password"):
            check(nobody, "pc1", "cv01")


def test_the_example_broker_with_client_certificates(tmp_path, authority):
    cert, key = authority.issue("pc1")
    with example_broker(tmp_path, lambda text: re.sub(r"(?m)^#(?=\S)", "", text)) as broker:
        url = f"mqtts://127.0.0.1:{broker.port}"
        settings = MqttSettings(url=url, ca_file=authority.file, cert_file=cert, key_file=key)
        check(settings, "pc1", "cv01")
        with pytest.raises(LinkError, match="access rules"):
            check(settings, "pc2", "cv01")
