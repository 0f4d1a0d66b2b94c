"""Trying a broker's limits and access rules for `check`, without disturbing a running daemon.

Only empty messages on topics named `check` are sent, which no subscriber takes for a verdict.
"""

import time
from collections.abc import Collection, Iterable

from idlerwatch.core.keys import IdlerKey
from idlerwatch.outputs.access import try_packet
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError
from idlerwatch.outputs.link import refused, visit
from idlerwatch.outputs.packets import Packet
from idlerwatch.outputs.sparkplug.echo import ECHO_S
from idlerwatch.outputs.sparkplug.payload import encode, topic
from idlerwatch.outputs.sparkplug.reporter import SEQUENCE_LENGTH, bd_seq_tag
from idlerwatch.outputs.sparkplug.settings import device_name
from idlerwatch.outputs.topics import idler_topic, node_topic

BRIEF_ALARM_BYTES, WHOLE_MESSAGE_BYTES = 1024, 4096
"""What an alarm takes without its evidence, and what any state or Sparkplug device birth takes."""
MAX_REFUSALS = 3
"""Enough to show the pattern. Each may cost a new connection."""


def try_broker(
    settings: MqttSettings, address: Address, site: str, node: str, idlers: Collection[IdlerKey]
) -> list[str]:
    """Returns what subscribers lose by the broker's limits. Raises LinkError if alarms would."""
    own = node_topic(site, node, "check")
    with visit(settings, address, will=Packet(own, b"", qos=1, retain=True)) as connection:
        limits = connection.limits
    notes = limits.shortcomings()
    if limits.packet_bytes and limits.packet_bytes < WHOLE_MESSAGE_BYTES:
        small = f"the broker allows {limits.packet_bytes} bytes a message"
        advice = f"raise its max_packet_size to {WHOLE_MESSAGE_BYTES} or more"
        if limits.packet_bytes < BRIEF_ALARM_BYTES:
            raise LinkError(f"{small}, too few for an alarm; {advice}")
        notes.append(f"{small}, so an alarm may go without its evidence; {advice}")
    topics = [own, *(idler_topic(site, *key, "check") for key in idlers)]
    if refusals := _refusals(settings, address, (Packet(each, b"", qos=1) for each in topics)):
        rules = ", ".join(each.removesuffix("check") + "#" for each in refusals)
        more = " and perhaps others" if len(refusals) == MAX_REFUSALS else ""
        raise LinkError(
            f"the broker refuses {rules}{more} ({next(iter(refusals.values()))}); "
            "let this node write there in its access rules"
        )
    return notes


def try_sparkplug(
    settings: MqttSettings, address: Address, group: str, node: str, idlers: Collection[IdlerKey]
) -> None:
    """Raises LinkError unless the broker is seen to accept the node's Sparkplug topics."""
    own = topic(group, "check", node)
    rule = f"{topic(group, '+', node)}/#"
    with visit(settings, address) as connection:
        limit = connection.limits.packet_bytes
        if limit and limit < WHOLE_MESSAGE_BYTES:
            raise LinkError(
                f"the broker allows {limit} bytes a message, too few for a birth; raise its "
                f"max_packet_size to {WHOLE_MESSAGE_BYTES} or more"
            )
        if not connection.states_refusals and not _comes_back(connection, own):
            raise LinkError(
                f"the broker is not passing on {own}, though it reports no refusal; let this "
                f"node write and read {rule} in its access rules"
            )
    topics = [own, *(f"{own}/{device_name(*key)}" for key in idlers)]
    refusals = _refusals(settings, address, (Packet(each, b"", qos=1) for each in topics))
    if own in refusals:
        # The rules may list the message types. No session has this bdSeq, so hosts ignore it.
        death = encode(bd_seq_tag(SEQUENCE_LENGTH), seq=None)
        if not _refusals(settings, address, [Packet(topic(group, "NDEATH", node), death, qos=1)]):
            return
    for name, reason in refusals.items():
        raise LinkError(f"{refused(name, reason)}, which must let this node write {rule}")


def _refusals(
    settings: MqttSettings, address: Address, packets: Iterable[Packet]
) -> dict[str, str]:
    refusals: dict[str, str] = {}
    waiting = iter(packets)
    while len(refusals) < MAX_REFUSALS:
        with visit(settings, address) as connection:
            for packet in waiting:
                if reason := try_packet(connection, packet):
                    refusals[packet.topic] = reason
                    break
            else:
                break
    return refusals


def _comes_back(connection: Connection, name: str) -> bool:
    connection.subscribe(name, 0)
    if try_packet(connection, Packet(name, b"")):
        return False
    deadline = time.monotonic() + ECHO_S
    while True:
        with connection.receiving() as messages:
            if messages or time.monotonic() > deadline:
                return bool(messages)
        connection.pump()
