"""One microphone's normal rhythms: the lines that its sound rollers have always made."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from idlerwatch.dsp.knocks import NARROW
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

ROUGH_LOOKS, FIRST_LOOKS, ENOUGH_LOOKS = 2.3, 6.5, 45.0
"""Independent spectra behind a rough normal, a usable one and a finished one: about 20 s, 45 s
and 5 minutes."""
WANDER = 0.012
"""A normal line stays this close to its rate. Wear, slip and the heard speed all move it."""
LINE_DEVIATIONS = 3.0
"""A bin of the normal spectrum holds a line from this many deviations."""
SAME_LEVEL_DB = 2.0
"""Sound within this of the normal's level refines it. Quieter sound, such as follows rain,
replaces it if it shows the lines better."""
MOST_CREEP = 1.5
"""Deviations by which refining may raise a line, so that a growing one does not become normal."""
ALLOWANCE = 1.4
"""A line's power may be this many times its normal one before the search sees it."""
FLOOR_HZ = 30
"""Where floors are compared, which is about where an idler's lines lie."""
CLEAR_LINE = 2.0
"""The excess from which a line is worth looking for in a single look."""
MOST_KEPT = 4.0
"""A bin counts up to this many times its normal, so one foreign line cannot stand in for all."""
MEASURABLE = 6.0
"""Deviations that a group's normal lines must have in one look, to be looked for again."""


@dataclass
class Normal:
    spectra: Spectra
    power: Array
    """(groups,) the sound's power when they were heard, at the configured speed."""
    speed_ratio: float
    deepest: float | None = field(default=None, init=False)
    """The depth of its deepest rhythm, once that has been needed."""
    taught: bool = False
    """The user vouches for it, however large its lines are."""

    def __post_init__(self) -> None:
        """Every microphone keeps one for good, so it is kept in half the memory."""
        ratio = np.minimum(self.spectra.ratio, np.finfo(np.float16).max).astype(np.float16)
        self.spectra = self.spectra.with_ratio(ratio)

    @property
    def full(self) -> Spectra:
        """The spectra, in a type to calculate with."""
        return self.spectra.with_ratio(self.spectra.ratio.astype(np.float32))

    @property
    def rough(self) -> bool:
        """It can show only a rhythm that is plainly new."""
        return not self.taught and self.spectra.looks < FIRST_LOOKS

    @property
    def finished(self) -> bool:
        return self.taught or self.spectra.looks >= ENOUGH_LOOKS

    def learn(self, recent: Spectra, power: Array, speed_ratio: float) -> "Normal":
        """The normal after another stretch of sound in which nothing was suspected."""
        change_db = float(np.mean(10 * np.log10(power / self.power)[NARROW]))
        if change_db < -SAME_LEVEL_DB and not self.taught and typical(self.kept(recent)) >= 1:
            return Normal(recent, power, speed_ratio)
        if change_db > SAME_LEVEL_DB or self.finished:
            return self
        old = self.full
        error = np.sqrt((2 * np.maximum(old.ratio, 1) - 1) * (1 / old.looks + 1 / recent.looks))
        held = recent.with_ratio(np.minimum(recent.ratio, old.ratio + MOST_CREEP * error))
        return replace(self, spectra=old.blend(held, recent.looks / (old.looks + recent.looks)))

    def scale(self, power: Array) -> Array:
        """(groups,) by how much a line's squared depth may exceed its normal one for no reason.

        Against a quieter background, the same line is deeper. Against a louder one it may be
        just as deep, since load makes bearings louder too.
        """
        return np.maximum(self.power / power, 1) ** 2

    def without(self, spectra: Spectra, power: Array) -> Spectra:
        """These spectra with the normal lines brought down to the floor."""
        groups, bins, lines = self._lines
        scale = self.scale(power) * self._floor(self.spectra) / self._floor(spectra)
        lines = lines * scale.astype(np.float32)[groups]
        ratio = spectra.ratio.copy()
        excess = ratio[groups, bins] - 1
        excess -= np.minimum(ALLOWANCE * lines, np.maximum(excess, 0))
        # Where a line is, the power scatters more.
        ratio[groups, bins] = 1 + excess / np.sqrt(2 * lines + 1)
        return spectra.with_ratio(ratio)

    def kept(self, spectra: Spectra) -> Array:
        """(groups,) the normal lines' squared depth now over then. NaN where there are too few."""
        groups, bins, lines = self._lines
        clear = lines > CLEAR_LINE + LINE_DEVIATIONS / np.sqrt(self.spectra.looks)
        groups, bins, rows = groups[clear], bins[clear], len(spectra.ratio)
        usual = self.spectra.ratio[groups, bins].astype(np.float32)
        heard = np.minimum(spectra.ratio[groups, bins], MOST_KEPT * usual)
        now, then = (np.bincount(groups, ratio - 1, rows) for ratio in (heard, usual))
        measurable = then > MEASURABLE * np.sqrt(np.bincount(groups, minlength=rows) + 1)
        return (
            now
            * self._floor(spectra)
            / np.where(measurable, then * self._floor(self.spectra), np.nan)
        )

    def louder_db(self, power: Array, weights: Array) -> float:
        """How much louder than normal the sound is, in groups whose `weights` add up to 1."""
        return 10 * math.log10(weights @ (power / self.power))

    def is_as_calm(self, spectra: Spectra, power: Array) -> bool:
        """Whether no group's sound is louder or rougher than when the normal was learned."""
        changes = np.array([power / self.power, self._floor(spectra) / self._floor(self.spectra)])
        return bool(10 * np.log10(changes[:, NARROW].max()) < SAME_LEVEL_DB)

    @property
    def lines_only(self) -> Spectra:
        """The spectra, with all that may be noise brought to the floor."""
        ratio, looks = self.spectra.ratio, self.spectra.looks
        is_line = ratio > 1 + LINE_DEVIATIONS / np.sqrt(looks) + 2 / looks
        return self.spectra.with_ratio(np.where(is_line, ratio, 1))

    @cached_property
    def _lines(self) -> tuple[Array, Array, Array]:
        """The group, bin and excess of each line, spread over wherever it may wander."""
        excess = self.lines_only.ratio.astype(np.float32) - 1
        bins, lines = np.arange(excess.shape[1]), np.zeros_like(excess)
        for stretch in np.linspace(-WANDER, WANDER, 17):
            moved = np.rint(bins * (1 + stretch) + stretch / WANDER).astype(int)
            np.maximum(lines, excess.take(moved, axis=1, mode="clip"), out=lines)
        groups, bins = np.nonzero(lines)
        return groups.astype(np.int16), bins.astype(np.int16), lines[groups, bins]

    @staticmethod
    def _floor(spectra: Spectra) -> Array:
        return spectra.floor_at(np.array([int(FLOOR_HZ * spectra.seconds)]))[:, 0]


def typical(kept: Array) -> float:
    """The median of `Normal.kept` over the groups that have lines to go by, or 1 if none has."""
    known = np.sort(kept[np.isfinite(kept)])
    return float(known[len(known) // 2]) if len(known) else 1
