"""Whether the belt runs, and whether a quiet microphone has gone deaf."""

import math
import statistics

import numpy as np

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.normal_levels import NormalLevels
from idlerwatch.dsp.levels import BRIGHT_BANDS, EDGES_HZ, belt_mean_db, total_db
from idlerwatch.dsp.types import Array

STOPPED_DROP_DB = 12.0
"""An empty belt is some 6 dB quieter than a loaded one; a stopped belt, far more."""
FADED_DB = 8.0
"""More than an emptied belt loses."""
TOO_QUIET_DB = -76.0
"""Re full scale. A running belt is this quiet only at too little gain."""
HISS_DB, HISS_SPREAD_DB = -56.0, 5.0
"""Sound this quiet and this white is an amplifier with nothing to amplify."""
MUFFLED_DROP_DB = 12.0
"""Of the bright bands, beyond the belt's own drop. Dust takes a few dB, and mud far more."""
DULL_DB, DEAD_DULL_DB = -22.0, -48.0
"""Bright bands against all. A dull sound is muffled if it used to be brighter, and a dead dull
one whatever it used to be. Rain that stops is a drop too, but leaves the sound bright."""
FOLLOWED_DB = 0.3
"""Load moves the level by up to this in a second. A stop is faster."""
AGREEING_S = 6
"""When a belt stops, the PLC and the rollers' sway need this long to agree with the quiet."""
LIFELESS_DB, LIFELESS_S = 3.0, 7200
"""Even beside a standing belt, a live microphone's level moves by this much in this long."""

_WIDTHS_DB = 10 * np.log10(np.diff(EDGES_HZ))
_ABOVE_RUMBLE = slice(int(np.searchsorted(EDGES_HZ, 300, "right")), None)


class Motion:
    """Reads the levels of all of a conveyor's microphones, second by second."""

    def __init__(self, normal: NormalLevels) -> None:
        self.stopped = False
        """The PLC says so, or the sound has fallen as it does at a stop."""
        self.faded = True
        """The belt's noise is too far under its normal to show by itself that the belt runs."""
        self._normal = normal
        count = len(normal.levels_db)
        self._quiet_s = 0
        self._lifeless_s = np.zeros(count, int)
        self._resting_db = np.zeros(count)
        self._running_db = np.full(count, -np.inf)
        """Each microphone's level when the belt last ran, for those that have no normal yet."""

    def update(
        self, levels_db: Array, usable: Array, belt: Belt, speed_ratio: float, turning: bool
    ) -> dict[int, Sensor]:
        """Set `stopped`, and return the microphones that are deaf. `turning` is by sound alone."""
        if belt.runs is False:
            self.stopped = self.faded = True
            return {}
        if not usable.any():
            return {}
        known = self._normal.usable
        moving = belt.runs or turning or not self.stopped
        speed_db = 20 * math.log10(min(speed_ratio, 1)) if moving else 0
        drops_db = (speed_db - self._normal.difference_db(levels_db)) * known[:, None]
        belt_drop_db, level_db = belt_mean_db(drops_db), total_db(levels_db)
        dropped = usable & (belt_drop_db > STOPPED_DROP_DB)
        hissing = dropped | (usable & (level_db < HISS_DB))
        if hissing.any():
            hissing &= np.ptp((levels_db - _WIDTHS_DB)[:, _ABOVE_RUMBLE], axis=1) < HISS_SPREAD_DB
        alive = usable & ~hissing

        drops_of_known_db = belt_drop_db[alive & known].tolist()
        if drops_of_known_db:
            quiet = 2 * np.count_nonzero(dropped & alive) > len(drops_of_known_db)
        else:  # nothing is known of these microphones, as after a roller was replaced
            fallen = alive & (level_db < self._running_db - STOPPED_DROP_DB)
            quiet = 2 * np.count_nonzero(fallen) > np.count_nonzero(usable)
        self.faded = not drops_of_known_db or statistics.median(drops_of_known_db) > FADED_DB
        self._quiet_s = self._quiet_s + 1 if quiet else 0
        self.stopped = bool(quiet) and (self._quiet_s <= AGREEING_S or not (belt.runs or turning))

        deaf: dict[int, Sensor] = dict.fromkeys(np.flatnonzero(hissing).tolist(), "silent")
        if self.stopped:
            lifeless = np.flatnonzero(usable & self._is_lifeless(level_db))
            return deaf | dict.fromkeys(lifeless.tolist(), "silent")
        self._resting_db, self._lifeless_s[:] = level_db, 0
        self._follow_running_level(level_db, alive, turning)

        brightness_db = total_db(levels_db[:, BRIGHT_BANDS]) - level_db
        dulled_db = drops_db[:, BRIGHT_BANDS].mean(axis=1) - np.maximum(belt_drop_db, 0)
        needed_db = np.where(brightness_db < DULL_DB, MUFFLED_DROP_DB, 2 * MUFFLED_DROP_DB)
        muffled = dropped | (brightness_db < DEAD_DULL_DB) | (dulled_db > needed_db)
        for row in np.flatnonzero(muffled & alive).tolist():
            deaf[row] = "silent" if level_db[row] < TOO_QUIET_DB else "muffled"
        return deaf

    def _follow_running_level(self, level_db: Array, alive: Array, turning: bool) -> None:
        """Unless the rollers are heard turning, follow too slowly to follow a stop down."""
        if not turning:
            steps_db = (level_db - self._running_db).clip(-FOLLOWED_DB, FOLLOWED_DB)
            level_db = np.where(np.isinf(self._running_db), level_db, self._running_db + steps_db)
        self._running_db[alive] = level_db[alive]

    def _is_lifeless(self, level_db: Array) -> Array:
        """(microphones,) whose level has not moved for `LIFELESS_S` beside a standing belt."""
        moved = np.abs(level_db - self._resting_db) > LIFELESS_DB / 2
        self._resting_db = np.where(moved, level_db, self._resting_db)
        self._lifeless_s = (self._lifeless_s + 1) * ~moved
        return self._lifeless_s > LIFELESS_S
