"""The monitors of one conveyor, which tell weather from faults by comparing what they hear."""

from datetime import datetime

import numpy as np

from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.neighbours import Hearing, Neighbours
from idlerwatch.dsp.types import Array

EARSHOT = 3
"""A fault is overheard by at most this many microphones on either side."""
SAME_RHYTHM = 0.006
"""Two microphones that hear one source agree on its rate this closely."""
CLEARLY_LOUDER = 1.2
STANDS_OUT = 1.5
CROWD = 3
"""Fewer microphones with one rhythm are as likely to be that many bad rollers."""


class Peers:
    def __init__(self, monitors: list[Monitor]) -> None:
        """`monitors` are in their order along the belt."""
        self.monitors = {monitor.idler: monitor for monitor in monitors}
        self._line = monitors
        self._positions = {monitor.idler: index for index, monitor in enumerate(monitors)}
        self._served: set[str] = set()
        self._survey()

    def process(
        self, idler: str, window: Array | None, time: datetime, belt: Belt = UNREPORTED
    ) -> Verdict:
        """Judge one idler's next second. Idlers may come in any order."""
        if idler in self._served:
            self._survey()
        self._served.add(idler)
        return self.monitors[idler].process(window, time, belt, self._neighbours(idler))

    def _survey(self) -> None:
        """Gather what everyone hears, once a round."""
        self._served.clear()
        self._hearings = hearings = [monitor.hearing for monitor in self._line]
        self._listening = sum(hearing.running is not None for hearing in hearings)
        self._running = sum(bool(hearing.running) for hearing in hearings)
        added = [hearing.change.added_db for hearing in hearings if hearing.change]
        ranks = [(len(added) - 1) // 2, -2 - len(added) // 8]
        self._added_db = np.sort(added, axis=0)[ranks] if len(added) > 1 else None
        rhythms = [hearing.rhythm for hearing in hearings]
        self._rates_hz = np.array([rhythm.rate_hz if rhythm else 0 for rhythm in rhythms])
        self._strengths = np.array([_loudness(hearing) for hearing in hearings])

    def _neighbours(self, idler: str) -> Neighbours:
        position = self._positions[idler]
        own = self._hearings[position]
        others = self._listening - (own.running is not None)
        running = 2 * (self._running - bool(own.running)) > others
        if not own.rhythm:
            return Neighbours(running, self._added_db)
        same = np.abs(self._rates_hz / own.rhythm.rate_hz - 1) < SAME_RHYTHM
        strengths = self._strengths * same
        shared = same.sum() >= max(CROWD, self._listening // 2 + 1) and (
            strengths.max() < STANDS_OUT * np.median(strengths[same])
        )
        first = max(0, position - EARSHOT)
        loudest = first + int(strengths[first : position + EARSHOT + 1].argmax())
        overheard = not shared and strengths[loudest] > CLEARLY_LOUDER * strengths[position]
        source = self._line[loudest].idler if overheard else None
        return Neighbours(running, self._added_db, source, bool(shared))


def _loudness(hearing: Hearing) -> float:
    """Significance levels off for loud faults, where the baseline's rise goes on growing."""
    rise_db = max(hearing.change.rise_db.max(), 0) if hearing.change else 0
    return hearing.rhythm.significance * 10 ** (rise_db / 40) if hearing.rhythm else 0
