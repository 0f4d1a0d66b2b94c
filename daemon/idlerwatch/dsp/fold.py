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
HARMONIC_PADDING, PHASES = 3, 128
"""For `fold_harmonics`, whose envelopes are longer. It can fold up to half as many harmonics."""
LINE_LIMIT = 2.5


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


def fold_harmonics(envelopes: Array, rate_hz: float, rates_hz: Array, harmonics: Array) -> Array:
    """(rows, rates) the same from only some harmonics, each over the noise that they share.

    With l the lines at a rate, a phase p scores 2 Re sum(l exp(j h p)) / sqrt(2 H). No line counts
    for more than `LINE_LIMIT`, so that a few loud ones are no knock.
    """
    frames = envelopes.shape[-1]
    taper = np.sqrt(np.sin(np.pi * (np.arange(frames, dtype=np.float32) + 0.5) / frames))
    padded = np.pad(envelopes * taper, ((0, 0), (0, (HARMONIC_PADDING - 1) * frames)))
    spectra = scipy.fft.rfft(np.roll(padded, -frames // 2, axis=1))  # phases from the middle
    bins = np.outer(rates_hz, harmonics) * HARMONIC_PADDING * frames / rate_hz
    lines = spectra[:, np.rint(bins).astype(int)]
    sizes = np.abs(lines) + np.float32(1e-9)
    noise = np.median(sizes[:, ::4], axis=1, keepdims=True) / np.sqrt(np.log(2))
    profiles = np.zeros((*lines.shape[:2], PHASES // 2 + 1), np.complex64)
    profiles[..., harmonics] = lines / np.maximum(noise, sizes / LINE_LIMIT)
    return scipy.fft.irfft(profiles, norm="forward").max(axis=-1) / np.sqrt(2 * len(harmonics))
