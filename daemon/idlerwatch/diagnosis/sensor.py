"""Whether a window holds usable sound at all."""

import math
import operator

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.core.messages import Sensor
from idlerwatch.dsp.types import Array

SILENT_SPAN = 2e-4
"""From lowest to highest sample: six steps of a 16-bit converter, which dither alone can fill."""
STUCK_LEVEL = 10 * SILENT_SPAN
"""A still signal further than this from zero is a converter that hangs, and not a silent one."""
SLICES, DROPOUT_SLICES = 20, 5
"""A window is lost when a quarter of it does not move. A gap that long breaks every rhythm."""
SAMPLE_STEP = 7
"""Every seventh sample does for hum and clipping. It divides a cycle of both 50 and 60 Hz."""
HUM_REST = 0.04
"""Hum is all there is when no more than this share of the power differs between mains cycles."""
CLIPPED_SHARE, NEAR_RAIL = 0.01, 0.97
"""Unclipped noise has a handful of samples this near to its peak, and never one in a hundred."""
RAIL_OVERSHOOT = 1.5
"""Resampling lifts the flat tops of a clipped signal by up to this, over full scale."""
ABSURD = 1e9
"""Float recordings may exceed 1, but not like this."""


def examine(window: Array | None) -> Sensor:
    """What is wrong with the samples themselves. A muffled microphone needs the baseline."""
    if window is None:
        return "no_audio"
    slices = window.reshape(SLICES, -1)
    highs, lows = slices.max(axis=1).tolist(), slices.min(axis=1).tolist()
    high, low = max(highs), min(lows)
    spans = list(map(operator.sub, highs, lows))
    if math.isnan(sum(spans)) or max(high, -low) >= ABSURD:
        return "invalid"
    if max(spans) < SILENT_SPAN or spans.count(0) >= DROPOUT_SLICES:
        still = [abs(level) for level, span in zip(highs, spans, strict=True) if span < SILENT_SPAN]
        return "stuck" if max(still) > STUCK_LEVEL else "silent"
    sample = window[::SAMPLE_STEP].copy()
    if _is_hum(sample):
        return "hum"
    if _is_clipped(sample, max(high, -low)):
        return "clipping"
    return "stuck" if highs.count(high) > 2 and _repeats(window, high) else "ok"


def _is_hum(sample: Array) -> bool:
    sound = sample - sample.sum() / len(sample)
    most_change = 2 * HUM_REST * sound.dot(sound)
    for mains_hz in (50, 60):
        cycle = RATE_HZ // mains_hz // SAMPLE_STEP
        if (change := _change(sound, cycle)) < most_change:
            # Slow rumble changes little in a cycle too, but even less in half of one.
            return max(_change(sound, cycle // 2), _change(sound, cycle // 4)) > change
    return False


def _change(sound: Array, lag: int) -> float:
    """The sum of (sound[i + lag] - sound[i])^2."""
    steps = sound[lag:] - sound[:-lag]
    return float(steps.dot(steps))


def _is_clipped(sample: Array, peak: float) -> bool:
    """Samples pile up at the rail, which is lower than full scale if an amplifier clips."""
    rail = 1.0 if 1 < peak < RAIL_OVERSHOOT else peak
    return int(np.count_nonzero(np.abs(sample) >= NEAR_RAIL * rail)) > CLIPPED_SHARE * len(sample)


def _repeats(window: Array, high: float) -> bool:
    """A hung driver hands over one buffer again and again, which would pass for a rhythm."""
    peaks = np.flatnonzero(window == np.float32(high))
    periods = peaks[1:5] - peaks[0] if len(peaks) > 2 else []
    return any(np.array_equal(window[period:], window[:-period]) for period in periods)
