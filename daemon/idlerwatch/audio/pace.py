"""Whether a live source sends one second of sound each second."""

from collections import deque
from itertools import pairwise

from idlerwatch.audio.sources import BLOCK_S

SPAN_S, SPANS = 1.5, 4
"""A wrong pace must show in this many spans running. A stall or a backlog shows in one or two."""
TOO_FAST = 1.02
"""Clocks drift by 0.1% at most, and the nearest two sample rates are 8% apart."""
TOO_SLOW = 0.96
"""Wider, because a busy sender or network can only make sound late."""


class Pace:
    def __init__(self) -> None:
        self.wrong: float | None = None
        """Seconds of sound per second, while that is too far from 1. It outlasts a gap."""
        self._marks: deque[tuple[float, float]] = deque(maxlen=SPANS + 1)
        self.interrupt()

    def interrupt(self) -> None:
        """Sound was lost, so the count starts again."""
        self._marks.clear()
        self._sound_s = 0.0
        self._promptest: tuple[float, float] | None = None
        self._span_began_s = 0.0

    def count(self, arrived_s: float) -> None:
        """Note one block. Each span is marked by its least delayed one, which jitter spared."""
        self._sound_s += BLOCK_S
        best = self._promptest
        if best and arrived_s - self._span_began_s >= SPAN_S:
            self._marks.append(best)
            self._judge()
            best = None
        if best is None:
            self._span_began_s = arrived_s
        if best is None or arrived_s - self._sound_s < best[0] - best[1]:
            self._promptest = arrived_s, self._sound_s

    def _judge(self) -> None:
        if len(self._marks) <= SPANS:
            return
        paces = [_pace(*marks) for marks in pairwise(self._marks)]
        overall = _pace(self._marks[0], self._marks[-1])
        if min(paces) > TOO_FAST or max(paces) < TOO_SLOW:
            self.wrong = self.wrong or overall
        elif TOO_SLOW < 2 * overall - 1 < TOO_FAST:  # within half the limits, so it cannot flap
            self.wrong = None


def _pace(first: tuple[float, float], last: tuple[float, float]) -> float:
    """Between two marks, each a time of arrival and the seconds of sound by then."""
    return (last[1] - first[1]) / (last[0] - first[0])
