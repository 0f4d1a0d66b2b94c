"""Overlapping frames of an array."""

from numpy.lib.stride_tricks import as_strided

from idlerwatch.dsp.types import Array


def frames_of(signal: Array, size: int, hop: int) -> Array:
    """A read-only (..., frames, size) view of (..., samples), with frame i from sample i * hop.

    It is `sliding_window_view(signal, size, -1)[..., ::hop, :]`, at half the cost of a call.
    """
    *lead, samples = signal.shape
    *lead_strides, stride = signal.strides
    shape = *lead, max((samples - size) // hop + 1, 0), size
    return as_strided(signal, shape, (*lead_strides, hop * stride, stride), writeable=False)
