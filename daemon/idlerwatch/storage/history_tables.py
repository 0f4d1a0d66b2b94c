"""The history's SQL.

Old rows go by their number and the order in which they were written, never by their dates.
That bounds the file, and a wrong clock cannot empty it.
"""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic_core import to_json

from idlerwatch.core.messages import format_time
from idlerwatch.storage import history_faults as faults
from idlerwatch.storage.history_records import (
    SECONDS,
    TOTALS,
    LogEntry,
    LogFilter,
    Sample,
    Spectrum,
)

FORMAT = 2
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
"""Format 1, from which every file starts. Files are checked against this text: never edit it."""


def _to_format_2(db: sqlite3.Connection) -> None:
    """Adds the log's filters and the course of each fault. No row is rewritten."""
    for path in ("event.time", "event.condition", "event.held", "kind"):
        column = path.removeprefix("event.")
        value = f"iif(json_valid(entry), json_extract(entry, '$.{path}'), NULL)"
        db.execute(f"ALTER TABLE log ADD COLUMN {column} TEXT AS ({value})")
    for statement in (
        "DROP INDEX log_by_idler",
        "DROP INDEX log_by_both",
        "CREATE INDEX log_of_all ON log (number, idler, routine, time, condition, held, kind)",
        "CREATE INDEX log_of_one ON log (idler, number, routine, time, condition, held, kind)",
        *faults.SCHEMA,
    ):
        db.execute(statement)
    follow_whole_log(db)


UPGRADES = {2: _to_format_2}

HOUR_S, DAY_S = 3600, 86_400
LAST_NUMBER = 2**63 - 1
"""SQLite's largest integer, which is beyond every entry's number."""


class RollUp(NamedTuple):
    span_s: int
    step_s: int
    kept_s: int


ROLL_UPS = {
    "hour": RollUp(HOUR_S, 10, DAY_S),
    "day": RollUp(DAY_S, 120, 14 * DAY_S),
    "week": RollUp(7 * DAY_S, 900, 92 * DAY_S),
    "month": RollUp(31 * DAY_S, HOUR_S, 731 * DAY_S),
    "year": RollUp(366 * DAY_S, 12 * HOUR_S, 3653 * DAY_S),
}
"""Each view of the trend has its own steps: a few hundred, about what a plot can show."""
ENTRIES_KEPT = {False: 100_000, True: 500_000}
"""By whether they are routine. With a spectrum on every alarm, both fit in 0.8 GB."""

_MERGE_TREND = f"""
ON CONFLICT DO UPDATE SET severity_peak = max(severity_peak, excluded.severity_peak),
{", ".join(f"{name} = {name} + excluded.{name}" for name in TOTALS)}
"""
_IDLER = "(SELECT id FROM idlers WHERE conveyor = :conveyor AND idler = :idler)"


class LogRow(NamedTuple):
    number: int
    entry: LogEntry
    has_spectrum: bool


def _idler_id(db: sqlite3.Connection, conveyor: str, idler: str) -> int:
    db.execute("INSERT OR IGNORE INTO idlers VALUES (NULL, ?, ?)", (conveyor, idler))
    return db.execute(f"SELECT {_IDLER}", {"conveyor": conveyor, "idler": idler}).fetchone()[0]


def _period_id(db: sqlite3.Connection, step_s: int, start_s: int) -> int:
    key = (step_s, start_s - start_s % step_s)
    found = db.execute("SELECT id FROM periods WHERE step_s = ? AND start_s = ?", key).fetchone()
    insert = "INSERT INTO periods VALUES (NULL, ?, ?) RETURNING id"
    return (found or db.execute(insert, key).fetchone())[0]


def add_samples(db: sqlite3.Connection, samples: Iterable[Sample], sample_s: int) -> None:
    """Add samples that each cover `sample_s` to every roll-up whose steps are no shorter."""
    steps_s = [roll_up.step_s for roll_up in ROLL_UPS.values() if roll_up.step_s >= sample_s]
    values = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(2, len(TOTALS) + 3))
    names = "json_extract(value, '$[0]'), json_extract(value, '$[1]')"
    by_start = sorted(samples, key=lambda sample: sample.start_s)
    for start_s, group in itertools.groupby(by_start, key=lambda sample: sample.start_s):
        # As one JSON text, because each statement waits for its turn at a busy interpreter.
        rows = [(s.conveyor, s.idler, s.severity_peak, *s.totals.values()) for s in group]
        text = to_json(rows, inf_nan_mode="null").decode()
        db.execute(f"INSERT OR IGNORE INTO idlers SELECT NULL, {names} FROM json_each(?)", (text,))
        for step_s in steps_s:
            db.execute(
                f"INSERT INTO trend SELECT ?, idlers.id, {values} FROM json_each(?) "
                f"CROSS JOIN idlers WHERE (conveyor, idler) = ({names}) {_MERGE_TREND}",
                (_period_id(db, step_s, start_s), text),
            )


def add_entry(db: sqlite3.Connection, entry: LogEntry, spectrum: Spectrum | None = None) -> None:
    """Log an entry and follow its faults, unless its id is there already."""
    if idler := add_to_log_only(db, entry, spectrum):
        faults.follow(db, idler, entry)


def add_to_log_only(
    db: sqlite3.Connection, entry: LogEntry, spectrum: Spectrum | None = None
) -> int | None:
    """Returns the idler's id, or None if the entry was there already."""
    event = entry.event
    if has_entry(db, event.id):
        return None
    idler = _idler_id(db, event.conveyor, event.idler)
    texts = entry.model_dump_json(exclude_defaults=True), spectrum and spectrum.model_dump_json()
    db.execute(
        "INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?)", (event.id, idler, entry.routine, *texts)
    )
    return idler


