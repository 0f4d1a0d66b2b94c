"""Whether a window holds usable sound at all."""

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.core.messages import Sensor
from idlerwatch.dsp.types import Array

SILENT_SPAN = 2e-4
"""From lowest to highest sample: six steps of a 16-bit converter, which dither alone can fill."""
DROPOUT_SHARE = 0.25
"""A window is lost when this share of it does not move."""
HUM_REST = 0.04
"""Hum is all there is when no more than this share of the power differs between mains cycles."""
CLIPPED_SHARE = 0.01
NEAR_RAIL = 0.97
ABSURD = 1e9
"""Float recordings may exceed 1, but not like this."""


def examine(window: Array | None) -> Sensor:
    """What is wrong with the samples themselves. A muffled microphone needs the baseline."""
    if window is None:
        return "no_audio"
    parts = window.reshape(20, -1)
    highs, lows = parts.max(axis=1), parts.min(axis=1)
    high, low = float(highs.max()), float(lows.min())
    if not -ABSURD < low <= high < ABSURD:  # NaN fails every comparison
        return "invalid"
    still = highs - lows < SILENT_SPAN
    if still.all() or np.count_nonzero(highs == lows) >= DROPOUT_SHARE * len(parts):
        return "stuck" if np.abs(highs[still]).max() > 10 * SILENT_SPAN else "silent"
    if _is_hum(window):
        return "hum"
    if _is_clipped(window, max(high, -low)):
        return "clipping"
    recurs = np.count_nonzero(highs == highs.max()) > 2
    return "stuck" if recurs and _repeats(window, high) else "ok"


def _is_hum(window: Array) -> bool:
    step = 7  # divides a cycle of both 50 and 60 Hz
    sound = window[::step].copy()
    sound -= sound.sum() / len(sound)
    for mains_hz in (50, 60):
        cycle = RATE_HZ // mains_hz // step
        change = sound[cycle:] - sound[:-cycle]
        if change @ change < 2 * HUM_REST * (sound @ sound):
            # Slow rumble changes little in a cycle too, but even less in half of one.
            half = sound[cycle // 2 :] - sound[: -(cycle // 2)]
            quarter = sound[cycle // 4 :] - sound[: -(cycle // 4)]
            return bool(max(half @ half, quarter @ quarter) > change @ change)
    return False


def _is_clipped(window: Array, peak: float) -> bool:
    """Samples pile up at the rail, which is lower than full scale if an amplifier clips."""
    rail = 1.0 if 1 < peak < 1.5 else peak  # resampling makes flat tops overshoot
    sample = np.abs(window[::7])
    return int(np.count_nonzero(sample >= NEAR_RAIL * rail)) > CLIPPED_SHARE * len(sample)


def _repeats(window: Array, high: float) -> bool:
    """A hung driver hands over one buffer again and again, which would pass for a rhythm."""
    peaks = np.flatnonzero(window == np.float32(high))
    periods = peaks[1:5] - peaks[0] if len(peaks) > 2 else []
    return any(np.array_equal(window[period:], window[:-period]) for period in periods)
