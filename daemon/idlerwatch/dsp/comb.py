"""Families of harmonics in an envelope spectrum, whose lines widen as the knocks slip."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from idlerwatch.dsp.modulation import Spectra, independent_bins
from idlerwatch.dsp.types import Array

Values = Array | float

LINE_TAILS = 1.4
"""A smeared line is best caught by a band this many times its width at half height."""
LEAST_BINS = 2
"""A steady line under a sine taper needs these to keep nine tenths of its power."""
LINE_CAP = 4.0
"""Past this many deviations a bin counts by its logarithm, so that one tone is no comb."""


@dataclass(frozen=True)
class Comb:
    """The harmonics `first` to `last` of one rate."""

    rate_hz: float
    first: int
    last: int
    jitter: float
    """How much the time between knocks varies, as a fraction."""
    wander: float
    """How far the rate may be off, as a fraction."""

    @cached_property
    def harmonics(self) -> Array:
        return np.arange(self.first, self.last + 1)

    def spans(self, seconds: float, offsets: Array | float = 0) -> tuple[Array, Array]:
        """Each line's first bin and number of bins, `offsets` harmonics to one side."""
        rate_bins = self.rate_hz * seconds
        return _spans(rate_bins, self.harmonics, self.jitter, self.wander, offsets)


def _spans(
    rate_bins: Values, harmonics: Array, jitter: Values, wander: Values, offsets: Values = 0
) -> tuple[Array, Array]:
    """Jitter accumulates from knock to knock, so harmonic h of f is 2 pi f (jitter h)^2 wide."""
    smear = 2 * np.pi * LINE_TAILS * (jitter * harmonics) ** 2
    widths = rate_bins * np.maximum(smear, wander * harmonics)
    counts = np.maximum(np.rint(widths), LEAST_BINS).astype(np.intp)
    return np.rint((harmonics + offsets) * rate_bins - (counts - 1) / 2).astype(np.intp), counts


def _ranges(starts: Array, counts: Array) -> Array:
    """`counts` numbers from each of `starts`, one run after another."""
    ends = np.cumsum(counts)
    return np.arange(ends[-1]) + np.repeat(starts + counts - ends, counts)


@dataclass(frozen=True)
class Lines:
    """A comb, as measured in some spectra."""

    excess: Array
    """(rows, harmonics) mean power over the floor, less 1."""
    floor: Array
    """(rows, harmonics)"""
    counts: Array
    """(harmonics,) bins in each line."""
    freedom: Array
    """(harmonics,) independent values behind each mean."""

    @classmethod
    def of(cls, spectra: Spectra, comb: Comb) -> "Lines":
        starts, counts = comb.spans(spectra.seconds)
        inside = spectra.ratio.take(_ranges(starts, counts), axis=1, mode="clip")
        sums = np.add.reduceat(inside, np.cumsum(counts) - counts, axis=1, dtype=np.float32)
        floor = spectra.floor_at(np.minimum(starts, spectra.ratio.shape[1] - 1))
        return cls(sums / counts - 1, floor, counts, independent_bins(counts) * spectra.looks)

    @property
    def deviations(self) -> Array:
        """(rows,) the sum of the lines' excess, in deviations of noise alone."""
        return self.excess.sum(axis=1) / np.sqrt(np.sum(1 / self.freedom))

    def amplitudes(self, caution: float = 0) -> Array:
        """(rows, harmonics) each line's amplitude, less `caution` deviations of the noise."""
        excess = self.excess - caution / np.sqrt(self.freedom)
        return np.sqrt(np.maximum(excess, 0) * self.floor * self.counts)


class CombBank:
    """Many combs, scored together as one sparse product."""

    def __init__(self, combs: Sequence[Comb], seconds: float, bins: int) -> None:
        self.combs = combs
        table = np.array([(c.rate_hz, c.first, c.last, c.jitter, c.wander) for c in combs])
        self.rates_hz, firsts, lasts, jitters, wanders = table.T
        sizes = (lasts - firsts + 1).astype(int)
        owners = np.repeat(np.arange(len(combs)), sizes)
        rates_bins = self.rates_hz[owners] * seconds
        starts, counts = _spans(
            rates_bins, _ranges(firsts, sizes), jitters[owners], wanders[owners]
        )
        spread = np.sqrt(np.bincount(owners, 1 / independent_bins(counts)))
        columns = _ranges(starts, counts)
        weights = np.repeat(1 / (counts * spread[owners]), counts).astype(np.float32)
        places = np.repeat(owners, counts).astype("i"), columns.clip(0, bins - 1).astype("i")
        self._matrix = scipy.sparse.csr_array((weights, places), (len(combs), bins))

    def scores(self, spectra: Spectra) -> Array:
        """(combs, rows) roughly `Lines.deviations`, with no single bin counting for much."""
        excess = (spectra.ratio - 1) * np.float32(np.sqrt(spectra.looks) / LINE_CAP)
        capped = np.minimum(excess, 1) + np.log(np.maximum(excess, 1)) / 2
        return np.float32(LINE_CAP) * (self._matrix @ np.ascontiguousarray(capped.T))


def line_means(row: Array, starts: Array, counts: Array) -> Array:
    """The mean of one spectrum over each span of bins. Bins beyond its ends count as 1."""
    totals = np.append(0, np.cumsum(row - 1, dtype=np.float64))
    inside = totals.take(starts + counts, mode="clip") - totals.take(starts, mode="clip")
    return 1 + inside / counts


def significance(excess: Array, freedom: Array) -> Array:
    """How unlikely a sum of lines' excess power is in noise, in standard normal deviations.

    `freedom` has the lines on its last axis. The sum is matched to a gamma distribution by its
    variance, sum(1 / freedom), and its third moment, sum(2 / freedom^2).
    """
    variance, third = (1 / freedom).sum(axis=-1), (2 / freedom**2).sum(axis=-1)
    return unskew(excess / np.sqrt(variance), third / variance**1.5)


def unskew(score: Array, skew: Array) -> Array:
    """Wilson and Hilferty's cube root, from a standardised gamma variable to a normal one."""
    return (np.cbrt(1 + score * skew / 2) - 1) * 6 / skew + skew / 6
