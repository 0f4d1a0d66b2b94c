"""The edge node's session: when to be born, what to replay, and when to leave."""

import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictBool, ValidationError

from idlerwatch.core.events import WAITING, never_heard
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.tags import facts
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError
from idlerwatch.outputs.events import queue_event
from idlerwatch.outputs.link import LEAVE_S, Link, Session, refused
from idlerwatch.outputs.packets import Packet, Received
from idlerwatch.outputs.sparkplug.backlog import Backlog
from idlerwatch.outputs.sparkplug.echo import Echo
from idlerwatch.outputs.sparkplug.payload import NAMESPACE, asks_rebirth, encode, topic
from idlerwatch.outputs.sparkplug.reporter import SEQUENCE_LENGTH, Reporter, bd_seq_tag
from idlerwatch.outputs.sparkplug.settings import SparkplugSettings, device_name, devices

FIRST_VERDICTS_S = 5.0
"""How long the first birth waits for every idler, so that a restart does not blink an alarm."""
WALK_AFTER_S = 2.0
"""How long to wait for the primary host on one of several brokers."""
LOOK_AGAIN_S = 60.0
"""The same on the only broker. Reconnecting forgets the host's timestamps, so a host whose clock
was set back is not ignored for ever."""
REPLAY_KEEPALIVES = 3
"""A dead link takes up to two keep-alives to find, and may have lost all that was sent in them."""
BIRTH_SPACING_S = 1.0
"""A storm of rebirth requests must not take the processor from the diagnosis."""
UNHEARD_BIRTH_S = 60.0
"""How often the node is born again while its births do not come back."""
RETRY_DISK_S = 10.0
"""How often a full disk is offered the waiting events again."""
EVENTS_PER_STEP = 100
"""A long replay must leave time to read the socket."""


class HostState(BaseModel):
    online: StrictBool
    timestamp: int


