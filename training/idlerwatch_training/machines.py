"""Any bearing in any machine: the wide simulation that lets the starter carry over to real ones.

Only the kinematics are the same from one machine to the next. Sound is made white, and
`channels.any_colour` gives it a timbre that says nothing about the fault.
"""

from dataclasses import dataclass

import numpy as np

from idlerwatch.diagnosis.catalogue import CATALOGUE
from idlerwatch.diagnosis.geometry import MAX_FAULT_HZ, Bearing, Geometry, Part, Roller, WithBearing
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import log_uniform, modulate
from idlerwatch_training.channels import mix
from idlerwatch_training.foreign import (
    CLIP_S,
    TIMES_S,
    blows,
    cycles,
    drops,
    pulses,
    resonant,
    white,
    whole_cycles_s,
)

TURN_HZ = (2.5, 33)
"""From a slow belt's large roller to a motor."""
USUAL_SPEED_ERROR, WORST_SPEED_ERROR = 0.015, 0.065
"""How far a stated speed is from the true one: a standard deviation, and the limit."""
HEALTHY_DEPTHS = (0.03, 0.27)
"""Of the lines that real healthy bearings show, and a little more."""
KNOCK_DB = (-11, 20)
"""Over the white background."""
ROLLER_MM = 100
"""Any diameter will do, since only the turn rate is heard."""


def any_bearing(rng: np.random.Generator) -> Bearing:
    if rng.random() < 0.5:
        catalogued = WithBearing.model_validate({"bearing": rng.choice(sorted(CATALOGUE))})
        assert catalogued.bearing
        return catalogued.bearing
    balls, pitch_mm = int(rng.integers(7, 16)), log_uniform(rng, 25, 100)
    ball_mm = pitch_mm * rng.uniform(1.5, 2.1) / balls
    return Bearing(balls=balls, ball_diameter_mm=ball_mm, pitch_diameter_mm=pitch_mm)


@dataclass(frozen=True)
class Machine:
    bearing: Bearing
    turn_hz: float
    outer_ring_turns: bool

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Machine":
        bearing = any_bearing(rng)
        fastest_hz = min(TURN_HZ[1], 0.7 * MAX_FAULT_HZ / max(bearing.orders().values()))
        turn_hz = log_uniform(rng, TURN_HZ[0], fastest_hz)
        return cls(bearing, turn_hz, rng.random() < (0.65 if turn_hz < 12 else 0.3))

    def orders(self) -> dict[Part, float]:
        orders = self.bearing.orders()
        return orders if self.outer_ring_turns else orders | {"cage": 1 - orders["cage"]}

    def described(self, speed_error: float, rng: np.random.Generator) -> Geometry:
        """As a user would describe it, at times among other types of roller."""
        own = {"bearing": self.bearing} if self.outer_ring_turns else {"orders": self.orders()}
        rollers: list[dict] = [{"name": "own", "diameter_mm": ROLLER_MM, **own}]
        if self.outer_ring_turns and self.turn_hz < 15:
            other_types = rng.choice(3, p=[0.65, 0.3, 0.05])
            for name in ("a", "b")[:other_types]:
                diameter_mm = ROLLER_MM * rng.uniform(0.75, 1.35)
                rollers.append({"name": name, "diameter_mm": diameter_mm, "bearing": "6308"})
        speed_m_s = np.pi * ROLLER_MM / 1000 * self.turn_hz * np.exp(speed_error)
        # Unchecked, since a speed that is far off may be one that a user could not configure.
        checked = tuple(map(Roller.model_validate, rollers))
        return Geometry.model_construct(belt_speed_m_s=speed_m_s, rollers=checked)


def speed_error(rng: np.random.Generator) -> float:
    """ln(stated speed / true speed)."""
    if rng.random() < 0.3:
        return rng.uniform(-WORST_SPEED_ERROR, WORST_SPEED_ERROR)
    return rng.normal(0, USUAL_SPEED_ERROR)


