"""Envelopes in which knocks show, and their resampling from time into belt travel."""

import numpy as np

from idlerwatch.dsp.bands import (
    BAND_CENTRES_HZ,
    BAND_COUNT,
    DENSITY_BINS,
    DENSITY_STEP_HZ,
    FRAME_RATE_HZ,
)
from idlerwatch.dsp.types import Array

NARROW_GROUPS = [*((band, band + 1) for band in range(13)), (13, 16), (16, BAND_COUNT)]
"""Ranges of `split_bands`' bands. A knock that rings shows best in one of these."""
WIDE_GROUPS = [(1, 8), (0, 15)]
"""A sharp knock shows best across many bands."""
GROUPS = NARROW_GROUPS + WIDE_GROUPS
NARROW = slice(0, len(NARROW_GROUPS))

KNEE = 8.0
"""Power counts in full up to this multiple of the usual, and by its logarithm above. A rock or a
splice then weighs little more than one knock of a bearing."""
CEILING = 40.0
"""Power above this multiple of the usual is cut off, so that an envelope fits in bytes."""
ENVELOPE_STEP = float(KNEE * np.log1p(CEILING / KNEE) / 255)
"""One step of a stored envelope, in units of the usual power."""
EMPTY = 1e-3
"""Whitened power under this is an empty band, or a second that holds nothing but a bang."""
MEDIAN_EVERY = 7
"""The usual power is the median of every so many frames, which is close enough and cheaper."""

BURST_BLOCKS_PER_S = 4
"""A rock and its echoes fill about one block."""
USUAL_BLOCK_QUANTILE, BURST = 0.6, 1.25
"""A block is a burst if its energy is over this multiple of this quantile of all blocks. Steady
sound seldom passes that, and bangs in a third of the blocks do not move it."""

_INSIDE = np.array([[low <= band < high for band in range(BAND_COUNT)] for low, high in GROUPS])
GROUP_WEIGHTS = (_INSIDE / _INSIDE.sum(axis=1, keepdims=True)).astype(np.float32)
"""(groups, bands) the share of each band in each group."""
_DENSITY_HZ = DENSITY_STEP_HZ * (np.arange(DENSITY_BINS) + 0.5)
_OFFSETS = np.clip((_DENSITY_HZ[:, None] - BAND_CENTRES_HZ) / FRAME_RATE_HZ, -0.5, 0.5)
_DENSITY_TO_GROUPS = (np.cos(np.pi * _OFFSETS) ** 2 @ _INSIDE.T).astype(np.float32)


def group_power(density: Array) -> Array:
    """(..., groups) mean squares: (..., bins) `Bands.density` times each band's gain^2."""
    return density @ _DENSITY_TO_GROUPS + np.float32(1e-20)


def knock_envelopes(power: Array, rate_hz: int) -> Array:
    """(..., groups, rate_hz) int8 envelopes of one second of (..., bands, frames) `Bands.power`.

    Each is KNEE ln(1 + p / KNEE) less its mean, in `ENVELOPE_STEP`s, where p is the group's
    power over its median. So a small modulation of the power keeps its size.
    """
    if rate_hz < FRAME_RATE_HZ:
        power = power[..., ::2] + power[..., 1::2]
    pooled = GROUP_WEIGHTS @ power
    sample = np.sort(pooled[..., ::MEDIAN_EVERY])
    usual = sample[..., sample.shape[-1] // 2, None]
    pooled *= 1 / (KNEE * (usual + EMPTY))
    pooled += 1
    envelopes = np.log(pooled.clip(1, 1 + CEILING / KNEE, out=pooled), out=pooled)
    envelopes -= np.einsum("...i->...", envelopes)[..., None] / rate_hz
    envelopes *= np.float32(KNEE / ENVELOPE_STEP)
    return np.rint(envelopes, out=envelopes).clip(-127, 127, out=envelopes).astype(np.int8)


def hush_bursts(envelopes: Array, rate_hz: int) -> Array:
    """(rows, frames) envelopes, with each block scaled in place by min(1, usual / its energy).

    A few bangs that happen to lie whole periods apart would otherwise make a rhythm. Blank
    seconds stay blank, and do not count towards what is usual.
    """
    blocks = envelopes.reshape(len(envelopes), -1, rate_hz // BURST_BLOCKS_PER_S)
    energy = np.vecdot(blocks, blocks)
    heard = np.sort(energy[:, energy.any(axis=0)])
    if not heard.size:
        return envelopes
    usual = BURST * heard[:, int(USUAL_BLOCK_QUANTILE * heard.shape[1]), None]
    blocks *= np.minimum(usual / (energy + np.float32(1e-3)), 1)[..., None]
    return envelopes


def frames_by_travel(speeds: Array, rate_hz: int, most_s: float) -> Array:
    """(steps,) the fractional frames at which the belt had moved in equal steps, up to now.

    `speeds` is (seconds,): each mean speed over the configured one. Travel is their integral. A
    step is the travel of one frame at the configured speed, and `most_s` seconds' steps are kept.
    """
    fine = 8  # steps a second at which the speed is taken to be constant
    times_s = np.arange(fine * len(speeds) + 1) / fine
    middles_s = times_s[1:] - 0.5 / fine
    fine_speeds = np.interp(middles_s, np.arange(len(speeds)) + 0.5, speeds)
    travel_s = np.append(0, np.cumsum(fine_speeds) / fine)
    count = int(min(travel_s[-1], most_s) * rate_hz)
    wanted_s = travel_s[-1] - np.arange(count, 0, -1) / rate_hz
    return np.interp(wanted_s, travel_s, times_s * rate_hz)


def sample_at(envelopes: Array, frames: Array) -> Array:
    """(rows, len(frames)) linear interpolation of (rows, all frames) envelopes."""
    whole = np.minimum(frames.astype(np.intp), envelopes.shape[-1] - 2)
    # Nothing wraps, but that mode is the fastest.
    before = envelopes.take(whole, axis=-1, mode="wrap")
    after = envelopes.take(whole + 1, axis=-1, mode="wrap")
    after -= before
    after *= (frames - whole).astype(np.float32)
    after += before
    return after
