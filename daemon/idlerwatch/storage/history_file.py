"""The history's SQLite file: opening it, reading it, and replacing it when it is damaged."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from idlerwatch.core.errors import UserError
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.database import connect, is_damage, set_aside
from idlerwatch.storage.history_salvage import salvage


class HistoryFile:
    """One thread at a time opens, writes and closes it. Any thread may read."""

    def __init__(self, path: Path) -> None:
        self.db: sqlite3.Connection | None = None
        """The writer's connection, while the file is open."""
        self._path = path
        self._damaged = False
        self._set_aside: list[Path] = []

    def open(self) -> sqlite3.Connection:
        """The writer's connection. A damaged file is replaced by what can be rescued from it."""
        if self.db and not self._damaged:
            return self.db
        self.close()
        layout = (self._path, tables.SCHEMA, tables.FORMAT, tables.UPGRADES)
        try:
            db = None if self._damaged else connect(*layout)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            db = None
        if not db:
            kept, self._damaged = set_aside(self._path), False
            db = connect(*layout)
            salvage(self._path, kept)
        self.db = db
        self._set_aside = sorted(self._path.parent.glob(f"{self._path.name}.damaged-*[0-9]"))
        return db

    def close(self) -> None:
        if self.db:
            self.db.close()
            self.db = None

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A connection for one reader, which never waits for the writer. Raises UserError."""
        # In a read-only folder SQLite cannot make the side files that it reads a WAL file with.
        frozen = not os.access(self._path.parent, os.W_OK, effective_ids=True)
        frozen = frozen and not Path(f"{self._path}-wal").exists()
        try:
            uri = f"{self._path.as_uri()}?mode=ro&immutable={frozen:d}"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
                if db.execute("PRAGMA user_version").fetchone()[0] != tables.FORMAT:
                    raise sqlite3.OperationalError("it is in another format")
                yield db
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self.note_error(error)
            raise UserError(f"The history cannot be read at present ({error}).") from error

    def note_error(self, error: Exception) -> None:
        """If it shows damage, the next `open` replaces the file."""
        if self.db and is_damage(error):
            self._damaged = True

    def forget_deleted_copies(self) -> None:
        self._set_aside = [path for path in self._set_aside if os.path.exists(path)]

    def troubles(self) -> list[str]:
        return [
            f"The history was damaged, and carries on with what could be read. Delete {path} "
            "to clear this message."
            for path in self._set_aside
        ]
