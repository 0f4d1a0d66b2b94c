"""Versioned SQLite files in WAL mode, for the history and the outbox."""

import itertools
import logging
import sqlite3
from pathlib import Path

from idlerwatch.core.errors import UserError

log = logging.getLogger(__name__)

BUSY_TIMEOUT_S = 1.0
"""Short, so that someone else's lock cannot hold up a clean stop."""


def open_database(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Open the file at `path`, creating it from the SQL in `schema` if it is new.

    A newer `version` is refused untouched with UserError. A file whose header or schema is damaged
    is set aside and replaced. Damage further in shows only when a query reaches it: see
    `is_damage`. A full or read-only disk raises sqlite3.Error or OSError, and can be retried.

    Every commit reaches the disk. Any thread may use the connection, but one at a time.
    """
    try:
        return _open(path, schema, version)
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
    set_aside(path)
    return _open(path, schema, version)


def _open(path: Path, schema: str, version: int) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its side files the same permissions
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > version:
            raise UserError(
                f"{path} was written by a newer idlerwatch (format {found}, this one reads "
                f"{version}); upgrade idlerwatch, or move the file away"
            )
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 4000000")
        if not connection.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
            connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def is_damage(error: BaseException) -> bool:
    """Whether the file itself is at fault, so that it should be closed and `set_aside`."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(path: Path) -> Path:
    """Rename a damaged file, and any SQLite side files, to the first free NAME.damaged-N."""
    names = (path.with_name(f"{path.name}.damaged-{n}") for n in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")
    log.error("%s is damaged; it is kept as %s and a new one is started", path, kept.name)
    return kept
