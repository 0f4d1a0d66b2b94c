"""The lines that each of a conveyor's microphones usually hears, whatever makes them.

They all move together when the speed changes, and a passing machine's lines do not.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch.diagnosis.sway import LINE_WIDTH_HZ, STEP
from idlerwatch.dsp.types import Array

SETTLED_S, MEMORY_S = 20, 240
"""The pattern is known after the first. It is a mean over the second, which outlasts a truck."""
REFRESH_S = 5
"""A settled pattern changes too slowly to be worth transforming every second."""
LINE_SCORES = (0.6, 2.5)
"""Mean scores from which a place in the pattern begins to count as a line, and counts in full."""
FULL_LINE = 3.0
"""In the share of the pattern that is heard, a line counts in full from this score. A loud
foreign line then weighs no more than one of the belt's."""
HEARD = 5.0
"""One second's score for the pattern, below which it says nothing about the speed."""
PASSING = 3.0
"""One second raises a settled mean as if it were at most twice that mean, plus this."""


@dataclass(frozen=True)
class Match:
    """One second against the pattern. Arrays are (size,), by shift along the axis."""

    scores: Array
    shares: Array | None
    """How much of the pattern is heard, from 0 to about 1. None until there is one to go by."""


class Pattern:
    def __init__(self, count: int, axis_hz: Array, size: int) -> None:
        """`size` is that of the transforms, with room for the axis and every shift."""
        self.seconds = 0
        self._size, self._root = size, np.float32(count**0.5)
        self._per_line = np.minimum(STEP * axis_hz / LINE_WIDTH_HZ, 1).astype(np.float32)
        self._means = np.zeros((count, len(axis_hz)), np.float32)
        self._refresh()

    def match(self, scores: Array, transforms: Array) -> Match:
        """Correlate (microphones, axis) `Sway.scores`, whose transforms are given, with it."""
        capped = scipy.fft.rfft(np.minimum(scores * self._root, FULL_LINE), self._size)
        products = [(self._lines * each).sum(axis=0) for each in (transforms, capped)]
        whole, heard = scipy.fft.irfft(products, self._size)
        known = self.seconds >= SETTLED_S and self._usual > HEARD * self._root
        return Match(whole, heard / self._usual if known else None)

    def add(self, scores: Array, shift: float, pace: float) -> None:
        """Take in a second whose lines lie `shift` steps up. A `pace` under 1 discounts it."""
        self.seconds += 1
        blend(self._means, shifted(scores, shift), self.seconds, MEMORY_S, pace)
        if self.seconds <= SETTLED_S or self.seconds % REFRESH_S == 0:
            self._refresh()

    def move(self, steps: int) -> None:
        """The speeds at which it was gathered were too low by so many steps."""
        self._means = shifted(self._means, steps)
        self._refresh()

    def _refresh(self) -> None:
        least, full = np.array(LINE_SCORES) * (1 + 3 / max(self.seconds, 1))
        own = self._means * self._root
        lines = np.clip((own - least) / (full - least), 0, 1, dtype=np.float32) * self._per_line
        self._lines = scipy.fft.rfft(lines, self._size).conj()
        self._usual = float(np.vdot(lines, np.minimum(own, FULL_LINE)))


def blend(mean: Array, new: Array, seconds: int, memory_s: int, pace: float = 1) -> None:
    """Add the latest of so many seconds of scores to their running mean, in place."""
    if seconds > SETTLED_S // 2:
        new = np.minimum(new, PASSING + 2 * np.maximum(mean, 0))
    mean += (new - mean) * (pace / min(seconds, memory_s))


def shifted(rows: Array, shift: float) -> Array:
    """rows[:, i + shift] by linear interpolation, and 0 beyond the ends."""
    whole, part = int(shift // 1), np.float32(shift % 1)
    margin, width = abs(whole) + 1, rows.shape[1]
    padded = np.zeros((len(rows), width + 2 * margin), np.float32)
    padded[:, margin:-margin] = rows
    before, after = (padded[:, margin + first :][:, :width] for first in (whole, whole + 1))
    return before + part * (after - before)
