"""Rescuing the rows of a damaged history."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.database import with_new_first_page

RUN = 100
"""Keys that are copied at a time, and so the most that one bad page can cost."""
MAX_FAILURES = 1000
"""Bad runs in one table, after which the rest of it is taken to be lost."""
COLUMNS = {
    "idlers": ("id", "*"),
    "log": ("number", "number, id, idler, routine, entry, spectrum"),
    "periods": ("id", "*"),
    "trend": ("period", "*"),
}
"""Each table's key and its stored columns. The faults are worked out again from the log."""


def salvage(path: Path, damaged: Path) -> None:
    """Copy into an empty history whatever can still be read from a damaged one."""
    with (
        tempfile.TemporaryDirectory(prefix=".salvage-", dir=path.parent) as scratch,
        contextlib.closing(sqlite3.connect(path.as_uri(), uri=True)) as db,
    ):
        source = damaged
        with contextlib.suppress(OSError):  # no room for a copy
            source = with_new_first_page(damaged, Path(scratch) / "history.sqlite", tables.SCHEMA)
        try:
            db.execute("ATTACH ? AS old", (f"{source.as_uri()}?mode=ro",))
        except (sqlite3.Error, UnicodeDecodeError):
            return
        for table, (key, columns) in COLUMNS.items():
            _copy(db, table, key, columns)
        with db:
            db.execute(
                "INSERT OR IGNORE INTO main.idlers SELECT idler, "
                "json_extract(entry, '$.event.conveyor'), json_extract(entry, '$.event.idler') "
                "FROM main.log WHERE idler NOT IN (SELECT id FROM main.idlers) AND time NOT NULL"
            )
            db.execute("DELETE FROM main.trend WHERE period NOT IN (SELECT id FROM main.periods)")
            for table in ("log", "trend"):
                db.execute(f"DELETE FROM main.{table} WHERE idler NOT IN (SELECT id FROM idlers)")
            tables.follow_whole_log(db)


def _copy(db: sqlite3.Connection, table: str, key: str, columns: str) -> None:
    start = failures = 0
    rest = f"FROM old.{table} WHERE {key} >= ?"
    while failures < MAX_FAILURES:
        try:
            (found,) = db.execute(f"SELECT min({key}) {rest}", (start,)).fetchone()
            if not isinstance(found, int):
                return
            start = max(start, found)
            with db:
                copy = f"INSERT OR IGNORE INTO main.{table} SELECT {columns} {rest} AND {key} < ?"
                db.execute(copy, (start, start + RUN))
        except (sqlite3.Error, OverflowError):
            failures += 1
        start += RUN
