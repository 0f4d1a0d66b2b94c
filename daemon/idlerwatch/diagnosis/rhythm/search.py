"""Finding the strongest rhythm in envelope spectra, at whatever rate it comes."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from idlerwatch.diagnosis.geometry import MAX_FAULT_HZ, RollerType
from idlerwatch.dsp.comb import Comb, CombBank, Lines, line_means, significance
from idlerwatch.dsp.knocks import GROUP_WEIGHTS, GROUPS, NARROW
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.nmf import beta_hals
from idlerwatch.dsp.types import Array

SWAY_TURNS = 2.3
"""Sound rollers sway the belt's noise once and twice a turn, so nothing slower than this many
times a turn is evidence. A slow rhythm is heard by its higher harmonics, as only a knock has."""
BLIND_SWAY_HZ = 25.0
"""The same without geometry: idlers turn up to about ten times a second."""
SLOWEST_HZ, SLOWEST_TURNS = 2.0, 0.35
"""The slowest rhythm is a cage's, at 0.38 of a turn or more. Without geometry it is in Hz."""

RATE_STEP = 0.002
"""Between candidates near a part's rate, and twice this elsewhere. The speed is about as exact."""
BEARING_JITTER, SLOW_JITTER, THUMP_JITTER = 0.01, 0.007, 0.002
"""Balls slip by 1%. A cage averages that over its balls, and a shell does not slip."""
FAST_LINES, SLOW_LINES = 10, 16
"""Slip has smeared away the lines beyond these."""
THUMP_HARMONICS = (6, 40)
"""A roller that is out of true thumps once per turn, sharply enough to reach all of these."""
NEAR_EXPECTED = 0.042
"""A drive is up to 3% off its stated speed, and slip and wear add a little."""
EXPECTED_BONUS = 3.5
"""Deviations in favour of the rates of real parts, which are a small share of all rates."""

WORTH_WEIGHING = 5.2
"""Rough scores run higher than true deviations. Noise seldom reaches this with the bonus."""
RIVAL, MOST_WEIGHED = 0.5, 3
"""Candidates with this share of the best rough score are weighed, up to so many fast ones
and so many slow ones."""
PART_OF_SLOWER = 0.7
"""Lines between a comb's own, this high beside them, show that it is part of a slower rhythm."""
WITHOUT_BEST, WEAKEST_SUBSET = 4.0, 2.6
"""Deviations that a comb must keep without its best line, and without every n-th line."""
EVEN_SPREAD = (0.3, 0.6)
"""And the lines left must be at least this high beside the ones taken out: of a fast comb,
whose lines fall quickly, and of a slow one."""
LINE_DOUBT = 1.5
"""Deviations of noise by which faint lines may be uneven."""
LUMP_QUANTILE, LUMP_EXPECTED = 0.8, 0.95
"""This quantile of the gaps between lines stays under this many deviations in smooth noise."""
MAX_LUMPINESS = 1.8
"""Noise explains no more. Beyond it, the gaps hold a loud fault's sidebands."""
FILLED = 0.55
"""A slow comb's median line must be this high beside its mean line. So many teeth can otherwise
be laid over a few lines of something else."""
DEPTH_LINES = 4
PEAK_PER_DEPTH, SPREAD_SHARE = 2.4, 0.65
"""These make the two measures of depth agree on the knocks of real races."""
NARROW_SHARE = 0.5
"""What a pair of narrow groups counts for. Gear tones beat deeply in one, and knocks fill many."""
NOISE_WEIGHT = 0.35
"""Groups that hold only noise get up to this share of the greatest weight, which is taken off."""
NMF_SWEEPS = 2
"""One component converges at once."""

_PAIRS = (np.eye(len(GROUPS)) + np.eye(len(GROUPS), k=1))[: NARROW.stop - 1] / 2
_DEPTH_ROWS = np.vstack([NARROW_SHARE * _PAIRS, np.eye(len(GROUPS))[NARROW.stop :]])
_DIVISORS = np.arange(2, 9)[:, None]
_OFFSETS = np.vstack([[0], 1 / _DIVISORS, -1 / _DIVISORS])
_UNIT_GROUPS = GROUP_WEIGHTS / np.linalg.norm(GROUP_WEIGHTS, axis=1, keepdims=True)
ROW_CORRELATION = (_UNIT_GROUPS @ _UNIT_GROUPS.T) ** 2
"""(rows, rows) between the noise in the spectra of groups that share bands."""


@dataclass(frozen=True)
class Rhythm:
    comb: Comb
    significance: float
    """Standard deviations above what noise would give."""
    depth: float
    weights: Array
    """(rows,) its resonances: how much of it each group holds. They add up to 1."""

    @property
    def rate_hz(self) -> float:
        """At the configured speed."""
        return self.comb.rate_hz


