"""Which topics this node has left retained on the brokers, so that none outlives its idler."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from threading import Lock

from pydantic import BaseModel, ValidationError

from idlerwatch.core.files import replacing
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import Connection, LinkError
from idlerwatch.outputs.link import visit
from idlerwatch.outputs.topics import idler_topic

FORMAT = 1


class _SavedTopics(BaseModel):
    format: int
    current: set[str] = set()
    leftovers: dict[str, set[str]] = {}
    """By broker, the topics that are no longer this node's and have yet to be cleared there."""


class _Sender(BaseModel):
    node: str


class Retained:
    """Any thread may use it. Trouble with its file costs only the memory of it."""

    def __init__(self, path: Path, settings: MqttSettings) -> None:
        self._path, self._settings = path, settings
        self._brokers = [str(address) for address in settings.addresses]
        self._lock = Lock()
        self._surveyed: set[str] = set()
        self._unsaved = self._remembered = False
        self._stored = _SavedTopics(format=FORMAT)
        with contextlib.suppress(OSError, ValidationError):
            self._stored, self._remembered = (
                _SavedTopics.model_validate_json(path.read_bytes()),
                True,
            )

    def keep(self, topics: Collection[str]) -> None:
        """These are now the node's topics. Any others that it had become leftovers."""
        with self._lock:
            stored, current = self._stored, set(topics)
            stored.leftovers = {
                broker: (stored.leftovers.get(broker, set()) | stored.current) - current
                for broker in self._brokers
            }
            stored.current, self._unsaved = current, True
        self.save()

    def leftovers(self, connection: Connection) -> list[str]:
        with self._lock:
            return sorted(self._stored.leftovers.get(str(connection.address), ()))

    def cleared(self, connection: Connection, topic: str) -> None:
        with self._lock:
            self._stored.leftovers[str(connection.address)].discard(topic)
            self._unsaved = True

    def survey(self, connection: Connection, site: str, node: str) -> None:
        """Correct the leftovers by what the broker holds, if its rules let this node read that.

        This finds those of a node whose file is missing, and spares an idler that another node
        has taken over. It asks each broker once.
        """
        broker = str(connection.address)
        if broker in self._surveyed or not self._stored.current:
            return
        if self._remembered and not self.leftovers(connection):
            return
        senders = {}
        with visit(self._settings, connection.address) as side:
            self._surveyed.add(broker)
            with contextlib.suppress(LinkError):
                side.subscribe(idler_topic(site, "+", "+", "state"), 0)
                side.round_trip()
                side.settle()
            with side.receiving() as states:
                for state in states:
                    with contextlib.suppress(ValidationError):
                        senders[state.topic] = _Sender.model_validate_json(state.payload).node
        with self._lock:
            ours = {topic for topic, sender in senders.items() if sender == node}
            leftovers = self._stored.leftovers[broker] - senders.keys() | ours
            self._stored.leftovers[broker] = leftovers - self._stored.current
            self._unsaved = True

    def save(self) -> None:
        """Write any change that is not yet on disk. A newer release's file stays as it is."""
        with self._lock, contextlib.suppress(OSError):
            if self._unsaved and self._stored.format <= FORMAT:
                with replacing(self._path) as partial:
                    partial.write_text(self._stored.model_dump_json())
                self._unsaved = False
