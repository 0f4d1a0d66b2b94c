"""Hearing how fast the rollers turn, from the lines at all of a conveyor's microphones.

The geometry's turn and race rates say what the speed is. The microphones' own `Pattern` of lines
says more finely how it changes. All speeds are ratios to the configured one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch.diagnosis import pattern
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.pattern import MEMORY_S, REFRESH_S, SETTLED_S, Match, Pattern, blend
from idlerwatch.diagnosis.sway import LOWEST_HZ, STEP, Sway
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
SHARE_SCORE, JUMP_SHARE = 16.0, 0.25
"""Once the pattern is known, a speed gains the first for all of it. One far from the expected
speed must explain more of it than that does, by the second."""
PLC_JUMP_SHARE = 0.5
"""The same against a PLC. A belt that slips takes all of its lines with it."""
JUMP_COST = 50.0
"""The lead that any other speed must gather before the belt is taken to have jumped to it."""
NEAR = 0.07
"""A speed this close to the expected one agrees with it."""
FIRST_DOUBT, PLC_DOUBT, UNLOCKED_DOUBT = 8.0, 2.0, 0.5
"""Scores against other speeds: at the start, in each second that a PLC contradicts them, and in
each second without turn lines."""

TURN_HEARD, STILL_HEARD, EARLY = 1.0, 0.5, 6.0
"""The turn lines' mean score at which they are heard, and kept. The first seconds need `EARLY`
over their number more. Rain, wind and traffic stay under it."""
LEAST_SCORE = 2.5
"""Noise alone reaches this about every other second, somewhere within reach."""
DROWNED = 0.25
"""Beside a passing noise that scores this many times as much, the belt's score means nothing."""
LEAST_SHARE, USUAL_SHARE = 0.2, 0.7
"""Of a known pattern. With less than the first the belt is not heard, and with less than the
second the pattern changes more slowly, down to a tenth of its pace."""
BETTER_FIT, SETTLED_FIT = 1.25, 2.0
"""The pattern is moved to another speed when the geometry fits it this many times better there,
or the second figure once the turn lines have been heard for `LONG_LOCKED_S`."""
LONG_LOCKED_S = 40
SAME_FIT = round(0.02 / STEP)
"""Wear and slip put the turn lines up to so many steps from where the geometry says."""
ALIGNED_AT_S = (8, 16)
"""When the pattern is moved by those few steps: before normal rhythms are learned by it."""

_SAME_FITS = np.arange(-SAME_FIT, SAME_FIT + 1)
_TURN, _SECOND, _RACE, _SLOWER, _SHARP = range(5)
"""The rows of `_expected_lines`."""


@dataclass(frozen=True)
class HeardSpeed:
    ratio: float
    """In the middle of the last three seconds."""
    score: float
    absolute: bool
    """Turn lines were heard. Otherwise only the change from earlier seconds is known."""
    correction: float
    """The speeds given before this one should have been so many times higher."""


