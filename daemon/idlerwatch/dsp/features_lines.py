"""The envelope spectrum of the last few seconds, in which the classifier looks for rhythms."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import scipy.fft
import scipy.sparse

from idlerwatch.dsp.bands import BAND_COUNT, FRAME_RATE_HZ
from idlerwatch.dsp.types import Array

LOOK_BACK_S = 4
"""Long enough to tell an idler's outer-race line from three times its turn rate."""
OCTAVE_STARTS = (0, 3, 7, 13)
"""About an octave each. A knock rings in neighbouring bands at once, so their envelopes add."""
OCTAVES = len(OCTAVE_STARTS)
HIGHEST_PEAK = 8
"""Envelopes are cut off at this multiple of their mean, so that one rock cannot drown a rhythm."""
STEADY_VARIANCE, LEAST_WEIGHT = 0.28, 0.02
"""A band counts in its group by how much more its envelope varies than steady noise's does."""

AXIS_STEP = 0.004
"""The rate axis is logarithmic, so a harmonic or an error in the speed is a shift along it."""
AXIS_HZ = np.exp(np.arange(0, np.log(0.495 * FRAME_RATE_HZ), AXIS_STEP))
MAX_LAG_FRAMES = 48
"""33 ms, in which even a slow ball crosses the widest pit."""

_SPECTRUM_HZ = scipy.fft.rfftfreq(LOOK_BACK_S * FRAME_RATE_HZ, 1 / FRAME_RATE_HZ)
_IN_GROUP = np.equal.outer(
    np.arange(OCTAVES), np.searchsorted(OCTAVE_STARTS, np.arange(BAND_COUNT), "right") - 1
).astype(np.float32)
_AVERAGE = np.full(FRAME_RATE_HZ, 1 / FRAME_RATE_HZ, np.float32)


def envelopes(amplitude: Array) -> tuple[Array, Array]:
    """From (n, bands, frames) `Bands.amplitude`: (n, OCTAVES, frames) envelopes, and their texture.

    An envelope is amplitude / its mean - 1, so a line's amplitude is its modulation depth.
    The (n, 3 * bands) texture says how spiky each band is: ln(mean), ln(variance), asinh(skew).
    """
    mean = amplitude @ _AVERAGE + 1e-6
    bands = amplitude * (1 / mean[..., None])
    bands -= 1
    bands.clip(-1, HIGHEST_PEAK - 1, out=bands)
    variance = np.vecdot(bands, bands) / FRAME_RATE_HZ + 1e-4
    skew = np.vecdot(np.square(bands), bands) / (FRAME_RATE_HZ * variance**1.5)
    weights = _IN_GROUP * (np.maximum(variance - STEADY_VARIANCE, 0) + LEAST_WEIGHT)[:, None]
    grouped = (weights / weights.sum(axis=-1, keepdims=True)) @ bands
    grouped -= (grouped @ _AVERAGE)[..., None]
    return grouped, np.concatenate([np.log(mean), np.log(variance), np.arcsinh(skew)], axis=1)


@cache
def _line_filter(seconds: int) -> tuple[scipy.sparse.csr_array, Array]:
    """What averages a power spectrum around each of `AXIS_HZ`, and how many bins each takes in.

    A line is as wide as the look-back allows, or 1% of its rate, since speeds wander.
    """
    half_hz = np.maximum(0.6 / seconds, 0.005 * AXIS_HZ)[:, None]
    nearest = np.searchsorted(_SPECTRUM_HZ, AXIS_HZ)[:, None] + np.arange(-24, 25)
    inside = nearest.clip(0, len(_SPECTRUM_HZ) - 1)
    weights = (1.5 - abs(_SPECTRUM_HZ[inside] - AXIS_HZ[:, None]) / half_hz).clip(0, 1)
    weights *= nearest == inside
    widths = weights.sum(axis=1)
    to_depth_squared = 4 / (LOOK_BACK_S * seconds * FRAME_RATE_HZ**2)
    rows, columns = np.nonzero(weights)
    values = (to_depth_squared * weights[rows, columns] / widths[rows]).astype(np.float32)
    shape = len(AXIS_HZ), len(_SPECTRUM_HZ)
    matrix = scipy.sparse.csr_array((values, (rows, inside[rows, columns])), shape)
    return matrix, widths.astype(np.float32)


