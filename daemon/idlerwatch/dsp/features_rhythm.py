"""The classifier's view of rhythm: lines in the envelope spectrum, read at a bearing's own rates.

Nothing here depends on loudness or timbre, which is why it carries over between machines.
"""

import math
from typing import NamedTuple

import numpy as np

from idlerwatch.dsp.bands import FRAME_RATE_HZ
from idlerwatch.dsp.features_lines import (
    AXIS_HZ,
    AXIS_STEP,
    MAX_LAG_FRAMES,
    OCTAVES,
    LineSpectrum,
    on_axis,
    steps_of,
)
from idlerwatch.dsp.types import Array

COMB_HARMONICS = 6
"""A real bearing's slip smears the higher ones."""
SPEED_TOLERANCE = 0.075
"""How far from its nominal rate a part is looked for: the speed's error, and slip."""
ANY_RATE_HZ = (2.0, 250.0)
"""Where the strongest rhythm is looked for, whatever its cause."""

COMBS = ("outer_race", "inner_race", "rolling_element", "cage", "eccentric", "unidentified")
"""One comb for each part, one for the turn of the roller, and the strongest one of any rate."""
CAGE, TURN = COMBS.index("cage"), COMBS.index("eccentric")
LINES = np.array(
    [(harmonic, 0, 0) for harmonic in (*range(1, 9), 1 / 2, 3 / 2, 5 / 2, 1 / 3, 2 / 3, 4 / 3)]
    + [(harmonic, side, 0) for harmonic in (1, 2, 3) for side in (-2, -1, 1, 2)]
    + [(harmonic, 0, side) for harmonic in (1, 2, 3) for side in (-1, 1)]
    + [(0, 1, 0), (0, 2, 0), (0, 3, 0), (0, 0, 1), (0, 0, 2)],
    np.float32,
)
"""The lines read for a comb, in multiples of its own rate, the turn rate and the cage's rate:
harmonics, the fractions that betray a slower rhythm, sidebands, and the turn and cage alone."""
KNOWN = 2 * len(LINES)
"""Which of a comb's features is 1 if its rate is known. All are 0 if it is not."""
DEPTH_HARMONICS = 4
"""A modulation depth is the root of the summed squares of this many lines."""
LOWEST_ORDER, ORDER_BINS, ORDER_BIN_STEPS = 0.35, 128, 8
"""From below any cage's rate to the fourth harmonic of an inner race's, in bins of 3%."""
PIT_LAGS_MM = np.linspace(0, 6, 25)[1:].astype(np.float32)
"""Pits of 1 to 5 mm are told apart, so they are measured in quarters of a millimetre."""

_REACH = round(SPEED_TOLERANCE / AXIS_STEP)
_SHIFTS = np.arange(-_REACH, _REACH + 1)
_SHIFT_COST = (0.5 * (_SHIFTS / _REACH) ** 2).astype(np.float32)
_ANY_RATE = slice(*np.searchsorted(AXIS_HZ, ANY_RATE_HZ))
_READ_LINES = np.vstack([LINES, *[LINES[:DEPTH_HARMONICS]] * OCTAVES]).T
_READ_GROUPS = np.repeat(np.arange(-1, OCTAVES), [len(LINES), *[DEPTH_HARMONICS] * OCTAVES])
"""All `LINES` are read in a comb's best group (-1), and its first harmonics in every group."""
_ORDER_STEPS = np.arange(ORDER_BINS * ORDER_BIN_STEPS).reshape(ORDER_BINS, -1).T.copy()


def comb_scores(prominence: Array) -> Array:
    """For each rate f on the last axis: the sum over harmonics k of prominence(k f) / sqrt(k)."""
    scores = prominence.copy()
    for harmonic in range(2, COMB_HARMONICS + 1):
        shift = round(math.log(harmonic) / AXIS_STEP)
        scores[..., :-shift] += prominence[..., shift:] * harmonic**-0.5
    return scores


class Fit(NamedTuple):
    """Where each of `COMBS` fits best. Every field is (n, len(COMBS))."""

    step: Array
    """Its rate, as an index of `AXIS_HZ`."""
    error: Array
    """ln(its rate / the nominal one)."""
    bearing: Array
    known: Array


def fit_combs(scores: Array, rates_hz: Array) -> Fit:
    """The best (n, rates) `scores` near each of (n, bearings, 5) nominal rates, and anywhere."""
    count, _, parts = rates_hz.shape
    rows, nominal = np.arange(count)[:, None], rates_hz.transpose(0, 2, 1)[..., None]
    tried = on_axis(steps_of(nominal) + _SHIFTS)
    fits = np.where(nominal > 0, scores[rows[..., None, None], tried] - _SHIFT_COST, -1)
    fits, tried = fits.reshape(count, parts, -1), tried.reshape(count, parts, -1)
    best = fits.argmax(axis=-1)
    shape = count, len(COMBS)
    fit = Fit(np.empty(shape, int), np.zeros(shape), np.empty(shape, int), np.ones(shape, bool))
    fit.step[:, :-1], fit.known[:, :-1] = tried[rows, np.arange(parts), best], fits.max(-1) > -1
    fit.bearing[:, :-1], shift = np.divmod(best, len(_SHIFTS))
    fit.error[:, :-1] = AXIS_STEP * (shift - _REACH)
    fit.step[:, -1] = _ANY_RATE.start + scores[:, _ANY_RATE].argmax(axis=1)
    fit.bearing[:, -1] = fit.bearing[:, TURN]
    return fit


