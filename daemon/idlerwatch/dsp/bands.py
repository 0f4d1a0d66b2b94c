"""The short-frame spectrogram in which impacts show: one whitened envelope per band."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from idlerwatch import RATE_HZ
from idlerwatch.dsp.types import Array

FRAME_RATE_HZ = 1440
"""Also the width of a band. It resolves impacts that die away in a third of a millisecond."""
BAND_STEP_HZ = FRAME_RATE_HZ // 2
LOWEST_HZ = 120
BAND_COUNT = 22
BAND_CENTRES_HZ = LOWEST_HZ + BAND_STEP_HZ * np.arange(1, BAND_COUNT + 1)

DENSITY_STEP_HZ = 30
"""Whitening this finely flattens motor and gear tones, whose beats would pass for a rhythm."""
EMPTY_BAND = 1e-9
"""A band this far (90 dB) below the loudest holds rounding error, which must not be amplified."""

_EDGE_FRAMES = 4
_EDGE = _EDGE_FRAMES * RATE_HZ // FRAME_RATE_HZ
_FADE = (np.sin(np.linspace(0, np.pi / 2, _EDGE)) ** 2).astype(np.float32)
_BAND_SHAPE = np.sin(np.pi * (np.arange(FRAME_RATE_HZ) + 0.5) / FRAME_RATE_HZ).astype(np.float32)
_BAND_SHAPE = _BAND_SHAPE.repeat(2)  # for the real and the imaginary part


@dataclass(frozen=True)
class Bands:
    """Windows, transformed once for every detector. Leading axes are those of the windows."""

    density: Array
    """(..., 735) power per `DENSITY_STEP_HZ` from 0 Hz up. It sums to the mean square."""
    power: Array
    """(..., BAND_COUNT, FRAME_RATE_HZ) instantaneous power. Steady noise averages 1."""


def split_bands(windows: Array) -> Bands:
    """Whiten (..., RATE_HZ) windows and take the analytic signal of each half-overlapping band."""
    lead = windows.shape[:-1]
    faded = windows - windows.mean(axis=-1, keepdims=True, dtype=np.float32)
    faded[..., :_EDGE] *= _FADE  # the transform joins the two ends, and a step there would click
    faded[..., -_EDGE:] *= _FADE[::-1]
    spectrum = scipy.fft.rfft(faded, norm="forward")[..., : RATE_HZ // 2]
    parts = spectrum.view(np.float32).reshape(*lead, -1, 2 * DENSITY_STEP_HZ)
    density = 2 * np.vecdot(parts, parts)

    floor = EMPTY_BAND * density.max(axis=-1, keepdims=True) + np.float32(1e-30)
    parts *= np.sqrt(4 * DENSITY_STEP_HZ / FRAME_RATE_HZ / (density + floor))[..., None]
    slices = sliding_window_view(spectrum[..., LOWEST_HZ:], FRAME_RATE_HZ, axis=-1)
    shaped = slices[..., : BAND_COUNT * BAND_STEP_HZ : BAND_STEP_HZ, :]
    shaped = (shaped.view(np.float32) * _BAND_SHAPE).view(np.complex64)
    squares = scipy.fft.ifft(shaped, norm="forward", overwrite_x=True).view(np.float32)
    np.square(squares, out=squares)
    power = squares[..., ::2] + squares[..., 1::2]
    power[..., :_EDGE_FRAMES] = power[..., _EDGE_FRAMES : 2 * _EDGE_FRAMES]
    power[..., -_EDGE_FRAMES:] = power[..., -2 * _EDGE_FRAMES : -_EDGE_FRAMES]
    return Bands(density, power)
