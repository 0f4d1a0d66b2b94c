"""The moments at which a carried recorder passed a bad roller.

A sound at `a` metres across from the path has the power 1 / (1 + (x / a)^2) at `x` metres along
it. So a fault is where a knock or a steady noise swells and fades like that. Rain, machines and
voices come and go in other ways.
"""

from dataclasses import dataclass, replace

import numpy as np

from idlerwatch.diagnosis.rhythm.naming import NO_NAME, RhythmName
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.walk_track import Knock

TAIL_M, TAIL_DEVIATIONS = (2.4, 4.8), 3.0
"""A roller's knock is still this clear at these distances on both sides. A burst of some other
noise has no such tails."""
LOUDER_NEARBY = 3.0
"""A peak is no pass if the same knock is this many times as loud a few seconds away."""
FAR_M, CARRIES_M = 8.0, 4.0
"""Beyond the first distance, echoes make a knock fade as if it were the second from the path."""
RATE_TOLERANCE, MOST_MULTIPLE = 0.025, 5
"""A search may take a knock at its own rate or at a small multiple, to within this fraction."""
FROM_PATH_M = np.array([0.7, 1.0, 1.4, 2.0])
"""How far from the path a roller may be."""
SWELL_M = 4.0
"""A steady noise is judged over this distance to either side."""
LEAST_SWELL_DB = 3.0
"""The belt's own noise varies by less over such a distance."""
SURROUNDING_S, CHANGE_S = 45, 3
"""A band's usual change is its median change over `CHANGE_S`, within `SURROUNDING_S` of a swell."""
OVER_USUAL_CHANGE = 4.0
"""A swell must be this many times the usual change, since gusts and traffic make swells too."""
MOST_MISFIT = 0.12
"""A swell may stray from its shape by this share of its height, both in dB."""
SAME_ROLLER_M = 2.5
"""A swell this near to another, or to a knock, is the same fault."""


@dataclass(frozen=True)
class Pass:
    """Times are from the start of the recording."""

    nearest_s: float
    start_s: float
    end_s: float
    rate_hz: float | None = None
    """Of its knocks, or None for a steady noise."""
    name: RhythmName = NO_NAME
    power: float = 0.0
    """Of its knocks, at their loudest."""
    swell_db: float = 0.0
    """How far a steady noise rose, in the band where it rose most."""


def find_passes(knocks: list[Knock], steady: Array, pace_m_s: float) -> list[Pass]:
    """From what a `WalkTracker` has kept, in the order in which they were heard."""
    passes: list[Pass] = []
    for knock in sorted(knocks, key=lambda knock: -knock.power):
        peak = _peak(knock, pace_m_s)
        if peak and not any(_is_tail(peak, other, pace_m_s) for other in passes):
            same = [other for other in passes if _same_pass(peak, other)]
            passes = [other for other in passes if other not in same]
            passes.append(_joined([*same, peak]))
    for swell in _swells(steady, pace_m_s):
        gaps_m = [pace_m_s * abs(swell.nearest_s - other.nearest_s) for other in passes]
        if min(gaps_m, default=np.inf) > SAME_ROLLER_M:
            passes.append(swell)
    return sorted(passes, key=lambda each: each.nearest_s)


def _peak(knock: Knock, pace_m_s: float) -> Pass | None:
    """The time for which a knock has over half its level, if it is loudest where it was found."""
    levels, times_s = knock.levels, knock.times_s
    at = int(np.flatnonzero(times_s == knock.time_s)[0])
    low = np.flatnonzero(levels <= 0.5)
    last_low_before = low[low < at].max(initial=-1)
    first_low_after = low[low > at].min(initial=len(levels))
    span = slice(last_low_before + 1, first_low_after)
    if levels[span].max() > 1 or levels.max() > LOUDER_NEARBY:
        return None
    nearest_s = float(np.average(times_s[span], weights=levels[span] - 0.5))
    along_m = pace_m_s * (times_s - nearest_s)
    for side_m in (along_m, -along_m):
        tail = knock.deviations[(side_m >= TAIL_M[0]) & (side_m <= TAIL_M[1])]
        if tail.size and tail.mean() < TAIL_DEVIATIONS:
            return None
    start_s, end_s = times_s[span][0] - 1, times_s[span][-1] + 1
    return Pass(nearest_s, start_s, end_s, knock.rate_hz, knock.name, knock.power)