def has_entry(db: sqlite3.Connection, event_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM log WHERE id = ?", (event_id,)).fetchone())


def follow_whole_log(db: sqlite3.Connection) -> None:
    """Work out the course of every fault from the log, into an empty table."""
    flagged: set[int] = set()
    rows = db.execute(
        "SELECT number, idler, condition IN ('watch', 'alarm') OR held NOT NULL, kind NOT NULL, "
        "routine AND held NOT NULL FROM log INDEXED BY log_of_all ORDER BY number"
    )
    for number, idler, stands, by_a_person, only_held in rows:
        if by_a_person or (not only_held and (stands or idler in flagged)):
            query = "SELECT CAST(entry AS BLOB) FROM log WHERE number = ?"
            if entry := _parsed(db.execute(query, (number,)).fetchone()[0]):
                faults.follow(db, idler, entry)
        if stands:
            flagged.add(idler)
        elif not by_a_person:
            flagged.discard(idler)


def rename(db: sqlite3.Connection, conveyor: str, old: str, new: str) -> None:
    """Give one idler's rows to another name, beside any that it has already."""
    (old_id,) = db.execute(f"SELECT {_IDLER}", {"conveyor": conveyor, "idler": old}).fetchone()
    if old_id is None or old == new:
        return
    if db.execute("UPDATE OR IGNORE idlers SET idler = ? WHERE id = ?", (new, old_id)).rowcount:
        return
    ids = {"old": old_id, "new": _idler_id(db, conveyor, new)}
    of_old = "FROM trend WHERE period IN (SELECT id FROM periods) AND idler = :old"
    for statement in (
        f"INSERT INTO trend SELECT period, :new, severity_peak, {', '.join(TOTALS)} {of_old} "
        + _MERGE_TREND,
        f"DELETE {of_old}",
        "UPDATE log SET idler = :new WHERE idler = :old",
        "UPDATE fault_spans SET idler = :new WHERE idler = :old",
        "DELETE FROM idlers WHERE id = :old",
    ):
        db.execute(statement, ids)


def prune(db: sqlite3.Connection) -> None:
    for _, step_s, kept_s in ROLL_UPS.values():
        surplus = "SELECT id FROM periods WHERE step_s = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        old = db.execute(surplus, (step_s, kept_s // step_s)).fetchall()
        db.executemany("DELETE FROM trend WHERE period = ?", old)
        db.executemany("DELETE FROM periods WHERE id = ?", old)
    for routine, kept in ENTRIES_KEPT.items():
        surplus = "SELECT number FROM log WHERE routine = ? ORDER BY number DESC LIMIT -1 OFFSET ?"
        db.execute(f"DELETE FROM log WHERE number IN ({surplus})", (routine, kept))
    faults.prune(db)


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


def read_log(db: sqlite3.Connection, wanted: LogFilter, before: int, limit: int) -> list[LogRow]:
    """Entries numbered below `before`, latest written first."""
    values = vars(wanted) | {
        "start": wanted.start and format_time(wanted.start),
        "end": wanted.end and format_time(wanted.end),
        "ids": None if wanted.ids is None else json.dumps(wanted.ids),
        "routine": None if wanted.routine else 0,
    }
    tests = {
        "conveyor": "log.idler IN (SELECT id FROM idlers WHERE conveyor = :conveyor)",
        "idler": "log.idler IN (SELECT id FROM idlers WHERE idler = :idler)",
        "start": "time >= :start",
        "end": "time < :end",
        "condition": ":condition IN (condition, held)",
        "kind": "coalesce(kind, 'change') = :kind",
        "ids": "number IN (SELECT number FROM log WHERE id IN (SELECT value FROM json_each(:ids)))",
        "routine": "routine = 0",
    }
    index = "log_of_all"
    if wanted.conveyor is not None and wanted.idler is not None:
        index, tests["conveyor"], tests["idler"] = "log_of_one", "1", f"log.idler = {_IDLER}"
    where = "".join(f" AND {test}" for name, test in tests.items() if values[name] is not None)
    rows = db.execute(
        f"""
        SELECT number, CAST(entry AS BLOB), spectrum NOT NULL, idlers.idler
        FROM log INDEXED BY {index} CROSS JOIN idlers ON idlers.id = log.idler
        WHERE number < :before {where} ORDER BY number DESC LIMIT :limit
        """,
        values | {"before": before, "limit": limit},
    )
    return [
        LogRow(number, entry.renamed(idler), bool(has_spectrum))
        for number, text, has_spectrum, idler in rows
        if (entry := _parsed(text))
    ]


def read_spectrum(db: sqlite3.Connection, event_id: str) -> tuple[Spectrum, LogEntry] | None:
    query = "SELECT spectrum, entry FROM log WHERE id = ? AND spectrum IS NOT NULL"
    with contextlib.suppress(ValueError):
        for spectrum, entry in db.execute(query, (event_id,)):
            return Spectrum.model_validate_json(spectrum), LogEntry.model_validate_json(entry)
    return None


def read_idlers(db: sqlite3.Connection) -> dict[str, list[str]]:
    """Each conveyor's idlers, those that have left the configuration included."""
    rows = db.execute("SELECT conveyor, json_group_array(idler) FROM idlers GROUP BY conveyor")
    return {conveyor: json.loads(idlers) for conveyor, idlers in rows}


def _parsed(text: bytes) -> LogEntry | None:
    try:
        return LogEntry.model_validate_json(text)
    except ValueError:  # SQLite cannot see damage inside a row's text
        return None
