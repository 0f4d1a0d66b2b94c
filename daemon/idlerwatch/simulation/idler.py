"""What a microphone beside one idler hears: the conveyor's noise, and the idler's fault if any."""

from dataclasses import dataclass

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import (
    CONTROL_TIMES_S,
    NOISE_HZ,
    Impacts,
    Noise,
    hump,
    log_uniform,
    modulate,
    ringing,
    unit_power,
)
from idlerwatch.simulation.bearing_lines import BearingLines, draw_resonances, modulate_resonances
from idlerwatch.simulation.defects import MECHANISMS, Defect

SPEED_ERROR = 0.03
"""The true turn rate differs from the nominal one by up to this fraction."""
SPEED_DRIFT = 0.004
"""The speed also wanders by up to this fraction over a minute or two."""
STOPPED_DB = -28
"""What is left of the noise when the belt stands."""
FLOOR_SHAPE = unit_power(1 / np.sqrt(NOISE_HZ + 100)) * 10 ** (STOPPED_DB / 20)


@dataclass(frozen=True)
class Site:
    """What the idlers of one conveyor have in common."""

    belt_shape: Array
    load_shape: Array
    """Amplitude spectra of the empty belt, and of what a full load adds."""
    speed_error: float
    drift_period_s: float
    splice_period_s: float
    rocks_per_s: float
    reverb_s: float

    @classmethod
    def draw(cls, seed: int) -> "Site":
        rng = np.random.default_rng([seed, 0])
        corner_hz, slope = log_uniform(rng, 150, 500), rng.uniform(0.6, 1.0)
        belt = (1 + (NOISE_HZ / corner_hz) ** 2) ** (-slope / 2) * NOISE_HZ / (NOISE_HZ + 30)
        for _ in range(4):  # the frame's resonances
            belt *= 1 + rng.uniform(0, 0.8) * hump(log_uniform(rng, 200, 6000), 0.25)
        for tone_hz in (rng.uniform(23, 25), rng.uniform(300, 900)):  # motor and gear mesh
            for harmonic in (1, 2, 3):
                belt[np.searchsorted(NOISE_HZ, harmonic * tone_hz)] *= rng.uniform(2, 12)
        load = belt * hump(log_uniform(rng, 200, 1200), 2.5)
        return cls(
            belt_shape=unit_power(belt),
            load_shape=unit_power(load) * np.float32(rng.uniform(0.8, 1.8)),
            speed_error=rng.uniform(-1, 1) * (SPEED_ERROR - SPEED_DRIFT),
            drift_period_s=rng.uniform(60, 150),
            splice_period_s=rng.uniform(8, 60),
            rocks_per_s=log_uniform(rng, 0.05, 1),
            reverb_s=rng.uniform(0.1, 0.6),
        )


def draw_colouring(rng: np.random.Generator) -> Array:
    """What a microphone's mounting does to the belt's amplitude spectrum."""
    return 1 + rng.uniform(-0.25, 0.3) * hump(log_uniform(rng, 300, 8000), 0.7)


def draw_rock_sizes(rng: np.random.Generator, count: int) -> Array:
    """Amplitudes, where 1 is a blow with the energy of one second of the belt."""
    return np.minimum(0.1 * (1 + rng.pareto(2, count)), 0.8)


