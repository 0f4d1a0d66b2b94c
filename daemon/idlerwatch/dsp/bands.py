"""The short-frame spectrogram in which impacts show: one whitened envelope per band."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.dsp.framing import frames_of
from idlerwatch.dsp.types import Array

FRAME_RATE_HZ = 1440
"""Also the width of a band. It resolves impacts that die away in a third of a millisecond."""
BAND_STEP_HZ = FRAME_RATE_HZ // 2
BANDS_FROM_HZ = 120
"""Mains hum and the drive's tones lie below this, and no knock rings there."""
BAND_COUNT = 22
"""They reach 16.7 kHz, above which recorders and codecs keep little."""
BAND_CENTRES_HZ = BANDS_FROM_HZ + BAND_STEP_HZ * np.arange(1, BAND_COUNT + 1)

DENSITY_STEP_HZ = 30
"""Whitening this finely flattens motor and gear tones, whose beats would pass for a rhythm."""
DENSITY_BINS = RATE_HZ // 2 // DENSITY_STEP_HZ
EMPTY_BAND = 1e-9
"""A band this far (90 dB) below the loudest holds rounding error, which must not be amplified."""

_EDGE_FRAMES = 4
_EDGE = _EDGE_FRAMES * RATE_HZ // FRAME_RATE_HZ
_FADE = (np.sin(np.linspace(0, np.pi / 2, _EDGE)) ** 2).astype(np.float32)
_BAND_SHAPE = np.sin(np.pi * (np.arange(FRAME_RATE_HZ) + 0.5) / FRAME_RATE_HZ).astype(np.float32)
_BAND_SHAPE = _BAND_SHAPE.repeat(2)
"""A band's sine-shaped gain, twice for each bin: for its real and its imaginary part."""
_UNIT_POWER = (4 * DENSITY_STEP_HZ / FRAME_RATE_HZ) ** 0.5 / RATE_HZ
"""The gain that gives whitened noise a mean power of 1 in every band."""
_USED_HZ = slice(BANDS_FROM_HZ, BANDS_FROM_HZ + (BAND_COUNT + 1) * BAND_STEP_HZ)
_USED_STEPS = slice(_USED_HZ.start // DENSITY_STEP_HZ, _USED_HZ.stop // DENSITY_STEP_HZ)


@dataclass(frozen=True)
class Bands:
    """Windows, transformed once for every detector. Leading axes are those of the windows."""

    density: Array
    """(..., DENSITY_BINS) power per `DENSITY_STEP_HZ` from 0 Hz up. It sums to the mean square."""
    amplitude: Array
    """(..., BAND_COUNT, FRAME_RATE_HZ) each whitened band's Hilbert envelope."""

    @property
    def power(self) -> Array:
        """The square of `amplitude`. Steady noise averages 1."""
        return np.square(self.amplitude)

    def __getitem__(self, windows: slice) -> "Bands":
        return Bands(self.density[windows], self.amplitude[windows])


def split_bands(windows: Array) -> Bands:
    """The spectrum of (..., RATE_HZ) float32 windows, and the envelopes of their bands.

    With X = FT(window), a band's envelope is |IFT(sine(f) X(f) / sqrt(density(f)))| over its own
    `FRAME_RATE_HZ` bins. That is its analytic signal, without the samples that it does not need.
    """
    spectrum = scipy.fft.rfft(_centred_and_faded(windows))[..., : RATE_HZ // 2]
    steps = spectrum.view(np.float32).reshape(*windows.shape[:-1], DENSITY_BINS, -1)
    density = np.einsum("...i,...i->...", steps, steps) * (2 / RATE_HZ**2)

    floor = EMPTY_BAND * density.max(axis=-1, keepdims=True) + np.float32(1e-30)
    gains = _UNIT_POWER / np.sqrt(density[..., _USED_STEPS] + floor)
    white = gains.repeat(steps.shape[-1], axis=-1)
    white *= spectrum[..., _USED_HZ].view(np.float32)
    bands = frames_of(white, 2 * FRAME_RATE_HZ, 2 * BAND_STEP_HZ) * _BAND_SHAPE
    amplitude = np.abs(scipy.fft.ifft(bands.view(np.complex64), norm="forward", overwrite_x=True))
    # The faded ends would be a dip in every second, so the frames beside them stand in.
    amplitude[..., :_EDGE_FRAMES] = amplitude[..., _EDGE_FRAMES : 2 * _EDGE_FRAMES]
    amplitude[..., -_EDGE_FRAMES:] = amplitude[..., -2 * _EDGE_FRAMES : -_EDGE_FRAMES]
    return Bands(density, amplitude)


def _centred_and_faded(windows: Array) -> Array:
    """The transform joins a window's two ends, and a step there would click."""
    faded = windows - np.einsum("...i->...", windows)[..., None] / RATE_HZ
    faded[..., :_EDGE] *= _FADE
    faded[..., -_EDGE:] *= _FADE[::-1]
    return faded
