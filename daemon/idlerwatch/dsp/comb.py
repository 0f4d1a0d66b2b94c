"""Families of harmonics in an envelope spectrum, whose lines widen as the knocks slip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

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
class _LineBins:
    """Where a comb's lines lie in a spectrum. All but `inside` are (harmonics,)."""

    starts: Array
    counts: Array
    inside: Array
    """The bins of one line after another."""
    firsts: Array
    """Where each line begins in `inside`."""
    independent: Array


@lru_cache(maxsize=512)
def _line_bins(comb: Comb, seconds: float, bins: int) -> _LineBins:
    """The same few combs are measured in look after look."""
    starts, counts = comb.spans(seconds)
    inside, firsts = _ranges(starts, counts).clip(0, bins - 1), np.cumsum(counts) - counts
    return _LineBins(np.minimum(starts, bins - 1), counts, inside, firsts, independent_bins(counts))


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
        bins = _line_bins(comb, spectra.seconds, spectra.ratio.shape[1])
        inside = spectra.ratio.take(bins.inside, axis=1)
        excess = np.add.reduceat(inside, bins.firsts, axis=1, dtype=np.float32) / bins.counts - 1
        floor = spectra.floor_at(bins.starts)
        return cls(excess, floor, bins.counts, bins.independent * spectra.looks)

    @property
    def deviations(self) -> Array:
        """(rows,) the sum of the lines' excess, in deviations of noise alone."""
        return self.excess.sum(axis=1) / math.sqrt((1 / self.freedom).sum())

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
        # A line is a sum of pairs of bins, and of one more bin if it is odd: half as many terms.
        pairs, odd = counts // 2, counts % 2 == 1
        pair_starts = 2 * _ranges(np.zeros_like(pairs), pairs) + np.repeat(starts, pairs)
        last_bins = (starts + counts - 1)[odd]
        columns = np.append(pair_starts.clip(0, bins - 2), bins - 1 + last_bins.clip(0, bins - 1))
        lines = np.append(np.repeat(np.arange(len(counts)), pairs), np.flatnonzero(odd))
        weights = (LINE_CAP / (counts * spread[owners]))[lines].astype(np.float32)
        places = owners[lines].astype(np.int32), columns.astype(np.int32)
        self._matrix = scipy.sparse.csc_array((weights, places), (len(combs), 2 * bins - 1))

    def scores(self, spectra: Spectra) -> Array:
        """(combs, rows) roughly `Lines.deviations`, with no single bin counting for much.

        A bin that is x times `LINE_CAP` deviations high counts as min(x, 1) + ln(max(x, 1)) / 2.
        """
        rows, bins = spectra.ratio.shape
        terms = np.empty((2 * bins - 1, rows), np.float32)
        pairs, singles = terms[: bins - 1], terms[bins - 1 :]
        singles[:] = spectra.ratio.T
        singles -= 1
        singles *= math.sqrt(spectra.looks) / LINE_CAP
        flat = singles.ravel()
        high = np.flatnonzero(flat > 1)
        flat[high] = 1 + np.log(flat[high]) / 2
        np.add(singles[:-1], singles[1:], out=pairs)
        return np.asfortranarray(self._matrix @ terms)  # so that a maximum over rows is quick


def line_means(row: Array, starts: Array, counts: Array) -> Array:
    """The mean of one (bins,) spectrum over each span of bins. Bins beyond its ends count as 1."""
    totals = np.zeros(len(row) + 1)
    np.cumsum(row - 1, dtype=np.float64, out=totals[1:])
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
