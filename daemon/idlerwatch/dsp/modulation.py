"""Envelope spectra over their own noise floor, and their running average."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft

from idlerwatch.dsp.types import Array

SEGMENT_CORRELATION = 0.1
"""Between the noise powers of two sine-tapered segments that overlap by half: 1 / pi^2."""
BIN_CORRELATION = 0.25
"""Between the noise powers of two neighbouring bins, under a sine taper."""
FIRST_KNOT_BINS = 32
"""A shorter piece of the floor would follow the noise, and not the floor."""
PACKED_RANGE = (1e-3, 1e6)
"""Of a packed ratio. Less is as good as none, and the loudest knock's lines stay far under more."""

_PACKED_STEP = math.log(PACKED_RANGE[1] / PACKED_RANGE[0]) / 65_000


@dataclass(frozen=True)
class Spectra:
    """The envelope spectra of several rows. Bin i lies at i / `seconds` Hz."""

    ratio: Array
    """(rows, bins) power over the noise floor. Noise alone averages 1."""
    log_floor: Array
    """(rows, knots) ln of the floor, in squared modulation amplitude per bin."""
    seconds: float
    looks: float = 1.0
    """How many independent spectra were averaged."""

    @classmethod
    def of(cls, envelopes: Array, heard: Array, rate_hz: int, seconds: int) -> "Spectra":
        """From (rows, frames) envelopes, padded to `seconds`. `heard` is 0 at blank frames.

        With the sine taper w, the power is |2 FT(w e) / sum(w heard)|^2 over the taper's noise
        bandwidth in bins, so that the bins of a line of amplitude a add up to a^2.
        """
        size = seconds * rate_hz
        taper = _taper(envelopes.shape[-1])
        padded = np.zeros((len(envelopes), size), np.float32)
        np.multiply(envelopes, taper, out=padded[:, : len(taper)])
        power = np.abs(scipy.fft.rfft(padded)[:, : size // 2])
        power *= power
        scale = 4 / (size * float(taper @ taper)) * (float(taper.sum() / (taper @ heard))) ** 2
        # The floor is fitted to the logarithm, where even strong lines hardly lift it. The mean
        # logarithm of noise power lies under the logarithm of its mean by Euler's constant.
        basis, fit = _floor_basis(size // 2)
        logs = power[:, ::2] + np.float32(1e-3)
        log_floor = np.log(logs, out=logs) @ fit + np.float32(np.euler_gamma)
        log_gain = -log_floor @ basis
        power *= np.exp(log_gain, out=log_gain)
        return cls(power, log_floor + np.float32(math.log(scale)), seconds)

    def blend(self, newer: "Spectra", share: float) -> "Spectra":
        """(1 - share) of these and `share` of one newer segment, which overlaps the last."""
        kept = 1 - share
        ratio = newer.ratio - self.ratio
        ratio *= np.float32(share)
        ratio += self.ratio
        log_floor = self.log_floor + np.float32(share) * (newer.log_floor - self.log_floor)
        overlap = 2 * SEGMENT_CORRELATION * share * kept / self.looks
        looks = 1 / (kept**2 / self.looks + share**2 / newer.looks + overlap)
        return Spectra(ratio, log_floor, self.seconds, looks)

    def with_ratio(self, ratio: Array) -> "Spectra":
        return Spectra(ratio, self.log_floor, self.seconds, self.looks)

    def floor_at(self, bins: Array) -> Array:
        """(rows, len(bins)) the floor at these bins, in squared modulation amplitude."""
        return np.exp(self.log_floor @ _floor_basis(self.ratio.shape[1])[0].take(bins, axis=1))


@dataclass(frozen=True)
class PackedSpectra:
    """`Spectra` in half the memory, to within 0.02%. NumPy's float16 takes twice as long."""

    steps: Spectra
    """Its `ratio` is uint16: ln(ratio / the lowest that is kept), in `_PACKED_STEP`s."""

    @classmethod
    def of(cls, spectra: Spectra) -> "PackedSpectra":
        steps = np.log(spectra.ratio.clip(*PACKED_RANGE))
        steps *= 1 / _PACKED_STEP
        steps += 0.5 - math.log(PACKED_RANGE[0]) / _PACKED_STEP
        return cls(spectra.with_ratio(steps.astype(np.uint16)))

    def unpack(self) -> Spectra:
        logs = self.steps.ratio * np.float32(_PACKED_STEP)
        logs += math.log(PACKED_RANGE[0])
        return self.steps.with_ratio(np.exp(logs, out=logs))


def independent_bins(bins: Array) -> Array:
    """n / (1 + 2 c (1 - 1 / n)): the independent values in a mean of n neighbouring bins."""
    return bins / (1 + 2 * BIN_CORRELATION * (1 - 1 / bins))


@lru_cache(maxsize=8)
def _taper(frames: int) -> Array:
    return np.sin(np.pi * (np.arange(frames, dtype=np.float32) + 0.5) / frames)


@lru_cache(maxsize=16)
def _floor_basis(bins: int) -> tuple[Array, Array]:
    """Straight pieces between knots an octave apart, and their least-squares inverse."""
    octaves = np.log2(np.arange(bins) + FIRST_KNOT_BINS)
    knots = np.linspace(octaves[0], octaves[-1], round(octaves[-1] - octaves[0]) + 1)
    basis = np.array([np.interp(octaves, knots, row) for row in np.eye(len(knots))])
    # Neighbouring bins are partly alike, so every second one does for the fit.
    return basis.astype(np.float32), np.linalg.pinv(basis[:, ::2]).astype(np.float32)
