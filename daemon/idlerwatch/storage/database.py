"""Versioned SQLite files in WAL mode, for the history and the outbox."""

import contextlib
import itertools
import logging
import shutil
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path

from idlerwatch.core.errors import UserError

log = logging.getLogger(__name__)

BUSY_TIMEOUT_S = 1.0
"""Short, so that someone else's lock cannot hold up a clean stop."""
WRITE_VERSION_AT = 18
"""The byte of SQLite's header that makes a file read-only when it is above 2."""

Upgrades = Mapping[int, Callable[[sqlite3.Connection], None]]
"""For each format after the first, what makes it from the one before. It must not commit."""
Definitions = set[tuple[str, ...]]


class DamagedError(sqlite3.DatabaseError):
    """Damage to the header or the schema, which SQLite itself does not call corruption."""


def connect(
    path: Path, schema: str, version: int, upgrades: Upgrades | None = None
) -> sqlite3.Connection:
    """Open the file at `path` in format `version`. `schema` is the SQL that makes format 1.

    An older file is upgraded in one transaction. A newer one is refused untouched with UserError.
    Damage to the first page raises at once, and damage further in when a query reaches it: see
    `is_damage`. A full or read-only disk raises sqlite3.Error or OSError, and can be retried.

    Every commit reaches the disk. Any thread may use the connection, but one at a time.
    """
    upgrades = upgrades or {}
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its side files the same permissions
    db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
    try:
        found = _format(db, path, _known_formats(schema, version, upgrades))
        _require_writable_header(db, path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA journal_size_limit = 4000000")
        if found < version:
            db.executescript("BEGIN" if found else f"BEGIN; {schema}")
            for number in range(max(found, 1) + 1, version + 1):
                upgrades[number](db)
            db.execute(f"PRAGMA user_version = {version}")
            db.commit()
    except BaseException as error:
        db.close()
        # These statements work on any sound file, and the disk's troubles have codes of their own.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        refused = isinstance(error, sqlite3.OperationalError) and code == sqlite3.SQLITE_ERROR
        if refused or isinstance(error, UnicodeDecodeError):  # SQLite quotes the damaged text
            raise DamagedError("its schema is damaged") from error
        raise
    return db


def _known_formats(schema: str, version: int, upgrades: Upgrades) -> dict[int, Definitions]:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema)
        formats = {1: _definitions(db)}
        for number in range(2, version + 1):
            upgrades[number](db)
            formats[number] = _definitions(db)
    return formats


def _format(db: sqlite3.Connection, path: Path, known: dict[int, Definitions]) -> int:
    """The file's format, where its number and its tables agree on one, or 0 for an empty file."""
    (stated,) = db.execute("PRAGMA user_version").fetchone()
    if stated > max(known) and not _is_flipped(db, stated, known):
        raise UserError(
            f"{path} was written by a newer idlerwatch (format {stated}, this one reads "
            f"{max(known)}); upgrade idlerwatch, or move the file away"
        )
    found = _definitions(db)
    (auto_vacuum,) = db.execute("PRAGMA auto_vacuum").fetchone()
    if not stated and not found:
        return 0
    if stated not in known or not known[stated] <= found or auto_vacuum:
        raise DamagedError(f"it is not what format {stated} should be")
    return stated


def _is_flipped(db: sqlite3.Connection, stated: int, known: dict[int, Definitions]) -> bool:
    """Whether a number above ours is one of ours with a bit, or one of its upper bytes, changed.

    The tables must be exactly that format's. Even then the very next number is believed, since a
    release may change what the rows mean and leave the tables alone.
    """
    found, latest = _definitions(db), max(known)
    return any(
        definitions == found
        and ((stated ^ number).bit_count() == 1 or stated & 0xFF == number)
        and (number, stated) != (latest, latest + 1)
        for number, definitions in known.items()
    )


def _definitions(db: sqlite3.Connection) -> Definitions:
    """Each table and index, as its type, name, table and SQL without the spacing."""
    rows = db.execute("SELECT rootpage, type, name, tbl_name, sql FROM sqlite_schema").fetchall()
    first_pages = [row[0] for row in rows if row[0]]
    if len(set(first_pages)) < len(first_pages):
        raise DamagedError("two of its tables share a page")
    return {tuple("".join(str(text).split()) for text in row[1:]) for row in rows}


def _require_writable_header(db: sqlite3.Connection, path: Path) -> None:
    """Tries a write first, since opening the file by hand drops this process's locks on it."""
    try:
        db.executescript("BEGIN; PRAGMA user_version = 0")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY:
            with path.open("rb") as file:
                file.seek(WRITE_VERSION_AT)
                if file.read(1) > b"\x02":
                    raise DamagedError("its header forbids writing") from error
    finally:
        db.rollback()


def is_damage(error: BaseException) -> bool:
    """Whether the file itself is at fault, so that it should be closed and `set_aside`."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    corrupt = primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return corrupt or isinstance(error, DamagedError)


def with_new_first_page(damaged: Path, copy: Path, schema: str) -> Path:
    """A copy whose header and schema, which are all on page 1, are those of an empty file.

    Every file begins from format 1's `schema`, so each of its tables starts on the same page.
    """
    with contextlib.closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript(schema)
        (page_bytes,) = empty.execute("PRAGMA page_size").fetchone()
        page = bytearray(empty.serialize()[:page_bytes])
    page[18:20] = b"\x02\x02"  # it may have a write-ahead log
    page[28:32] = bytes(4)  # its number of pages is to be taken from its size
    shutil.copyfile(damaged, copy)
    if (wal := Path(f"{damaged}-wal")).exists():
        shutil.copyfile(wal, f"{copy}-wal")
    with copy.open("r+b") as file:
        file.write(page)
    return copy


def set_aside(path: Path) -> Path:
    """Rename a damaged file, and any SQLite side files, to the first free NAME.damaged-N."""
    names = (path.with_name(f"{path.name}.damaged-{n}") for n in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")
    log.error("%s is damaged; it is kept as %s and a new one is started", path, kept.name)
    return kept
