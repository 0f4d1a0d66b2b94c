"""The history's SQL.

Old rows go by their number and the order in which they were written, never by their dates.
That bounds the file, and a wrong clock cannot empty it.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from idlerwatch.core.messages import Event
from idlerwatch.storage.history_records import SAMPLE_S, SECONDS, TOTALS, Entry, Sample, Spectrum

FORMAT = 1
SCHEMA = f"""
CREATE TABLE idlers (id INTEGER PRIMARY KEY, conveyor TEXT, idler TEXT, UNIQUE (conveyor, idler));
CREATE TABLE periods (
    id INTEGER PRIMARY KEY AUTOINCREMENT, step_s INTEGER, start_s INTEGER, UNIQUE (step_s, start_s)
);
CREATE TABLE trend (
    period INTEGER, idler INTEGER, severity_peak INTEGER,
    {", ".join(f"{name} NUMERIC" for name in TOTALS)}, PRIMARY KEY (period, idler)
) WITHOUT ROWID;
CREATE TABLE log (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, idler INTEGER, routine INTEGER,
    entry TEXT, spectrum TEXT
);
CREATE INDEX log_by_idler ON log (idler);
CREATE INDEX log_by_both ON log (idler, routine);
CREATE INDEX log_by_routine ON log (routine)
"""

HOUR_S, DAY_S = 3600, 86_400


class RollUp(NamedTuple):
    span_s: int
    step_s: int
    kept_s: int


ROLL_UPS = {
    "hour": RollUp(HOUR_S, SAMPLE_S, DAY_S),
    "day": RollUp(DAY_S, 120, 14 * DAY_S),
    "week": RollUp(7 * DAY_S, 900, 92 * DAY_S),
    "month": RollUp(31 * DAY_S, HOUR_S, 731 * DAY_S),
    "year": RollUp(366 * DAY_S, 12 * HOUR_S, 3653 * DAY_S),
}
"""Each view of the trend has its own steps: a few hundred, about what a plot can show."""
ENTRIES_KEPT = {False: 100_000, True: 500_000}
"""By whether they are routine. With a spectrum on every alarm, both fit in 0.8 GB."""
SALVAGE_RUN, SALVAGE_FAILURES = 100, 1000

_ADD_TREND = f"""
INSERT INTO trend VALUES (?, ?, ?{", ?" * len(TOTALS)}) ON CONFLICT DO UPDATE SET
severity_peak = max(severity_peak, excluded.severity_peak),
{", ".join(f"{name} = {name} + excluded.{name}" for name in TOTALS)}
"""
_IDLER = "(SELECT id FROM idlers WHERE conveyor = :conveyor AND idler = :idler)"


def _idler_id(db: sqlite3.Connection, conveyor: str, idler: str) -> int:
    db.execute("INSERT OR IGNORE INTO idlers VALUES (NULL, ?, ?)", (conveyor, idler))
    return db.execute(f"SELECT {_IDLER}", {"conveyor": conveyor, "idler": idler}).fetchone()[0]


def _period_id(db: sqlite3.Connection, step_s: int, start_s: int) -> int:
    key = (step_s, start_s - start_s % step_s)
    found = db.execute("SELECT id FROM periods WHERE step_s = ? AND start_s = ?", key).fetchone()
    insert = "INSERT INTO periods VALUES (NULL, ?, ?) RETURNING id"
    return (found or db.execute(insert, key).fetchone())[0]


def add_samples(db: sqlite3.Connection, samples: Iterable[Sample]) -> None:
    """Add each sample to every roll-up."""
    periods: dict[int, list[int]] = {}
    for sample in samples:
        if (start_s := sample.start_s) not in periods:
            periods[start_s] = [_period_id(db, r.step_s, start_s) for r in ROLL_UPS.values()]
        idler = _idler_id(db, sample.conveyor, sample.idler)
        values = (idler, sample.severity_peak, *sample.totals.values())
        db.executemany(_ADD_TREND, [(period, *values) for period in periods[start_s]])


def add_entry(db: sqlite3.Connection, entry: Entry, spectrum: Spectrum | None = None) -> None:
    event = entry.event
    db.execute(
        "INSERT OR IGNORE INTO log VALUES (NULL, ?, ?, ?, ?, ?)",
        (
            event.id,
            _idler_id(db, event.conveyor, event.idler),
            entry.routine,
            entry.model_dump_json(exclude_defaults=True),
            spectrum and spectrum.model_dump_json(),
        ),
    )


def prune(db: sqlite3.Connection) -> None:
    for _, step_s, kept_s in ROLL_UPS.values():
        surplus = "SELECT id FROM periods WHERE step_s = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        old = db.execute(surplus, (step_s, kept_s // step_s)).fetchall()
        db.executemany("DELETE FROM trend WHERE period = ?", old)
        db.executemany("DELETE FROM periods WHERE id = ?", old)
    for routine, kept in ENTRIES_KEPT.items():
        surplus = "SELECT number FROM log WHERE routine = ? ORDER BY number DESC LIMIT -1 OFFSET ?"
        db.execute(f"DELETE FROM log WHERE number IN ({surplus})", (routine, kept))


def read_trend(
    db: sqlite3.Connection, conveyor: str, idler: str, roll_up: RollUp, end_s: float
) -> list[dict[str, Any]]:
    """Each recorded step of the span up to `end_s`, in order. Unheard steps have no levels."""
    # As one row, because each row fetched waits for the diagnosis to release the interpreter.
    (steps,) = db.execute(
        f"""
        SELECT json_group_array(json_object(
            'start_s', start_s, {", ".join(f"'{name}', {name}" for name in SECONDS)},
            'severity_peak', iif(ok_s + watch_s + alarm_s, severity_peak, NULL),
            'severity', round(1.0 * severity_sum / (ok_s + watch_s + alarm_s), 1),
            'envsi', round(1.0 * envsi_sum / envsi_s, 3),
            'baseline', round(1.0 * baseline_sum / baseline_s, 2)
        ))
        FROM periods CROSS JOIN trend ON period = periods.id AND idler = {_IDLER}
        WHERE step_s = :step_s AND start_s > :end_s - :span_s - :step_s AND start_s <= :end_s
        """,
        {"conveyor": conveyor, "idler": idler, "end_s": end_s, **roll_up._asdict()},
    ).fetchone()
    return sorted(json.loads(steps), key=lambda step: step["start_s"])


def read_log(
    db: sqlite3.Connection, of: tuple[str, str] | None, routine: bool, before: int, limit: int
) -> list[tuple[int, Entry]]:
    """Numbered entries, latest written first, of one (conveyor, idler) or of all."""
    conveyor, idler = of or (None, None)
    rows = db.execute(
        f"""
        SELECT number, entry FROM log WHERE number < :before
        {f"AND idler = {_IDLER}" if of else ""} {"" if routine else "AND routine = 0"}
        ORDER BY number DESC LIMIT :limit
        """,
        {"conveyor": conveyor, "idler": idler, "before": before, "limit": limit},
    )
    entries = []
    for number, text in rows:
        with contextlib.suppress(ValueError):  # SQLite cannot see damage inside a row's text
            entries.append((number, Entry.model_validate_json(text)))
    return entries


def read_spectrum(db: sqlite3.Connection, event_id: str) -> tuple[Spectrum, Event] | None:
    query = "SELECT spectrum, entry FROM log WHERE id = ? AND spectrum IS NOT NULL"
    row = db.execute(query, (event_id,)).fetchone()
    return row and (Spectrum.model_validate_json(row[0]), Entry.model_validate_json(row[1]).event)


def salvage(path: Path, damaged: Path) -> None:
    """Copy into an empty history whatever can still be read from a damaged one."""
    with contextlib.closing(sqlite3.connect(path.as_uri(), uri=True)) as db:
        with contextlib.suppress(sqlite3.Error):
            db.execute("ATTACH ? AS old", (f"{damaged.as_uri()}?mode=ro",))
        if _copy(db, "idlers", "id"):  # the other tables mean nothing without it
            for table, key in (("log", "number"), ("periods", "id"), ("trend", "period")):
                _copy(db, table, key)
            with db:
                db.execute("DELETE FROM trend WHERE period NOT IN (SELECT id FROM periods)")


def _copy(db: sqlite3.Connection, table: str, key: str) -> bool:
    """In runs of keys, so that a bad page costs only its own run. Returns whether all was read."""
    start = failures = 0
    while failures < SALVAGE_FAILURES:
        try:
            rest = f"FROM old.{table} WHERE {key} >= ?"
            (found,) = db.execute(f"SELECT min({key}) {rest}", (start,)).fetchone()
            if not isinstance(found, int):
                break
            start = max(start, found)
            with db:
                copy = f"INSERT OR IGNORE INTO main.{table} SELECT * {rest} AND {key} < ?"
                db.execute(copy, (start, start + SALVAGE_RUN))
        except (sqlite3.Error, OverflowError):
            failures += 1
        start += SALVAGE_RUN
    return not failures
