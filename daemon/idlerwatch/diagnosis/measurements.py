"""What a conveyor's microphones have lately measured. None of it needs any geometry."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.detector import Batch
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.knocks import GROUPS, STEP, group_power, knock_envelopes
from idlerwatch.dsp.levels import LEVEL_COUNT, band_levels_db
from idlerwatch.dsp.types import Array

HISTORY_S = 16
"""Ten seconds of travel at the configured speed, for a belt that runs at 60% of it."""
HALF_RATE_UP_TO_HZ = 60.0
"""Envelopes at half the frame rate hold six harmonics of this, and cost half as much."""


def envelope_rate_hz(geometries: Sequence[Geometry]) -> int:
    """The rate of envelope that the fastest fault of any of these needs."""
    fastest_hz = [
        roller.turn_hz * max(design.values())
        for geometry in geometries
        for roller in geometry.roller_types()
        for design in roller.designs
    ]
    slow = not any(each.blind or each.frequency_hz for each in geometries) and all(
        rate_hz <= HALF_RATE_UP_TO_HZ for rate_hz in fastest_hz
    )
    return FRAME_RATE_HZ // 2 if slow and fastest_hz else FRAME_RATE_HZ


@cache
def _steady_variance(rate_hz: int) -> Array:
    noise = np.random.default_rng(0).standard_normal((4, RATE_HZ), np.float32)
    return knock_envelopes(split_bands(noise).power, rate_hz).var(axis=-1).mean(axis=0)


class Measurements:
    """Rings of the last `HISTORY_S` seconds. A second that was not heard is blank."""

    def __init__(self, count: int, rate_hz: int) -> None:
        self.rate_hz = rate_hz
        self.seconds = 0
        self.levels_db = np.zeros((count, LEVEL_COUNT), np.float32)
        """(microphones, bands) of each one's latest usable second."""
        self._envelopes = np.zeros((count, len(GROUPS), HISTORY_S, rate_hz), np.int8)
        self._power = np.ones((count, HISTORY_S, len(GROUPS)), np.float32)
        self._heard = np.zeros((count, HISTORY_S), bool)

    def begin_second(self) -> None:
        self.seconds += 1
        self._heard[:, self._slots(1)] = False

    def add(self, batch: Batch) -> None:
        [slot], rows = self._slots(1), batch.rows
        self.levels_db[rows] = band_levels_db(batch.bands.density)
        self._envelopes[rows, :, slot] = knock_envelopes(batch.bands.power, self.rate_hz)
        self._power[rows, slot] = group_power(batch.bands.density)
        self._heard[rows, slot] = True

    def blank(self, rows: slice | int, seconds: int = HISTORY_S) -> None:
        """Take back the last seconds of these microphones."""
        for slot in self._slots(seconds):
            self._heard[rows, slot] = False

    def heard(self, seconds: int = HISTORY_S) -> Array:
        """(microphones, seconds) whether each of the last seconds was heard, oldest first."""
        return self._heard[:, self._slots(seconds)]

    def envelopes(self, row: int, seconds: int) -> Array:
        """(groups, frames) one microphone's last seconds, in units of the usual power."""
        slots = self._slots(seconds)
        scales = np.float32(STEP) * self._heard[row, slots, None]
        return (self._envelopes[row].take(slots, axis=1) * scales).reshape(len(GROUPS), -1)

    def latest(self, rate_hz: int) -> Array:
        """(microphones, groups, rate_hz) this second's envelopes, pooled to a lower rate."""
        [slot] = self._slots(1)
        pool = self.rate_hz // rate_hz
        frames = self._envelopes[:, :, slot].astype(np.float32).reshape(-1, pool)
        pooled = (frames @ np.ones(pool, np.float32)).reshape(-1, len(GROUPS), rate_hz)
        return pooled * (np.float32(STEP) * self._heard[:, slot, None, None])

    def roughness(self, row: int) -> Array:
        """(groups,) the variance of this second's envelopes over that of steady noise."""
        [slot] = self._slots(1)
        return self._envelopes[row, :, slot].var(axis=1) / _steady_variance(self.rate_hz)

    def group_power(self, row: int, seconds: int) -> Array:
        """(groups,) one microphone's median power over the last seconds that it heard."""
        slots = self._slots(seconds)
        heard = np.sort(self._power[row, slots[self._heard[row, slots]]], axis=0)
        return heard[len(heard) // 2]

    def _slots(self, seconds: int) -> Array:
        return np.arange(self.seconds - seconds, self.seconds) % HISTORY_S
