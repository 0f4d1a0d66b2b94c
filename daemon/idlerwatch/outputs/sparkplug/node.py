"""The edge node's session: when to be born, what to replay, and when to leave."""

import threading
import time
from collections import deque
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, StrictBool, ValidationError

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.settings import Name, Strict
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError, Packet
from idlerwatch.outputs.link import LEAVE_S, Link
from idlerwatch.outputs.mqtt import record
from idlerwatch.outputs.sparkplug.payload import asks_rebirth, encode
from idlerwatch.outputs.sparkplug.reporter import SEQUENCE_LENGTH, Reporter, bd_seq_tag
from idlerwatch.storage.outbox import Outbox

NAMESPACE = "spBv1.0"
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
EVENTS_PER_STEP = 100


class SparkplugSettings(Strict):
    group: Name | None = Field(default=None, description="The group id. Default: the site.")
    primary_host: Name | None = Field(
        default=None, description="Publish only while the host with this id is online."
    )
    interval_s: int = Field(
        default=10, ge=1, le=3600, description="How often drifting figures are sent."
    )
    replay_s: int = Field(
        default=90,
        ge=0,
        le=3600,
        description="How far before an outage was noticed the replay starts. It should exceed 1.5 "
        "of the primary host's keep-alives, and is never under 3 of this node's.",
    )


class HostState(BaseModel):
    online: StrictBool
    timestamp: int


