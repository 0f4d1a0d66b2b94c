"""The rollers of a simulated belt: where each stands, how it turns, and how it sways the noise."""

import numpy as np

from idlerwatch.diagnosis.geometry import Geometry, RollerType
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import log_uniform
from idlerwatch.simulation.bearing_lines import DEPTHS, BearingLines, cosines

FRAME_SPACING_M, MICROPHONE_SPACING_M = 1.5, 6.0
"""Used where a layout gives none."""
ACROSS_M = np.array([1.0, 1.4, 1.8])
"""From the line of microphones to a frame's near wing, centre and far wing roller."""
EARSHOT_M = 9.0
"""Frames stand this far beyond the last microphone. Each further one would add under 1%."""
WEAR = 0.01
"""A worn shell's turn rate differs from its type's by up to this fraction."""


class Frames:
    """Frames of three rollers, at multiples of the spacing. Arrays have one entry per roller."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self._rng = rng
        self.microphones_m = np.array([
            EARSHOT_M + MICROPHONE_SPACING_M * index if each.position_m is None else each.position_m
            for index, each in enumerate(layout.microphones)
        ])  # fmt: skip
        self.spacing_m = spacing_m = layout.frame_spacing_m or FRAME_SPACING_M
        reach = int(np.ceil(EARSHOT_M / spacing_m))
        nearest = np.round(self.microphones_m / spacing_m).astype(int)
        numbers = np.unique(nearest[:, None] + np.arange(-reach, reach + 1))
        self.frames_m = spacing_m * numbers[numbers >= 0]
        self._measure()

        frames = [_frame_of(microphone.geometry) for microphone in layout.microphones]
        self.types = [
            frames[microphone][index % len(ACROSS_M)]
            for index, microphone in enumerate(self.distances_m.argmin(axis=0))
        ]
        count = len(self.types)
        wear = rng.uniform(1 - WEAR, 1 + WEAR, count)
        self.turn_hz = wear * [roller.turn_hz for roller in self.types]
        """At the configured speed."""
        self._turns = rng.random(count)
        self._lines = BearingLines([next(iter(each.designs), {}) for each in self.types], rng)

        harmonics = np.array([[1], [0.4], [0.2]]) * rng.uniform(0.5, 1, (3, count))
        first, second, third = harmonics * rng.uniform(0.05, 0.3, count)
        # With c = cos x: cos 2x = 2 c^2 - 1, and cos 3x = 4 c^3 - 3 c.
        self._sway_powers = np.array([-second, first - 3 * third, 2 * second, 4 * third], "f")

    def _measure(self) -> None:
        self.along_m = np.repeat(self.frames_m, len(ACROSS_M))
        across_m = np.tile(ACROSS_M, len(self.frames_m))
        self.distances_m = np.hypot(self.microphones_m[:, None] - self.along_m, across_m)
        """(microphones, rollers)"""
        self._nearness = (self.distances_m**-2).astype(np.float32)
        # Every roller makes an equal part of the belt's noise, and sways only its own part.
        self._shares = self._nearness / self._nearness.sum(axis=1, keepdims=True)

    def carry_to(self, position_m: float) -> None:
        """Move a lone microphone. Frames that it leaves behind stand in for new ones ahead."""
        self.microphones_m = np.array([position_m])
        length_m = self.spacing_m * len(self.frames_m)
        laps = np.round((position_m - self.frames_m) / length_m)
        self.frames_m = self.frames_m + length_m * laps
        for roller in np.flatnonzero(np.repeat(laps, len(ACROSS_M))):
            self._lines.depths[roller] = log_uniform(self._rng, *DEPTHS)
        self._measure()

    def find(self, position_m: float, roller: str | None, far_side: bool) -> int:
        """The index of a roller of this type, in the frame nearest to a position."""
        frame_m = self.frames_m[np.abs(self.frames_m - position_m).argmin()]
        if abs(frame_m - position_m) > EARSHOT_M / 2:
            raise ValueError(f"no microphone is within earshot of {position_m} m")
        in_frame = np.flatnonzero(self.along_m == frame_m)
        matches = [index for index in in_frame if roller in (None, self.types[index].name)]
        if not matches:
            raise ValueError(f"the frame at {frame_m} m has no {roller} roller")
        return int(matches[-1 if far_side else 0])

    def turn(self, speed: float, progress: Array) -> tuple[Array, Array]:
        """One second at a mean speed: the sway's gain and the bearings' lines at each microphone.

        Both are (microphones, CONTROL_HZ). They arrive without delay, being slow beside it.
        """
        turns = speed * self.turn_hz
        cosine = cosines(self._turns, turns, progress)
        self._turns = (self._turns + turns) % 1
        constant, linear, square, cube = self._sway_powers[:, None, :] * self._shares
        power = cosine * cosine
        sway = 1 + constant.sum(axis=1, keepdims=True) + linear @ cosine + square @ power
        power *= cosine
        sway += cube @ power
        return sway, self._nearness @ self._lines.second(turns, progress)


def _frame_of(geometry: Geometry) -> list[RollerType]:
    """Near wing, centre and far wing. Of two types, the second is the centre unless names say."""
    types = geometry.roller_types()
    if not types:
        raise ValueError("a simulated belt needs a speed")
    if len(types) == 2:
        wing, centre = sorted(types, key=lambda each: (each.name or "").lower().startswith("cent"))
        return [wing, centre, wing]
    return (3 * types)[:3]
