"""What lies between a machine and the samples: the path, the microphone, and perhaps a codec."""

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import log_uniform

STEP_HZ = 10
GAIN_HZ = np.arange(0, RATE_HZ // 2 + 1, STEP_HZ).clip(20)
"""Where a filter's gains are given."""
BANDWIDTHS_HZ = (3700, 5800, 7600, 10_000, 11_000, 15_000, 16_000, 19_000)
"""Of usual sample rates and codecs."""
CODEC_FRAME, CODEC_BAND = 1050, 15
"""Samples in a frame, about as many as AAC's 1024, and coefficients that share a rounding step."""

_OCTAVES = np.log2(GAIN_HZ.clip(40))


def mix(sound: Array, other: Array, level_db: float) -> Array:
    """`sound` with `other` laid over it, at `level_db` over its power."""
    return sound + other * np.float32(10 ** (level_db / 20) * sound.std() / (other.std() + 1e-12))


def uneven(rng: np.random.Generator, spread_db: float) -> Array:
    """Random gains at `GAIN_HZ`, with about one bend per octave."""
    knots = np.linspace(_OCTAVES[0], _OCTAVES[-1], rng.integers(3, 12))
    return 10 ** (np.interp(_OCTAVES, knots, rng.normal(0, spread_db, len(knots))) / 20)


def any_colour(rng: np.random.Generator) -> Array:
    """The gains that make white noise sound like some machine, through some sensor."""
    slope = rng.choice([0, 0.5, 1, rng.uniform(-0.3, 1.4)])
    gains = GAIN_HZ ** -float(slope) * uneven(rng, rng.choice([0, 3, 6, 10]))
    for _ in range(rng.integers(5)):
        octaves = (_OCTAVES - rng.uniform(7, 14)) / log_uniform(rng, 0.02, 0.7)
        gains *= 1 + rng.uniform(-0.8, 4) * np.exp(-0.5 * octaves**2)
    return gains


def spread(gains: Array, bins: int) -> Array:
    """Gains at `GAIN_HZ`, for each of `bins` frequencies up to half the sample rate."""
    return np.repeat(gains.astype(np.float32), (bins - 1) // (len(gains) - 1))[:bins]


def filtered(sound: Array, gains: Array) -> Array:
    """Whole seconds of sound through a filter with these gains at `GAIN_HZ`."""
    spectrum = scipy.fft.rfft(sound)
    return scipy.fft.irfft(spectrum * spread(gains, len(spectrum)), overwrite_x=True)


def coded(sound: Array, rng: np.random.Generator) -> Array:
    """Imitates a phone's codec: each frame is rounded band by band, which smears knocks."""
    frames = scipy.fft.dct(sound.reshape(-1, CODEC_FRAME), norm="ortho")
    bands = frames.reshape(len(frames), -1, CODEC_BAND)
    step = np.sqrt(np.vecdot(bands, bands) / CODEC_BAND)[..., None] * log_uniform(rng, 0.3, 2)
    rounded = np.rint(bands / (step + 1e-20)) * step
    return scipy.fft.idct(rounded.reshape(frames.shape), norm="ortho").ravel()


def recorded(sound: Array, gains: Array, rng: np.random.Generator) -> Array:
    """`sound` through `gains` and then through any recorder, good or bad."""
    if rng.random() < 0.15:
        sound = coded(sound, rng)
    if rng.random() < 0.45:
        stop_band = 10 ** rng.uniform(-5, -2)
        gains = gains * (stop_band + 1 / (1 + (GAIN_HZ / rng.choice(BANDWIDTHS_HZ)) ** 40))
    if rng.random() < 0.3:
        gains = gains / (1 + (log_uniform(rng, 50, 800) / GAIN_HZ) ** 2)
    sound = filtered(sound, gains)
    sound /= sound.std()
    if rng.random() < 0.05:
        limit = rng.uniform(1.5, 5)
        sound = sound.clip(-limit, limit)
    if rng.random() < 0.5:
        step = np.float32(10 ** rng.uniform(-3.7, -2))  # the converter's, as a share of the level
        sound = np.rint(sound / step) * step
    return sound