class Turning:
    def __init__(self, geometries: Sequence[Geometry], sway: Sway) -> None:
        self._sway = sway
        self._size = scipy.fft.next_fast_len(len(sway.axis_hz) + 2 * len(SHIFTS), real=True)
        expected = np.array([_expected_lines(geometry, self._size) for geometry in geometries])
        self._expected = scipy.fft.rfft(expected).conj()
        self._cage_offsets = np.unique([each for g in geometries for each in _cage_offsets(g)])
        self._pattern = Pattern(len(geometries), sway.axis_hz, self._size)
        self._fits = np.zeros(expected.shape[1:])
        """The mean scores of `_expected_lines`, by shift from the speed followed."""
        self._seconds = self._locked_s = 0
        self.interrupt()

    def interrupt(self) -> None:
        """The belt has stopped. The pattern is kept, to find the speed at the next start."""
        self._sway.interrupt()
        self._belief: Array | None = None
        """Each speed's score, gathered along the cheapest way to it."""
        self._locked, self._recent_turns = False, np.zeros(len(_SAME_FITS))

    def doubt(self) -> None:
        """The belt seems to have stopped, so the turn lines must be heard anew."""
        if self._locked:
            self._locked, self._recent_turns[:] = False, 0

    def listen(self, expected: float, *, reported: bool) -> HeardSpeed | None:
        """Take this second. `expected` is the speed otherwise believed: a PLC's if `reported`."""
        scores = self._sway.scores()
        if scores is None:
            return None
        transforms = scipy.fft.rfft(scores, self._size)
        fits = scipy.fft.irfft((transforms[:, None] * self._expected).sum(axis=0), self._size)
        match = self._pattern.match(scores, transforms)
        place, likelihood = self._follow(fits, match, expected, reported=reported)
        index = round(place)
        score, shift = float(likelihood[index]), int(SHIFTS[index])
        if match.shares is None:
            heard, pace = score > max(LEAST_SCORE, DROWNED * likelihood.max()), 1.0
        else:
            share = float(match.shares[shift])
            far = not self._locked and abs(RATIOS[index] / expected - 1) > NEAR
            heard = score > LEAST_SCORE and share > LEAST_SHARE + (JUMP_SHARE if far else 0)
            pace = min(max(share / USUAL_SHARE, 0.3), 1) ** 2

        self._seconds += 1
        self._locked_s += self._locked
        fits = np.roll(fits, -shift, axis=1)
        blend(self._recent_turns, _turns(fits[:, _SAME_FITS]), self._seconds, SETTLED_S)
        blend(self._fits, fits, self._seconds, MEMORY_S, pace)
        if heard or not self._locked:
            self._pattern.add(scores, SHIFTS[0] + place, pace)
        if steps := self._misfit(index):
            self._move(index, steps)
        needed = STILL_HEARD if self._locked else TURN_HEARD + self._early_margin
        self._locked = bool(self._recent_turns.max() > needed)

        if not (heard and (self._locked or match.scores[shift] > pattern.HEARD)):
            return None
        correction = math.exp(STEP * steps)
        ratio = math.exp(STEP * (SHIFTS[0] + place)) * correction
        return HeardSpeed(ratio, score, self._locked, correction)

    @property
    def _early_margin(self) -> float:
        return EARLY / min(self._seconds, SETTLED_S)

    def _follow(
        self, fits: Array, match: Match, expected: float, *, reported: bool
    ) -> tuple[float, Array]:
        """This second's speed as a fractional index of `SHIFTS`, and the score of every speed."""
        fits, own = fits[:, SHIFTS], match.scores[SHIFTS]
        turns = _turns(fits)
        away = np.minimum(np.square((STEP * SHIFTS - math.log(expected)) / NEAR), 1)
        if self._locked:  # a line far from the expected ones may be any machine's
            agreed = 3 * np.maximum(np.minimum(turns, own), 0)
            likelihood = np.where(
                away < 1, own + turns + fits[_RACE], np.minimum(own + turns, agreed)
            )
        else:  # until the geometry is known to fit, only `_misfit` may find it at another speed
            likelihood = own + turns * (1 - away**2)
        belief = -FIRST_DOUBT * away if self._belief is None else _carry(self._belief)
        if match.shares is None:
            belief += likelihood * (MOST_GAIN / max(likelihood.max(), MOST_GAIN))
        else:
            lead = PLC_JUMP_SHARE if reported else JUMP_SHARE
            belief += SHARE_SCORE * (match.shares[SHIFTS] - lead * away)
        belief -= away * (PLC_DOUBT if reported else 0 if self._locked else UNLOCKED_DOUBT)
        self._belief = belief
        return _peak(likelihood + 0.1 * belief, int(belief.argmax())), likelihood

    def _misfit(self, index: int) -> int:
        """By how many steps the geometry says that the speed followed is too low."""
        settled = self._locked_s >= LONG_LOCKED_S
        if settled and self._seconds % REFRESH_S:
            return 0
        offsets = np.arange(len(SHIFTS)) - index
        means = self._fits[:, offsets]
        turns = _turns(means)
        fits = turns + np.minimum(means[_RACE], 3 * turns.clip(0)) - means[_SLOWER].clip(0)
        # A damaged cage or ball makes a line at the cage's rate, which is no slower turn.
        at_cage = (np.abs(offsets - self._cage_offsets[:, None]) <= 2 * SAME_FIT).any(axis=0)
        at_cage &= np.abs(offsets) > 3 * SAME_FIT
        near = np.abs(offsets) <= SAME_FIT
        race_now = means[_RACE][near].max()
        fits[at_cage & (self._locked | (means[_SHARP] > SHARP * turns) | (race_now > turns))] = 0
        # A race's line that fits now must fit the other speed too.
        fits -= np.where(near, 0, race_now - means[_RACE]).clip(0)
        best, nearest = int(fits.argmax()), int(np.where(near, fits, -np.inf).argmax())
        needed = (SETTLED_FIT if settled else BETTER_FIT) * max(fits[nearest], 0)
        if min(turns[best] - TURN_HEARD, fits[best] - needed) >= self._early_margin:
            return int(offsets[best])
        return int(offsets[nearest]) if self._locked and self._locked_s in ALIGNED_AT_S else 0

    def _move(self, index: int, steps: int) -> None:
        self._pattern.move(steps)
        self._fits = np.roll(self._fits, -steps, axis=1)
        self._recent_turns = _turns(self._fits[:, _SAME_FITS])
        self._belief = -JUMP_COST * (np.abs(np.arange(len(SHIFTS)) - index - steps) > 1)


def _turns(fits: Array) -> Array:
    """The turn lines' score. A second harmonic adds no more than its first has, as alone it may
    be a race's line."""
    return fits[_TURN] + np.minimum(fits[_SECOND], np.maximum(fits[_TURN], 0))


def _expected_lines(geometry: Geometry, size: int) -> Array:
    """(5, size) weights on the logarithmic axis: of the turn, its second harmonic, the races,
    slower lines and sharp ones.

    A line at half the turn rate, or a race's order under it, shows that the supposed turn line is
    itself a harmonic or a race's, and counts against.
    """
    lines = np.zeros((5, size), np.float32)
    for roller in geometry.roller_types():
        races = {
            d[part] for d in roller.designs for part in d.keys() & {"outer_race", "inner_race"}
        }
        weighted: list[tuple[int, float, float]] = [(_TURN, 1, 1), (_SECOND, 2, SECOND_HARMONIC)]
        weighted += [(_RACE, order, RACE_LINE) for order in races]
        weighted += [(_SLOWER, 1 / order, 1) for order in (2, min(races, default=3))]
        weighted += [(_SHARP, order, 0.5) for order in (4, 6)]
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
