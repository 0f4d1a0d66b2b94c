"""What a conveyor's microphones have lately measured. None of it needs any geometry."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.detector import Batch
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.knocks import ENVELOPE_STEP, GROUPS, knock_envelopes
from idlerwatch.dsp.levels import LEVEL_COUNT
from idlerwatch.dsp.types import Array

HISTORY_S = 16
"""Ten seconds of travel at the configured speed, for a belt that runs at 60% of it."""
HALF_RATE_UP_TO_HZ = 60.0
"""Envelopes at half the frame rate hold six harmonics of this, and cost half as much."""

_TWICE_ROUND = np.tile(np.arange(HISTORY_S), 2)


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
        self._heard[:, self._slot] = False

    def add(self, batch: Batch) -> None:
        slot, rows = self._slot, batch.rows
        self.levels_db[rows] = batch.levels_db
        self._envelopes[rows, :, slot] = batch.envelopes
        self._power[rows, slot] = batch.group_power
        self._heard[rows, slot] = True

    def blank(self, rows: slice | int, seconds: int = HISTORY_S) -> None:
        """Take back the last seconds of these microphones."""
        self._heard[rows, self._slots(seconds)] = False

    def heard(self, seconds: int = HISTORY_S) -> Array:
        """(microphones, seconds) whether each of the last seconds was heard, oldest first."""
        return self._heard.take(self._slots(seconds), axis=1)

    def envelopes(self, row: int, seconds: int) -> Array:
        """(groups, frames) one microphone's last seconds, in units of the usual power."""
        slots = self._slots(seconds)
        stored = self._envelopes[row].take(slots, axis=1)
        stored[:, ~self._heard[row, slots]] = 0
        return stored.reshape(len(GROUPS), -1) * np.float32(ENVELOPE_STEP)

    def latest(self, groups: slice, rate_hz: int) -> Array:
        """(microphones, groups, rate_hz) this second's envelopes, pooled to a lower rate."""
        slot = self._slot
        pool = self.rate_hz // rate_hz
        frames = self._envelopes[:, groups, slot].astype(np.float32, order="C")
        pooled = frames.reshape(-1, pool) @ np.full(pool, ENVELOPE_STEP, np.float32)
        return pooled.reshape(len(frames), -1, rate_hz) * self._heard[:, slot, None, None]

    def roughness(self, row: int) -> Array:
        """(groups,) the variance of this second's envelopes over that of steady noise."""
        slot = self._slot
        return self._envelopes[row, :, slot].var(axis=1) / _steady_variance(self.rate_hz)

    def group_power(self, row: int, seconds: int) -> Array:
        """(groups,) one microphone's median power over the last seconds that it heard."""
        slots = self._slots(seconds)
        heard = np.sort(self._power[row, slots[self._heard[row, slots]]], axis=0)
        return heard[len(heard) // 2]

    @property
    def _slot(self) -> int:
        """This second's place in the rings."""
        return (self.seconds - 1) % HISTORY_S

    def _slots(self, seconds: int) -> Array:
        """The places of the last seconds, oldest first."""
        end = HISTORY_S + self._slot + 1
        return _TWICE_ROUND[end - seconds : end]