class Search:
    """The candidate rates for one geometry, in spectra of one length."""

    def __init__(
        self, turns_hz: tuple[float, ...], expected_hz: tuple[float, ...], seconds: int, bins: int
    ) -> None:
        self._top_hz = bins / seconds
        self._sway_hz = SWAY_TURNS * max(turns_hz) if turns_hz else BLIND_SWAY_HZ
        low_hz = SLOWEST_TURNS * min(turns_hz) if turns_hz else SLOWEST_HZ
        high_hz = min(MAX_FAULT_HZ, self._top_hz / 2.05)
        rates_hz = np.array(_rates(low_hz, high_hz, RATE_STEP))
        expected = _near(rates_hz, expected_hz)
        combs = [self.comb_at(each) for each in rates_hz[expected].tolist()]
        combs += [self.comb_at(each, 2 * RATE_STEP) for each in rates_hz[~expected][::2].tolist()]
        for turn_hz in turns_hz:
            near_hz = turn_hz * (1 - NEAR_EXPECTED), turn_hz * (1 + NEAR_EXPECTED)
            first, last = THUMP_HARMONICS[0], min(THUMP_HARMONICS[1], self._top_hz // near_hz[1])
            combs += [
                Comb(rate_hz, first, int(last), THUMP_JITTER, RATE_STEP / 2)
                for rate_hz in _rates(*near_hz, RATE_STEP / 2)
            ]
        self._bank = CombBank([comb for comb in combs if comb.last > comb.first], seconds, bins)
        self._fast = np.array([comb.first == 1 for comb in self._bank.combs])
        self._bonus = EXPECTED_BONUS * _near(self._bank.rates_hz, expected_hz)

    def comb_at(self, rate_hz: float, step: float = RATE_STEP) -> Comb:
        first = int(self._sway_hz / rate_hz) + 1
        count, jitter = (FAST_LINES, BEARING_JITTER) if first == 1 else (SLOW_LINES, SLOW_JITTER)
        last = min(first + count - 1, int(0.99 * self._top_hz / rate_hz))
        return Comb(rate_hz, first, last, jitter, step)

    def strongest(self, searched: Spectra, spectra: Spectra) -> Rhythm | None:
        """The deepest rhythm in `searched`, which is `spectra` without any lines that are known."""
        scores = self._bank.scores(searched).max(axis=1) + self._bonus
        least = max(WORTH_WEIGHING + EXPECTED_BONUS, RIVAL * scores.max())
        rhythms = []
        for rest in (scores * self._fast, scores * ~self._fast):
            for _ in range(MOST_WEIGHED):
                best = rest.argmax()
                if rest[best] < least:
                    break
                comb = self._bank.combs[best]
                rest[np.abs(self._bank.rates_hz / comb.rate_hz - 1) < 4 * RATE_STEP] = 0
                if rhythm := weigh(searched, spectra, comb):
                    rhythms.append(rhythm)
        surest = max((rhythm.significance for rhythm in rhythms), default=0)
        sure = [rhythm for rhythm in rhythms if rhythm.significance >= RIVAL * surest]
        return max(sure, key=lambda rhythm: rhythm.depth, default=None)


def search_for(rollers: list[RollerType], given_hz: float | None, spectra: Spectra) -> Search:
    turns_hz = tuple(roller.turn_hz for roller in rollers)
    parts_hz = [r.turn_hz * order for r in rollers for d in r.designs for order in d.values()]
    expected_hz = (*turns_hz, *parts_hz, *filter(None, [given_hz]))
    return _search(turns_hz, expected_hz, int(spectra.seconds), spectra.ratio.shape[1])


_search = lru_cache(maxsize=64)(Search)


def _near(rates_hz: Array, expected_hz: tuple[float, ...]) -> Array:
    return np.any(np.abs(rates_hz[:, None] / np.array(expected_hz) - 1) < NEAR_EXPECTED, axis=1)


def _rates(low_hz: float, high_hz: float, step: float) -> list[float]:
    return np.exp(np.arange(np.log(low_hz), np.log(high_hz), step)).tolist()


def without(spectra: Spectra, comb: Comb, turn_hz: float | None) -> Spectra:
    """These spectra without all of a comb's harmonics, nor their sidebands at a turn rate."""
    bins = spectra.ratio.shape[1]
    last = int(bins / spectra.seconds / comb.rate_hz)
    whole = replace(comb, first=1, last=last, jitter=min(comb.jitter, 0.25 / last))
    turns = np.array([0, 1, -1, 2, -2] if turn_hz and turn_hz < 0.6 * comb.rate_hz else [0])
    starts, counts = whole.spans(spectra.seconds, turns[:, None] * (turn_hz or 0) / comb.rate_hz)
    edges = np.zeros(bins + 1)
    np.add.at(edges, np.clip(starts - 1, 0, bins), 1)
    np.add.at(edges, np.clip(starts + counts + 1, 0, bins), -1)
    covered = np.cumsum(edges[:-1]) > 0
    return spectra.with_ratio(np.where(covered, np.float32(1), spectra.ratio))


def resonances(lines: Lines) -> Array:
    """(rows,) weights: W of the rank-1 NMF, W H, of the (rows, harmonics) lines.

    All lines of one fault ring in the same resonances, so W pools them, and gives little weight
    to a group in which only one line is high.
    """
    heights = np.maximum(lines.excess * np.sqrt(lines.freedom), 0)
    start = np.square(np.maximum(lines.deviations, 0.1))[:, None]
    start /= np.linalg.norm(start)
    w, _ = beta_hals(heights, start, start.T @ heights, NMF_SWEEPS)
    weights = np.maximum(w[:, 0] - NOISE_WEIGHT * w.max(), 0)
    return weights / weights.sum()


def weigh(searched: Spectra, spectra: Spectra, comb: Comb) -> Rhythm | None:
    """Measure a comb. None if its lines are better explained otherwise.

    Every bearing order lies close to a multiple of the turn or cage rate, so a comb can lie on
    every third line of a slower rhythm, or have only its own third lines on a faster one.
    """
    lines = Lines.of(searched, comb)
    weights = resonances(lines)
    freedom = lines.freedom / (weights @ ROW_CORRELATION @ weights)
    row = weights.astype(np.float32) @ searched.ratio
    power = line_means(row, *_lines_and_gaps(comb, spectra.seconds))
    amplitude, count = np.sqrt(power) - 1, len(freedom)
    own, (above, below) = amplitude[0], amplitude[1:].reshape(2, -1, count)
    if searched is not spectra:  # a line that was taken out is still one of this comb's
        lines = Lines.of(spectra, comb)
        own = np.sqrt(weights @ lines.excess + 1) - 1
    below[:, 0] = above[:, 0]  # under the first line lies the sway of sound rollers
    doubt = LINE_DOUBT / 4 / math.sqrt(freedom.sum() / count)  # half of one line's, in amplitude
    mean_own = float(own.sum()) / count
    if (above + below).sum(axis=1).max() / (2 * count) > PART_OF_SLOWER * mean_own + doubt:
        return None
    if comb.first > 1 and np.sort(own)[count // 2] + doubt < FILLED * mean_own:
        return None
    kept, mean_left, mean_out = _subsets(comb.first, comb.last)
    if (mean_left @ own + doubt < EVEN_SPREAD[comb.first > 1] * (mean_out @ own)).any():
        return None

    # Real noise is lumpier than theory's. The gaps between the lines show by how much.
    gaps = np.sort(significance(power[1:] - 1, freedom[:, None]), axis=None)
    lumpiness = min(max(gaps[int(LUMP_QUANTILE * gaps.size)] / LUMP_EXPECTED, 1), MAX_LUMPINESS)

    excess, kept = power[0] - 1, kept.copy()
    kept[1, (excess * np.sqrt(freedom)).argmax()] = False  # all but the best line
    deviations = significance(kept @ excess, np.where(kept, freedom, np.inf)) / lumpiness
    if deviations[1] < WITHOUT_BEST or deviations.min() < WEAKEST_SUBSET:
        return None
    return Rhythm(comb, float(deviations[0]), depth_of(spectra, comb), weights)


@lru_cache(maxsize=512)
def _lines_and_gaps(comb: Comb, seconds: float) -> tuple[Array, Array]:
    return comb.spans(seconds, _OFFSETS)


@lru_cache(maxsize=256)
def _subsets(first: int, last: int) -> tuple[Array, Array, Array]:
    """Subsets of these harmonics: all, all again, and all but every 2nd, 3rd, 4th and 5th.

    Returns their (6, harmonics) masks, and for the last four the (4, harmonics) matrices that take
    the mean of the lines left and of the lines taken out.
    """
    left = np.arange(first, last + 1) % _DIVISORS[:4] != 0
    mean_left, mean_out = (part / part.sum(axis=1, keepdims=True).clip(1) for part in (left, ~left))
    return np.vstack([np.ones_like(left[:2]), left]), mean_left, mean_out


def depth_of(spectra: Spectra, comb: Comb) -> float:
    """How deeply a comb modulates the sound's power: the measure of a rhythm's size.

    In each group it is the knock's peak: the sum of the lines' amplitudes, each counted no higher
    than the one before, as a knock's are and a gear's are not. A fast knock has few lines, so the
    root of the summed squares of its first four counts if it is more.
    """
    if comb.first == 2:  # its first line is no evidence of a knock, but is much of its size
        comb = replace(comb, first=1)
    amplitudes = _DEPTH_ROWS @ Lines.of(spectra, comb).amplitudes(caution=1)
    peak = np.minimum.accumulate(amplitudes, axis=1).sum(axis=1) / PEAK_PER_DEPTH
    spread = np.sqrt(np.square(amplitudes[:, :DEPTH_LINES]).sum(axis=1))
    depths = np.maximum(peak, SPREAD_SHARE * spread)
    return float(depths.max())
