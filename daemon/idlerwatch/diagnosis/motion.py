"""Whether the belt runs, and whether a quiet microphone has gone deaf."""

from typing import Literal

import numpy as np

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.normal_levels import NormalLevels
from idlerwatch.dsp.levels import BELT_BANDS, BRIGHT_BANDS, EDGES_HZ, total_db
from idlerwatch.dsp.types import Array

STOPPED_DROP_DB = 12.0
"""An empty belt is some 6 dB quieter than a loaded one; a stopped belt, far more."""
FADED_DB = 8.0
"""More than an emptied belt loses."""
FAINT_DB = -76.0
"""Re full scale. A running belt is this quiet only at too little gain."""
HISS_DB, HISS_SPREAD_DB = -56.0, 5.0
"""Sound this quiet and this white is an amplifier with nothing to amplify."""
MUFFLED_DROP_DB = 12.0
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
_ABOVE_RUMBLE = EDGES_HZ[:-1] > 300

Deafness = Literal["silent", "muffled"]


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
        speed_db = (
            20 * np.log10(min(speed_ratio, 1)) if belt.runs or not self.stopped or turning else 0
        )
        drops_db = (speed_db - self._normal.difference_db(levels_db)) * known[:, None]
        belt_drop_db = drops_db[:, BELT_BANDS].mean(axis=1)
        level_db = total_db(levels_db)
        white = np.ptp((levels_db - _WIDTHS_DB)[:, _ABOVE_RUMBLE], axis=1) < HISS_SPREAD_DB
        dropped = usable & (belt_drop_db > STOPPED_DROP_DB)
        hissing = usable & white & (dropped | (level_db < HISS_DB))
        deaf: dict[int, Sensor] = dict.fromkeys(np.flatnonzero(hissing).tolist(), "silent")

        voters = usable & known & ~hissing
        if voters.any():
            quiet = 2 * (dropped & voters).sum() > voters.sum()
        else:  # nothing is known of these microphones, as after a roller was replaced
            fallen = usable & ~hissing & (level_db < self._running_db - STOPPED_DROP_DB)
            quiet = 2 * fallen.sum() > usable.sum()
        self.faded = not voters.any() or np.median(belt_drop_db[voters]) > FADED_DB
        self._quiet_s = self._quiet_s + 1 if quiet else 0
        self.stopped = bool(quiet) and (self._quiet_s <= AGREEING_S or not (belt.runs or turning))
        if not self.stopped:
            steps_db = np.clip(level_db - self._running_db, -FOLLOWED_DB, FOLLOWED_DB)
            followed_db = np.where(
                turning | np.isinf(self._running_db), level_db, self._running_db + steps_db
            )
            self._running_db = np.where(usable & ~hissing, followed_db, self._running_db)

        moved = np.abs(level_db - self._resting_db) > LIFELESS_DB / 2
        self._resting_db = np.where(moved, level_db, self._resting_db)
        self._lifeless_s = (self._lifeless_s + 1) * (self.stopped & ~moved)
        if self.stopped:
            lifeless = np.flatnonzero(usable & (self._lifeless_s > LIFELESS_S))
            return deaf | dict.fromkeys(lifeless.tolist(), "silent")

        brightness_db = total_db(levels_db[:, BRIGHT_BANDS]) - level_db
        dulled_db = drops_db[:, BRIGHT_BANDS].mean(axis=1) - np.maximum(belt_drop_db, 0)
        needed_db = np.where(brightness_db < DULL_DB, MUFFLED_DROP_DB, 2 * MUFFLED_DROP_DB)
        muffled = usable & (dropped | (brightness_db < DEAD_DULL_DB) | (dulled_db > needed_db))
        for row in np.flatnonzero(muffled & ~hissing).tolist():
            deaf[row] = "silent" if level_db[row] < FAINT_DB else "muffled"
        return deaf