class SparkplugOutput:
    def __init__(
        self,
        settings: SparkplugSettings,
        mqtt_settings: MqttSettings,
        site: str,
        node: str,
        data_dir: Path,
        idlers: list[tuple[str, str]],
    ) -> None:
        self._settings, self._group, self._node = settings, settings.group or site, node
        self._latest = {_device(c, i): _unheard(c, i) for c, i in idlers}
        if len(self._latest) < len(idlers):
            devices = [_device(*idler) for idler in idlers]
            twice = max(devices, key=devices.count)
            raise UserError(f"two idlers would be the Sparkplug device {twice}; rename one")
        self._replay_s = max(settings.replay_s, REPLAY_KEEPALIVES * mqtt_settings.keepalive_s)
        self._host_patience_s = WALK_AFTER_S if mqtt_settings.addresses[1:] else LOOK_AGAIN_S
        self._outbox = Outbox(data_dir / "sparkplug.sqlite", mqtt_settings.outbox_events)
        subscriptions = {self._topic("NCMD"): self._on_command}
        if settings.primary_host:
            subscriptions[f"{NAMESPACE}/STATE/{settings.primary_host}"] = self._on_host_state
        client_id = f"idlerwatch-sparkplug:{self._group}:{node}"
        self._link = Link("Sparkplug", mqtt_settings, client_id, self, subscriptions)
        self._lock = threading.Lock()
        self._unheard = set(self._latest)
        self._unreported: set[str] = set()
        self._reporter: Reporter | None = None
        self._host: HostState | None = None
        self._rebirth = False
        self._bd_seq = self._cursor = self._last_historical = 0
        self._sent: deque[tuple[float, int]] = deque()
        self._evidence_due: dict[str, float] = {}
        self._started = self._connected_at = self._next_birth = 0.0

    @property
    def connected(self) -> bool:
        """Whether the node is born, which needs the primary host as well as a broker."""
        return self._link.connected and self._reporter is not None

    def status(self) -> dict[str, Any]:
        """As MqttOutput's. `queued` includes what was sent but may yet have to be replayed."""
        status = self._link.status() | self._outbox.status() | {"connected": self.connected}
        if self._link.connected and not self._host_online:
            status["error"] = self._host_missing
        return status

    def start(self) -> None:
        self._started = time.monotonic()
        self._link.start()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        device = _device(verdict.conveyor, verdict.idler)
        with self._lock:
            if event:
                record(self._outbox, device, event)
            self._latest[device] = verdict
            self._unreported.add(device)
            self._unheard.discard(device)
        self._link.wake()

    def close(self) -> None:
        self._link.close()
        self._outbox.close()

    # The link's session.

    def request(self, connection: Connection) -> None:
        self._reporter, self._host, self._cursor, self._next_birth = None, None, 0, 0
        self._sent.clear()
        self._bd_seq = self._outbox.counter % SEQUENCE_LENGTH
        connection.request(will=self._death())
        self._outbox.set_counter(self._bd_seq + 1)  # only a CONNECT that was sent counts
        self._connected_at = time.monotonic()

    def step(self, connection: Connection) -> None:
        now = time.monotonic()
        if not self._host_online:
            if self._reporter or now - self._connected_at > self._host_patience_s:
                self.leave(connection, now + LEAVE_S)
                raise LinkError(self._host_missing)
        elif self._reporter and not self._rebirth:
            self._report(self._reporter, connection, now)
        elif connection.clear and now >= self._next_birth:
            self._be_born(connection, now)
        self._forget_delivered(now)

    def leave(self, connection: Connection, deadline: float) -> None:
        self._reporter = None
        connection.send(self._death())
        connection.settle(deadline)
        connection.disconnect(with_will=True)

    def _be_born(self, connection: Connection, now: float) -> None:
        if self._unheard and now - self._started < FIRST_VERDICTS_S:
            return
        with self._lock:
            devices, self._last_historical = dict(self._latest), self._outbox.last_id
            self._unreported = set(devices)
        self._rebirth, self._next_birth = False, now + BIRTH_SPACING_S
        self._reporter = Reporter(partial(self._send, connection), self._bd_seq, devices)
        self._link.wake()

    def _report(self, reporter: Reporter, connection: Connection, now: float) -> None:
        """Every event in order, then the latest verdicts, which are newer than all of them."""
        for _ in range(EVENTS_PER_STEP):
            if not connection.clear:
                return
            with self._lock:
                if not (entry := self._outbox.after(self._cursor)):
                    verdicts = {device: self._latest[device] for device in self._unreported}
                    self._unreported = set()
                    break
            self._cursor = entry.id
            self._sent.append((now, entry.id))
            try:
                event = Event.model_validate_json(entry.payload)
            except ValidationError:  # such as NaN, which JSON loses; the latest verdict still goes
                continue
            if entry.id > self._last_historical:
                reporter.update(entry.topic, event, evidence=True)
            elif entry.topic in self._latest:  # or else the idler is no longer configured
                reporter.replay(entry.topic, event)
        else:
            self._link.wake()
            return
        for device, verdict in verdicts.items():
            if due := now >= self._evidence_due.get(device, 0):
                self._evidence_due[device] = now + self._settings.interval_s - 0.5
            reporter.update(device, verdict, evidence=due)

    def _forget_delivered(self, now: float) -> None:
        """Nothing is acknowledged. An event counts as delivered once the session outlives it."""
        delivered = []
        while self._sent and now - self._sent[0][0] > self._replay_s:
            delivered.append(self._sent.popleft()[1])
        if delivered:
            self._outbox.remove(*delivered)

    def _on_command(self, payload: bytes) -> None:
        self._rebirth |= asks_rebirth(payload)

    def _on_host_state(self, payload: bytes) -> None:
        state = HostState.model_validate_json(payload)
        if not self._host or state.timestamp >= self._host.timestamp:
            self._host = state

    @property
    def _host_online(self) -> bool:
        host = self._host
        return not self._settings.primary_host or bool(host and host.online)

    @property
    def _host_missing(self) -> str:
        return f"the primary host {self._settings.primary_host} is not online"

    def _death(self) -> Packet:
        return Packet(self._topic("NDEATH"), encode(bd_seq_tag(self._bd_seq), seq=None), qos=1)

    def _send(self, connection: Connection, kind: str, device: str | None, payload: bytes) -> None:
        connection.send(Packet(self._topic(kind, device), payload))

    def _topic(self, kind: str, device: str | None = None) -> str:
        return "/".join(filter(None, (NAMESPACE, self._group, kind, self._node, device)))


def _device(conveyor: str, idler: str) -> str:
    return f"{conveyor}_{idler}"


def _unheard(conveyor: str, idler: str) -> Verdict:
    now = datetime.now(UTC)
    return Verdict(conveyor=conveyor, idler=idler, time=now, condition="unknown", sensor="no_audio")
