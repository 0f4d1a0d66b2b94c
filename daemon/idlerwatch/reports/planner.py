"""The planner's list: each roller that was faulty in a period, and what became of it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import Any, Literal, NamedTuple

from idlerwatch.core.messages import Verdict
from idlerwatch.reports import views
from idlerwatch.reports.spreadsheets import workbook
from idlerwatch.reports.templates import templates_in
from idlerwatch.reports.work_list import group_by_place, is_unheard, place_m, same_fault
from idlerwatch.storage.history_faults import FaultRecord, may_be_one_roller, pair_up
from idlerwatch.storage.history_records import findings_of

Order = Literal["severity", "walk"]
STATES = {
    "alarm": "Alarm",
    "watch": "Watch",
    "unwatched": "No longer watched",
    "replaced": "Replaced",
    "cleared": "Cleared",
}
"""In the order of the list by severity."""


class Period(NamedTuple):
    first_day: date
    last_day: date
    zone: tzinfo

    @property
    def start_s(self) -> float:
        return datetime.combine(self.first_day, time(), self.zone).timestamp()

    @property
    def end_s(self) -> float:
        return datetime.combine(self.last_day + timedelta(days=1), time(), self.zone).timestamp()


class PlannedRow(NamedTuple):
    """The fields are the spreadsheet's columns."""

    state: str
    asset: str | None
    conveyor: str
    idler: str
    position_m: float | None
    position_error_m: float | None
    microphone_m: float | None
    roller: str | None
    fault: str
    stage: str | None
    severity: int | None
    trend: str | None
    first_seen: datetime | None
    hours_in_alarm: float
    ended: datetime | None
    note: str
    also_heard_by: str


@dataclass(frozen=True)
class PlannersList:
    site: str
    period: Period
    order: Order
    made: datetime
    rows: list[PlannedRow]
    unheard: list[Verdict]
    """Microphones that cannot be heard now, and so may be hiding a fault."""
    warning: str = ""

    def page(self, query: str) -> str:
        """A printable page. `query` is what its links add to their addresses."""
        unheard: dict[tuple[str, str], list[str]] = defaultdict(list)
        for verdict in self.unheard:
            unheard[verdict.conveyor, _trouble(verdict)].append(verdict.idler)
        context = {"unheard": unheard, "query": query, "metres": views.metres}
        template = templates_in(Path(__file__).parent).get_template("planner.html")
        return template.render(vars(self) | context)

    def spreadsheet(self) -> bytes:
        about = {
            "site": self.site,
            "from": self.period.first_day.isoformat(),
            "to": self.period.last_day.isoformat(),
            "time zone": str(self.period.zone),
            "order": self.order,
            "made": self.made,
        }
        if self.warning:
            about["warning"] = self.warning
        unheard = [
            (v.asset, v.conveyor, v.idler, v.microphone_m, _trouble(v)) for v in self.unheard
        ]
        return workbook(
            {
                "Rollers": [PlannedRow._fields, *self.rows],
                "Not heard": [("asset", "conveyor", "idler", "microphone_m", "trouble"), *unheard],
                "About": [tuple(about), tuple(about.values())],
            }
        )


def planners_list(
    site: str,
    period: Period,
    order: Order,
    records: list[FaultRecord],
    verdicts: Sequence[Verdict],
    now: datetime,
    warning: str = "",
) -> PlannersList:
    """`records` are the period's, oldest first. The live `verdicts` count if it takes in `now`."""
    unheard = []
    if period.start_s <= now.timestamp() < period.end_s:
        records = _brought_up_to_date(records, verdicts)
        unheard = [verdict for verdict in verdicts if is_unheard(verdict)]
    records = sorted(_one_per_roller(records), key=_by_severity)
    groups = group_by_place(records, _same_row)
    groups = [group for group in groups if group[0].outcome != "overheard"]
    if order == "walk":
        numbers = {(v.conveyor, v.idler): number for number, v in enumerate(verdicts)}
        groups.sort(key=lambda group: _along_the_belt(group[0], numbers))
    rows = [_row(group, period.zone) for group in groups]
    return PlannersList(site, period, order, now.astimezone(period.zone), rows, unheard, warning)


