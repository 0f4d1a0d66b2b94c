"""Making connections, and the supervisor that keeps a session connected to one of the brokers."""

import contextlib
import itertools
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.retry import Retry
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import (
    Connection,
    HungUp,
    LinkError,
    NoAnswer,
    VersionRefused,
    WillRefused,
)
from idlerwatch.outputs.packets import Limits, Packet, Received

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.25
"""Short, since a broker that restarts is back within a second."""
LONGEST_RETRY_S = 5.0
"""Also how long a connection must last to reset the back-off, so that two nodes with one name,
which throw each other out, do so slowly."""
GATHER_S = 0.01
"""A woken link waits this long, so that a conveyor's verdicts cost one change of thread in all."""
LEAVE_S = 1.2
"""For sending what is waiting, and the goodbye."""
CLOSE_S = 1.6
"""Both within the two seconds that an output has to close."""


def connect(
    settings: MqttSettings,
    address: Address,
    client_id: str,
    request: Callable[[Connection], None],
    spoke_v5: bool = False,
) -> Connection:
    """Connect in the newest version that the broker speaks. `request` sends each CONNECT."""
    v5, limits = settings.protocol != "3.1.1", Limits()
    while True:
        connection = Connection(settings, address, client_id, v5, limits)
        request(connection)
        with contextlib.ExitStack() as unless_accepted:
            unless_accepted.callback(connection.drop)
            try:
                connection.await_acceptance()
            except WillRefused:
                limits = connection.limits
            except (VersionRefused, NoAnswer) as error:
                may_be_old = isinstance(error, VersionRefused) or not spoke_v5
                if not (v5 and may_be_old and settings.protocol == "auto"):
                    raise
                v5 = False
            else:
                unless_accepted.pop_all()
                return connection


@contextlib.contextmanager
def visit(
    settings: MqttSettings, address: Address, will: Packet | None = None
) -> Iterator[Connection]:
    """A short connection under a name of its own, which disturbs no running link."""
    client_id = f"idlerwatch:check:{secrets.token_hex(3)}"
    connection = connect(settings, address, client_id, lambda new: new.request(will))
    try:
        yield connection
        connection.disconnect()
    finally:
        connection.drop()


def refused(topic: str, reason: str) -> str:
    return f"the broker refuses {topic} ({reason}); check its access rules"


def sentence(link: str, trouble: str) -> str:
    """The trouble with a link, as `problems` gives it."""
    return f"{link}: {trouble}" + ("" if trouble.endswith("?") else ".")


class Session:
    """What is said over a link. Only the link's thread calls these methods."""

    topics: Mapping[str, int] = {}
    """The filters to subscribe to at each connection, with their QoS."""
    optional_topics: Sequence[str] = ()
    """Those among them whose refusal is no trouble."""

    def request(self, connection: Connection) -> None:
        """Send CONNECT. Nothing of an earlier connection is in flight any more."""
        connection.request()

    def step(self, connection: Connection) -> None:
        """Send what is waiting. Raising LinkError moves on to the next broker."""

    def receive(self, connection: Connection, messages: Sequence[Received]) -> None:
        """Take what has arrived. It is acknowledged when this returns."""

    def leave(self, connection: Connection, deadline: float) -> None:
        """Say goodbye and disconnect."""
        connection.disconnect()

    def hung_up(self) -> str | None:
        """The broker has closed the connection. Returns the likely reason, if there is one."""
        return None

    def ended(self) -> None:
        """The connection is gone, for whatever reason."""

    def troubles(self) -> list[str]:
        """What is wrong even while connected. This one any thread may call."""
        return []


