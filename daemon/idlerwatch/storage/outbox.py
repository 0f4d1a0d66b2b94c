"""A bounded queue of messages that outlives the process.

The queue is held in memory and written through to SQLite, so a full disk or a damaged file costs
nothing for as long as the process lives.
"""

import contextlib
import logging
import sqlite3
import tempfile
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from idlerwatch.core.errors import UserError
from idlerwatch.storage.database import connect, is_damage, set_aside, with_new_first_page

log = logging.getLogger(__name__)

FORMAT = 1
SCHEMA = """
CREATE TABLE message (
    id INTEGER PRIMARY KEY, topic TEXT, payload BLOB, urgent INTEGER, checksum INTEGER
);
CREATE TABLE counter (value INTEGER);
INSERT INTO counter VALUES (0)
"""
UNREADABLE = (sqlite3.Error, ValueError, TypeError)
"""What reading a damaged file can raise."""


class Queued(NamedTuple):
    id: int
    topic: str
    payload: bytes
    urgent: bool

    @property
    def checksum(self) -> int:
        """SQLite does not notice a changed byte inside a row."""
        return zlib.crc32(repr((self.id, self.topic, self.payload)).encode())


class Outbox:
    """Any thread may use it, and nothing raises. A file in a newer format is left untouched."""

    def __init__(self, path: Path, limit: int, log_drops: bool = True) -> None:
        self.last_id = 0
        self.counter = 0
        """A number for the owner to keep across restarts; see `set_counter`."""
        self._path, self._limit, self._log_drops = path, limit, log_drops
        self._saved_counter: int | None = None
        self._lock = threading.Lock()
        self._entries: OrderedDict[int, Queued] = OrderedDict()
        self._routine: OrderedDict[int, None] = OrderedDict()
        self._unsaved: dict[int, Queued] = {}
        self._undeleted: list[int] = []
        self._dropped = 0
        self._overflowing = self._closed = False
        self._error: str | None = None
        self._database: sqlite3.Connection | None = None
        self._load()
        self._save()

    def put(self, topic: str, payload: bytes, urgent: bool) -> None:
        """On return the message survives a kill, and a power cut too if it is `urgent`.

        When the outbox is full the oldest message goes, an urgent one only if all are urgent.
        """
        with self._lock:
            self._append(topic, payload, urgent)
            self._save(sync=urgent)

    def extend(self, messages: Iterable[Queued]) -> None:
        """Put another outbox's messages, in one write."""
        with self._lock:
            for message in messages:
                self._append(message.topic, message.payload, message.urgent)
            self._save(sync=True)

    def after(self, last_id: int) -> Queued | None:
        """The oldest message that was put after `last_id`."""
        with self._lock:
            first = max(last_id + 1, next(iter(self._entries), self.last_id))
            found = map(self._entries.get, range(first, self.last_id + 1))
            return next(filter(None, found), None)

    def all(self) -> list[Queued]:
        with self._lock:
            return list(self._entries.values())

    def remove(self, *ids: int) -> None:
        with self._lock:
            for entry_id in ids:
                self._forget(entry_id)
            self._overflowing &= bool(self._entries)
            self._save()

    def set_counter(self, value: int) -> None:
        with self._lock:
            self.counter = value
            self._save()

    def retry(self) -> None:
        """Write what a full disk refused earlier."""
        if self._error:
            self.remove()

    def status(self) -> dict[str, Any]:
        return {"queued": len(self._entries), "dropped": self._dropped, "disk_error": self._error}

    def problems(self) -> list[str]:
        found = []
        if self._error:
            found.append(
                f"{self._path} cannot be written ({self._error}). Events still go out, but a "
                "restart would lose those that are waiting."
            )
        if self._overflowing and self._log_drops:
            found.append(f"{self._path} is full, so its oldest events are being dropped.")
        return found

    def close(self) -> None:
        self.retry()
        with self._lock:
            self._closed = True
            self._disconnect()

    def _append(self, topic: str, payload: bytes, urgent: bool) -> None:
        entry = Queued(self.last_id + 1, topic, payload, urgent)
        self._add(entry)
        self._unsaved[entry.id] = entry
        if len(self._entries) > self._limit:
            self._forget(next(iter(self._routine or self._entries)))
            self._dropped += 1
            if self._log_drops and not self._overflowing:
                log.error("%s is full; old events are dropped, alarms last", self._path)
            self._overflowing = True

    def _add(self, entry: Queued) -> None:
        self._entries[entry.id] = entry
        self.last_id = entry.id
        if not entry.urgent:
            self._routine[entry.id] = None

    def _forget(self, entry_id: int) -> None:
        self._routine.pop(entry_id, None)
        if self._entries.pop(entry_id, None) and not self._unsaved.pop(entry_id, None):
            self._undeleted.append(entry_id)

    def _load(self) -> None:
        try:
            try:
                self._database = connect(self._path, SCHEMA, FORMAT)
            except UserError:
                return  # a newer format; each attempt to save reports it
            except (sqlite3.Error, OSError) as error:
                if is_damage(error):
                    raise
                self._read_on_full_disk()
            else:
                self._read(self._database)
        except UNREADABLE:
            self._disconnect()
            if not self._entries:
                self._read_past_first_page()
            self._start_afresh()

    def _read_past_first_page(self) -> None:
        """Damage to the header or the schema leaves the messages themselves whole."""
        with (
            contextlib.suppress(OSError, *UNREADABLE),
            tempfile.TemporaryDirectory(prefix=".salvage-", dir=self._path.parent) as scratch,
        ):
            copy = with_new_first_page(self._path, Path(scratch, self._path.name), SCHEMA)
            with contextlib.closing(sqlite3.connect(copy)) as database:
                self._read(database)

    def _read_on_full_disk(self) -> None:
        """Reading in WAL mode needs room for an index file, unless the lock is exclusive."""
        if self._path.is_file():
            with contextlib.closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                if database.execute("PRAGMA user_version").fetchone() == (FORMAT,):
                    self._read(database)

    def _read(self, database: sqlite3.Connection) -> None:
        """Take up every sound row, then raise if there was any other."""
        sound = True
        database.text_factory = lambda text: text.decode(errors="replace")
        for *fields, checksum in database.execute("SELECT * FROM message ORDER BY id"):
            if (entry := Queued(*fields)).checksum == checksum and entry.id > self.last_id:
                self._add(entry)
            else:
                sound = False
        self.counter = int(*database.execute("SELECT value FROM counter").fetchone())
        if not sound:
            raise ValueError("wrong checksum")

    def _start_afresh(self) -> None:
        self._disconnect()
        with contextlib.suppress(OSError):
            set_aside(self._path)
        self._unsaved, self._undeleted = dict(self._entries), []

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = self._saved_counter = None

    def _save(self, sync: bool = False) -> None:
        if self._closed:
            return
        try:
            try:
                self._write(sync)
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                self._start_afresh()
                self._write(sync)
        except (sqlite3.Error, OSError, UserError) as error:
            if not self._error:
                log.error("cannot write %s (%s); events wait in memory", self._path, error)
            self._error = str(error)
        else:
            if self._error:
                log.info("%s is being written again", self._path)
            self._unsaved, self._undeleted, self._error = {}, [], None

    def _write(self, sync: bool) -> None:
        self._database = database = self._database or connect(self._path, SCHEMA, FORMAT)
        # A belt stop is an event from every idler at once: too many to wait for the disk each time.
        database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        if self._error:  # with nothing left to write, only this shows that there is room again
            database.execute(f"PRAGMA user_version = {FORMAT}")
        with database:
            if self.counter != self._saved_counter:
                database.execute("UPDATE counter SET value = ?", (self.counter,))
            database.executemany("DELETE FROM message WHERE id = ?", zip(self._undeleted))
            database.executemany(
                "INSERT OR REPLACE INTO message VALUES (?, ?, ?, ?, ?)",
                ((*entry, entry.checksum) for entry in self._unsaved.values()),
            )
        self._saved_counter = self.counter
