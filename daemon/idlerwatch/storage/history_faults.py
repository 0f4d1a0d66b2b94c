"""The course of each fault, kept up as events arrive, so that any period can be read at once.

A row of `fault_spans` is a stretch of time in which one finding stood unchanged. When the finding
changes, the next span takes over its first sighting and its time in alarm.
"""

import contextlib
import sqlite3
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from idlerwatch.core.messages import Event, Finding
from idlerwatch.storage.history_records import LogEntry, findings_of

SCHEMA = (
    """CREATE TABLE fault_spans (
        number INTEGER PRIMARY KEY, idler INTEGER, asset TEXT, microphone_m REAL, finding TEXT,
        first_seen_s REAL, earlier_alarm_s REAL, start_s REAL, end_s REAL, outcome TEXT, note TEXT
    )""",
    "CREATE INDEX open_spans ON fault_spans (idler) WHERE end_s IS NULL",
)
SPANS_KEPT = 200_000
"""Twice the log's entries, so that the planner's list reaches as far back as the log."""

FaultOutcome = Literal["standing", "cleared", "replaced", "overheard", "unwatched"]
"""`overheard`: a neighbour has taken it over. `unwatched`: it went without the idler being heard,
as when the idler is removed from the configuration."""


@dataclass
class FaultRecord:
    """One fault at one microphone, as it was at the end of a period."""

    conveyor: str
    idler: str
    asset: str | None
    microphone_m: float | None
    finding: Finding | None
    """None for a roller that was replaced while nothing stood against it."""
    first_seen_s: float | None
    alarm_s: float
    outcome: FaultOutcome = "standing"
    ended_s: float | None = None
    note: str = ""


class _Span(NamedTuple):
    number: int
    finding: Finding
    first_seen_s: float
    earlier_alarm_s: float
    start_s: float


def follow(db: sqlite3.Connection, idler: int, entry: LogEntry) -> None:
    """Bring one idler's spans up to date with its next entry."""
    if entry.kind == "recorded":
        return
    event, spans = entry.event, _open_spans(db, idler)
    time_s = event.time.timestamp()
    if entry.kind == "replaced":
        if not spans:
            _begin(db, idler, event, None, None, 0)
        _end(db, "idler = ? AND end_s IS NULL", idler, time_s, "replaced", entry.note)
        if not event.replaced:  # format 1 logged the verdict from before the replacement
            return
        spans = []
    findings = findings_of(event)
    own = [finding for finding in findings if not finding.source]
    for span, finding in pair_up(spans, own):
        if span and finding and _facts(span.finding) == _facts(finding):
            update = "UPDATE fault_spans SET finding = ?, asset = ? WHERE number = ?"
            db.execute(update, (finding.model_dump_json(), event.asset, span.number))
        elif span and finding:
            _end(db, "number = ?", span.number, time_s, None)
            alarm_s = _alarm_s(span.finding, span.earlier_alarm_s, span.start_s, time_s)
            _begin(db, idler, event, finding, span.first_seen_s, alarm_s)
        elif finding:
            _begin(db, idler, event, finding, (finding.since or event.time).timestamp(), 0)
        elif span:
            overheard = any(f.source and may_be_one_roller(f, span.finding) for f in findings)
            gone = "cleared" if event.condition in ("ok", "watch", "alarm") else "unwatched"
            _end(db, "number = ?", span.number, time_s, "overheard" if overheard else gone)


def pair_up(earlier: list[Any], later: list[Finding]) -> list[tuple[Any, Finding | None]]:
    """Each of `earlier`, which have a `finding`, with what has become of it, and then the new."""
    pairs: list[tuple[Any, Finding | None]] = []
    earlier, later = list(earlier), list(later)
    for keeps_name, keeps_place in ((True, True), (True, False), (False, True)):
        for old in list(earlier):
            for new in later:
                if (not keeps_name or new.fault == old.finding.fault) and (
                    not keeps_place or may_be_one_roller(new, old.finding)
                ):
                    pairs.append((old, new))
                    earlier.remove(old)
                    later.remove(new)
                    break
    return [*pairs, *((old, None) for old in earlier), *((None, new) for new in later)]