def _brought_up_to_date(
    records: list[FaultRecord], verdicts: Sequence[Verdict]
) -> list[FaultRecord]:
    """The records, with those that stand updated from the live verdicts.

    Severity and trend move between events, and the history may have missed a fault.
    """
    standing: dict[tuple[str, str], list[FaultRecord]] = defaultdict(list)
    result: list[FaultRecord] = []
    for record in records:
        if record.outcome == "standing":
            standing[record.conveyor, record.idler].append(record)
        else:
            result.append(record)
    for verdict in verdicts:
        key = verdict.conveyor, verdict.idler
        if not verdict.standing and key not in standing:
            continue
        own = [finding for finding in findings_of(verdict) if not finding.source]
        for record, finding in pair_up(standing.pop(key, []), own):
            if finding and record:
                record = replace(record, finding=finding, asset=verdict.asset)
            elif finding:
                since_s = finding.since.timestamp() if finding.since else None
                record = FaultRecord(*key, verdict.asset, verdict.microphone_m, finding, since_s, 0)
            result.append(record)
    for without_verdict in standing.values():  # these idlers have left the configuration
        result += [replace(record, outcome="unwatched") for record in without_verdict]
    return result


def _one_per_roller(records: Iterable[FaultRecord]) -> list[FaultRecord]:
    """A fault that clears and comes back, or clears and is then replaced, is one record."""
    by_idler: dict[tuple[str, str], list[FaultRecord]] = defaultdict(list)
    for record in records:
        kept = by_idler[record.conveyor, record.idler]
        lapsed = [r for r in kept if r.finding and r.outcome not in ("standing", "replaced")]
        if record.finding:
            same = (r for r in lapsed if r.finding and may_be_one_roller(r.finding, record.finding))
            earlier = next(same, None)
        else:
            earlier = lapsed[-1] if lapsed else None
        if earlier:
            kept.remove(earlier)
            record = replace(
                record,
                finding=record.finding or earlier.finding,
                first_seen_s=earlier.first_seen_s,
                alarm_s=earlier.alarm_s + record.alarm_s,
            )
        kept.append(record)
    return [record for kept in by_idler.values() for record in kept]


def _same_row(a: FaultRecord, b: FaultRecord) -> bool:
    """One fault at two microphones, or two faults in one roller, but not across a replacement."""
    for old, new in ((a, b), (b, a)):
        replaced_s = old.ended_s if old.outcome == "replaced" else None
        if replaced_s and (new.outcome == "standing" or (new.first_seen_s or 0) > replaced_s):
            return False
    if a.finding and b.finding and a.finding.roller and a.finding.position_m is not None:
        rollers = {(f.roller, f.position_m) for f in (a.finding, b.finding)}
        return len(rollers) == 1 or same_fault(a, b)
    return same_fault(a, b)


def _state(record: FaultRecord) -> str:
    if record.outcome == "standing" and record.finding:
        return record.finding.condition
    return record.outcome


def _by_severity(record: FaultRecord) -> tuple[int, int]:
    severity = record.finding.severity if record.finding else 0
    return [*STATES, "overheard"].index(_state(record)), -severity


def _along_the_belt(record: FaultRecord, order: dict[tuple[str, str], int]) -> tuple[Any, ...]:
    """By place, or without one in the order of the configuration."""
    at_m = place_m(record)
    number = order.get((record.conveyor, record.idler), math.inf)
    return record.conveyor, math.inf if at_m is None else at_m, number, record.idler


def _row(group: list[FaultRecord], zone: tzinfo) -> PlannedRow:
    def dated(time_s: float | None) -> datetime | None:
        return datetime.fromtimestamp(time_s, zone) if time_s else None

    first, finding = group[0], group[0].finding
    here = [r.finding for r in group if r.finding and r.idler == first.idler]
    return PlannedRow(
        state=STATES[_state(first)],
        asset=first.asset,
        conveyor=first.conveyor,
        idler=first.idler,
        position_m=finding.position_m if finding else None,
        position_error_m=finding.position_error_m if finding else None,
        microphone_m=first.microphone_m,
        roller=finding.roller if finding else None,
        fault=", ".join(dict.fromkeys(views.name_words(each.fault) for each in here)),
        stage=finding.stage if finding else None,
        severity=finding.severity if finding else None,
        trend=finding.trend if finding else None,
        first_seen=dated(min((r.first_seen_s for r in group if r.first_seen_s), default=None)),
        hours_in_alarm=round(max(record.alarm_s for record in group) / 3600, 2),
        ended=dated(first.ended_s),
        note=first.note,
        also_heard_by=", ".join(sorted({record.idler for record in group} - {first.idler})),
    )


def _trouble(verdict: Verdict) -> str:
    return views.SENSOR_WORDS[verdict.sensor] or "Cannot be judged"