class MachineSound:
    """One clip of a machine, whose speed is never quite steady."""

    def __init__(self, machine: Machine, rng: np.random.Generator) -> None:
        self._machine, self._rng = machine, rng
        self._turns = cycles(rng, machine.turn_hz, log_uniform(rng, 1e-4, 6e-3))
        slip = rng.uniform(-0.008, 0.012)  # the cage lags, or the design is another maker's
        turning = "outer_race" if machine.outer_ring_turns else "inner_race"
        self._orders: dict[str, float] = {
            part: order * (1 + 0.6 * slip if part == turning else 1 - slip)
            for part, order in machine.orders().items()
        }
        self._orders["eccentric"] = 1
        self._loaded_by = {turning: 1.0, "rolling_element": self._orders["cage"]}
        """The rate at which each part that moves passes through the load zone."""

    def _swell(self, order: float, depth: float, sharpness: float) -> Array:
        """Zero-mean pulses at an order, whose first four lines have this modulation depth."""
        one_cycle = np.fft.rfft(pulses(np.arange(128) / 128, sharpness), norm="forward")
        swell = pulses(order * self._turns + self._rng.random(), sharpness) - one_cycle[0].real
        return swell * depth / np.linalg.norm(2 * one_cycle[1:5])

    def healthy(self) -> Array:
        """Noise that sways with the shaft, the balls and other rollers, and stray blows."""
        rng, gain = self._rng, np.ones_like(TIMES_S)
        parts = [self._orders[part] for part in self._machine.orders()]
        for chance, order, depths in (
            (0.8, 1, (0.03, 0.35)),
            (0.4, int(rng.integers(2, 13)), (0.02, 0.2)),
            (0.4, rng.uniform(0.7, 1.4), (0.02, 0.25)),
            (0.2, log_uniform(rng, 0.3, 20), (0.02, 0.3)),
            (0.6, rng.choice(parts, p=[0.55, 0.25, 0.1, 0.1]), HEALTHY_DEPTHS),
            (0.3, rng.choice(parts), (0.02, 0.1)),
        ):
            if rng.random() < chance:
                gain += self._swell(order, log_uniform(rng, *depths), log_uniform(rng, 0.2, 12))
        sound = modulate(white(rng), gain)
        return mix(sound, drops(rng), rng.uniform(-20, 3)) if rng.random() < 0.25 else sound

    def knocks(self, part: str, pit_mm: float) -> Array:
        """A damaged part's sound alone."""
        rng, order = self._rng, self._orders[part]
        if part == "rolling_element" and rng.random() < 0.25:
            return self._tumbling_ball()
        times_s = whole_cycles_s(order * self._turns + rng.random())
        period_s = 1 / (order * self._machine.turn_hz)
        if part != "eccentric":
            times_s += period_s * np.cumsum(rng.normal(0, rng.uniform(0, 0.015), len(times_s)))
            times_s += period_s * rng.normal(0, log_uniform(rng, 0.002, 0.04), len(times_s))
        sizes = rng.lognormal(0, rng.uniform(0.05, 0.7), len(times_s))
        turns = np.interp(times_s, TIMES_S, self._turns)
        if part in self._loaded_by:
            zones = 2 if rng.random() < 0.25 else 1  # a pinched or misaligned ring has two
            passes = zones * self._loaded_by[part] * turns + rng.random()
            load = pulses(passes, log_uniform(rng, 0.4, 12 / zones))
            sizes *= load + log_uniform(rng, 0.005, 0.25)
        if rng.random() < 0.45:  # an unbalanced shaft loads even a part that stands still
            sizes *= pulses(rng.choice([1, 1, 1, 2]) * turns, log_uniform(rng, 0.05, 1.2))
        if part == "rolling_element":  # a pit strikes the two races by turns
            sizes[::2] *= rng.uniform(0.4, 1)
        elif part.endswith("race") and rng.random() < 0.4:  # no two balls are alike
            sizes *= np.resize(rng.lognormal(0, 0.3, self._machine.bearing.balls), len(sizes))
        if pit_mm and rng.random() < 0.75:
            ball_mm_per_s = np.pi * self._machine.bearing.pitch_diameter_mm / 2
            times_s = np.append(times_s, times_s + pit_mm / ball_mm_per_s / self._machine.turn_hz)
            sizes = np.append(sizes * rng.uniform(0.1, 1), sizes)
        decay_s = min(log_uniform(rng, 2e-4, 5e-3), 0.3 * period_s)
        echo = log_uniform(rng, 0.02, 1.5) if rng.random() < 0.6 else 0
        return blows(times_s, sizes, resonant(rng, decay_s, echo))

    def _tumbling_ball(self) -> Array:
        """A pit that meets the races only at random, and is heard as it passes the load."""
        rng = self._rng
        count = int(CLIP_S * self._machine.turn_hz * log_uniform(rng, 3, 40))
        times_s = rng.uniform(0, CLIP_S, count)
        passes = self._orders["cage"] * np.interp(times_s, TIMES_S, self._turns)
        sizes = rng.laplace(size=count) * pulses(passes, log_uniform(rng, 0.5, 6))
        return blows(times_s, sizes, resonant(rng, log_uniform(rng, 2e-4, 3e-3)))

    def damaged(self, part: str, pit_mm: float) -> Array:
        rng, sound = self._rng, self.healthy()
        if rng.random() < 0.25:  # damage makes the whole bearing rough where it is loaded
            rough = pulses(self._turns + rng.random(), log_uniform(rng, 0.3, 8))
            sound = modulate(sound, 1 + log_uniform(rng, 0.3, 3) * rough)
        return mix(sound, self.knocks(part, pit_mm), rng.uniform(*KNOCK_DB))
