"""The connection on which the PLCs are heard. It is its own, so that none can delay an alarm."""

import logging
import time
from collections.abc import Collection, Sequence

from idlerwatch.core.retry import Retry
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Connection
from idlerwatch.outputs.link import Link, Session
from idlerwatch.outputs.packets import Packet, Received
from idlerwatch.outputs.sparkplug.payload import REBIRTH, DataType, Reading, encode, topic
from idlerwatch.service.plc import Plc
from idlerwatch.service.plc_settings import PlcSettings, SparkplugSource

log = logging.getLogger(__name__)

FIRST_ASK_AGAIN_S, LONGEST_ASK_AGAIN_S = 30.0, 3600.0
"""A birth goes to every host on the site, so one that never reaches us is asked for seldom."""


class PlcLink(Link):
    def __init__(
        self, settings: MqttSettings, client_id: str, plc: Plc, plcs: Collection[PlcSettings]
    ) -> None:
        plc.watch(plcs)
        super().__init__("PLC", settings, client_id, _PlcSession(plc, plcs))


class _PlcSession(Session):
    def __init__(self, plc: Plc, plcs: Collection[PlcSettings]) -> None:
        self.topics = dict.fromkeys(sorted(plc.topics), 1)
        self._plc = plc
        topics = (s.topic for each in plcs if each.request_birth for s in each.signals)
        self._asks = {
            plc.sparkplug_nodes[source.group, source.node]: Retry(
                log, FIRST_ASK_AGAIN_S, LONGEST_ASK_AGAIN_S
            )
            for source in filter(None, map(SparkplugSource.of, topics))
        }
        self._next_ask = dict.fromkeys(self._asks, 0.0)

    def step(self, connection: Connection) -> None:
        """A birth has the aliases and the values that seldom change, and is not retained."""
        for node, retry in self._asks.items():
            if node.born or node.dead:
                retry.reset_wait()
                self._next_ask[node] = 0
            elif time.monotonic() >= self._next_ask[node]:
                self._next_ask[node] = time.monotonic() + retry.next_wait_s()
                command = encode({REBIRTH: Reading(DataType.Boolean, True)}, seq=None)
                connection.send(Packet(topic(node.group, "NCMD", node.node), command))

    def receive(self, connection: Connection, messages: Sequence[Received]) -> None:
        for message in messages:
            self._plc.hear(*message)

    def ended(self) -> None:
        self._plc.lose_touch()
