"""Verdicts as JSON on the idlerwatch/<site>/... topics. docs/scada.md describes them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from idlerwatch.core.events import REMOVED, never_heard
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.tags import facts
from idlerwatch.outputs.access import Access
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Connection
from idlerwatch.outputs.events import EventSender, brief, queue_event
from idlerwatch.outputs.link import Link, Session
from idlerwatch.outputs.packets import Limits, Packet
from idlerwatch.outputs.retained import Retained
from idlerwatch.outputs.topics import (
    OFFLINE,
    ONLINE,
    NodeInfo,
    State,
    idler_topic,
    node_topic,
)
from idlerwatch.storage.outbox import Outbox

log = logging.getLogger(__name__)

HEARTBEATS_TO_STALE = 3
"""So that two heartbeats in a row may be lost to a reconnection."""
MAX_WAITING_WINDOWS = 2048
"""A few seconds of a large site. On a slower link the oldest windows are shed."""


class _Latest(NamedTuple):
    verdict: Verdict
    facts: tuple[object, ...]
    time_s: float


class MqttOutput(Session):
    def __init__(self, settings: MqttSettings, site: str, node: str, data_dir: Path) -> None:
        self._settings, self._site, self._node = settings, site, node
        self._outbox = Outbox(data_dir / "outbox.sqlite", settings.outbox_events)
        self._retained = Retained(data_dir / "retained.json", settings)
        self._link = Link("MQTT", settings, f"idlerwatch:{site}:{node}", self)
        self._stale_after_s = HEARTBEATS_TO_STALE * settings.heartbeat_s
        self._accesses = {address: Access(settings) for address in settings.addresses}
        self._access = self._accesses[settings.addresses[0]]
        self._events = EventSender(self._outbox, self._access)
        self._limits, self._shortened = Limits(), False
        self._lock = threading.Lock()
        self._watched: Collection[IdlerKey] | None = None
        self._states: dict[IdlerKey, _Latest] = {}
        self._unsent_states: dict[IdlerKey, None] = {}
        self._windows: deque[Verdict] = deque(maxlen=MAX_WAITING_WINDOWS)
        self._node_messages = {"status": ONLINE}
        self._sent_node_messages: dict[str, bytes] = {}
        self._leftovers: list[str] = []
        self._idlers_changed = False
        self._next_heartbeat = 0.0

    @property
    def connected(self) -> bool:
        return self._link.connected

    def status(self) -> dict[str, Any]:
        return self._link.status() | self._outbox.status()

    def problems(self) -> list[str]:
        return self._link.problems() + self._outbox.problems()

    def start(self) -> None:
        self._link.start()

    def reconnect(self) -> None:
        self._link.reconnect()

    def watch(self, idlers: Collection[IdlerKey]) -> None:
        """Name the node's idlers. What it has left retained for any others is then cleared."""
        own = [node_topic(self._site, self._node, kind) for kind in ("status", "info")]
        with self._lock:
            self._watched = watched = set(idlers)
            self._states = {key: state for key, state in self._states.items() if key in watched}
            self._unsent_states = {key: None for key in self._unsent_states if key in watched}
        self._retained.keep(own + [idler_topic(self._site, *key, "state") for key in idlers])
        self._idlers_changed = True

    def describe(self, info: NodeInfo) -> None:
        """Keep the node's retained message about itself up to date."""
        self._node_messages = self._node_messages | {"info": info.model_dump_json().encode()}
        self._link.wake()

    def record(self, event: Event) -> None:
        queue_event(
            self._outbox, idler_topic(self._site, event.conveyor, event.idler, "event"), event
        )
        self._link.wake()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        if event:
            self.record(event)
        key, new = (verdict.conveyor, verdict.idler), facts(verdict)
        now = time.monotonic()
        with self._lock:
            if self._watched is not None and key not in self._watched:
                return  # it was on its way when a reload removed the idler
            last = self._states.get(key)
            # Verdicts come once a second, give or take: the nearest one is the heartbeat.
            due = not last or now - last.time_s > self._settings.heartbeat_s - 0.5
            if event or due or (last and last.facts != new):
                self._states[key] = _Latest(verdict, new, now)
                self._unsent_states[key] = None
        if self._settings.windows and self._link.connected:
            self._windows.append(verdict)
        if self._windows or self._unsent_states:
            self._link.wake()

    def close(self) -> None:
        self._link.close()
        self._outbox.close()
        self._retained.save()

    # The link's session.

    def request(self, connection: Connection) -> None:
        self._outbox.retry()
        self._retained.survey(connection, self._site, self._node)
        self._access = self._accesses[connection.address]
        self._access.connecting()
        self._events = EventSender(self._outbox, self._access)
        self._sent_node_messages, self._idlers_changed, self._shortened = {}, True, False
        self._windows.clear()
        stale = time.monotonic() - self._stale_after_s
        with self._lock:
            fresh = [key for key, state in self._states.items() if state.time_s > stale]
            self._unsent_states |= dict.fromkeys(fresh)
        connection.request(will=self._about_node("status", OFFLINE))

    def step(self, connection: Connection) -> None:
        self._limits, access = connection.limits, self._access
        if time.monotonic() > self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + self._settings.heartbeat_s
            self._outbox.retry()
            self._retained.save()
            if not connection.limits.retain:
                self._sent_node_messages = {}
        try:
            self._send_node_messages(connection)
            self._events.step(connection)
            while self._unsent_states and connection.has_room and not access.busy:
                self._send_state(connection)
            self._clear_leftovers(connection)
            while self._windows and connection.clear and not (self._unsent_states or access.busy):
                self._send_window(connection, self._windows.popleft())
        finally:
            access.end_step()

    def leave(self, connection: Connection, deadline: float) -> None:
        flush_until = (time.monotonic() + deadline) / 2
        while time.monotonic() < flush_until:
            self.step(connection)
            if not (self._events.in_flight or self._unsent_states):
                break
            connection.pump(timeout_s=0.05)
        connection.send(self._about_node("status", OFFLINE))
        connection.settle(deadline)
        connection.disconnect()

    def hung_up(self) -> None:
        self._access.hung_up()

    def troubles(self) -> list[str]:
        found = self._access.troubles() + self._limits.shortcomings()
        if self._shortened or self._events.shortened:
            found.append(
                f"the broker allows {self._limits.packet_bytes} bytes a message, so some go "
                "without their reason and evidence; raise its max_packet_size"
            )
        return found

    def _about_node(self, kind: str, payload: bytes) -> Packet:
        return Packet(node_topic(self._site, self._node, kind), payload, qos=1, retain=True)

    def _send_node_messages(self, connection: Connection) -> None:
        def answered(kind: str, refusal: str | None) -> None:
            if refusal:
                self._sent_node_messages.pop(kind, None)

        for kind, payload in self._node_messages.items():
            if self._sent_node_messages.get(kind) != payload and connection.has_room:
                packet = self._about_node(kind, payload)
                if self._access.allows(packet.topic):
                    self._sent_node_messages[kind] = payload
                    self._access.send(connection, packet, partial(answered, kind), kind == "info")

    def _send_state(self, connection: Connection) -> None:
        with self._lock:
            if not (key := next(iter(self._unsent_states), None)):
                return
            del self._unsent_states[key]
            verdict = self._states[key].verdict
        if self._access.allows(topic := idler_topic(self._site, *key, "state")):
            self._access.send(connection, self._state_packet(topic, verdict))

    def _state_packet(self, topic: str, verdict: Verdict) -> Packet:
        state = State(**dict(verdict), node=self._node, stale_after_s=self._stale_after_s)
        # The broker forgets an old `ok`, so that a dead node never looks healthy to a newcomer.
        expiry_s = None if verdict.standing else self._stale_after_s
        return self._fitted(topic, state)._replace(qos=1, retain=True, expiry_s=expiry_s)

    def _send_window(self, connection: Connection, verdict: Verdict) -> None:
        """Nothing answers a window, so the answer to its idler's state stands for it."""
        topic = partial(idler_topic, self._site, verdict.conveyor, verdict.idler)
        if not self._access.refuses(topic("state")) and self._access.allows(topic("window")):
            self._access.send(connection, self._fitted(topic("window"), verdict))

    def _fitted(self, topic: str, verdict: Verdict) -> Packet:
        packet = Packet(topic, verdict.model_dump_json().encode())
        if self._limits.fits(packet):
            return packet
        self._shortened = True
        return Packet(topic, brief(verdict))

    def _clear_leftovers(self, connection: Connection) -> None:
        """A state is replaced, so that subscribers see its alarm end. The others are deleted."""

        def answered(topic: str, refusal: str | None) -> None:
            self._retained.cleared(connection, topic)
            if refusal:
                self._access.forget(topic)
                log.warning("an old retained message stays until deleted by hand: %s", refusal)

        if self._idlers_changed:
            self._idlers_changed = False
            self._leftovers = self._retained.leftovers(connection)
        leftovers = self._leftovers
        while leftovers and connection.has_room and not self._access.busy:
            topic = leftovers.pop()
            packet = Packet(topic, b"", qos=1, retain=True)
            if topic.endswith("/state"):
                self._access.forget(topic.removesuffix("state") + "window")
                conveyor, idler = topic.split("/")[-3:-1]
                packet = self._state_packet(topic, never_heard(conveyor, idler, REMOVED))
            self._access.send(connection, packet, partial(answered, topic), optional=True)
