"""Third-octave levels."""

import numpy as np

from idlerwatch.dsp.bands import DENSITY_STEP_HZ
from idlerwatch.dsp.types import Array

_EDGES = np.rint(np.geomspace(120, 15_000, 23) / DENSITY_STEP_HZ).astype(int)
"""In bins of `Bands.density`. Above 15 kHz, recorders and codecs differ more than idlers."""
LEVEL_COUNT = len(_EDGES) - 1
EDGES_HZ = _EDGES * DENSITY_STEP_HZ
BELT_BANDS = slice(0, int(np.searchsorted(EDGES_HZ, 800)))
"""Belt and load fill these."""
FAULT_BANDS = slice(BELT_BANDS.stop, LEVEL_COUNT)
"""A fault's sound stands out here."""
BRIGHT_BANDS = slice(int(np.searchsorted(EDGES_HZ, 2800)), LEVEL_COUNT)
"""The first to go when a microphone is muffled."""
RANGE_DB = 75
"""A band further below the loudest is empty, and its changes mean nothing."""

_BELT_MEAN = (np.arange(LEVEL_COUNT) < BELT_BANDS.stop) / BELT_BANDS.stop


def band_levels_db(density: Array) -> Array:
    """(..., LEVEL_COUNT) 10 log10 of the power between `EDGES_HZ`, from `Bands.density`."""
    levels = 10 * np.log10(np.add.reduceat(density, _EDGES, axis=-1)[..., :-1] + 1e-20)
    return np.maximum(levels, levels.max(axis=-1, keepdims=True) - RANGE_DB)


def total_db(levels_db: Array) -> Array:
    """10 log10 of the sum of 10^(level / 10), over the bands on the last axis."""
    return 10 * np.log10((10 ** (levels_db / 10)).sum(axis=-1))


def belt_mean_db(levels_db: Array) -> Array:
    """(...,) the mean of (..., LEVEL_COUNT) levels or changes of level over `BELT_BANDS`."""
    return levels_db.dot(_BELT_MEAN)
