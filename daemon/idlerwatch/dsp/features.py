"""The classifier's view of timbre: the weighted spectrogram, and the shape of the spectrum."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from idlerwatch.dsp.spectrogram import BIN_HZ, weighted_stft
from idlerwatch.dsp.types import Array
from idlerwatch.dsp.weighting import Weighting

SPECTROGRAM_BINS, SPECTRUM_BINS, TIMBRE_BINS = 64, 128, 40
SPECTROGRAM_KNEE, SPECTRUM_KNEE, TIMBRE_KNEE = 20, 28, 4
"""The bin from which `pooling` widens its bands. Trained models depend on all six numbers."""
FLOOR = 1e-7
"""Power this far (70 dB) below the window's mean says more about the recorder than the idler."""


@dataclass(frozen=True)
class FrontEnd:
    """A model's front-end settings. They travel in its file."""

    weighting: Weighting
    hop: int
    compact: bool
    """Pooled, level-free logarithms and rhythm, in place of the paper's plain magnitudes."""
    uses_speed: bool = False


@cache
def pooling(bins: int, count: int, knee: float) -> Array:
    """The (bins, count) matrix of band means. Bands start one bin wide, and widen as mels do."""
    spare = np.geomspace(knee, knee + bins - count, count + 1) - knee
    edges = np.round(np.arange(count + 1) + spare).astype(int)
    index = np.arange(bins)[:, None]
    return (((index >= edges[:-1]) & (index < edges[1:])) / np.diff(edges)).astype(np.float32)


@cache
def _averaging(count: int) -> Array:
    """A (count, 1) matrix that takes means, which is several times quicker than `mean`."""
    return np.full((count, 1), 1 / count, np.float32)


def level_free_log(power: Array) -> Array:
    """ln(power) less its mean, for each of (n, ...) windows, so that gain does not matter."""
    flat = power.reshape(len(power), -1)
    average = _averaging(flat.shape[1])
    logs = np.log(flat + (FLOOR * (flat @ average) + 1e-30))
    return (logs - logs @ average).reshape(power.shape)


def spectrogram(front_end: FrontEnd, windows: Array, bins: int = SPECTROGRAM_BINS) -> Array:
    """(n, frames, bins) `level_free_log` of the pooled |weighted STFT|^2 of (n, RATE_HZ) windows.

    The paper's front end has all 512 magnitudes instead, as they are.
    """
    magnitudes = weighted_stft(windows, hop=front_end.hop, weighting=front_end.weighting)
    if not front_end.compact:
        return magnitudes
    power = np.square(magnitudes, out=magnitudes)
    pooled = power.reshape(-1, len(BIN_HZ)) @ pooling(len(BIN_HZ), bins, SPECTROGRAM_KNEE)
    return level_free_log(pooled.reshape(*power.shape[:-1], bins))


def timbre(density: Array) -> Array:
    """(n, TIMBRE_BINS) coarse shape of `Bands.density`, by which a model knows familiar sound."""
    return level_free_log(density @ pooling(density.shape[-1], TIMBRE_BINS, TIMBRE_KNEE))


def spectrum(density: Array) -> Array:
    """(n, SPECTRUM_BINS) finer shape of `Bands.density`: the `level_free_log` of its bands."""
    return level_free_log(density @ pooling(density.shape[-1], SPECTRUM_BINS, SPECTRUM_KNEE))
