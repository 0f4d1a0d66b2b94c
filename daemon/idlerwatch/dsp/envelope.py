"""Envelope spectra and ENVSI."""

import numpy as np
import scipy.fft

from idlerwatch.dsp.types import Array


def hilbert_envelope(signal: Array) -> Array:
    """|s + j HT(s)| of a (..., samples) signal, in the same shape (equation 14)."""
    import scipy.signal  # a third of a second to import, which the live diagnosis does not need

    return np.abs(scipy.signal.hilbert(signal))


def envelope_spectrum(envelope: Array) -> Array:
    """(..., samples // 2 + 1) |FT(e - mean(e))| of a (..., samples) envelope (equation 15).

    For `seconds` of envelope, bin i is at i / seconds Hz.
    """
    return np.abs(scipy.fft.rfft(envelope - envelope.mean(axis=-1, keepdims=True)))


def envsi(
    spectrum: Array, step_hz: float, fault_hz: float, harmonics: int, reach: int = 0
) -> Array:
    """The share of an envelope spectrum's energy that lies at a fault's harmonics (equation 16).

    From a (..., bins) spectrum S: (...,) the sum of S^2 at the harmonics, each with `reach` bins on
    either side, over the sum of S^2 up to half a harmonic past the last.
    """
    energy = spectrum[..., : int((harmonics + 0.5) * fault_hz / step_hz) + 1] ** 2
    lines = np.rint(np.arange(1, harmonics + 1) * fault_hz / step_hz).astype(int)
    bins = lines[:, None] + np.arange(-reach, reach + 1)
    at_lines = np.zeros(energy.shape[-1], energy.dtype)
    at_lines[bins[(bins > 0) & (bins < len(at_lines))]] = 1
    return energy @ at_lines / (energy.sum(axis=-1) + 1e-30)
