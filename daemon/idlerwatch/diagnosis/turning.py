"""Hearing how fast the rollers turn, from the lines at all of a conveyor's microphones.

The geometry's turn and race rates say what the speed is. Each microphone's own pattern of lines,
whatever makes them, says more finely how it changes. All speeds are ratios to the configured one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.sway import LINE_WIDTH_HZ, LOWEST_HZ, STEP, Sway
from idlerwatch.dsp.types import Array

SHIFTS = np.arange(round(np.log(0.37) / STEP), round(np.log(1.7) / STEP))
"""Speeds from 40% to 160% of the configured one, with room for a drive's own error."""
RATIOS = np.exp(STEP * SHIFTS)
SECOND_HARMONIC, RACE_LINE = 0.5, 0.6
"""Weights beside the turn's own line. Not every roller has either."""

SHARP = 0.2
"""High harmonics with this share of a line's score show it to be a knock, and no sway."""

REACH, MOVE_COST = round(0.032 / STEP), 0.3
"""A drive changes its speed by up to so many steps in a second, and each costs this score."""
MOST_GAIN = 8.0
"""No speed gains more in a second, so that a passing noise with lines of its own cannot win."""
JUMP_COST = 50.0
"""The lead that any other speed must gather before the belt is taken to have jumped to it."""
NEAR = 0.07
"""A speed this close to the expected one agrees with it."""
FIRST_DOUBT, PLC_DOUBT = 8.0, 2.0
"""Scores against other speeds: at the start, and in each second that a PLC contradicts them."""

PATTERN_S = 20
"""Each microphone's pattern, and the geometry's fit to it, are means over this long."""
PATTERN_LINE = (0.6, 2.5)
"""Mean scores from which a place in the pattern begins to count as a line, and counts in full."""
PATTERN_HEARD = 5.0
"""One second's score for the pattern, below which it says nothing about the speed."""
TURN_HEARD, STILL_HEARD, EARLY = 1.0, 0.5, 6.0
"""The turn lines' mean score at which they are heard, and kept. The first seconds need `EARLY`
over their number more. Rain, wind and traffic stay under it."""
LEAST_SCORE = 2.5
"""Noise alone reaches this about every other second, somewhere within reach."""
DROWNED = 0.25
"""Beside a passing noise that scores this many times as much, the belt's score means nothing."""
PASSING = 3.0
"""One second raises a settled mean as if it were at most twice that mean, plus this."""
BETTER_FIT = 1.25
"""The pattern is moved to another speed when the geometry fits it this many times better there."""
SETTLED_S, SETTLED_FIT = 40, 2.0
"""After the turn lines have been heard for this long, it must fit this many times better."""
SAME_FIT = round(0.02 / STEP)


@dataclass(frozen=True)
class HeardSpeed:
    ratio: float
    """In the middle of the last three seconds."""
    score: float
    absolute: bool
    """Turn lines were heard. Otherwise only the change from earlier seconds is known."""
    rescaled: bool
    """The speeds given before this one were wrong."""


