"""Which changes of verdict are events."""

import uuid

from idlerwatch.core.messages import Event, Verdict


def event_for(verdict: Verdict, last: Verdict | None) -> Event | None:
    """The event that `verdict` makes after `last`, or None if nothing that matters has changed."""
    if last and _facts(last) == _facts(verdict):
        return None
    return new_event(verdict, last)


def new_event(verdict: Verdict, last: Verdict | None) -> Event:
    return Event(**dict(verdict), id=str(uuid.uuid4()), previous=last.condition if last else None)


def _facts(verdict: Verdict) -> tuple[object, ...]:
    findings = {
        (finding.fault, finding.condition, finding.roller, finding.position_m, finding.source)
        for finding in verdict.findings
    }
    return verdict.condition, verdict.fault, verdict.sensor, findings
