"""The supervisor that keeps a session connected to one of the brokers."""

import contextlib
import itertools
import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from paho.mqtt.client import topic_matches_sub

from idlerwatch.core.errors import UserError
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError, connect
from idlerwatch.outputs.refusals import Refusals

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 5.0
"""Also how long a connection must last to reset the back-off, so that two nodes with one name,
which throw each other out, do so slowly."""
LEAVE_S = 1.2
CLOSE_S = 1.6
"""Both within the two seconds that an output has to close."""

Subscriptions = Mapping[str, Callable[[bytes], None]]


class Session(Protocol):
    """What is said over a link. Only the link's thread calls these."""

    def request(self, connection: Connection) -> None:
        """Send CONNECT with a will. Nothing of an earlier connection is in flight any more."""

    def step(self, connection: Connection) -> None:
        """Send what is waiting. Raising LinkError moves on to the next broker."""

    def leave(self, connection: Connection, deadline: float) -> None:
        """Say goodbye and disconnect."""


class Link:
    def __init__(
        self,
        name: str,
        settings: MqttSettings,
        client_id: str,
        session: Session,
        subscriptions: Subscriptions,
    ) -> None:
        self.connected = False
        self._name, self._settings, self._client_id = name, settings, client_id
        self._session, self._subscriptions = session, subscriptions
        self._address = settings.addresses[0]
        self._connections = 0
        self._error: str | None = None
        self._logged: set[str] = set()
        self._refusals = {address: Refusals() for address in settings.addresses}
        self._spoke_v5: set[Address] = set()
        self._retry_s = FIRST_RETRY_S
        self._closing = threading.Event()
        self._woken, self._waker = socket.socketpair()
        self._woken.setblocking(False)
        self._waker.setblocking(False)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Have the session stepped now. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    def close(self) -> None:
        self._closing.set()
        self.wake()
        if self._thread.ident:
            self._thread.join(CLOSE_S)  # one that is stuck connecting ends by itself
        else:
            self._woken.close()
        self._waker.close()

    def status(self) -> dict[str, Any]:
        refused = self._refusals[self._address].reasons.copy()
        return {
            "connected": self.connected,
            "broker": str(self._address),
            "connections": self._connections,
            "error": self._error or next(iter(refused.values()), None),
        }

    def answered(self, topic: str, refusal: str | None) -> None:
        """Take the broker's answer to a message or a subscription."""
        refusals = self._refusals[self._address]
        if refusal and topic not in refusals.reasons:
            self._retry_s = FIRST_RETRY_S  # if it now hangs up, the other topics must not wait
        refusals.answered(topic, refusal, time.monotonic())
        if refusal:
            self._warn_once(refusals.reasons[topic])

    def allows(self, topic: str) -> bool:
        """Whether this broker is worth trying with `topic` now."""
        return self._refusals[self._address].allow(topic, time.monotonic())

    def _run(self) -> None:
        addresses = self._settings.addresses
        for self._address in itertools.cycle(addresses):
            if self._attempt(self._address) > LONGEST_RETRY_S:
                self._retry_s = FIRST_RETRY_S
                self._logged.clear()
            if self._closing.is_set():
                break
            self._warn_once(f"{self._error}; retrying")
            if self._closing.wait(self._retry_s / len(addresses)):
                break
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        self._woken.close()

    def _attempt(self, address: Address) -> float:
        """Connect and serve until something fails. Returns the seconds spent connected."""
        since = None
        try:
            connection = connect(
                self._settings,
                address,
                self._client_id,
                self._session.request,
                address in self._spoke_v5,
            )
            since = time.monotonic()
            try:
                self._serve(connection)
            finally:
                self.connected = False
                connection.drop()
        except (LinkError, UserError) as error:
            self._error = str(error)
        except Exception as error:
            self._error = f"unexpected {type(error).__name__}: {error}"
        return time.monotonic() - since if since else 0

    def _serve(self, connection: Connection) -> None:
        for topic in self._subscriptions:
            connection.subscribe(topic, partial(self.answered, topic))
        self._connections += 1
        if connection.v5:
            self._spoke_v5.add(connection.address)
        self.connected, self._error = True, None
        self._log_once(logging.INFO, f"connected with MQTT {'5' if connection.v5 else '3.1.1'}")
        while not self._closing.is_set():
            self._session.step(connection)
            connection.pump(self._woken.fileno())
            with contextlib.suppress(BlockingIOError):
                self._woken.recv(4096)
            while connection.inbox:
                self._deliver(*connection.inbox.popleft())
        self._session.leave(connection, time.monotonic() + LEAVE_S)

    def _deliver(self, topic: str, payload: bytes) -> None:
        for pattern, handle in self._subscriptions.items():
            if topic_matches_sub(pattern, topic):
                try:
                    handle(payload)
                except Exception as error:
                    self._warn_once(f"ignored a message on {pattern} ({type(error).__name__})")

    def _warn_once(self, message: str) -> None:
        self._log_once(logging.WARNING, message)

    def _log_once(self, level: int, message: str) -> None:
        """Log only what is new since the last lasting connection ended."""
        line = f"{self._name} {self._address}: {message}"
        if line not in self._logged:
            self._logged.add(line)
            log.log(level, "%s", line)
