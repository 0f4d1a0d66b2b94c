"""Building blocks of simulated sound. Each yields consecutive seconds that join seamlessly."""

from functools import cache

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.dsp.types import Array

CONTROL_HZ = 1470
"""Slow quantities such as angle and gain are computed at this rate."""
CONTROL_TIMES_S = np.arange(CONTROL_HZ) / CONTROL_HZ

_CROSSFADE = 900
_BLOCK = RATE_HZ + _CROSSFADE
_FADE_IN = np.sin(np.linspace(0, np.pi / 2, _CROSSFADE), dtype=np.float32)
NOISE_HZ = scipy.fft.rfftfreq(_BLOCK, 1 / RATE_HZ).clip(1).astype(np.float32)
RESPONSE_SAMPLES = RATE_HZ // 4


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def hump(centre_hz: float, octaves: float) -> Array:
    """A bell curve over log frequency, on the `NOISE_HZ` axis."""
    return np.exp(-0.5 * (np.log2(NOISE_HZ / np.float32(centre_hz)) / np.float32(octaves)) ** 2)


def unit_power(shape: Array) -> Array:
    """Scale an amplitude spectrum so that `Noise` makes unit power from it."""
    return (shape / np.sqrt(4 * np.sum(shape**2))).astype(np.float32)


def modulate(sound: Array, gain: Array) -> Array:
    """Multiply (..., RATE_HZ) sound by a (..., CONTROL_HZ) gain."""
    return sound * np.repeat(gain.astype(np.float32), RATE_HZ // CONTROL_HZ, axis=-1)


class Noise:
    """Gaussian noise with a chosen amplitude spectrum."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._tail: Array | None = None

    def second(self, shape: Array) -> Array:
        """(..., RATE_HZ) samples from a (..., len(NOISE_HZ)) spectrum. Rows are independent."""
        spectrum = self._white(shape.shape)
        spectrum *= shape
        block = scipy.fft.irfft(spectrum, _BLOCK, norm="forward", overwrite_x=True)
        if self._tail is not None:
            block[..., :_CROSSFADE] *= _FADE_IN
            block[..., :_CROSSFADE] += self._tail * _FADE_IN[::-1]
        self._tail = block[..., RATE_HZ:].copy()
        return block[..., :RATE_HZ]

    def _white(self, shape: tuple[int, ...]) -> Array:
        parts = self._rng.standard_normal((*shape[:-1], 2 * shape[-1]), dtype=np.float32)
        return parts.view(np.complex64)


class PooledNoise(Noise):
    """The same noise for (rows, bins) spectra, without drawing a random number for every bin.

    A row is any stretch of one pool of Gaussian numbers, turned by any stretch of another pool of
    phases. Two rows are alike only if their stretches are the same distance apart and overlap.
    """

    def _white(self, shape: tuple[int, ...]) -> Array:
        rows, bins = shape
        numbers, phases = _pools()
        white = np.empty(shape, np.complex64)
        starts = self._rng.integers(len(numbers) - bins, size=(rows, 2))
        for row, (first, second) in zip(white, starts, strict=True):
            np.multiply(numbers[first : first + bins], phases[second : second + bins], out=row)
        return white


@cache
def _pools() -> tuple[Array, Array]:
    numbers, others = np.random.default_rng(0).standard_normal((2, 2**19), np.float32).view("F")
    return numbers, others / np.abs(others)


def ringing(
    rng: np.random.Generator, modes_hz: list[float], decay_s: float, echo: float, reverb_s: float
) -> Array:
    """The unit-energy sound of one blow: damped modes, heard directly and then from the walls.

    `echo` is the reverberant energy over the direct energy, and `reverb_s` the time to -60 dB.
    """
    time_s = np.arange(RESPONSE_SAMPLES) / RATE_HZ
    short_s = time_s[: int(10 * decay_s * RATE_HZ)]
    direct = sum(
        rng.uniform(0.4, 1)
        * np.sin(2 * np.pi * mode_hz * short_s)
        * np.exp(-short_s / (decay_s * rng.uniform(0.7, 1.3)))
        for mode_hz in modes_hz
    )
    room = rng.standard_normal(RESPONSE_SAMPLES) * 10 ** (-3 * time_s / reverb_s) * (time_s > 0.004)
    room *= np.sqrt(echo / np.sum(room**2))
    room[0] = 1
    size = 2 * RESPONSE_SAMPLES
    response = scipy.fft.irfft(scipy.fft.rfft(direct, size) * scipy.fft.rfft(room, size))
    response = response[:RESPONSE_SAMPLES]
    return (response / np.linalg.norm(response)).astype(np.float32)


class Impacts:
    """Blows on a structure. Their ringing carries over into the next second."""

    def __init__(self) -> None:
        self._sound = np.zeros(2 * RATE_HZ, np.float32)

    def strike(self, response: Array, times_s: Array, amplitudes: Array) -> None:
        for start, amplitude in zip((times_s * RATE_HZ).astype(int), amplitudes, strict=True):
            self._sound[start : start + len(response)] += np.float32(amplitude) * response

    def second(self) -> Array:
        now, later = np.split(self._sound, 2)
        self._sound = np.concatenate([later, np.zeros_like(later)])
        return now
