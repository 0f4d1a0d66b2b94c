"""The second paper's method from end to end: spectrogram, NMF, Griffin-Lim and ENVSI."""

from collections.abc import Callable

import numpy as np
from scipy.signal import ShortTimeFFT

from idlerwatch.dsp.envelope import envelope_spectrum, envsi, hilbert_envelope
from idlerwatch.dsp.nmf import beta_hals, random_factors
from idlerwatch.dsp.types import Array

OVERLAP = 4
"""Frames per sample."""


def _transform(frame: int) -> ShortTimeFFT:
    return ShortTimeFFT.from_window("hann", 1, frame, frame - frame // OVERLAP, phase_shift=None)


def stft(signal: Array, frame: int) -> Array:
    """The complex (frame / 2 + 1, frames) transform (equation 3), with the ends padded."""
    return _transform(frame).stft(signal)


def istft(transform: Array, size: int) -> Array:
    """The first `size` samples of the signal whose `stft` is closest, by weighted overlap-add."""
    return _transform(2 * (len(transform) - 1)).istft(transform, k1=size)


def griffin_lim(magnitude: Array, start: Array, iterations: int = 8) -> Array:
    """A signal with about this spectrogram, refined from the phases of the signal `start`."""
    signal = start
    for _ in range(iterations):
        transform = stft(signal, 2 * (len(magnitude) - 1))
        signal = istft(transform * (magnitude / (np.abs(transform) + 1e-12)), len(start))
    return signal


def separate(
    signal: Array,
    rate_hz: float,
    fault_hz: float,
    *,
    factorise: Callable[[Array, Array, Array, int], tuple[Array, Array]] = beta_hals,
    rank: int = 4,
    frame: int = 128,
    iterations: int = 50,
    harmonics: int = 10,
) -> tuple[Array, float]:
    """The rank-1 component in which `fault_hz` is clearest, as a waveform, and its ENVSI."""
    signal = signal.astype(np.float32)
    spectrogram = np.abs(stft(signal, frame))
    start = random_factors(spectrogram, rank, np.random.default_rng(0))
    w, h = factorise(spectrogram, *start, iterations)
    components = np.array([griffin_lim(np.outer(w[:, r], h[r]), signal) for r in range(rank)])
    spectra = envelope_spectrum(hilbert_envelope(components))
    scores = envsi(spectra, rate_hz / len(signal), fault_hz, harmonics)
    return components[scores.argmax()], float(scores.max())
