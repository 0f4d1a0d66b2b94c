"""The subscribing link that the hub uses, against a real mosquitto."""

import contextlib

import pytest

from idlerwatch.outputs import subscriber
from idlerwatch.outputs.broker import MqttSettings
from mosquitto import Mosquitto, Subscriber, wait_until


@contextlib.contextmanager
def listening(brokers, handle, **settings):
    settings = MqttSettings(url=[broker.url for broker in brokers], **settings)
    link = subscriber.Subscriber(settings, "hub", {"events/#": 1}, handle, persistent=True)
    with contextlib.closing(link):
        link.start()
        wait_until(lambda: all("SUBACK to hub" in broker.log() for broker in brokers))
        yield link


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_nothing_is_lost_while_it_is_away_or_cannot_store(protocol):
    stored, sent = [], [b"%d" % number for number in range(50)]

    def full_disk(_messages):
        raise OSError("no room")

    with Mosquitto() as broker, Subscriber(broker) as node:
        with listening([broker], full_disk, protocol=protocol) as link:
            node.publish("events/a", sent[0])
            wait_until(lambda: "could not be stored (no room)" in str(link.problems()))
        for payload in sent[1:]:
            node.publish("events/a", payload)
        with listening([broker], stored.extend, protocol=protocol):
            wait_until(lambda: len(stored) == len(sent))
        with listening([broker], stored.extend, protocol=protocol):
            node.publish("events/a", b"last")
            wait_until(lambda: stored[-1].payload == b"last")
    assert [message.payload for message in stored] == [*sent, b"last"]


def test_it_listens_to_every_broker_at_once():
    stored = []
    with Mosquitto() as one, Mosquitto() as two, listening([one, two], stored.extend):
        for broker in (one, two):
            with Subscriber(broker) as node:
                node.publish("events/a", broker.url)
        wait_until(lambda: {m.payload.decode() for m in stored} == {one.url, two.url})