class Turning:
    def __init__(self, geometries: Sequence[Geometry], sway: Sway) -> None:
        self._sway = sway
        self._size = scipy.fft.next_fast_len(len(sway.axis_hz) + 2 * len(SHIFTS), real=True)
        expected = np.array([_expected_lines(geometry, self._size) for geometry in geometries])
        self._expected = scipy.fft.rfft(expected).conj()
        self._cage_offsets = np.unique([each for g in geometries for each in _cage_offsets(g)])
        self._per_line = np.minimum(STEP * sway.axis_hz / LINE_WIDTH_HZ, 1).astype(np.float32)
        self._pattern = np.zeros((len(geometries), len(sway.axis_hz)), np.float32)
        self._fits = np.zeros((4, self._size))
        """The mean scores of `_expected_lines`, by shift from the speed followed."""
        self._gathered_s = 0
        self.interrupt()

    def interrupt(self) -> None:
        """The belt has stopped. The pattern is kept, to find the speed at the next start."""
        self._sway.interrupt()
        self._fits[:] = 0
        self._belief: Array | None = None
        self._locked, self._locked_s = False, 0

    def doubt(self) -> None:
        """The belt seems to have stopped, so the turn lines must be heard anew."""
        if self._locked:
            self._locked, self._fits[:] = False, 0

    def listen(self, expected: float, *, reported: bool) -> HeardSpeed | None:
        """Take this second. `expected` is the speed otherwise believed: a PLC's if `reported`."""
        scores = self._sway.scores()
        if scores is None:
            return None
        fits, pattern = self._correlate(scores)
        turns, races, *_ = fits[:, SHIFTS]
        away = np.minimum(np.log(RATIOS / expected) ** 2 / NEAR**2, 1)
        # Until the geometry is known to fit, only `_rescale` may find it at another speed.
        likelihood = pattern + turns * (1 if self._locked else 1 - away**2)
        if self._locked:  # a line far from the expected ones may be any machine's
            agreed = 3 * np.minimum(turns, pattern).clip(0)
            likelihood = np.where(away < 1, likelihood + races, np.minimum(likelihood, agreed))
        self._belief = _carry(self._belief) if self._belief is not None else -FIRST_DOUBT * away
        self._belief += likelihood * (MOST_GAIN / max(likelihood.max(), MOST_GAIN))
        self._belief -= away * (PLC_DOUBT if reported else 0 if self._locked else 0.5)
        shift = _peak(likelihood + 0.1 * self._belief, int(self._belief.argmax()))
        score = float(likelihood[round(shift)])
        heard = score > max(LEAST_SCORE, DROWNED * likelihood.max())
        self._gather(scores if heard or not self._locked else None, fits, SHIFTS[0] + shift)
        self._locked_s = (self._locked_s + 1) * self._locked
        moved = self._rescale(round(shift))

        turn_fit = self._fits[0, np.arange(-SAME_FIT, SAME_FIT + 1)].max()
        needed = STILL_HEARD if self._locked else TURN_HEARD + EARLY / self._gathered_s
        self._locked = bool(turn_fit > needed)
        if not (heard and (self._locked or pattern[round(shift)] > PATTERN_HEARD)):
            return None
        ratio = float(RATIOS[0] * np.exp(STEP * (shift + moved)))
        return HeardSpeed(ratio, score, self._locked, bool(moved))

    def _correlate(self, scores: Array) -> tuple[Array, Array]:
        """The (4, size) scores of `_expected_lines` by shift, and the pattern's by speed."""
        least, full = np.array(PATTERN_LINE) * (1 + 3 / max(self._gathered_s, 1))
        own = self._pattern * np.float32(len(scores) ** 0.5)
        lines = np.clip((own - least) / (full - least), 0, 1, dtype=np.float32) * self._per_line
        transforms = scipy.fft.rfft(scores, self._size)
        products = np.empty((5, transforms.shape[1]), np.complex64)
        products[:4] = np.einsum("mf,mkf->kf", transforms, self._expected)
        products[4] = (scipy.fft.rfft(lines, self._size).conj() * transforms).sum(axis=0)
        correlations = scipy.fft.irfft(products, self._size)
        return correlations[:4], correlations[4, SHIFTS]

    def _gather(self, scores: Array | None, fits: Array, shift: float) -> None:
        """Add this second to the means, moved to where it lies at the configured speed."""
        self._gathered_s = min(self._gathered_s + 1, PATTERN_S)
        pairs = [(self._fits, np.roll(fits, -round(shift), axis=1))]
        pairs += [] if scores is None else [(self._pattern, _shifted(scores, shift))]
        for mean, new in pairs:
            if self._gathered_s > PATTERN_S // 2:
                new = np.minimum(new, PASSING + 2 * mean.clip(0))
            mean += (new - mean) / self._gathered_s

    def _rescale(self, index: int) -> int:
        """If the geometry fits the pattern better at another speed, move there by so many steps."""
        offsets = np.arange(len(SHIFTS)) - index
        turns, races, slower, sharp = self._fits[:, offsets]
        fits = turns + np.minimum(races, 3 * turns.clip(0)) - slower.clip(0)
        # A damaged cage or ball makes a line at the cage's rate, which is no slower turn.
        at_cage = (np.abs(offsets - self._cage_offsets[:, None]) <= 2 * SAME_FIT).any(axis=0)
        at_cage &= np.abs(offsets) > 3 * SAME_FIT
        fits[at_cage & (self._locked | (sharp > SHARP * turns))] = 0
        best, here = int(fits.argmax()), fits[np.abs(offsets) <= SAME_FIT].max()
        margin = EARLY / self._gathered_s
        better = BETTER_FIT if self._locked_s < SETTLED_S else SETTLED_FIT
        if turns[best] < TURN_HEARD + margin or fits[best] < better * max(here, 0) + margin:
            return 0
        moved = int(offsets[best])
        self._pattern = _shifted(self._pattern, moved)
        self._fits = np.roll(self._fits, -moved, axis=1)
        self._belief = -JUMP_COST * (np.abs(offsets - moved) > 1)
        return moved


