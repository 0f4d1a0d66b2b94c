"""Which changes of verdict are events, and the verdicts that no microphone gives."""

import uuid
from datetime import UTC, datetime

from idlerwatch.core.messages import Event, Verdict

WAITING = "Waiting for the first sound."
REMOVED = "This idler has been removed from the configuration."
"""The hub knows a removal by this very text."""


def event_for(verdict: Verdict, last: Verdict | None) -> Event | None:
    """The event that `verdict` makes after `last`, or None if nothing that matters has changed."""
    if last and _facts(last) == _facts(verdict):
        return None
    return new_event(verdict, last)


def new_event(verdict: Verdict, last: Verdict | None) -> Event:
    return Event(**dict(verdict), id=str(uuid.uuid4()), previous=last.condition if last else None)


def never_heard(conveyor: str, idler: str, reason: str) -> Verdict:
    """The verdict, dated now, on an idler of which nothing is known."""
    now = datetime.now(UTC)
    blank = Verdict(conveyor=conveyor, idler=idler, time=now, condition="unknown")
    return blank.unheard(now, reason)


def finding_facts(verdict: Verdict) -> set[tuple[object, ...]]:
    """The findings without their figures, which drift from second to second."""
    return {
        (finding.fault, finding.condition, finding.roller, finding.position_m, finding.source)
        for finding in verdict.findings
    }


def _facts(verdict: Verdict) -> tuple[object, ...]:
    return verdict.condition, verdict.fault, verdict.sensor, finding_facts(verdict)
