"""Whether the belt runs: by the plant's word, or else by sound."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from idlerwatch.core.messages import PlcSignal
from idlerwatch.diagnosis.baseline import BRIGHT_BANDS, EDGES_HZ
from idlerwatch.dsp.types import Array


@dataclass(frozen=True)
class Belt:
    """A PLC's word on the belt. None means that it has said nothing, and sound must tell."""

    running: bool | None = None
    speed_ratio: float | None = None
    """The present speed over the configured one."""
    signal: PlcSignal | None = None
    """The state of the PLC's signals, or None if no PLC is configured."""

    @property
    def runs(self) -> bool | None:
        if self.running is False or self.speed_ratio is None:
            return self.running
        return self.speed_ratio >= CREEPING


UNREPORTED = Belt()

CREEPING = 0.15
"""Below this share of its configured speed, the belt counts as stopped."""
STOPPED_DROP_DB = 12.0
"""An empty belt is some 6 dB quieter than a loaded one; a stopped belt, far more."""
STOPPED_LEVEL_DB = -76.0
"""Re full scale. A running belt is never this quiet at a usable microphone gain."""
HISS_LEVEL_DB, HISS_SPREAD_DB = -56.0, 5.0
"""Nor is it this quiet and this white. That is an amplifier with nothing to amplify."""
MUFFLED_DROP_DB = 12.0
DULL_DB, DEAD_DULL_DB = -22.0, -48.0
"""Bright bands against all. A dull sound is muffled if it used to be brighter, and a dead dull
one whatever it used to be. Rain that stops is a drop too, but leaves the sound bright."""

_WIDTHS_DB = 10 * np.log10(np.diff(EDGES_HZ))


def interpret_quiet(
    levels_db: Array, drop_db: tuple[float, float], belt: Belt, others_run: bool
) -> Literal["ok", "stopped", "silent", "muffled"]:
    """Tell a running belt from a stopped one, and both from a microphone that has gone deaf."""
    belt_drop_db, bright_drop_db = drop_db
    power = 10 ** (levels_db / 10)
    level_db = 10 * np.log10(power.sum())
    white = np.ptp((levels_db - _WIDTHS_DB)[EDGES_HZ[:-1] > 300]) < HISS_SPREAD_DB
    nothing = level_db < (HISS_LEVEL_DB if white else STOPPED_LEVEL_DB)
    if nothing or belt_drop_db > STOPPED_DROP_DB:
        if not (belt.runs or others_run):
            return "stopped"
        return "silent" if nothing else "muffled"
    brightness_db = 10 * np.log10(power[BRIGHT_BANDS].sum()) - level_db
    dulled_db = bright_drop_db - max(belt_drop_db, 0)
    needed_db = MUFFLED_DROP_DB if brightness_db < DULL_DB else 2 * MUFFLED_DROP_DB
    return "muffled" if brightness_db < DEAD_DULL_DB or dulled_db > needed_db else "ok"