def _expected_lines(geometry: Geometry, size: int) -> Array:
    """(4, size) weights on the logarithmic axis: of turn, race, slower and sharp lines.

    A line at half the turn rate, or a race's order under it, shows that the supposed turn line is
    itself a harmonic or a race's, and counts against.
    """
    lines = np.zeros((4, size), np.float32)
    for roller in geometry.roller_types():
        races = {
            d[part] for d in roller.designs for part in d.keys() & {"outer_race", "inner_race"}
        }
        weighted = [(0, 1, 1), (0, 2, SECOND_HARMONIC), *((1, order, RACE_LINE) for order in races)]
        weighted += [(2, 1 / order, 1) for order in (2, min(races, default=3))]
        weighted += [(3, order, 0.5) for order in (4, 6)]
        for kind, order, weight in weighted:
            whole, part = divmod(np.log(order * roller.turn_hz / LOWEST_HZ) / STEP, 1)
            if 0 <= whole < size - len(SHIFTS):
                lines[kind, [int(whole), int(whole) + 1]] += weight * np.array([1 - part, part])
    return lines


def _cage_offsets(geometry: Geometry) -> list[int]:
    """The shifts at which a cage's line, or its second harmonic, would pass for a turn."""
    rollers = geometry.roller_types()
    cages_hz = [
        r.turn_hz * design["cage"] for r in rollers for design in r.designs if "cage" in design
    ]
    harmonics = (1, 2) if len(rollers) == 1 else (1,)  # several types' would cover most speeds
    return [
        round(np.log(harmonic * cage_hz / roller.turn_hz) / STEP)
        for cage_hz in cages_hz
        for roller in rollers
        for harmonic in harmonics
    ]


def _shifted(rows: Array, shift: float) -> Array:
    """rows[:, i + shift] by linear interpolation, and 0 beyond the ends."""
    whole, part = int(np.floor(shift)), np.float32(shift % 1)
    padded = np.zeros((len(rows), rows.shape[1] + 2 * len(SHIFTS) + 2), np.float32)
    padded[:, len(SHIFTS) : len(SHIFTS) + rows.shape[1]] = rows
    start = len(SHIFTS) + whole
    before, after = (padded[:, first : first + rows.shape[1]] for first in (start, start + 1))
    return before + part * (after - before)


_MOVES = np.arange(-REACH, REACH + 1)[:, None]
_REACHABLE = np.clip(np.arange(len(SHIFTS)) + _MOVES, 0, len(SHIFTS) - 1)


def _carry(belief: Array) -> Array:
    """Each speed's score a second later, by the cheapest way that the belt can get there."""
    moved = (belief[_REACHABLE] - MOVE_COST * np.abs(_MOVES)).max(axis=0)
    return np.maximum(moved - belief.max(), -JUMP_COST)


def _peak(scores: Array, around: int) -> float:
    """The fractional index of the highest score within two of an index, by a parabola."""
    start = min(max(around - 2, 1), len(scores) - 2)
    best = start + int(scores[start : min(around + 3, len(scores) - 1)].argmax())
    before, peak, after = scores[best - 1 : best + 2].tolist()
    return best + max(-0.49, min(0.49, (after - before) / 2 / max(2 * peak - before - after, 1e-9)))
