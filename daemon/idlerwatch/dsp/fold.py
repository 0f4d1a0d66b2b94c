"""Hearing exactly periodic knocks in little sound, by laying their periods over each other."""

import numpy as np
import scipy.fft

from idlerwatch.dsp.comb import unskew
from idlerwatch.dsp.types import Array

PADDING = 8
"""Each harmonic is read from the nearest bin, so the bins must be far finer than a line."""
BLOCKS_PER_S = 4
"""Each block loses its own mean, so that a slow swell does not look like a knock."""
LEAST_SKEW = 0.1


def fold(envelopes: Array, rate_hz: float, rates_hz: Array) -> Array:
    """(rates, rows) deviations of the highest point of each (rows, frames) envelope's mean period.

    Unlike a comb, this uses the harmonics' phases. It hears exactly periodic knocks in far less
    sound, and is no use once they slip.
    """
    frames = envelopes.shape[-1]
    seconds = frames / rate_hz
    blocks = envelopes.reshape(len(envelopes), round(BLOCKS_PER_S * seconds), -1)
    centred = (blocks - blocks.mean(axis=-1, keepdims=True)).reshape(envelopes.shape)
    standard = centred / (centred.std(axis=-1, keepdims=True) + np.float32(1e-6))
    periods = seconds * rates_hz.mean()
    skew = np.mean(standard * standard**2, axis=-1).clip(LEAST_SKEW) / np.sqrt(periods)
    harmonics = np.arange(int(rate_hz / 2 / rates_hz.max()) + 1)
    bins = np.rint(np.outer(rates_hz, harmonics) * PADDING * seconds).astype(int)
    lines = scipy.fft.rfft(standard, PADDING * frames)[:, bins]
    profiles = scipy.fft.irfft(lines, 4 * len(harmonics), norm="forward")
    return unskew(profiles.max(axis=-1).T / np.sqrt(2 * harmonics[-1] * frames), skew)
