"""The examples in deploy/. try_installer.sh tries the installer itself, in a fresh Debian."""

import contextlib
import json
import re
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.outputs.mqtt import MqttOutput, MqttSettings, try_broker
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings
from idlerwatch.service.config import load_config
from mosquitto import Mosquitto, Subscriber, wait_until
from scada import ALARM, Authority, change, verdict

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"


def switched_on(text):
    return re.sub(r"^#(?=\S)", "", text, flags=re.MULTILINE)


@pytest.mark.parametrize("options", [False, True])
def test_the_example_configuration_is_valid(tmp_path, options):
    text = (DEPLOY / "site.toml").read_text()
    if options:
        text = switched_on(text).replace('"mqtt://', '"mqtts://')
    (tmp_path / "site.toml").write_text(text)
    config = load_config(tmp_path / "site.toml")
    assert (len(config.idlers()), bool(config.sparkplug)) == (2 + options, options)
    schema = json.loads((ROOT / "docs/schemas/configuration.json").read_text())
    jsonschema.validate(tomllib.loads(text), schema)


def test_the_scripts_pass_shellcheck():
    subprocess.run(
        ["shellcheck", "-x", *DEPLOY.glob("*.sh"), "tests/try_installer.sh"], cwd=ROOT, check=True
    )


@pytest.mark.parametrize("script", ["install.sh", "bundle.sh"])
def test_a_wrong_option_gives_the_usage(script):
    result = subprocess.run([DEPLOY / script, "--wrong"], capture_output=True, text=True)
    assert (result.returncode, "usage: " in result.stderr) == (1, True)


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
    for user in ("pc1", "pc2", "scada", "plc"):
        subprocess.run(["mosquitto_passwd", "-b", passwords, user, f"{user}-word"], check=True)
    (folder / "idlerwatch.acl").write_text((DEPLOY / "mosquitto/idlerwatch.acl").read_text())
    config = edit((DEPLOY / "mosquitto/idlerwatch.conf").read_text())
    config = config.replace("/etc/mosquitto", str(folder)).replace("listener 8883\n", "")
    return Mosquitto(f"persistence_location {folder}/\n{config}")


def test_two_nodes_report_through_the_example_broker(tmp_path, authority):
    with example_broker(tmp_path) as broker, contextlib.ExitStack() as stack:

        def client(user):
            login = (user, f"{user}-word")
            return stack.enter_context(Subscriber(broker, login=login, tls=authority.context()))

        def settings(node):
            url = f"mqtts://{node}:{node}-word@127.0.0.1:{broker.port}"
            return MqttSettings(url=url, ca_file=authority.file)

        scada, plc, running = client("scada"), client("plc"), []
        scada.publish("spBv1.0/STATE/scada", '{"online": true, "timestamp": 1}', retain=True)
        plc.publish("plc/cv01/running", "true", retain=True)
        scada.publish("idlerwatch/north-pit/cv01/forged/state", "{}")
        for node, conveyor in [("pc1", "cv01"), ("pc2", "cv02")]:
            where = (settings(node), "north-pit", node, tmp_path / node)
            try_broker(*where[:3])
            for output in (
                MqttOutput(*where, {"plc/cv01/running": running.append}),
                SparkplugOutput(
                    SparkplugSettings(primary_host="scada"), *where, [(conveyor, "042")]
                ),
            ):
                stack.callback(output.close)
                output.start()
                output.publish(verdict(conveyor=conveyor), None)
                wait_until(lambda output=output: output.connected)
                change(output, conveyor=conveyor, **ALARM)
            assert scada.wait_for(f"idlerwatch/north-pit/{node}/status").payload == b"online"
            assert scada.wait_for(f"+/+/{conveyor}/042/event").json["condition"] == "alarm"
            assert scada.wait_for(f"+/+/{conveyor}/042/state").json["node"] == node
            scada.wait_for(f"spBv1.0/north-pit/DDATA/{node}/{conveyor}_042")
        assert running == [b"true"]
        assert not scada.on("+/+/+/forged/state")
        assert not plc.messages
        with pytest.raises(UserError, match="access rules"):
            try_broker(settings("pc1"), "north-pit", "pc2")
        with pytest.raises(UserError, match="username and password"):
            try_broker(MqttSettings(url=f"mqtts://127.0.0.1:{broker.port}", ca_file=authority.file))


def test_the_example_broker_with_client_certificates(tmp_path, authority):
    cert, key = authority.issue("pc1")
    with example_broker(tmp_path, switched_on) as broker:
        url = f"mqtts://127.0.0.1:{broker.port}"
        settings = MqttSettings(url=url, ca_file=authority.file, cert_file=cert, key_file=key)
        try_broker(settings, "north-pit", "pc1")
        with pytest.raises(UserError, match="access rules"):
            try_broker(settings, "north-pit", "pc2")