def _is_tail(peak: Pass, louder: Pass, pace_m_s: float) -> bool:
    """Whether a peak is no more than a louder roller's knock, heard from far along the belt."""
    assert peak.rate_hz and louder.rate_hz
    along_m = pace_m_s * abs(peak.nearest_s - louder.nearest_s)
    carried = louder.power / (1 + (along_m / CARRIES_M) ** 2)
    return along_m > FAR_M and peak.power < carried and same_knock(peak.rate_hz, louder.rate_hz)


def same_knock(one_hz: float, other_hz: float) -> bool:
    """Whether the rates are equal, or one is a small multiple of the other."""
    ratio = max(one_hz, other_hz) / min(one_hz, other_hz)
    return round(ratio) <= MOST_MULTIPLE and abs(ratio / round(ratio) - 1) < RATE_TOLERANCE


def _same_pass(one: Pass, other: Pass) -> bool:
    assert one.rate_hz and other.rate_hz
    overlap = one.start_s < other.end_s and other.start_s < one.end_s
    return overlap and same_knock(one.rate_hz, other.rate_hz)


def _joined(passes: list[Pass]) -> Pass:
    """The first, lasting as long as all do. Someone may have stood still beside the roller."""
    start_s, end_s = min(each.start_s for each in passes), max(each.end_s for each in passes)
    return replace(passes[0], start_s=start_s, end_s=end_s)


def _swells(steady: Array, pace_m_s: float) -> list[Pass]:
    """Peaks of the (seconds, bands) power that fit b + c / (1 + (x / a)^2), the highest first."""
    reach = max(round(SWELL_M / pace_m_s), 3)
    swells = []
    # The geometric mean of each three neighbouring bands, which together span an octave.
    steady = np.cbrt(steady[:, :-2] * steady[:, 1:-1].astype(float) * steady[:, 2:])
    for second in range(len(steady)):
        seconds = np.arange(max(second - reach, 0), min(second + reach + 1, len(steady)))
        seconds = seconds[steady[seconds].all(axis=1)]
        if len(seconds) <= reach + 1:
            continue
        around = steady[seconds]
        high = steady[second] > around.min(axis=0) * 10 ** (LEAST_SWELL_DB / 10)
        for band in np.flatnonzero(high & (steady[second] >= around.max(axis=0))):
            swell = _fit_swell(seconds + 0.5, around[:, band], pace_m_s)
            wider = steady[max(second - SURROUNDING_S, 0) : second + SURROUNDING_S, band]
            if swell and swell.swell_db > OVER_USUAL_CHANGE * _usual_change_db(wider):
                swells.append(swell)
    return sorted(swells, key=lambda swell: -swell.swell_db)


def _usual_change_db(power: Array) -> float:
    levels_db = 10 * np.log10(power[power > 0])
    return float(np.median(np.abs(levels_db[CHANGE_S:] - levels_db[:-CHANGE_S])))


def _fit_swell(times_s: Array, power: Array, pace_m_s: float) -> Pass | None:
    """The best fit of b + c / (1 + (x / a)^2) to (seconds,) `power`, if it is high and close.

    Each distance `a` and each time of passing on a grid is tried, with b and c by least squares.
    """
    nearest_s = times_s[power.argmax()] + np.linspace(-1, 1, 9)
    along_m = pace_m_s * (times_s - nearest_s[:, None])
    shapes = 1 / (1 + (along_m / FROM_PATH_M[:, None, None]) ** 2)  # (a, time, seconds)
    terms = np.stack([np.ones_like(shapes), shapes], axis=-1) / (power / power.max())[:, None]
    sizes = np.linalg.pinv(terms).sum(axis=-1).clip(1e-9)  # least squares, in ratios
    misfits_db = (10 * np.log10(terms @ sizes[..., None])[..., 0]).std(axis=-1)
    best = np.unravel_index(misfits_db.argmin(), misfits_db.shape)
    background, peak = sizes[best]
    fitted = background + peak * shapes[best]
    swell_db = 10 * np.log10(fitted.max() / fitted.min())
    if swell_db < LEAST_SWELL_DB or misfits_db[best] > MOST_MISFIT * swell_db:
        return None
    across, offset = best
    half_s = FROM_PATH_M[across] / pace_m_s + 1
    middle_s = nearest_s[offset]
    return Pass(middle_s, middle_s - half_s, middle_s + half_s, swell_db=float(swell_db))
