"""Verdicts as JSON on the idlerwatch/<site>/... topics. docs/scada.md describes them."""

import secrets
import threading
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import CONNECT_TIMEOUT_S, Connection, LinkError, Packet, connect
from idlerwatch.outputs.link import Link, Subscriptions
from idlerwatch.storage.outbox import Entry, Outbox

__all__ = ["MqttOutput", "MqttSettings", "State", "is_alarm", "try_broker"]

HEARTBEATS_TO_STALE = 3
RESCAN_S = 5.0
"""How often events that the broker or the disk refused are looked at again."""
MAX_WAITING_WINDOWS = 1024
"""A few seconds of a large site. On a slower link the oldest windows are shed."""


class State(Verdict):
    """The current verdict, with what it takes to tell whether it still holds."""

    node: str = Field(description="The state is stale while this node's status is not `online`.")
    stale_after_s: int = Field(description="It is also stale when no other follows within this.")


def is_alarm(verdict: Verdict) -> bool:
    """Whether an alarm stands, even though the belt may be stopped or the microphone lost."""
    return "alarm" in (verdict.condition, verdict.held)


def record(outbox: Outbox, topic: str, event: Event) -> None:
    """Queue an event. The start and end of an alarm are the last things an outbox gives up."""
    urgent = is_alarm(event) or event.previous == "alarm"
    outbox.put(topic, event.model_dump_json().encode(), urgent)


