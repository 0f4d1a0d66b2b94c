"""From symptoms to findings: the delays before an alarm is raised, and before it is cleared."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import BaseModel, ConfigDict

from idlerwatch.core.messages import Concern, Finding, Time, Trend
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.agreement import UNNAMED, Symptom, same_rate
from idlerwatch.diagnosis.detector import Weight
from idlerwatch.diagnosis.faults import KNOCKING_FAULTS
from idlerwatch.diagnosis.severity import severity_of, stage_of

ALARM_AFTER_S = 20
ALARM_CLEARS_S, WATCH_CLEARS_S = 60, 30
NAME_SETTLES_S = 25
"""All counted in seconds of usable sound from a running belt."""
SLOWER = 0.88
"""A fault is quieter on a slower belt, so an alarm cannot clear under this share of its speed."""

SIZE_S = 60
"""A fault's size is averaged over this long."""
SIZE_STEP_DB = 1.0
"""The size that is shown follows only changes of more than this, so that severity is steady."""
SETTLED_S, TREND_AFTER_S = 45, 300
"""A new fault's size is known after the first, and called steady after the second."""
GROWING_DB, STILL_GROWING_DB = 3.0, 1.5
EARLIER_S = 7 * 86_400
"""A fault is growing while it is that much louder than its mean over this long."""


class Case(BaseModel):
    """One fault that stands against an idler. It is saved as it is."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    fault: str
    condition: Concern = "watch"
    reason: str = ""
    since: Time | None = None
    roller: str | None = None
    rate_hz: float | None = None
    """At the configured speed."""
    source: str | None = None
    position_m: float | None = None
    position_error_m: float | None = None
    speed_ratio: float = 0
    """At which it was last heard."""
    loudness_db: float | None = None
    size_db: float | None = None
    mean_db: float | None = None
    earlier_db: float | None = None
    trend: Trend | None = None
    first_severity: int | None = None
    """Of a finding from a release that kept no size, until it is heard again."""
    baseline_lost: bool = False
    """The normal that it differed from is gone, so the baseline cannot say that it has ended."""
    heard_s: int = 0
    grounds_s: int = 0
    clear_s: int = 0
    renamed_s: int = 0

    def finding(self, speed_ratio: float, belt_speed_m_s: float | None) -> Finding:
        severity = severity_of(
            self.fault, self.size_db, self.condition, overheard=bool(self.source)
        )
        rate_hz = self.rate_hz
        return Finding(
            fault=self.fault,
            condition=self.condition,
            stage=stage_of(self.fault, self.size_db),
            severity=self.first_severity or severity,
            roller=self.roller,
            position_m=self.position_m,
            position_error_m=self.position_error_m,
            source=self.source,
            frequency_hz=rate_hz and round(rate_hz * speed_ratio, 2),
            per_metre=round(rate_hz / belt_speed_m_s, 3) if rate_hz and belt_speed_m_s else None,
            since=self.since,
            trend=self.trend,
            reason=self.reason,
        )


class Decision:
    """One microphone's cases."""

    def __init__(self, cases: Sequence[Case] = ()) -> None:
        self.cases = list(cases)

    def update(
        self,
        symptoms: Sequence[Symptom],
        can_tell: Mapping[str, bool],
        normal_db: float,
        speed_ratio: float,
        time: datetime,
    ) -> None:
        """Take one judged second. `normal_db` is the level of the microphone's normal sound."""
        unheard = list(self.cases)
        pairs = [(symptom, _take(unheard, symptom, exactly=True)) for symptom in symptoms]
        for symptom, case in pairs:
            if symptom.weight >= Weight.PLAIN:
                case = case or _take(unheard, symptom, exactly=False)
                if not case:
                    self.cases.append(case := Case(fault=symptom.fault, since=time))
                case.since = case.since or time
                _hear(case, symptom, normal_db, speed_ratio)
        for case in unheard:
            case.grounds_s = max(case.grounds_s - 2, 0)
            case.clear_s += _is_ruled_out(case, can_tell, speed_ratio)
        self.cases = [case for case in self.cases if not _has_cleared(case)]


