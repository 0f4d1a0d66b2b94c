"""The sound of each of the 17 faults, alone and at unit power."""

from dataclasses import dataclass

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import (
    CONTROL_TIMES_S,
    Impacts,
    Noise,
    hump,
    log_uniform,
    modulate,
    ringing,
    unit_power,
)

SLIP = 0.01
"""Balls skid, so the time between knocks varies by this fraction."""
STRUCTURE_MODES_HZ = ((1300, 2600), (2900, 5200), (5600, 9500))
"""A roller has one resonance in each range: shell, end cap and bearing ring."""


@dataclass(frozen=True)
class Mechanism:
    """How a fault makes sound. Knocks, crackle and rubbing are shares of its power."""

    level_db: float
    """Its usual power over the steady background's, 20 cm from the roller."""
    part: str | None = None
    knocks: float = 0
    pit_mm: float = 0
    """A ball knocks on entering a pit and again on leaving it."""
    pitch: float = 1
    """Scales the resonances: soft or heavy contact excites lower ones."""
    crackle: float = 0
    crackle_per_turn: float = 0
    rubbing: float = 0
    rubbing_hz: float = 3000
    rubbing_octaves: float = 1
    rubbing_swing: float = 0
    """How deeply rubbing rises and falls once per turn."""


MECHANISMS: dict[str, Mechanism] = {
    **{
        f"A{size}{index}": Mechanism(-18 + 4 * size, part, knocks=1, pit_mm=size)
        for size in (1, 2, 3)
        for index, part in enumerate(("inner_race", "outer_race", "rolling_element"), 1)
    },
    "B1": Mechanism(-8, pitch=0.7, crackle=0.6, crackle_per_turn=25, rubbing=0.4, rubbing_hz=1800),
    "B2": Mechanism(-8, rubbing=1, rubbing_hz=5500, rubbing_octaves=0.45, rubbing_swing=0.45),
    "B3": Mechanism(
        -5, "eccentric", knocks=0.6, pitch=0.5, rubbing=0.4, rubbing_hz=700, rubbing_swing=1
    ),
    "C1": Mechanism(-7, "cage", knocks=0.8, crackle=0.2, crackle_per_turn=2),
    "C2": Mechanism(-7, pitch=1.4, crackle=0.9, crackle_per_turn=7, rubbing=0.1, rubbing_hz=8000),
    "C3": Mechanism(-2, "outer_race", knocks=0.7, pit_mm=5, rubbing=0.3, rubbing_swing=0.6),
    "D1": Mechanism(-4, rubbing=1, rubbing_hz=3500, rubbing_octaves=1.3),
    "D2": Mechanism(
        -1, pitch=0.4, crackle=0.3, crackle_per_turn=4, rubbing=0.7, rubbing_hz=2200,
        rubbing_octaves=0.6,
    ),
}  # fmt: skip


class Defect:
    """One faulty roller's own sound. `label` is a key of `MECHANISMS`, or a mechanism itself."""

    def __init__(
        self,
        label: str | Mechanism,
        geometry: Geometry,
        rng: np.random.Generator,
        *,
        echo: float = 0.1,
        reverb_s: float = 0.3,
    ) -> None:
        self._rng = rng
        self._how = how = MECHANISMS[label] if isinstance(label, str) else label
        parts = PAPER_IDLER.part_orders() | geometry.part_orders()
        orders = {"eccentric": 1.0} | {str(part): order for part, order in parts.items()}
        self._order = orders[how.part] if how.part else 0.0
        self._slip = 0.0 if how.part == "eccentric" else SLIP
        self._order *= 1 - rng.uniform(0, self._slip / 2)  # skidding only ever loses ground
        # In an idler the outer ring turns, so its defect passes through the load zone, as does a
        # ball. The inner ring's stays where it is.
        load_orders = {"outer_race": 1.0, "rolling_element": orders["cage"]}
        self._load_order = load_orders.get(how.part or "", 0.0)
        self._load_depth = rng.uniform(0.4, 0.9) if self._load_order else 0.0
        bearing = geometry.bearing or PAPER_IDLER.bearing
        assert bearing
        self._pit_turns = (
            how.pit_mm * rng.uniform(0.93, 1.07) * 2 / np.pi / bearing.pitch_diameter_mm
        )
        self._entry = rng.uniform(0.5, 0.8) if how.pit_mm else 0.0

        modes_hz = [how.pitch * log_uniform(rng, *span) for span in STRUCTURE_MODES_HZ]
        self._response = ringing(rng, modes_hz, log_uniform(rng, 0.0006, 0.002), echo, reverb_s)
        rubbing_hz = how.rubbing_hz * log_uniform(rng, 0.8, 1.25)
        self._rubbing_shape = unit_power(hump(rubbing_hz, how.rubbing_octaves))
        self._impacts, self._noise = Impacts(), Noise(rng)
        self._turns = rng.uniform(0, 100)
        self._next_knock = self._turns + rng.uniform(0, 1 / (self._order or 1))

    def second(self, turn_hz: float, progress: Array = CONTROL_TIMES_S) -> Array:
        """The next second, with the roller (or, if it is jammed, its neighbours) at `turn_hz`.

        Where the speed changes, `turn_hz` is its mean, and `progress` is the share of this
        second's turns that are done at each of `CONTROL_TIMES_S`.
        """
        how = self._how
        if how.knocks:
            self._knock(turn_hz, progress)
        if how.crackle:
            rate_hz = how.crackle_per_turn * turn_hz
            count = self._rng.poisson(rate_hz)
            scale = np.sqrt(how.crackle * RATE_HZ / rate_hz / 2)
            self._impacts.strike(
                self._response, self._rng.random(count), self._rng.laplace(0, scale, count)
            )
        sound = self._impacts.second()
        if how.rubbing:
            angle = 2 * np.pi * (self._turns + turn_hz * progress)
            gain = (1 + how.rubbing_swing * np.cos(angle)) * np.sqrt(
                how.rubbing / (1 + how.rubbing_swing**2 / 2)
            )
            sound += modulate(self._noise.second(self._rubbing_shape), gain)
        self._turns += turn_hz
        return sound

    def _knock(self, turn_hz: float, progress: Array) -> None:
        found = []
        while self._next_knock < self._turns + turn_hz:
            found.append(self._next_knock)
            self._next_knock += self._rng.normal(1, self._slip) / self._order
        turns = np.array(found)
        load = 1 + self._load_depth * np.cos(2 * np.pi * self._load_order * turns)
        scatter = 0.2
        mean_energy = (1 + self._load_depth**2 / 2) * (1 + scatter**2) * (1 + self._entry**2)
        scale = np.sqrt(self._how.knocks * RATE_HZ / (self._order * turn_hz) / mean_energy)
        amplitudes = scale * load * self._rng.normal(1, scatter, len(turns))
        done = (turns - self._turns) / turn_hz
        times_s = np.interp(done, np.append(progress, 1), np.append(CONTROL_TIMES_S, 1))
        if self._entry:
            self._impacts.strike(self._response, times_s, self._entry * amplitudes)
        crossing_s = min(self._pit_turns / turn_hz, 0.5)  # or a creeping ball leaves too late
        self._impacts.strike(self._response, times_s + crossing_s, amplitudes)
