"""One idler's verdicts on their way out: which are events, and which wait for the disk."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta

from idlerwatch.core.events import event_for, new_event
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.storage.snapshots import Published

DISK_S = 1.0
"""A change waits for its snapshot, so that what SCADA saw survives a kill. A disk that takes
longer than this is not waited for, since a late alarm is worse."""
WARMING_S = 30
"""After a restart, the diagnosis gets this long to say again what it said before."""
DATE_STEP = timedelta(milliseconds=1)
"""The least by which two published dates differ."""


class Announcer:
    def __init__(self, restored: Verdict, published: Published, now_s: float) -> None:
        """`restored` is unjudged, and holds the findings that were saved with `published`."""
        self.latest = restored
        self._last: Verdict | None = None
        """What events have told so far."""
        self._warm_at_s = 0.0
        if restored.standing and published is not None:
            before = {"condition": restored.standing, "sensor": "ok"} | published
            self._last = restored.model_copy(update=before)
            self._warm_at_s = now_s + WARMING_S
        self._waiting: deque[tuple[Verdict, str | None]] = deque()
        self._disk_until_s = 0.0
        self._replacement: str | None = None

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def roller_replaced(self, note: str) -> None:
        """The next verdict is an event that says so."""
        self._replacement = note

    def wait_for_disk(self, now_s: float) -> None:
        if not self._waiting:
            self._disk_until_s = now_s + DISK_S

    def add(self, verdict: Verdict, now: datetime) -> None:
        """A verdict on sound is dated by its window, and one on silence by the moment it is made.
        The first can thus be the older and come later, and is then dated just after the second.
        Dates go back only when the clock, which reads `now`, has done so."""
        previous = self._waiting[-1][0] if self._waiting else self.latest
        if verdict.time < (earliest := previous.time + DATE_STEP) and previous.time <= now:
            verdict = verdict.model_copy(update={"time": earliest})
        self._waiting.append((verdict, self._replacement))
        self._replacement = None

    def release(self, now_s: float) -> Iterator[tuple[Verdict, Event | None]]:
        """The verdicts that have been waiting, each with its event."""
        while self._waiting:
            self.latest, note = self._waiting.popleft()
            yield self.latest, self._event(self.latest, note, now_s)

    def wants_disk(self, now_s: float) -> bool:
        return now_s < self._disk_until_s

    def _event(self, verdict: Verdict, note: str | None, now_s: float) -> Event | None:
        last = self._last
        if note is not None:
            event: Event | None = new_event(verdict, last).model_copy(
                update={"replaced": True, "note": note or None}
            )
        elif now_s < self._warm_at_s and last and _only_warming(verdict, last):
            return None
        else:
            event = event_for(verdict, last)
        self._last, self._warm_at_s = verdict, 0.0
        return event


def _only_warming(verdict: Verdict, last: Verdict) -> bool:
    return verdict.sensor == "ok" and verdict.held == last.condition
