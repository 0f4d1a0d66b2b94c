"""Publishing to a broker whose rules may refuse some topics, without harm to the others.

Some brokers hang up on every message that they refuse, and so fire the node's will. Once a broker
has done that, each topic's first message goes over a second connection that has no will.
"""

import time
from contextlib import ExitStack

from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Answered, Connection, HungUp, LinkError
from idlerwatch.outputs.link import LONGEST_RETRY_S, refused, visit
from idlerwatch.outputs.packets import Packet

RETRY_REFUSED_S = 30.0
"""One refused topic is tried again in this time. If it is now accepted, so are all the others."""
TRIALS_S = 0.5
"""Trials block the link's thread, so each step spends about this long on them at most."""
HANGS_UP = "it closes the connection; a message size limit can also cause that"


def try_packet(connection: Connection, packet: Packet) -> str | None:
    """Send one packet and wait. Returns why it is refused, and the connection is then unusable."""
    answers: list[str | None] = []
    try:
        connection.send(packet, answers.append)
        connection.round_trip()
        connection.settle()
    except HungUp:
        answers.append(HANGS_UP)
    return next(filter(None, answers), None)


class Access:
    """What one broker has accepted and refused. Only the link's thread changes it."""

    def __init__(self, settings: MqttSettings) -> None:
        self._settings = settings
        self._refusals: dict[str, str | None] = {}
        """By topic, the oldest first: the trouble to report, if the topic matters."""
        self._retrying: str | None = None
        self._next_retry = self._suspect_until = self._trials_until = 0.0
        self._proven: set[str] | None = None
        """None until the broker has hung up on us."""
        self._trial: Connection | None = None
        self._trial_stack = ExitStack()
        self._made_trials = False

    def troubles(self) -> list[str]:
        texts = [text for text in self._refusals.copy().values() if text]
        more = f", for this and {len(texts) - 1} more topic(s)" if texts[1:] else ""
        return [text + more for text in texts[:1]]

    def refuses(self, topic: str) -> bool:
        return topic in self._refusals

    def forget(self, topic: str) -> None:
        """Stop reporting and retrying a topic that is no longer used."""
        self._refusals.pop(topic, None)

    def allows(self, topic: str) -> bool:
        """Whether `topic` is worth trying now."""
        if self._refusals and (now := time.monotonic()) >= self._next_retry:
            self._retrying, self._next_retry = next(iter(self._refusals)), now + RETRY_REFUSED_S
            self._refusals[self._retrying] = self._refusals.pop(self._retrying)
        return topic == self._retrying or topic not in self._refusals

    @property
    def busy(self) -> bool:
        """Whether this step has used up its time for trials."""
        return 0 < self._trials_until < time.monotonic()

    def send(
        self,
        connection: Connection,
        packet: Packet,
        answered: Answered = lambda _: None,
        optional: bool = False,
    ) -> None:
        """As Connection.send. The refusal of an `optional` packet is no trouble."""
        topic = packet.topic
        if topic in self._refusals:  # only an answer can end a refusal
            packet = packet._replace(qos=1)

        def settled(trouble: str | None) -> None:
            if trouble:
                self._refusals[topic] = None if optional else trouble
                self._retrying, self._next_retry = None, time.monotonic() + RETRY_REFUSED_S
            elif topic in self._refusals:
                self._refusals = {}
            answered(trouble)

        def heard(reason: str | None) -> None:
            if reason:
                self._suspect_until = time.monotonic() + LONGEST_RETRY_S
                if self._proven:
                    self._proven.discard(topic)
            settled(reason and refused(topic, reason))

        if not connection.limits.fits(packet):
            settled(connection.limits.too_large(packet))
        elif self._proven is None or topic in self._proven or not self._open_trial(connection):
            connection.send(packet, heard)
        elif reason := try_packet(self._trial or connection, packet):
            self._close_trial()
            connection.round_trip()  # a broker that has just died has refused nothing
            connection.settle()
            settled(refused(topic, reason))
        else:
            self._proven.add(topic)
            settled(None)

    def end_step(self) -> None:
        self._close_trial()
        self._trials_until = 0

    def connecting(self) -> None:
        self._made_trials, self._suspect_until = False, time.monotonic() + LONGEST_RETRY_S

    def hung_up(self) -> None:
        """Soon after connecting or after a refusal, it was probably for something that we sent.

        Not if there were trials: a broker that allows a user one connection ends the older one.
        """
        if time.monotonic() < self._suspect_until and not self._made_trials:
            self._proven = set()

    def _open_trial(self, connection: Connection) -> bool:
        if not self._trial:
            self._made_trials = True
            self._trials_until = self._trials_until or time.monotonic() + TRIALS_S
            try:
                self._trial = self._trial_stack.enter_context(
                    visit(self._settings, connection.address)
                )
            except LinkError:  # it allows no second connection
                self._proven = None
        return self._trial is not None

    def _close_trial(self) -> None:
        self._trial = None
        self._trial_stack.close()
