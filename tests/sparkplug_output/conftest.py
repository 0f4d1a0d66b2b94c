"""The host audits every message of every test here."""

import contextlib

import pytest

from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.sparkplug import SparkplugOutput, SparkplugSettings
from scada import verdict
from sparkplug_host import IDLERS, Host, Reader


@pytest.fixture(scope="module")
def reader():
    reader = Reader()
    with reader.node:
        yield reader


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
