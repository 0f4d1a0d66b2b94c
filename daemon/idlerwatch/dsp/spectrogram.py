"""The weighted short-time Fourier transform that the classifier looks at."""

from functools import cache

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.dsp.framing import frames_of
from idlerwatch.dsp.types import Array
from idlerwatch.dsp.weighting import Weighting, weighting_gain

FRAME, PAPER_HOP = 1024, 124
"""In samples. The paper's frames overlap by 900."""
BIN_HZ = np.arange(1, FRAME // 2 + 1) * RATE_HZ / FRAME
"""Without the bin at 0 Hz there are 512, which the paper's 31 bands cover exactly."""

_CACHED_FRAMES = 48
"""Larger temporaries leave the processor's cache, and the allocator maps each afresh."""
_HANN = np.hanning(FRAME + 1)[:-1].astype(np.float32)


@cache
def _gains(weighting: Weighting) -> Array:
    return weighting_gain(BIN_HZ, weighting).astype(np.float32)


def weighted_stft(windows: Array, *, hop: int, weighting: Weighting) -> Array:
    """(..., frames, 512) magnitudes of (..., samples) sound, times the weighting's gain.

    That is gain(f) |FT(hann * frame)|, equation 1 of the DSA paper. A test holds it equal to
    SciPy's STFT, which takes several times as long.
    """
    frames = frames_of(windows, FRAME, hop)
    magnitudes = np.empty((*frames.shape[:-1], len(BIN_HZ)), np.float32)
    for start in range(0, frames.shape[-2], _CACHED_FRAMES):
        some = np.s_[..., start : start + _CACHED_FRAMES, :]
        np.abs(scipy.fft.rfft(frames[some] * _HANN)[..., 1:], out=magnitudes[some])
    magnitudes *= _gains(weighting)
    return magnitudes