@cache
def _floor_filter() -> tuple[Array, Array]:
    """Two thin matrices whose product smooths along `AXIS_HZ`, over 6 Hz or a quarter of a rate."""
    warped = 4 * np.log1p(AXIS_HZ / 24)
    spread = (1 - abs(warped - np.arange(np.ceil(warped[-1]) + 1)[:, None])).clip(0)
    gather = spread * np.gradient(AXIS_HZ)
    return (gather / gather.sum(axis=1, keepdims=True)).T.astype("f"), spread.astype("f")


@cache
def _lag_cosines() -> Array:
    """The matrix that takes a power spectrum to its autocorrelation at the first few lags."""
    lags_s = np.arange(MAX_LAG_FRAMES) / FRAME_RATE_HZ
    return np.cos(2 * np.pi * np.outer(_SPECTRUM_HZ, lags_s)).astype(np.float32)


@dataclass(frozen=True)
class LineSpectrum:
    """The envelope spectra of n microphones' last few seconds, on `AXIS_HZ`."""

    prominence: Array
    """(n, OCTAVES, rates) ln(power / floor), or 0 where that is less."""
    log_floor: Array
    """(n, OCTAVES, rates) ln of the floor's power in one bin."""
    widths: Array
    """(n, rates) bins in one line."""
    correlation: Array
    """(n, MAX_LAG_FRAMES) autocorrelation of the envelopes, 1 at no lag."""
    seconds: Array

    @classmethod
    def of(cls, history: Array, seconds: list[int]) -> "LineSpectrum":
        """`history` is (n, OCTAVES, LOOK_BACK_S * frames), and zero but for its last `seconds`.

        The power is |FT(history)|^2 averaged over a line's width, and the floor is its smoothed
        logarithm.
        """
        power = np.abs(scipy.fft.rfft(history))
        power *= power
        logs = np.empty((len(history), OCTAVES, len(AXIS_HZ)), np.float32)
        widths = np.empty((len(history), len(AXIS_HZ)), np.float32)
        start = 0
        for length, run in groupby(seconds):
            rows = slice(start, start := start + len(list(run)))
            matrix, widths[rows] = _line_filter(length)
            averaged = matrix @ power[rows].reshape(-1, power.shape[-1]).T
            np.add(averaged.T, 1e-9, out=logs[rows].reshape(-1, len(AXIS_HZ)))
        np.log(logs, out=logs)
        gather, spread = _floor_filter()
        log_floor = (logs.reshape(-1, len(AXIS_HZ)) @ gather @ spread).reshape(logs.shape)
        logs -= log_floor
        correlation = power.sum(axis=1) @ _lag_cosines()
        correlation /= correlation[:, :1] + 1e-9
        prominence = logs.clip(0, np.inf, out=logs)
        return cls(prominence, log_floor, widths, correlation, np.array(seconds))

    def read(self, groups: Array, rates_hz: Array) -> tuple[Array, Array]:
        """The prominence and modulation depth of lines. Both arguments are (n, a, b).

        depth = sqrt((power - floor) * width). Both are 0 off the axis.
        """
        steps = steps_of(rates_hz)
        index = on_axis(steps)
        rows = np.arange(len(self.seconds))[:, None, None]
        flat = (rows * OCTAVES + groups) * len(AXIS_HZ) + index
        prominence = self.prominence.take(flat) * (steps == index)
        floor = np.exp(self.log_floor.take(flat)) * self.widths[rows, index]
        # The floor is a geometric mean, which lies below the noise's mean power by up to half.
        return prominence, np.sqrt(np.maximum(np.exp(prominence) - 2, 0) * floor)


def steps_of(rates_hz: Array) -> Array:
    """round(ln(rate) / AXIS_STEP): each rate's index on `AXIS_HZ`, which is negative for 0 Hz."""
    return np.rint(np.log(np.maximum(rates_hz, 1e-3)) / AXIS_STEP).astype(np.intp)


def on_axis(steps: Array) -> Array:
    """Indices of any shape, moved to the nearest that `AXIS_HZ` has."""
    return np.minimum(np.maximum(steps, 0), len(AXIS_HZ) - 1)
