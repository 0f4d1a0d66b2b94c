"""One fault heard by two PCs, where one's stretch of belt ends and the next one's begins.

Each PC has already chosen the microphone that reports a fault, and the others name it as their
`source`. A PC cannot compare with microphones that it does not have, so the hub does that here.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.outputs.topics import State
from idlerwatch.reports.work_list import LEAST_ERROR_M, alike
from idlerwatch.storage.history_records import findings_of

NEIGHBOURS_M = 20.0
"""Two PCs' last microphones hear different rollers if they are further apart than this."""
STEADY_MARGIN = 10
"""Points of severity that a microphone needs to take a fault back, or two would take turns."""

AnyVerdict = TypeVar("AnyVerdict", bound=Verdict)
Fault = tuple[str, str | None]
"""A fault's name, and its type of roller."""


class Boundaries:
    def __init__(self, along_the_belts: Sequence[State]) -> None:
        self._pairs: list[tuple[int, int]] = []
        self._gave_way: set[tuple[int, int]] = set()
        self._conveyors: dict[str, dict[str, int]] = defaultdict(dict)
        for at, state in enumerate(along_the_belts):
            self._conveyors[state.conveyor][state.idler] = at
        for members in self._conveyors.values():
            for left, right in pairwise(members.values()):
                if _meet(along_the_belts[left], along_the_belts[right]):
                    self._pairs.append((left, right))

    def join(self, verdicts: list[Verdict]) -> list[Verdict]:
        """The verdicts, in the same order, with a `source` on each fault that is louder across a
        boundary. Only a PC's last microphone gives way: a fault louder further in is its own."""
        verdicts, gave_way = list(verdicts), set()
        for left, right in self._pairs:
            sides = [(left, right), (right, left)]
            for near, far in sorted(sides, key=lambda side: side not in self._gave_way):
                margin = STEADY_MARGIN if (near, far) in self._gave_way else 0
                for finding in findings_of(verdicts[near]):
                    if finding.source or _lies_inward(finding, verdicts[near], verdicts[far]):
                        continue
                    source = self._louder_source(verdicts, finding, verdicts[far], margin)
                    if source and source != verdicts[near].idler:
                        self._hand_over(verdicts, verdicts[near], finding, source)
                        gave_way.add((near, far))
        self._gave_way = gave_way
        return verdicts

    def _louder_source(
        self, verdicts: list[Verdict], finding: Finding, far: Verdict, margin: int
    ) -> str | None:
        """The microphone that reports this fault, if `far` hears it and it is as severe there."""
        names = (each.source or far.idler for each in findings_of(far) if alike(finding, each))
        for name in names:
            at = self._conveyors[far.conveyor].get(name)
            for other in findings_of(verdicts[at]) if at is not None else ():
                ours = finding.condition == "alarm", finding.severity
                theirs = other.condition == "alarm", other.severity + margin
                if not other.source and alike(finding, other) and theirs >= ours:
                    return name
        return None

    def _hand_over(self, verdicts: list[Verdict], old: Verdict, lost: Finding, source: str) -> None:
        """Point `old`, and every microphone that pointed to it for this fault, to `source`."""

        def follows(verdict: Verdict, finding: Finding) -> bool:
            if verdict is old:
                return finding == lost
            return finding.source == old.idler and alike(finding, lost)

        for at in self._conveyors[old.conveyor].values():
            verdict = verdicts[at]
            sources = {
                (finding.fault, finding.roller): source
                for finding in findings_of(verdict)
                if follows(verdict, finding)
            }
            if sources:
                verdicts[at] = with_sources(verdict, sources)


def with_sources(verdict: AnyVerdict, sources: dict[Fault, str]) -> AnyVerdict:
    """The verdict with another microphone named as the source of each of these faults."""
    findings = tuple(
        each.model_copy(update={"source": sources.get((each.fault, each.roller), each.source)})
        for each in findings_of(verdict)
    )
    if not findings:
        return verdict
    return verdict.model_copy(update={"findings": findings, "source": findings[0].source})


def _meet(left: State, right: State) -> bool:
    if left.node == right.node:
        return False
    if left.microphone_m is None or right.microphone_m is None:
        return left.microphone_m is right.microphone_m
    return right.microphone_m - left.microphone_m <= NEIGHBOURS_M


def _lies_inward(finding: Finding, near: Verdict, far: Verdict) -> bool:
    """Whether the fault has been placed on the side of its microphone away from the boundary."""
    if finding.position_m is None or near.microphone_m is None or far.microphone_m is None:
        return False
    outward = 1 if far.microphone_m > near.microphone_m else -1
    inward_m = outward * (near.microphone_m - finding.position_m)
    return inward_m > max(finding.position_error_m or 0, LEAST_ERROR_M)