def combs(spectrum: LineSpectrum, rates_hz: Array) -> Array:
    """(n, len(COMBS), features): each comb where it fits best, described by its `LINES`.

    `rates_hz` is (n, bearings, 5): the nominal rates of the first five `COMBS` for each bearing
    within earshot, with 0 for one that is not known. The last features give `comb_depths`.
    """
    rows = np.arange(len(rates_hz))[:, None]
    scores = comb_scores(spectrum.prominence)
    fit = fit_combs(scores.max(axis=1), rates_hz)
    by_group = scores[rows, :, fit.step]
    bases_hz = rates_hz[rows, fit.bearing][..., [0, TURN, CAGE]] * np.exp(fit.error)[..., None]
    bases_hz[..., 0] = AXIS_HZ[fit.step]
    groups = np.where(_READ_GROUPS < 0, by_group.argmax(axis=-1)[..., None], _READ_GROUPS)
    prominence, depth = spectrum.read(groups, bases_hz @ _READ_LINES)
    harmonics = depth[..., len(LINES) :].reshape(*by_group.shape, DEPTH_HARMONICS)
    described = [
        prominence[..., : len(LINES)] / 2,
        _squash(depth[..., : len(LINES)]),
        _context(fit, by_group.max(axis=-1), bases_hz, spectrum.seconds),
        _squash(np.sqrt(np.vecdot(harmonics, harmonics))),
    ]
    return np.concatenate(described, axis=-1, dtype=np.float32) * fit.known[..., None]


def _context(fit: Fit, score: Array, bases_hz: Array, seconds: Array) -> Array:
    """(n, len(COMBS), 12): how each comb stands to its nominal rate, the turn and the strongest."""
    rate_hz, turn_hz, cage_hz = bases_hz.transpose(2, 0, 1)
    order = rate_hz / rate_hz[:, TURN, None]  # a whole number if the turn itself is the cause
    over_strongest = AXIS_STEP * (fit.step - fit.step[:, -1:])
    context = [
        fit.known,
        np.minimum(20 * abs(order - np.rint(order)), 2),
        np.minimum(50 * abs(fit.error - fit.error[:, TURN, None]), 3),
        fit.error / SPEED_TOLERANCE,
        abs(fit.error) / SPEED_TOLERANCE,
        np.log(rate_hz / 30),
        abs(over_strongest) < 0.01,
        np.tanh(over_strongest),
        score / 8,
        (score - score[:, -1:]) / 4,
        np.sign(cage_hz * (2 * cage_hz - turn_hz)),  # 1 if the outer ring turns, -1 if the inner
        fit.known / seconds[:, None],
    ]
    return np.array(context, np.float32).transpose(1, 2, 0)


def _squash(depth: Array) -> Array:
    """ln(1 + 10 depth), which keeps faint and deep lines within a network's range."""
    return np.log1p(10 * depth)


def comb_depths(described: Array) -> Array:
    """(..., len(COMBS)) modulation depth of each of `combs`: four lines, in the best group."""
    return np.expm1(described[..., -OCTAVES:].max(axis=-1)) / 10


def by_order(spectrum: LineSpectrum, turn_hz: Array) -> Array:
    """(n, ORDER_BINS) greatest prominence by knocks per turn, for a bearing that is not known."""
    index = on_axis(steps_of(LOWEST_ORDER * turn_hz)[:, None, None] + _ORDER_STEPS)
    index += len(AXIS_HZ) * np.arange(len(turn_hz))[:, None, None]
    return spectrum.prominence.max(axis=1).take(index).max(axis=1)


def by_pit_width(spectrum: LineSpectrum, ball_mm_per_s: Array) -> Array:
    """(n, lags) autocorrelation after a ball has rolled each of `PIT_LAGS_MM`.

    A ball knocks on entering a pit and again on leaving it, so a peak gives the pit's width.
    """
    lags = np.minimum(FRAME_RATE_HZ * PIT_LAGS_MM / ball_mm_per_s[:, None], MAX_LAG_FRAMES - 1)
    lags += MAX_LAG_FRAMES * np.arange(len(lags))[:, None]
    flat = spectrum.correlation.ravel()
    return np.arcsinh(10 * np.interp(lags, np.arange(len(flat)), flat), dtype=np.float32)