def _take(cases: list[Case], symptom: Symptom, *, exactly: bool) -> Case | None:
    """Remove and return the case of this symptom.

    Not `exactly`, a knock continues any knock that is no longer heard, as after a change of
    speed that could not be followed.
    """
    rate_hz = symptom.lead.rate_hz
    for case in cases:
        knocks = case.rate_hz or case.fault in KNOCKING_FAULTS or case.fault in UNNAMED
        if same_rate(case.rate_hz, rate_hz) if exactly else rate_hz and knocks:
            cases.remove(case)
            return case
    return None


def _hear(case: Case, symptom: Symptom, normal_db: float, speed_ratio: float) -> None:
    lead = symptom.lead
    grounds = symptom.weight == Weight.OVERWHELMING and not lead.source
    case.grounds_s = min(max(case.grounds_s + (1 if grounds else -2), 0), ALARM_AFTER_S)
    if case.grounds_s == ALARM_AFTER_S:
        case.condition = "alarm"
    # The deadband: it takes more to raise an alarm than to keep it.
    case.clear_s = case.clear_s + 1 if lead.source and case.condition == "alarm" else 0
    if case.clear_s >= ALARM_CLEARS_S:  # a neighbour has taken it over
        case.condition, case.clear_s = "watch", 0
    case.heard_s += 1
    case.rate_hz, case.speed_ratio, case.first_severity = lead.rate_hz, speed_ratio, None
    case.source = lead.source if case.condition == "watch" else None
    if lead.position_m is not None:
        case.position_m, case.position_error_m = lead.position_m, lead.position_error_m
    _rename(case, symptom)
    if lead.power_db is not None:
        _measure(case, lead.power_db - normal_db)
    clauses = [each.clause for each in symptom.suspicions if each.weight >= Weight.SUPPORTING]
    explained = reasons.finding(clauses, case.position_m, case.position_error_m)
    case.reason = reasons.overheard(case.source) if case.source else explained


def _rename(case: Case, symptom: Symptom) -> None:
    """A settled name gives way slowly, and a detector that falls silent does not take it back."""
    name = symptom.fault, symptom.lead.roller
    silent = symptom.fault == "unidentified" and not symptom.lead.rate_hz
    case.renamed_s = 0 if silent or name == (case.fault, case.roller) else case.renamed_s + 1
    unsettled = case.heard_s <= NAME_SETTLES_S or case.fault == "unidentified"
    if case.renamed_s >= (1 if unsettled else NAME_SETTLES_S):
        (case.fault, case.roller), case.renamed_s = name, 0


def _measure(case: Case, size_db: float) -> None:
    memory_s = min(1 + case.heard_s / 4, SIZE_S)
    mean_db = (
        size_db if case.mean_db is None else case.mean_db + (size_db - case.mean_db) / memory_s
    )
    case.mean_db = mean_db
    if case.size_db is None or abs(mean_db - case.size_db) > SIZE_STEP_DB:
        case.size_db = mean_db
    if case.heard_s < SETTLED_S:
        return
    earlier_db = mean_db if case.earlier_db is None else case.earlier_db
    case.earlier_db = earlier_db + (mean_db - earlier_db) / EARLIER_S
    if mean_db - earlier_db > (STILL_GROWING_DB if case.trend == "growing" else GROWING_DB):
        case.trend = "growing"
    elif case.heard_s >= TREND_AFTER_S:
        case.trend = "steady"


def _is_ruled_out(case: Case, can_tell: Mapping[str, bool], speed_ratio: float) -> bool:
    """Whether the detectors that would hear this fault are able to, and do not."""
    if case.condition == "watch":
        return can_tell["rhythm"]
    by_baseline = can_tell["baseline"] and not case.baseline_lost
    fast_enough = speed_ratio >= SLOWER * case.speed_ratio
    return can_tell["rhythm"] and fast_enough and (bool(case.rate_hz) or by_baseline)


def _has_cleared(case: Case) -> bool:
    return case.clear_s >= (ALARM_CLEARS_S if case.condition == "alarm" else WATCH_CLEARS_S)
