"""The detector that knows how loud each microphone normally is, band by band."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from idlerwatch.core.messages import BaselineOpinion
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.detector import (
    CANNOT_TELL,
    NOTHING_WRONG,
    Batch,
    DetectorResult,
    Suspicion,
    Weight,
)
from idlerwatch.diagnosis.measurements import Measurements
from idlerwatch.diagnosis.normal_levels import NormalLevels
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.dsp.bands import BAND_CENTRES_HZ, BAND_STEP_HZ
from idlerwatch.dsp.knocks import NARROW_GROUPS
from idlerwatch.dsp.levels import EDGES_HZ, FAULT_BANDS, LEVEL_COUNT, total_db
from idlerwatch.dsp.types import Array

MEDIAN_S, FIRST_MEDIAN_S = 7, 5
"""The median of this many seconds ignores splices and rocks. It starts with the second figure."""
DEVIATES_DB, STILL_DEVIATES_DB = 4.0, 3.0
"""A healthy microphone stays within about 2 dB of its normal, once load is allowed for."""

WEATHER_NEIGHBOURS = 4
"""Microphones on either side that say what the weather is. Further off it may be another."""
LOCAL_DB, LONE_DB = 8.0, 13.0
"""Weather differs by several dB from one microphone to the next. New sound is a microphone's own
where it leads most of its neighbours by the first figure, and certainly so by the second."""
HISS_BANDS, JAM_BANDS = 3, 8
"""A hiss lifts at least an octave, where a new tone lifts one band. A jam lifts nearly three."""
STEADY_DB, SMOOTH = 1.2, 1.3
"""A rubbing belt keeps within this range from second to second, and its envelope varies no more
than this many times as much as steady noise's. Rain, wind and traffic do not."""
SMOOTH_QUANTILE = 0.4
"""Of the groups that have risen. The belt's own sway roughens the lower ones."""
RUBBING_SHARE = 2 / 3
"""Of the seconds since a change. Rocks and splices hide a rubbing sound in some of them."""

LASTS_S = 25
"""Trucks and falling rock have passed by then."""
TAUGHT_LASTS_S = 5
"""For a recording that differs from the user's healthy ones from its start: it may be short."""
UNSURE_LASTS_S = 120
"""For sound that leads the neighbours' by so little that it may be uneven weather."""
ALONE_LASTS_S = 900
"""A microphone without neighbours waits for weather to pass, unless the sound is a rubbing one."""

SAME_SOUND = (0.3, 2.5)
"""New sound buries the normal lines. Where they keep this share of their squared depth, the old
sound has only become louder, as behind a new windscreen."""
SHELF_DB, MOST_SHELF_DB = 3.0, 10.0
"""Such a change reaches the top of the spectrum to within the first, and stays under the second."""
SAME_SOUND_UNTIL_S = 3 * LASTS_S
"""Later than this, the rhythms' averages no longer show what the change did to their lines."""

_CENTRES_HZ = np.sqrt(EDGES_HZ[1:] * EDGES_HZ[:-1])[FAULT_BANDS]
_GROUP_OF_BAND = np.searchsorted(
    [BAND_CENTRES_HZ[end - 1] + BAND_STEP_HZ / 2 for _, end in NARROW_GROUPS[:-1]], _CENTRES_HZ
)


@dataclass(frozen=True)
class _Comparison:
    """The last seconds against normal. Arrays are (microphones, fault bands)."""

    rise_db: Array
    """Beyond what speed and load explain."""
    own_db: Array
    """The same, where the neighbours do not share it."""
    lone: Array
    """Where none of them comes close."""
    neighboured: Array
    """(microphones,) whether any neighbour could be compared."""


@lru_cache(maxsize=256)
def _opinion(score: float, deviates: bool) -> BaselineOpinion:
    """Nearly every second repeats one of a few opinions, and they cannot be changed."""
    return BaselineOpinion(score=score, deviates=deviates)