class MqttOutput:
    def __init__(
        self,
        settings: MqttSettings,
        site: str,
        node: str,
        data_dir: Path,
        subscriptions: Subscriptions | None = None,
    ) -> None:
        """The handlers in `subscriptions` run on the link's thread, and may raise."""
        self._settings, self._site, self._node = settings, site, node
        self._outbox = Outbox(data_dir / "outbox.sqlite", settings.outbox_events)
        self._link = Link("MQTT", settings, f"idlerwatch:{site}:{node}", self, subscriptions or {})
        self._stale_after_s = HEARTBEATS_TO_STALE * settings.heartbeat_s
        self._lock = threading.Lock()
        self._states: dict[str, tuple[float, Verdict]] = {}
        self._unsent_states: dict[str, None] = {}
        self._windows: deque[Packet] = deque(maxlen=MAX_WAITING_WINDOWS)
        self._online = self._event_in_flight = False
        self._event_cursor = 0
        self._skipped_topics: set[str] = set()
        self._next_rescan = 0.0

    @property
    def connected(self) -> bool:
        return self._link.connected

    def status(self) -> dict[str, Any]:
        """connected, broker, connections, error, queued, dropped and disk_error."""
        return self._link.status() | self._outbox.status()

    def start(self) -> None:
        self._link.start()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        topic = f"idlerwatch/{self._site}/{verdict.conveyor}/{verdict.idler}"
        if event:
            record(self._outbox, f"{topic}/event", event)
        now = time.monotonic()
        with self._lock:
            then, state = self._states.get(topic, (0, None))
            # Verdicts come once a second, give or take: the nearest one is the heartbeat.
            due = now - then > self._settings.heartbeat_s - 0.5
            if event or due or not state or _standing(state) != _standing(verdict):
                self._states[topic] = (now, verdict)
                self._unsent_states[topic] = None
        if self._settings.windows and self.connected:
            self._windows.append(Packet(f"{topic}/window", verdict.model_dump_json().encode()))
        self._link.wake()

    def close(self) -> None:
        self._link.close()
        self._outbox.close()

    # The link's session.

    def request(self, connection: Connection) -> None:
        self._online = self._event_in_flight = False
        self._next_rescan = 0
        self._windows.clear()
        self._outbox.retry()
        stale = time.monotonic() - self._stale_after_s
        with self._lock:
            # An idler that was removed may by now be another node's.
            self._unsent_states |= {
                t: None for t, (then, _) in self._states.items() if then > stale
            }
        connection.request(will=self._status(b"offline"))

    def step(self, connection: Connection) -> None:
        if not self._online:
            self._online = self._send(connection, self._status(b"online"))
        self._send_event(connection)
        while self._unsent_states and connection.has_room:
            self._send_state(connection)
        while self._windows and connection.clear:
            connection.send(self._windows.popleft())

    def leave(self, connection: Connection, deadline: float) -> None:
        flush_until = (time.monotonic() + deadline) / 2
        while time.monotonic() < flush_until:
            self.step(connection)
            if not (self._event_in_flight or self._unsent_states):
                break
            connection.pump(timeout_s=0.05)
        connection.send(self._status(b"offline"))
        connection.settle(deadline)
        connection.disconnect()

    def _status(self, word: bytes) -> Packet:
        return Packet(f"idlerwatch/{self._site}/{self._node}/status", word, qos=1, retain=True)

    def _send(self, connection: Connection, packet: Packet) -> bool:
        if allowed := self._link.allows(packet.topic):
            connection.send(packet, partial(self._link.answered, packet.topic))
        return allowed

    def _send_state(self, connection: Connection) -> None:
        with self._lock:
            topic = next(iter(self._unsent_states))
            del self._unsent_states[topic]
            _, verdict = self._states[topic]
        state = State(**dict(verdict), node=self._node, stale_after_s=self._stale_after_s)
        # The broker forgets an old `ok`, so that a dead node never looks healthy to a newcomer.
        stands = verdict.held or verdict.condition in ("watch", "alarm")
        expiry_s = None if stands else self._stale_after_s
        payload = state.model_dump_json().encode()
        self._send(connection, Packet(f"{topic}/state", payload, 1, True, expiry_s))

    def _send_event(self, connection: Connection) -> None:
        """One at a time, so that a repeat after a lost connection never follows a later event.

        Events on a topic that the broker refuses stay in the outbox without holding up the rest.
        """
        if self._event_in_flight or not connection.has_room:
            return
        if time.monotonic() > self._next_rescan:
            self._next_rescan = time.monotonic() + RESCAN_S
            self._event_cursor, self._skipped_topics = 0, set()
            self._outbox.retry()
        while entry := self._outbox.after(self._event_cursor):
            self._event_cursor = entry.id
            if not self._link.allows(entry.topic):
                self._skipped_topics.add(entry.topic)
            if entry.topic not in self._skipped_topics:
                self._event_in_flight = True
                packet = Packet(entry.topic, entry.payload, qos=1)
                connection.send(packet, partial(self._event_answered, entry))
                return

    def _event_answered(self, entry: Entry, refusal: str | None) -> None:
        self._event_in_flight = False
        self._link.answered(entry.topic, refusal)
        if refusal:
            self._skipped_topics.add(entry.topic)
        else:
            self._outbox.remove(entry.id)


def _standing(verdict: Verdict) -> tuple[str | None, ...]:
    """What SCADA must hear of at once. The figures can wait for the heartbeat."""
    v = verdict
    return v.condition, v.held, v.fault, v.stage, v.sensor, v.source


def try_broker(settings: MqttSettings, site: str | None = None, node: str | None = None) -> None:
    """Connect to each broker, without disturbing a running daemon. Raises UserError.

    Given the names, also try the access rules with an empty message on .../<node>/check.
    """
    problems = []
    for address in settings.addresses:
        try:
            _try(settings, address, f"idlerwatch/{site}/{node}/check" if site and node else None)
        except LinkError as error:
            problems.append(f"{address}: {error}")
    if problems:
        raise UserError(". ".join(problems))


def _try(settings: MqttSettings, address: Address, topic: str | None) -> None:
    client_id = f"idlerwatch:check:{secrets.token_hex(3)}"
    connection = connect(settings, address, client_id, lambda new: new.request(will=None))
    answers: list[str | None] = []
    try:
        if topic:
            connection.send(Packet(topic, b"", qos=1), answers.append)
        connection.settle(time.monotonic() + CONNECT_TIMEOUT_S)
        connection.disconnect()
    finally:
        connection.drop()
    if any(answers):
        raise LinkError(f"the broker refuses {topic} ({answers[0]}); check its access rules")
