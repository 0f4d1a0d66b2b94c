"""A subscriber, and a way to start outputs that are closed after the test."""

import contextlib

import pytest

from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.mqtt import MqttOutput
from mosquitto import Subscriber, wait_until


@pytest.fixture
def seen(broker):
    with Subscriber(broker, "idlerwatch/#") as seen:
        yield seen


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(url, node="pc1", site="pit", idlers=None, wait=True, **settings):
            settings = MqttSettings(url=url, **settings)
            output = MqttOutput(settings, site, node, tmp_path / node)
            if idlers:
                output.watch([("cv01", idler) for idler in idlers])
            stack.callback(output.close)
            output.start()
            wait_until(lambda: output.connected or not wait)
            return output

        yield start
