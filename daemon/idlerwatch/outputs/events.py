"""Events on their way from the outbox to the broker."""

import time
from functools import partial

from pydantic import ValidationError

from idlerwatch.core.messages import Event, Verdict
from idlerwatch.outputs.access import Access
from idlerwatch.outputs.connection import Connection
from idlerwatch.outputs.packets import Packet
from idlerwatch.storage.outbox import Outbox, Queued

RESCAN_S = 5.0
"""How often events that the broker refused are looked at again."""


def queue_event(outbox: Outbox, topic: str, event: Event) -> None:
    """Queue an event. The start and end of an alarm are the last things an outbox gives up."""
    urgent = event.alarm or event.previous == "alarm"
    outbox.put(topic, event.model_dump_json().encode(), urgent)


def brief(verdict: Verdict) -> bytes:
    """The message without its evidence, for a broker that would refuse it whole."""
    evidence = dict.fromkeys(("speed", "model", "cross_check", "baseline", "notice"))
    left = verdict.model_copy(update=evidence | {"findings": (), "reason": ""})
    return left.model_dump_json().encode()


class EventSender:
    """Sends one at a time, so that a repeat after a lost connection never follows a later event.

    Events on a topic that the broker refuses stay in the outbox without holding up the rest.
    There is one of these for each connection.
    """

    def __init__(self, outbox: Outbox, access: Access) -> None:
        self.in_flight = self.shortened = False
        self._outbox, self._access = outbox, access
        self._cursor, self._next_rescan = 0, 0.0
        self._skipped_topics: set[str] = set()

    def step(self, connection: Connection) -> None:
        if not self.in_flight and time.monotonic() > self._next_rescan:
            self._next_rescan = time.monotonic() + RESCAN_S
            self._cursor, self._skipped_topics = 0, set()
        while not self.in_flight and connection.has_room and not self._access.busy:
            if not (queued := self._outbox.after(self._cursor)):
                return
            self._cursor = queued.id
            if not self._access.allows(queued.topic):
                self._skipped_topics.add(queued.topic)
            if queued.topic not in self._skipped_topics:
                self.in_flight = True
                packet = self._packet(connection, queued)
                self._access.send(connection, packet, partial(self._answered, queued))

    def _packet(self, connection: Connection, queued: Queued) -> Packet:
        packet = Packet(queued.topic, queued.payload, qos=1)
        if connection.limits.fits(packet):
            return packet
        self.shortened = True
        try:
            return packet._replace(payload=brief(Event.model_validate_json(queued.payload)))
        except ValidationError:  # such as NaN, which JSON loses
            return packet

    def _answered(self, queued: Queued, refusal: str | None) -> None:
        self.in_flight = False
        if refusal:
            self._skipped_topics.add(queued.topic)
        else:
            self._outbox.remove(queued.id)
