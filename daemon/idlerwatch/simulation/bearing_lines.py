"""The faint rhythms of healthy bearings, whose balls never roll quite evenly."""

from collections.abc import Sequence

import numpy as np
from scipy.special import iv

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Part
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import CONTROL_HZ, log_uniform
from idlerwatch.simulation.defects import SLIP

DEPTHS = (0.03, 0.24)
"""The range measured on real healthy bearings: the root of the summed squares of a comb's first
four lines, in a band's amplitude envelope divided by its mean."""
PART_SHARES: dict[Part, float] = {"outer_race": 0.6, "inner_race": 0.3, "rolling_element": 0.1}
"""How often each part gives a bearing its line."""

_SHARPNESS = 3.0
_PULSE_MEAN = float(iv(0, _SHARPNESS))
_PULSE_DEPTH = float(np.linalg.norm(2 * iv([1, 2, 3, 4], _SHARPNESS)))


class BearingLines:
    """One line for each of several rollers, at a depth that is its own and never changes."""

    def __init__(self, designs: Sequence[dict[Part, float]], rng: np.random.Generator) -> None:
        self._rng = rng
        count = len(designs)
        parts = rng.choice(list(PART_SHARES), count, p=list(PART_SHARES.values()))
        usual = PAPER_IDLER.part_orders()
        orders = [(usual | design)[part] for design, part in zip(designs, parts, strict=True)]
        self.orders = orders * (1 - rng.uniform(0, SLIP / 2, count))
        self.depths = np.array([log_uniform(rng, *DEPTHS) for _ in designs])
        self._cycles = rng.random(count)

    def second(self, turns: Array, progress: Array) -> Array:
        """(rollers, CONTROL_HZ) zero-mean pulses, exp(3 cos(phase)) scaled to each one's depth.

        Each roller makes `turns` in this second, of which `progress` are done at each moment.
        """
        cycles = self.orders * turns
        cycles += SLIP * np.sqrt(cycles) * self._rng.standard_normal(len(cycles))
        pulses = cosines(self._cycles, cycles, progress)
        self._cycles = (self._cycles + cycles) % 1
        pulses *= _SHARPNESS
        np.exp(pulses, out=pulses)
        pulses -= _PULSE_MEAN
        pulses *= (self.depths / _PULSE_DEPTH).astype(np.float32)[:, None]
        return pulses


def cosines(start: Array, cycles: Array, progress: Array) -> Array:
    """cos(2 pi (start + cycles x progress)) in float32, with a row for each start and cycles."""
    angles = (2 * np.pi * np.stack([start, cycles], axis=1)).astype(np.float32)
    phases = angles @ np.stack([np.ones_like(progress), progress]).astype(np.float32)
    return np.cos(phases, out=phases)


def draw_resonances(rng: np.random.Generator, count: int) -> Array:
    """Lags for `modulate_resonances` that put the first resonance between 2.8 and 7.4 kHz."""
    return rng.integers(3, 9, count)


def modulate_resonances(sound: Array, lines: Array, lags: Array) -> None:
    """Modulate (rows, RATE_HZ) sound in place by (rows, CONTROL_HZ) lines, where bearings ring.

    The gain at frequency f is 1 + line x sin^2(pi f lag / RATE_HZ), so the rumble is left alone.
    """
    for row, line, lag in zip(sound, lines / 4, lags, strict=True):
        steps = row[lag:] - row[:-lag]
        ringing = steps[:-lag] - steps[lag:]
        ringing *= np.repeat(line, RATE_HZ // CONTROL_HZ)[lag:-lag]
        row[lag:-lag] += ringing