class SparkplugOutput(Session):
    def __init__(
        self,
        settings: SparkplugSettings,
        mqtt_settings: MqttSettings,
        site: str,
        node: str,
        data_dir: Path,
        idlers: list[IdlerKey],
    ) -> None:
        self._settings, self._group, self._node = settings, settings.group or site, node
        self._latest = {
            device: never_heard(*key, WAITING) for device, key in devices(idlers).items()
        }
        replay_s = max(settings.replay_s, REPLAY_KEEPALIVES * mqtt_settings.keepalive_s)
        self._backlog = Backlog(
            data_dir, mqtt_settings.outbox_events, replay_s, bool(settings.primary_host)
        )
        self._outbox = self._backlog.outbox
        self._echo_patience_s = 2 * mqtt_settings.keepalive_s  # over before `replay_s` is
        self._host_patience_s = WALK_AFTER_S if mqtt_settings.addresses[1:] else LOOK_AGAIN_S
        hosts = f"{NAMESPACE}/STATE/{settings.primary_host or '+'}"
        commands = [self._topic("NCMD"), self._topic("DCMD", "+"), hosts]
        echoes = [self._topic("NBIRTH"), self._topic("DBIRTH", "+"), self._topic("DDATA", "+")]
        self.topics = dict.fromkeys(commands, 1) | dict.fromkeys(echoes, 0)
        self.optional_topics = [commands[1], *echoes] + ([] if settings.primary_host else [hosts])
        client_id = f"idlerwatch-sparkplug:{self._group}:{node}"
        self._link = Link("Sparkplug", mqtt_settings, client_id, self)
        self._lock = threading.Lock()
        self._unheard = set(self._latest)
        self._unreported: set[str] = set()
        self._reported: dict[str, tuple[tuple[object, ...], float]] = {}
        self._reporter: Reporter | None = None
        self._echo, self._address = Echo(), mqtt_settings.addresses[0]
        self._without_echo: set[Address] = set()
        self._refusal: str | None = None
        self._host: HostState | None = None
        self._host_sessions: dict[str, int] = {}
        self._host_asked = self._greeted = self._ready = False
        self._bd_seq = 0
        self._started = self._connected_at = self._next_birth = self._next_disk_retry = 0.0

    @property
    def connected(self) -> bool:
        """Whether the node is born, and the broker is known to pass its messages on."""
        return self._link.connected and self._reporter is not None and self._echo.confirmed

    def status(self) -> dict[str, Any]:
        """`queued` includes what was sent but may yet have to be replayed."""
        return self._link.status() | self._outbox.status() | {"connected": self.connected}

    def problems(self) -> list[str]:
        return self._link.problems() + self._outbox.problems()

    def start(self) -> None:
        self._started = time.monotonic()
        self._link.start()

    def reconnect(self) -> None:
        self._link.reconnect()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        device, new = device_name(verdict.conveyor, verdict.idler), facts(verdict)
        if device not in self._latest:
            return  # it was on its way when a reload removed the idler
        now = time.monotonic()
        with self._lock:
            if event:
                queue_event(self._outbox, device, event)
            self._latest[device] = verdict
            self._unheard.discard(device)
            old, due = self._reported.get(device, (None, 0))
            if not event and new == old and now < due:
                return
            self._reported[device] = new, now + self._settings.interval_s - 0.5
            self._unreported.add(device)
        self._link.wake()

    def close(self) -> None:
        self._link.close()
        self._backlog.close()

    # The link's session.

    def request(self, connection: Connection) -> None:
        self._reporter = self._host = self._refusal = None
        self._echo, self._address, self._next_birth = Echo(), connection.address, 0
        self._greeted = self._ready = False
        self._bd_seq = self._outbox.counter % SEQUENCE_LENGTH
        connection.request(will=self._death(self._bd_seq))
        self._outbox.set_counter(self._bd_seq + 1)  # only a CONNECT that was sent counts
        self._connected_at = time.monotonic()

    def step(self, connection: Connection) -> None:
        now = time.monotonic()
        if trouble := self._refusal or self._echo.lost_data(self._echo_patience_s):
            raise LinkError(trouble)
        if not self._ready:
            self._greet(connection)
        elif not self._host_online:
            if self._reporter or now - self._connected_at > self._host_patience_s:
                self.leave(connection, now + LEAVE_S)
                raise LinkError(self._host_missing)
        elif self._reporter and not self._host_asked:
            self._report(self._reporter, connection, now)
        elif connection.clear and now >= self._next_birth:
            self._send_births(connection, now)
        if self._echo.overdue:
            if self._echo.silent and connection.states_refusals:
                self._link.reconnect()  # to greet the broker with a death
            elif now > self._next_birth + UNHEARD_BIRTH_S:
                self._host_asked = True  # the rules may have been corrected
        if now > self._next_disk_retry:
            self._next_disk_retry = now + RETRY_DISK_S
            self._backlog.retry()

    def receive(self, connection: Connection, messages: Sequence[Received]) -> None:
        for message in messages:
            if message.topic.startswith(f"{NAMESPACE}/STATE/"):
                self._hear_host(message)
            elif message.topic == self._topic("NCMD"):
                self._host_asked |= asks_rebirth(message.payload)
            else:  # an echo, or a device command: no device has a tag that can be written
                self._echo.hear(message.topic)

    def leave(self, connection: Connection, deadline: float) -> None:
        self._reporter = None
        connection.send(self._death(self._bd_seq))
        connection.settle(deadline)
        connection.disconnect(with_will=True)

    def hung_up(self) -> str | None:
        return self._refusal or self._echo.trouble()

    def ended(self) -> None:
        if self._echo.silent:
            self._without_echo.add(self._address)
        elif self._echo.confirmed:
            self._without_echo.discard(self._address)

    def troubles(self) -> list[str]:
        if self._ready and not self._host_online:
            return [self._host_missing]
        trouble = self._echo.trouble() if self._echo.overdue else None
        return [trouble] if trouble else []

    def _greet(self, connection: Connection) -> None:
        """Wait for one answer, by when the subscriptions hold and any retained STATE has come."""

        def death_answered(refusal: str | None) -> None:
            self._refusal = refusal and refused(self._topic("NDEATH"), refusal)
            self._ready = self._echo.death_accepted = not refusal

        if self._greeted:
            return
        self._greeted = True
        if connection.address in self._without_echo and connection.states_refusals:
            last_session = (self._bd_seq - 1) % SEQUENCE_LENGTH
            connection.send(self._death(last_session), death_answered)
        else:
            connection.round_trip(lambda _: setattr(self, "_ready", True))

    def _send_births(self, connection: Connection, now: float) -> None:
        if self._unheard and now - self._started < FIRST_VERDICTS_S:
            return
        with self._lock:
            latest, self._unreported = dict(self._latest), set(self._latest)
            self._backlog.rewind(self._host_asked)
        self._host_asked, self._next_birth = False, now + BIRTH_SPACING_S
        births = [self._topic("DBIRTH", device) for device in latest]
        self._echo.expect(self._topic("NBIRTH"), births)
        self._reporter = Reporter(partial(self._send, connection), self._bd_seq, latest)
        connection.round_trip(self._echo.births_read)
        self._link.wake()

    def _report(self, reporter: Reporter, connection: Connection, now: float) -> None:
        """Every event in order, then the latest verdicts, which are newer than all of them."""
        if self._echo.confirmed:
            self._backlog.forget_outlived(now)
        for _ in range(EVENTS_PER_STEP):
            if not connection.clear:
                return
            with self._lock:
                if not (taken := self._backlog.take(now)):
                    verdicts = {device: self._latest[device] for device in self._unreported}
                    self._unreported = set()
                    break
            queued, historical = taken
            try:
                event = Event.model_validate_json(queued.payload)
            except ValidationError:  # such as NaN, which JSON loses; the latest verdict still goes
                continue
            if queued.topic in self._latest:  # or else the idler is no longer configured
                (reporter.replay if historical else reporter.update)(queued.topic, event)
        else:
            self._link.wake()
            return
        for device, verdict in verdicts.items():
            reporter.update(device, verdict)
        reporter.summarise()

    def _hear_host(self, message: Received) -> None:
        """A host with a new session has missed all since its old one, even if no will said so."""
        try:
            state = HostState.model_validate_json(message.payload)
        except ValidationError:
            return
        if self._settings.primary_host:
            if self._host and state.timestamp < self._host.timestamp:
                return
            self._host = state
        if not state.online:
            if self._host_sessions.get(message.topic, state.timestamp) <= state.timestamp:
                self._host_sessions.pop(message.topic, None)
        elif self._host_sessions.get(message.topic) != state.timestamp:
            self._host_sessions[message.topic], self._host_asked = state.timestamp, True

    @property
    def _host_online(self) -> bool:
        host = self._host
        return not self._settings.primary_host or bool(host and host.online)

    @property
    def _host_missing(self) -> str:
        return f"the primary host {self._settings.primary_host} is not online"

    def _death(self, bd_seq: int) -> Packet:
        return Packet(self._topic("NDEATH"), encode(bd_seq_tag(bd_seq), seq=None), qos=1)

    def _send(self, connection: Connection, kind: str, device: str | None, payload: bytes) -> None:
        packet = Packet(self._topic(kind, device), payload)
        connection.send(packet)
        if kind == "DDATA":
            self._echo.expect_data(packet.topic)

    def _topic(self, kind: str, device: str | None = None) -> str:
        return topic(self._group, kind, self._node, device)
