"""The inputs of a format 1 model of the default preset. Users' models depend on every number."""

import numpy as np
import scipy.fft

from idlerwatch.dsp.bands import BAND_COUNT, FRAME_RATE_HZ
from idlerwatch.dsp.types import Array

SPECTROGRAM_BINS = 128
GROUP_EDGES = np.array([0, 3, 7, 13, BAND_COUNT])
KNEE = 4
"""Envelopes are logarithmic above this power."""
STEADY_VARIANCE, LEAST_WEIGHT = 0.029, 0.002
"""A band counts in its group by how much more its envelope varies than steady noise's does."""
ORDER_EDGES = np.geomspace(0.35, 24, 129)
LAG_EDGES_TURNS = np.geomspace(0.008, 2.2, 129)

_TO_GROUPS = np.repeat(np.diag(1 / np.diff(GROUP_EDGES)), np.diff(GROUP_EDGES), axis=1).astype("f")


def _bin_means(rows: Array, edges: Array) -> Array:
    """The mean of each row between fractional positions, sample k spanning k - 1/2 to k + 1/2."""
    totals = np.cumsum(rows, axis=1)
    whole, part = np.divmod(np.clip(edges - 0.5, 0, rows.shape[1] - 2, dtype=np.float32), 1)
    index = whole.astype(int)
    below = totals.take(index, axis=1) + part * rows.take(index + 1, axis=1)
    return (below[:, 1:] - below[:, :-1]) / (edges[1:] - edges[:-1]).astype(np.float32)


def texture_and_rhythm(power: Array, turn_hz: float) -> tuple[Array, Array]:
    """From one window's (bands, frames) whitened power.

    The (66,) texture is the mean, spread and skew of each band's envelope. The (4, 256) rhythm is
    each band group's envelope spectrum by order, then its autocorrelation by lag in turns.
    """
    centred = np.log(power + np.float32(KNEE))
    mean = centred.mean(axis=1)
    centred -= mean[:, None]
    variance = np.vecdot(centred, centred) / FRAME_RATE_HZ + np.float32(1e-4)
    skew = np.vecdot(np.square(centred), centred) / (FRAME_RATE_HZ * variance**1.5)
    texture = [mean - np.float32(np.log(KNEE)), np.log(variance), np.arcsinh(skew)]

    grouped = (_TO_GROUPS * (np.maximum(variance - STEADY_VARIANCE, 0) + LEAST_WEIGHT)) @ centred
    grouped /= np.linalg.norm(grouped, axis=1, keepdims=True) + np.float32(1e-6)
    lines = np.square(np.abs(scipy.fft.rfft(grouped, 2 * FRAME_RATE_HZ)))  # in steps of 0.5 Hz
    correlation = scipy.fft.irfft(lines)[:, :FRAME_RATE_HZ]
    by_order = np.log1p(_bin_means(lines, 2 * turn_hz * ORDER_EDGES)) - 1
    by_lag = np.arcsinh(20 * _bin_means(correlation, FRAME_RATE_HZ / turn_hz * LAG_EDGES_TURNS))
    return np.concatenate(texture), np.concatenate([by_order, by_lag], axis=1)
