"""What goes to and comes from a broker, and the limits that it sets."""

from dataclasses import dataclass
from typing import NamedTuple

HEADER_BYTES = 16
"""The most that MQTT 5 adds to a topic and payload: type, lengths, packet id and an expiry."""


class Packet(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    expiry_s: int | None = None

    @property
    def size(self) -> int:
        return HEADER_BYTES + len(self.topic.encode()) + len(self.payload)


class Received(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    """It was waiting on the broker when we subscribed, so it may be of any age."""


@dataclass(frozen=True)
class Limits:
    """What an MQTT 5 broker states when it accepts a connection. One with 3.1.1 states nothing."""

    retain: bool = True
    qos: int = 1
    packet_bytes: int | None = None

    def within(self, packet: Packet) -> Packet:
        if self.retain and self.qos:
            return packet
        return packet._replace(qos=min(packet.qos, self.qos), retain=packet.retain and self.retain)

    def fits(self, packet: Packet) -> bool:
        return not self.packet_bytes or packet.size <= self.packet_bytes

    def too_large(self, packet: Packet) -> str:
        return (
            f"{packet.topic} takes {packet.size} bytes and the broker allows {self.packet_bytes}; "
            "raise its max_packet_size"
        )

    def shortcomings(self) -> list[str]:
        """What subscribers lose while the node keeps within these limits."""
        found = []
        if not self.retain:
            found.append(
                "the broker retains nothing, so a new subscriber sees no alarm until the next "
                "heartbeat; set its retain_available to true"
            )
        if not self.qos:
            found.append(
                "the broker allows only QoS 0, so it keeps no events for a subscriber that is "
                "away; set its max_qos to 1"
            )
        return found
