"""What a recorder hears when it is carried along a belt, 1 m from the near wing rollers."""

from dataclasses import dataclass

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.diagnosis.placing import SOUND_M_S
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import CONTROL_HZ, CONTROL_TIMES_S, Impacts, modulate, ringing
from idlerwatch.simulation.belt import (
    FaultSource,
    SimulatedBelt,
    SimulatedFault,
    fault_sound,
)
from idlerwatch.simulation.frames import ACROSS_M, EARSHOT_M, FRAME_SPACING_M

STRIDE_M = 0.65
STEP_SIZE = 0.15
"""A footfall's amplitude, where 1 has the energy of one second of the belt."""
LOUDNESS_SWING_DB, LOUDNESS_OVER_M = 2.0, (15, 60)
"""The belt grows louder and quieter along its length, as its covers and supports change."""
PASSING_REACH_M = 40.0
"""A fault has lost 32 dB here."""


@dataclass
class _Passing:
    fault: SimulatedFault
    across_m: float
    source: FaultSource
    last_second: Array


class SimulatedWalk:
    """An endless walk from 0 m at an even pace, past rollers that are healthy unless `fail`ed."""

    def __init__(self, geometry: Geometry, seed: int, pace_m_s: float = 0.8) -> None:
        layout = Layout("", (Microphone("", geometry, EARSHOT_M),), FRAME_SPACING_M)
        self.belt = SimulatedBelt(layout, seed)
        self._rng = rng = np.random.default_rng([seed, 4])
        self._pace_m_s, self.position_m = pace_m_s, 0.0
        self._loudness_over_m = rng.uniform(*LOUDNESS_OVER_M)
        self._footfall = ringing(rng, [*rng.uniform(200, 6000, 12)], 0.01, 1, 0.3)
        self._steps, self._next_step_m = Impacts(), 0.0
        self._passing: list[_Passing] = []

    def fail(
        self, label: str | Array, position_m: float, roller: str | None = None, level_db: float = 0
    ) -> SimulatedFault:
        """As `SimulatedBelt.fail`, at any frame ahead."""
        frames, rng = self.belt.frames, self._rng
        index = frames.find(rng.choice(frames.frames_m), roller, far_side=rng.random() < 0.5)
        kind = frames.types[index]
        frame_m = FRAME_SPACING_M * round(position_m / FRAME_SPACING_M)
        fault = SimulatedFault(frame_m, kind.name, level_db, float(frames.turn_hz[index]))
        at_1_m = FaultSource(
            fault_sound(label, kind, rng), np.ones(1), self.belt.site.reverb_s, rng
        )
        across_m = ACROSS_M[index % len(ACROSS_M)]
        self._passing.append(_Passing(fault, across_m, at_1_m, np.zeros(RATE_HZ, np.float32)))
        return fault

    def second(self, load: float = 0.0) -> Array:
        """The next second, as (RATE_HZ,) float32."""
        path_m = self.position_m + self._pace_m_s * CONTROL_TIMES_S
        self.belt.frames.carry_to(float(path_m.mean()))
        loudness_db = LOUDNESS_SWING_DB * np.sin(2 * np.pi * path_m / self._loudness_over_m)
        sound = modulate(self.belt.second(load=load)[0], 10 ** (loudness_db / 20))
        others = self._footsteps()
        for each in self._passing:
            if abs(each.fault.position_m - self.position_m) < PASSING_REACH_M:
                others += self._heard(each, path_m)
        self.position_m += self._pace_m_s
        return np.clip(sound + np.float32(self.belt.background_rms) * others, -1, 1)

    def _footsteps(self) -> Array:
        while (ahead_m := self._next_step_m - self.position_m) < self._pace_m_s:
            size = STEP_SIZE * np.sqrt(RATE_HZ) * self._rng.uniform(0.5, 1.5, 1)
            self._steps.strike(self._footfall, np.array([ahead_m / self._pace_m_s]), size)
            self._next_step_m += STRIDE_M * self._rng.uniform(0.95, 1.05)
        return self._steps.second()

    def _heard(self, passing: _Passing, path_m: Array) -> Array:
        """1/r weaker and r/c later, which shifts its rhythm a little as the recorder goes by."""
        fault, at_1_m = passing.fault, np.zeros((1, RATE_HZ), np.float32)
        turn_hz = self.belt.true_speed * fault.turn_hz
        passing.source.add(at_1_m, 10 ** (fault.level_db / 20), turn_hz, CONTROL_TIMES_S)
        both, passing.last_second = np.append(passing.last_second, at_1_m), at_1_m[0]
        distances_m = np.hypot(path_m - fault.position_m, passing.across_m)
        delays = np.repeat((distances_m / SOUND_M_S * RATE_HZ).astype(int), RATE_HZ // CONTROL_HZ)
        return modulate(both[np.arange(RATE_HZ, 2 * RATE_HZ) - delays], 1 / distances_m)