class SimulatedIdler:
    """An endless recording of one idler, healthy until `fail` is called."""

    def __init__(self, geometry: Geometry, site: Site, seed: int) -> None:
        if not geometry.turn_hz:
            raise ValueError("a simulated idler needs a speed")
        self._geometry, self._site = geometry, site
        self._rng = rng = np.random.default_rng([seed, 1])
        self._mean_turn_hz = geometry.turn_hz * (1 + site.speed_error) * rng.uniform(0.997, 1.003)
        self.turn_hz = self._mean_turn_hz
        """The true turn rate in the latest window."""
        self.background_rms = log_uniform(rng, 0.008, 0.025)
        self._distance_m = rng.uniform(0.17, 0.24)
        self._echo = site.reverb_s * (self._distance_m / 0.4) ** 2
        self._colouring = draw_colouring(rng)
        # This roller and its two neighbours each sway the belt noise at their own turn rates.
        own_depth = rng.uniform(0.05, 0.3)
        self._sway_depths = own_depth * np.array([1, 0.4, 0.2, 0.3, 0.3]) * rng.uniform(0.5, 1, 5)
        self._sway_orders = np.array([1, 2, 3, *rng.uniform(0.99, 1.01, 2)])
        self._sway_turns = rng.random(5)
        self._splice = ringing(rng, [*rng.uniform(400, 7000, 6)], 0.004, self._echo, site.reverb_s)
        self._rock = ringing(rng, [*rng.uniform(150, 4000, 6)], 0.003, self._echo, site.reverb_s)
        self._next_splice_s = rng.uniform(0, site.splice_period_s)
        self._drift_phase = rng.uniform(0, 2 * np.pi)
        self._noise, self._impacts = Noise(rng), Impacts()
        bearing_rng = np.random.default_rng([seed, 2])
        self.lines = BearingLines([geometry.part_orders()], bearing_rng)
        self._resonances = draw_resonances(bearing_rng, 1)
        self._seconds = 0
        self._defect: Defect | None = None
        self.snr_db = 0.0
        """The defect's power over the empty belt's steady noise. It may be changed at any time."""
        self.defect_sound: Array = np.zeros(RATE_HZ, np.float32)
        """The defect's share of the latest window, for neighbouring microphones to overhear."""

    def fail(self, label: str, snr_db: float | None = None) -> None:
        """Take on one of the 18 conditions, at its usual level or at `snr_db`. A0 is healthy."""
        if label == "A0":
            self._defect = None
            self.defect_sound = np.zeros(RATE_HZ, np.float32)
            return
        self._defect = Defect(
            label, self._geometry, self._rng, echo=self._echo, reverb_s=self._site.reverb_s
        )
        usual_db = MECHANISMS[label].level_db - 20 * np.log10(self._distance_m / 0.2)
        self.snr_db = float(usual_db if snr_db is None else snr_db)

    def window(self, speed: float = 1.0, load: float = 0.0) -> Array:
        """The next second. `speed` is a fraction of the nominal one, and `load` is from 0 to 1."""
        site = self._site
        self._seconds += 1
        drift = SPEED_DRIFT * np.sin(
            2 * np.pi * self._seconds / site.drift_period_s + self._drift_phase
        )
        self.turn_hz = float(self._mean_turn_hz * speed * (1 + drift))
        belt_power = (site.belt_shape**2 + load * site.load_shape**2) * self._colouring**2
        shape = np.sqrt(speed**2 * belt_power + FLOOR_SHAPE**2, dtype=np.float32)
        sound = self._noise.second(shape)
        if speed > 0:
            sound = modulate(sound, self._sway())
            lines = self.lines.second(np.array([self.turn_hz]), CONTROL_TIMES_S)
            modulate_resonances(sound[None], lines, self._resonances)
            self._strike(speed, load)
        sound += self._impacts.second()
        if self._defect:
            gain = np.float32(self.background_rms * speed * 10 ** (self.snr_db / 20))
            self.defect_sound = gain * (self._defect.second(self.turn_hz) if speed > 0 else sound)
        return np.clip(np.float32(self.background_rms) * sound + self.defect_sound, -1, 1)

    def _sway(self) -> Array:
        rates_hz = self._sway_orders * self.turn_hz
        turns = self._sway_turns[:, None] + np.outer(rates_hz, CONTROL_TIMES_S)
        self._sway_turns = (self._sway_turns + rates_hz) % 1
        return 1 + self._sway_depths @ np.cos(2 * np.pi * turns, dtype=np.float32)

    def _strike(self, speed: float, load: float) -> None:
        """Splices and rocks. A blow holds a fraction of one second of the belt's energy."""
        rng, one_second = self._rng, np.sqrt(RATE_HZ)
        self._next_splice_s -= speed
        if self._next_splice_s < 0:
            times_s = rng.uniform(0, 0.9) + np.array([0, 0.04])  # its leading and trailing edges
            self._impacts.strike(self._splice, times_s, one_second * rng.uniform(0.2, 0.6, 2))
            self._next_splice_s += self._site.splice_period_s
        count = rng.poisson(self._site.rocks_per_s * (0.2 + load) * speed)
        sizes = draw_rock_sizes(rng, count)
        self._impacts.strike(self._rock, rng.random(count), one_second * sizes)