class BaselineDetector:
    name = "baseline"

    def __init__(
        self,
        measurements: Measurements,
        speed: SpeedTracker,
        normal: NormalLevels,
        kept_lines: Callable[[int], Array],
    ) -> None:
        """`kept_lines` gives `Normal.kept` of a microphone's rhythms."""
        self._measurements, self._speed = measurements, speed
        self._normal, self._kept_lines = normal, kept_lines
        count = len(measurements.levels_db)
        self.opinions: list[BaselineOpinion | None] = [None] * count
        self.shared = np.zeros(count, bool)
        """Where new noise is heard that the neighbours hear too."""
        self.added_power_db = np.zeros(count)
        """The power of what is new, while any microphone deviates."""
        self.teaching = False
        self._recent = np.zeros((count, MEDIAN_S, LEVEL_COUNT), np.float32)
        self._heard_s, self._compared_s, self._changed_s, self._rubbing_s = np.zeros(
            (4, count), int
        )
        offsets = np.arange(-WEATHER_NEIGHBOURS, WEATHER_NEIGHBOURS + 1)
        centres = np.arange(count).clip(
            WEATHER_NEIGHBOURS, max(count - 1 - WEATHER_NEIGHBOURS, WEATHER_NEIGHBOURS)
        )
        self._around = (centres[:, None] + offsets)[:, :count]

    def listen(self, batch: Batch) -> None:
        """The levels are already among the measurements."""

    def judge(self, running: Array, suspect: Array) -> list[DetectorResult]:
        levels_db, smoothed = self._smooth(running)
        normal, ratio = self._normal, self._speed.ratio
        if self.teaching:
            normal.teach(levels_db, running)
            return [CANNOT_TELL] * len(running)
        compared = smoothed & normal.usable
        change = self._compare(levels_db, compared)
        scores = np.maximum(change.own_db.max(axis=1), 0)
        deviates = compared & (scores >= np.where(self._changed_s, STILL_DEVIATES_DB, DEVIATES_DB))
        self._compared_s += compared
        self._changed_s = np.where(compared, (self._changed_s + 1) * deviates, self._changed_s)
        self._rubbing_s *= self._changed_s > 0
        self.shared = compared & ~deviates & (change.rise_db.max(axis=1) >= DEVIATES_DB)
        clear = compared & (normal.least_excused_rise_db(levels_db, ratio) < DEVIATES_DB)

        results = [NOTHING_WRONG if each else CANNOT_TELL for each in clear.tolist()]
        if deviates.any():
            new_share = 1 - 10 ** (-change.rise_db.clip(0.1) / 10)
            self.added_power_db = total_db(levels_db[:, FAULT_BANDS] + 10 * np.log10(new_share))
        for row in np.flatnonzero(deviates).tolist():
            results[row] = DetectorResult(True, self._suspect(row, change, levels_db))
        self.opinions = [
            _opinion(round(score, 1), differs) if known else None
            for score, differs, known in zip(
                scores.tolist(), deviates.tolist(), compared.tolist(), strict=True
            )
        ]
        suspect = suspect | deviates
        normal.learn(levels_db, ratio, smoothed, suspect)
        normal.follow_shared(levels_db, ratio, compared, self._around, suspect)
        return results

    def forget(self, row: int) -> None:
        self._normal.forget(row)
        self._heard_s[row] = self._compared_s[row] = self._changed_s[row] = 0
        self.opinions[row] = None

    def _smooth(self, running: Array) -> tuple[Array, Array]:
        """(microphones, bands) median levels at the configured speed, and which are worth using."""
        self._heard_s *= self._measurements.heard(MEDIAN_S).any(axis=1)
        latest = self._measurements.levels_db - 20 * math.log10(self._speed.ratio)
        rows = np.flatnonzero(running)
        fresh = rows[self._heard_s[rows] == 0]
        if len(fresh):
            self._recent[fresh] = latest[fresh, None]
        self._recent[rows, self._heard_s[rows] % MEDIAN_S] = latest[rows]
        self._heard_s += running
        median = np.sort(self._recent, axis=1)[:, MEDIAN_S // 2]
        return median, running & (self._heard_s >= FIRST_MEDIAN_S)

    def _compare(self, levels_db: Array, compared: Array) -> _Comparison:
        rise_db = self._normal.rise_db(levels_db, self._speed.ratio) * compared[:, None]
        counts = compared[self._around].sum(axis=1)
        neighboured = counts > 1
        if rise_db.max() < STILL_DEVIATES_DB:
            return _Comparison(rise_db, rise_db, np.zeros(rise_db.shape, bool), neighboured)
        added_db = self._normal.added_db(levels_db)
        ranked = np.sort(np.where(compared[:, None], added_db, np.inf)[self._around], axis=1)
        rows = np.arange(len(counts))
        over_most = added_db - ranked[rows, np.maximum(counts - 1, 0) // 2]
        # A fault between two microphones is loud at both, so it need only lead the third.
        over_third = added_db - ranked[rows, np.maximum(counts - 3, 0)]
        own_db = rise_db * ((over_most >= LOCAL_DB) | ~neighboured[:, None])
        lone = (over_most >= LONE_DB) & (over_third >= LOCAL_DB) & (rise_db >= DEVIATES_DB)
        return _Comparison(rise_db, own_db, lone, neighboured)

    def _suspect(self, row: int, change: _Comparison, levels_db: Array) -> tuple[Suspicion, ...]:
        rise_db, own_db = change.rise_db[row], change.own_db[row]
        risen = rise_db >= STILL_DEVIATES_DB
        changed_s, taught = self._changed_s[row], self._normal.taught[row]
        rubbing = (own_db >= STILL_DEVIATES_DB).sum() >= HISS_BANDS and self._is_rubbing(row, risen)
        rubbing_s = self._rubbing_s[row] + (1 if rubbing else -1)
        self._rubbing_s[row] = min(max(rubbing_s, 0), 2 * LASTS_S)
        from_the_start = taught and changed_s == self._compared_s[row]
        lasted = changed_s >= (TAUGHT_LASTS_S if from_the_start else LASTS_S)
        may_adopt = LASTS_S <= changed_s <= SAME_SOUND_UNTIL_S and not taught
        if may_adopt and self._is_same_sound(row, rise_db):
            self._normal.adopt(row, levels_db, self._speed.ratio)
            self._changed_s[row] = 0
            return ()
        rubs = self._rubbing_s[row] >= int(RUBBING_SHARE * min(changed_s, LASTS_S))
        if not lasted:
            weight = Weight.PENDING
        elif change.neighboured[row]:
            alone = change.lone[row].sum() >= HISS_BANDS
            unsure = Weight.PLAIN if changed_s >= UNSURE_LASTS_S else Weight.SUPPORTING
            weight = Weight.OVERWHELMING if alone or rubs else unsure
        else:
            plain = taught or rubs or changed_s >= ALONE_LASTS_S
            weight = Weight.PLAIN if plain else Weight.SUPPORTING
        jammed = rubs and risen.sum() >= JAM_BANDS
        worst = int(own_db.argmax())
        clause = reasons.louder(
            own_db[worst], _CENTRES_HZ[worst], alone=weight == Weight.OVERWHELMING, jammed=jammed
        )
        fault = "jammed" if jammed else "unidentified"
        return (Suspicion(self.name, weight, clause, fault, power_db=self.added_power_db[row]),)

    def _is_rubbing(self, row: int, risen: Array) -> bool:
        totals_db = np.sort(total_db(self._recent[row][:, FAULT_BANDS][:, risen]))
        steady = totals_db[-3] - totals_db[0] < STEADY_DB  # the two loudest may hold a rock
        groups = np.unique(_GROUP_OF_BAND[risen])
        return bool(
            steady
            and np.quantile(self._measurements.roughness(row)[groups], SMOOTH_QUANTILE) < SMOOTH
        )

    def _is_same_sound(self, row: int, rise_db: Array) -> bool:
        kept = self._kept_lines(row)[np.unique(_GROUP_OF_BAND[rise_db >= STILL_DEVIATES_DB])]
        kept = kept[np.isfinite(kept)]
        top_db, most_db = rise_db[-HISS_BANDS:].max(), rise_db.max()
        shelf = most_db < min(top_db + SHELF_DB, MOST_SHELF_DB)
        return bool(shelf and len(kept) and SAME_SOUND[0] < np.median(kept) < SAME_SOUND[1])
