"""The A and C frequency weightings of IEC 61672-1."""

from typing import Literal

import numpy as np

from idlerwatch.dsp.types import Array

Weighting = Literal["A", "C", "none"]

F1_HZ, F2_HZ, F3_HZ, F4_HZ = 20.6, 107.7, 737.9, 12_194.0
"""The poles of the standard's curves."""
A1000_DB, C1000_DB = -2.000, -0.062
"""Each curve's gain at 1 kHz, before it is scaled to 0 dB there."""


def weighting_gain(frequency_hz: Array, weighting: Weighting) -> Array:
    """The amplitude gain at each frequency, 1 at 1 kHz (equations 2 and 3 of the DSA paper).

    The paper prints f^4 in the numerator of equation 3; the standard's table needs f^2.
    """
    f2 = np.square(frequency_hz, dtype=np.float64)
    if weighting == "none":
        return np.ones_like(f2)
    c_curve = F4_HZ**2 * f2 / ((f2 + F1_HZ**2) * (f2 + F4_HZ**2))
    if weighting == "C":
        return c_curve * 10 ** (-C1000_DB / 20)
    return c_curve * f2 / np.sqrt((f2 + F2_HZ**2) * (f2 + F3_HZ**2)) * 10 ** (-A1000_DB / 20)