def may_be_one_roller(a: Finding, b: Finding) -> bool:
    """Whether nothing in the type or the place tells apart two findings of one microphone."""
    if a.roller and b.roller and a.roller != b.roller:
        return False
    if a.position_m is None or b.position_m is None:
        return True
    return abs(a.position_m - b.position_m) <= (a.position_error_m or 0) + (b.position_error_m or 0)


def read(db: sqlite3.Connection, start_s: float, end_s: float) -> list[FaultRecord]:
    """Every fault that stood at some time from `start_s` up to `end_s`, oldest first."""
    rows = db.execute(
        """
        SELECT conveyor, idlers.idler, asset, microphone_m, CAST(finding AS BLOB), first_seen_s,
            earlier_alarm_s, start_s, iif(end_s < :end_s, end_s, NULL), outcome, note
        FROM fault_spans JOIN idlers ON idlers.id = fault_spans.idler
        WHERE start_s < :end_s
            AND (end_s IS NULL OR end_s >= :end_s OR (outcome IS NOT NULL AND end_s >= :start_s))
        ORDER BY number
        """,
        {"start_s": start_s, "end_s": end_s},
    )
    records = []
    for conveyor, idler, asset, microphone_m, text, *course in rows:
        first_seen_s, earlier_alarm_s, from_s, ended_s, outcome, note = course
        with contextlib.suppress(ValueError):  # SQLite cannot see damage inside a row's text
            finding = Finding.model_validate_json(text) if text else None
            alarm_s = _alarm_s(finding, earlier_alarm_s, from_s, ended_s or end_s)
            record = FaultRecord(
                conveyor, idler, asset, microphone_m, finding, first_seen_s, alarm_s
            )
            if ended_s:
                record.outcome, record.ended_s, record.note = outcome, ended_s, note
            records.append(record)
    return records


def prune(db: sqlite3.Connection) -> None:
    oldest_kept = "(SELECT max(number) FROM fault_spans) - ?"
    delete = f"DELETE FROM fault_spans WHERE number < {oldest_kept} AND end_s IS NOT NULL"
    db.execute(delete, (SPANS_KEPT,))


def _facts(finding: Finding) -> tuple[object, ...]:
    return finding.fault, finding.condition, finding.roller, finding.position_m


def _alarm_s(finding: Finding | None, earlier_s: float, start_s: float, end_s: float) -> float:
    in_alarm = finding is not None and finding.condition == "alarm"
    return earlier_s + (max(0, end_s - start_s) if in_alarm else 0)  # the clock may step back


def _open_spans(db: sqlite3.Connection, idler: int) -> list[_Span]:
    rows = db.execute(
        "SELECT number, CAST(finding AS BLOB), first_seen_s, earlier_alarm_s, start_s "
        "FROM fault_spans WHERE idler = ? AND end_s IS NULL",
        (idler,),
    )
    spans = []
    for number, text, *times in rows.fetchall():
        with contextlib.suppress(ValueError):
            spans.append(_Span(number, Finding.model_validate_json(text), *times))
    return spans


def _begin(
    db: sqlite3.Connection,
    idler: int,
    event: Event,
    finding: Finding | None,
    first_seen_s: float | None,
    earlier_alarm_s: float,
) -> None:
    described = (event.asset, event.microphone_m, finding and finding.model_dump_json())
    db.execute(
        "INSERT INTO fault_spans VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)",
        (idler, *described, first_seen_s, earlier_alarm_s, event.time.timestamp()),
    )


def _end(
    db: sqlite3.Connection, where: str, key: int, end_s: float, outcome: str | None, note: str = ""
) -> None:
    update = f"UPDATE fault_spans SET end_s = ?, outcome = ?, note = ? WHERE {where}"
    db.execute(update, (end_s, outcome, note, key))
