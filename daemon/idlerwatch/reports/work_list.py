"""What needs a visit now: one row for each fault, however many microphones hear it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.diagnosis.agreement import UNNAMED
from idlerwatch.reports.views import urgency
from idlerwatch.storage.history_records import findings_of

LEAST_ERROR_M = 1.5
"""About a frame. A PC's last microphone cannot place a fault beyond it any better."""
UNPLACED_ERROR_M = 4.0
"""A fault with no place of its own is near its microphone: over half their usual 6 m spacing."""
SAME_FAULT_M = 12.0
"""Two places further apart than this are two faults, however unsure each one is."""
SAME_PER_METRE = 0.03
"""Two PCs' speeds, and so their knocks per metre, agree within this share."""
FINDING_FIELDS = (set(Finding.model_fields) & set(Verdict.model_fields)) - {"condition", "reason"}
"""The fields of a verdict that are copied from its first finding."""


class WorkItem(NamedTuple):
    verdict: Verdict
    """Narrowed to one finding, or to none where the trouble is the microphone's."""
    also_heard_by: tuple[str, ...] = ()


class Sighting(Protocol):
    """A finding, and the microphone that reported it."""

    @property
    def conveyor(self) -> str: ...
    @property
    def idler(self) -> str: ...
    @property
    def microphone_m(self) -> float | None: ...
    @property
    def finding(self) -> Finding | None: ...


class _LiveSighting(NamedTuple):
    conveyor: str
    idler: str
    microphone_m: float | None
    finding: Finding
    verdict: Verdict


AnySighting = TypeVar("AnySighting", bound=Sighting)


def work_list(verdicts: Sequence[Verdict]) -> list[WorkItem]:
    """Alarms, then watches, each by severity, then microphones that cannot be heard."""
    flagged = {(v.conveyor, v.idler): v for v in verdicts if v.standing}
    sightings = []
    overheard_by = defaultdict(list)
    for (conveyor, idler), verdict in flagged.items():
        for finding in findings_of(verdict):
            if reporter := _reporter(flagged, conveyor, finding.source):
                overheard_by[conveyor, reporter, finding.fault].append(idler)
            else:
                narrowed = _narrowed(verdict, finding)
                sightings.append(
                    _LiveSighting(conveyor, idler, verdict.microphone_m, finding, narrowed)
                )
    sightings.sort(key=lambda sighting: urgency(sighting.verdict))

    items = []
    for group in group_by_place(sightings, same_fault):
        others = [sighting.idler for sighting in group[1:]]
        for sighting in group:
            others += overheard_by[sighting.conveyor, sighting.idler, sighting.finding.fault]
        items.append(WorkItem(group[0].verdict, tuple(sorted(set(others) - {group[0].idler}))))
    listed = {(item.verdict.conveyor, item.verdict.idler) for item in items}
    for verdict in verdicts:
        if is_unheard(verdict) and (verdict.conveyor, verdict.idler) not in listed:
            items.append(WorkItem(_narrowed(verdict, None) if verdict.standing else verdict))
    return items


def is_unheard(verdict: Verdict) -> bool:
    return verdict.condition == "unknown" or verdict.sensor != "ok"


def group_by_place(
    sightings: Iterable[AnySighting], same: Callable[[AnySighting, AnySighting], bool]
) -> list[list[AnySighting]]:
    """Each sighting joins the first nearby group whose first member is the `same`.

    Groups are indexed by stretch of belt, so that only those nearby are compared.
    """
    groups: list[list[AnySighting]] = []
    by_stretch: dict[tuple[str, int], list[list[AnySighting]]] = defaultdict(list)
    for sighting in sightings:
        if (at_m := place_m(sighting)) is None:
            groups.append([sighting])
            continue
        stretch = math.floor(at_m / SAME_FAULT_M)
        near = (g for step in (0, -1, 1) for g in by_stretch[sighting.conveyor, stretch + step])
        if group := next((g for g in near if same(g[0], sighting)), None):
            group.append(sighting)
        else:
            groups.append([sighting])
            by_stretch[sighting.conveyor, stretch].append(groups[-1])
    return groups


def same_fault(a: Sighting, b: Sighting) -> bool:
    """Whether two microphones that know nothing of each other, as on two PCs, report one fault."""
    one, other = a.finding, b.finding
    a_m, b_m = place_m(a), place_m(b)
    if a.idler == b.idler or not one or not other or a_m is None or b_m is None:
        return False
    tolerance_m = min(_error_m(one) + _error_m(other), SAME_FAULT_M)
    return abs(a_m - b_m) <= tolerance_m and alike(one, other)


def alike(one: Finding, other: Finding) -> bool:
    """Whether two findings knock at one rate, or else have one name and no different roller."""
    if one.per_metre and other.per_metre:
        if math.isclose(one.per_metre, other.per_metre, rel_tol=SAME_PER_METRE):
            return True
        if one.fault in UNNAMED:
            return False
    other_type = one.roller and other.roller and one.roller != other.roller
    return one.fault == other.fault and not other_type


def place_m(sighting: Sighting) -> float | None:
    """The fault's place, or failing that the microphone's."""
    own_m = sighting.finding.position_m if sighting.finding else None
    at_m = sighting.microphone_m if own_m is None else own_m
    return at_m if at_m is not None and math.isfinite(at_m) else None


def _reporter(
    flagged: dict[tuple[str, str], Verdict], conveyor: str, source: str | None
) -> str | None:
    """The idler that a chain of `source` leads to, if it does report a fault as its own.

    If none does, the overheard finding is the only report of the fault, and must be listed.
    """
    passed = set()
    while source and source not in passed and (verdict := flagged.get((conveyor, source))):
        sources = [finding.source for finding in findings_of(verdict)]
        if None in sources:
            return source
        passed.add(source)
        source = sources[0]
    return None


def _error_m(finding: Finding) -> float:
    if finding.position_m is None:
        return UNPLACED_ERROR_M
    return max(finding.position_error_m or 0, LEAST_ERROR_M)


def _narrowed(verdict: Verdict, finding: Finding | None) -> Verdict:
    """The verdict as it would be with this finding alone."""
    if finding is None:
        nothing = dict.fromkeys((*FINDING_FIELDS, "held"))
        return verdict.model_copy(update=nothing | {"severity": 0, "findings": ()})
    fields = {name: getattr(finding, name) for name in FINDING_FIELDS}
    fields["held" if verdict.held else "condition"] = finding.condition
    if finding.reason and (len(verdict.findings) > 1 or not verdict.reason):
        fields["reason"] = finding.reason
    return verdict.model_copy(update=fields | {"findings": (finding,)})