class Link:
    def __init__(
        self,
        name: str,
        settings: MqttSettings,
        client_id: str,
        session: Session,
        addresses: Sequence[Address] = (),
    ) -> None:
        """It takes `addresses` in turn, by default all those of `settings`."""
        self.connected = False
        self._name, self._settings, self._client_id = name, settings, client_id
        self._session = session
        self._addresses = addresses or settings.addresses
        self._address = self._addresses[0]
        self._connections = 0
        self._error: str | None = None
        self._refused_topics: list[str] = []
        self._spoke_v5: set[Address] = set()
        self._retry = Retry(log, FIRST_RETRY_S, LONGEST_RETRY_S)
        self._closing = threading.Event()
        self._reconnect = self._awake = False
        self._woken, self._waker = socket.socketpair()
        self._woken.setblocking(False)
        self._waker.setblocking(False)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Have the session stepped soon. Any thread may call this, as often as it likes."""
        if not self._awake:
            self._awake = True
            with contextlib.suppress(OSError):
                self._waker.send(b"!")

    def reconnect(self) -> None:
        self._reconnect = True
        self.wake()

    def close(self) -> None:
        self._closing.set()
        self.wake()
        if self._thread.ident:
            self._thread.join(CLOSE_S)  # one that is stuck connecting ends by itself
        else:
            self._woken.close()
        self._waker.close()

    def status(self) -> dict[str, Any]:
        return {
            "connected": self.connected,
            "broker": str(self._address),
            "connections": self._connections,
            "error": next(iter(self._troubles()), None),
        }

    def problems(self) -> list[str]:
        return [self._about(trouble) for trouble in self._troubles()]

    def _troubles(self) -> list[str]:
        if error := self._error:
            return [error]
        return self._refused_topics + self._session.troubles() if self.connected else []

    def _about(self, trouble: str) -> str:
        return sentence(f"{self._name} link to {self._address}", trouble)

    def _run(self) -> None:
        for address in itertools.cycle(self._addresses):
            self._address = address
            if self._attempt(address) > LONGEST_RETRY_S:
                self._retry.recovered()
            if self._closing.is_set():
                break
            self._log_troubles()
            if self._closing.wait(self._retry.next_wait_s() / len(self._addresses)):
                break
        self._woken.close()

    def _attempt(self, address: Address) -> float:
        """Connect and serve until something fails. Returns the seconds spent connected."""
        since, self._reconnect = None, False
        request, spoke_v5 = self._session.request, address in self._spoke_v5
        try:
            connection = connect(self._settings, address, self._client_id, request, spoke_v5)
            since = time.monotonic()
            try:
                self._serve(connection)
            except HungUp as error:
                raise LinkError(self._session.hung_up() or error) from None
            finally:
                self.connected = False
                connection.drop()
                self._session.ended()
        except (LinkError, UserError) as error:
            self._error = str(error)
        except Exception as error:
            self._error = f"unexpected {type(error).__name__}: {error}"
        return time.monotonic() - since if since else 0

    def _serve(self, connection: Connection) -> None:
        self._refused_topics = []
        for topic, qos in self._session.topics.items():
            connection.subscribe(topic, qos, partial(self._subscribed, topic))
        self._connections += 1
        if connection.v5:
            self._spoke_v5.add(connection.address)
        self.connected, self._error = True, None
        version = "5" if connection.v5 else "3.1.1"
        self._retry.log_once(logging.INFO, self._about(f"connected with MQTT {version}"))
        while not (self._closing.is_set() or self._reconnect):
            self._session.step(connection)
            connection.pump(self._woken.fileno())
            with connection.receiving() as messages:
                if messages:
                    self._session.receive(connection, messages)
            self._gather()
            self._log_troubles()
        self._session.leave(connection, time.monotonic() + LEAVE_S)

    def _gather(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._woken.recv(4096)
            self._closing.wait(GATHER_S)
            self._awake = False

    def _subscribed(self, topic: str, refusal: str | None) -> None:
        if refusal and topic not in self._session.optional_topics:
            self._refused_topics.append(refused(topic, refusal))

    def _log_troubles(self) -> None:
        for problem in self.problems():
            self._retry.log_once(logging.WARNING, problem)
