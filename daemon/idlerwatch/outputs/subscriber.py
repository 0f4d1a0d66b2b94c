"""Listening to every broker of a site, as the hub does."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError
from idlerwatch.outputs.link import Link, Session
from idlerwatch.outputs.packets import Received

BatchHandler = Callable[[Sequence[Received]], None]


class Subscriber:
    """Hands what arrives to `handle`, in order and in batches, one call at a time.

    `topics` gives each filter its QoS. A batch is acknowledged only once `handle` has returned. If
    it raises, the connection is dropped, so it must skip by itself whatever it can never use.
    With `persistent`, brokers queue QoS 1 messages while this client is away and send again what
    was not acknowledged: a message may then come twice, but is not lost.
    """

    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        topics: Mapping[str, int],
        handle: BatchHandler,
        persistent: bool = False,
    ) -> None:
        session = _Listening(topics, handle, persistent)
        # Nodes that fail over may be on any of the brokers, so each gets a link of its own.
        self._links = [
            Link("MQTT", settings, client_id, session, [address]) for address in settings.addresses
        ]

    @property
    def connected(self) -> bool:
        return any(link.connected for link in self._links)

    def start(self) -> None:
        for link in self._links:
            link.start()

    def reconnect(self) -> None:
        """Connect afresh, with the password and certificates as they now are."""
        for link in self._links:
            link.reconnect()

    def status(self) -> list[dict[str, Any]]:
        """For each broker: connected, broker, connections and error."""
        return [link.status() for link in self._links]

    def problems(self) -> list[str]:
        return [problem for link in self._links for problem in link.problems()]

    def close(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Link.close, self._links))


class _Listening(Session):
    def __init__(self, topics: Mapping[str, int], handle: BatchHandler, persistent: bool) -> None:
        self.topics, self._handle, self._persistent = topics, handle, persistent
        self._lock = Lock()

    def request(self, connection: Connection) -> None:
        connection.request(persistent=self._persistent)

    def receive(self, connection: Connection, messages: Sequence[Received]) -> None:
        try:
            with self._lock:
                self._handle(messages)
        except Exception as error:
            raise LinkError(f"what arrived could not be stored ({error})") from None
