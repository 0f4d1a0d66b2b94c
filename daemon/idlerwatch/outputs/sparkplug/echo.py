"""Whether the broker passes on what the node says. It drops a refused QoS 0 message unannounced.

The node listens for its own births and data. If the rules do not let it read them, the proof is
the answer to an NDEATH, the only message that Sparkplug sends at QoS 1.
"""

import time
from collections.abc import Iterable

ECHO_S = 1.0
"""How long after the broker has read the births it may take to send them back."""


class Echo:
    """There is one of these for each connection."""

    def __init__(self) -> None:
        self.death_accepted = False
        self._node_birth: str | None = None
        self._awaited: dict[str, None] = {}
        self._read_s: float | None = None
        self._data_sent_s: dict[str, float] = {}

    def expect(self, node_birth: str, device_births: Iterable[str]) -> None:
        """Only a connection's first births are followed."""
        if not self._node_birth:
            self._awaited = dict.fromkeys([node_birth, *device_births])
            self._node_birth = node_birth

    def births_read(self, _: object) -> None:
        self._read_s = self._read_s or time.monotonic()

    def expect_data(self, topic: str) -> None:
        self._data_sent_s.setdefault(topic, time.monotonic())

    def hear(self, topic: str) -> None:
        self._awaited.pop(topic, None)
        self._data_sent_s.pop(topic, None)

    def lost_data(self, within_s: float) -> str | None:
        """The trouble, if the births came back but data does not: rules can change at any time."""
        for topic, sent_s in self._data_sent_s.items():  # the oldest is first
            late = not self._awaited and time.monotonic() - sent_s > within_s
            return _not_back(topic) if late else None
        return None

    @property
    def silent(self) -> bool:
        """The node was born, and not even its own birth has come back."""
        return self._node_birth in self._awaited

    @property
    def confirmed(self) -> bool:
        return bool(self._node_birth) and (
            not self._awaited or (self.silent and self.death_accepted)
        )

    @property
    def overdue(self) -> bool:
        waited = self._read_s is not None and time.monotonic() - self._read_s > ECHO_S
        return waited and not self.confirmed

    def trouble(self) -> str | None:
        if self.confirmed or not (topic := next(iter(self._awaited.copy()), None)):
            return None
        return _not_back(topic)


def _not_back(topic: str) -> str:
    return (
        f"the broker is not passing on {topic}, so SCADA may be getting nothing; "
        "let this node write and read it in the broker's access rules"
    )
