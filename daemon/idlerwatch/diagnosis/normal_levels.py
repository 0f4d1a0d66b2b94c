"""Each microphone's normal levels, and how they follow the seasons without learning a fault.

All levels are (microphones, bands), in dB, scaled to the configured speed.
"""

import numpy as np

from idlerwatch.dsp.levels import BELT_BANDS, FAULT_BANDS, LEVEL_COUNT, belt_mean_db
from idlerwatch.dsp.types import Array

USABLE_S, LEARNING_S = 6, 60
"""Seconds of levels that make a usable normal, and a finished one."""
MOST_TAUGHT = 600
"""Seconds kept of a user's healthy recordings. More would hardly move a quantile."""
TYPICAL = 0.85
"""Normal is this quantile of the levels heard. The very highest may be a passing truck's."""
ADMITTED_DB = 2.0
"""A level further above the normal so far is not learned, so that no new fault gets in."""
SPEED_DOUBT = 0.3
"""Noise grows about as 20 log10 of the speed. This share of that change is left in doubt."""
LOAD_SHARE = 0.6
"""Load is mostly rumble. The fault bands surely gain this share of the dB that the belt's do."""
LEAST_GAINED = 0.1
"""New power under this share of the normal is within the levels' own scatter."""
ADOPTED_MARGIN_DB = 1.0
"""A normal is the upper end of the levels, which lies about this far over their median."""

FALL_S = 600
"""Normal follows a quieter sound within about this long: rain at the first start must not stay."""
FALL_FROM_DB = 2.0
"""Healthy levels dip this far under their normal, which is their upper end."""
SHARED_S = 1800
"""Normal follows what a conveyor's microphones share within about this long."""
SHARING = 3
"""Fewer microphones could all be hearing one fault."""
CREEP_DB_PER_S = 0.3 / (7 * 86_400)
"""Seasons move a lone microphone by up to this. A fault that grows by 1 dB a week outruns it."""
RELEARN_DB, RELEARN_S = 15.0, 120
"""A belt this much louder for this long is not what was learned: that was a belt at rest."""


def profile(examples_db: Array) -> Array:
    """(bands,) the normal for (examples, bands) levels: the belt at its quietest, and each other
    band at its typical worst once a louder belt is allowed for."""
    belt_db = belt_mean_db(examples_db)
    load_db = np.maximum(belt_db - np.quantile(belt_db, 1 - TYPICAL), 0)
    median, normal = np.quantile(examples_db - load_db[:, None], [0.5, TYPICAL], axis=0)
    normal[BELT_BANDS] = median[BELT_BANDS]
    return normal


class NormalLevels:
    def __init__(self, count: int) -> None:
        self.levels_db = np.zeros((count, LEVEL_COUNT))
        """Without `shared_db`."""
        self.shared_db = np.zeros((count, LEVEL_COUNT))
        """What the neighbours have gained together since. It is never negative."""
        self.speed_ratios = np.ones(count)
        """At which each was learned."""
        self.learned_s = np.zeros(count, int)
        self.taught = np.zeros(count, bool)
        self._examples: list[list[Array]] = [[] for _ in range(count)]
        self._louder_s = np.zeros(count, int)

    @property
    def usable(self) -> Array:
        return (self.learned_s >= USABLE_S) | self.taught

    @property
    def learning(self) -> Array:
        return (self.learned_s < LEARNING_S) & ~self.taught

    def forget(self, row: int) -> None:
        self.learned_s[row], self.taught[row], self.shared_db[row] = 0, False, 0
        self._examples[row] = []

    def difference_db(self, levels_db: Array) -> Array:
        return levels_db - self.levels_db - self.shared_db

    def rise_db(self, levels_db: Array, speed_ratio: float) -> Array:
        """(microphones, fault bands) what is left once all bands may gain what the belt's have."""
        difference = self.difference_db(levels_db)
        belt_db = belt_mean_db(difference)
        return difference[:, FAULT_BANDS] - (belt_db.clip(0) + self._doubt_db(speed_ratio))[:, None]

    def least_excused_rise_db(self, levels_db: Array, speed_ratio: float) -> Array:
        """(microphones,) the largest rise with every doubt counted against the idler.

        Load may hide a fault, and so may a belt that runs slower than is known.
        """
        difference = self.difference_db(levels_db)
        belt_db = belt_mean_db(difference)
        return difference[:, FAULT_BANDS].max(axis=1) - np.minimum(belt_db, LOAD_SHARE * belt_db)

    def added_db(self, levels_db: Array) -> Array:
        """(microphones, fault bands) the power that is new, for comparing microphones.

        Its level alone would favour a high gain, and its ratio to normal a quiet place, so this
        lies halfway between the two.
        """
        difference = self.difference_db(levels_db)
        load_db = belt_mean_db(difference).clip(0)[:, None]
        gained = 10 ** (difference[:, FAULT_BANDS] / 10) - 10 ** (LOAD_SHARE * load_db / 10)
        return 10 * np.log10(np.maximum(gained, LEAST_GAINED)) + self.levels_db[:, FAULT_BANDS] / 2

    def teach(self, levels_db: Array, heard: Array) -> None:
        """Take seconds that the user vouches for, whatever they sound like."""
        for row in np.flatnonzero(heard):
            examples = self._examples[row]
            examples.append(levels_db[row])
            if len(examples) > MOST_TAUGHT:  # drop one at random, so that old and new both stay
                del examples[np.random.default_rng(self.learned_s[row]).integers(MOST_TAUGHT)]
            self.learned_s[row] += 1

    def finish_teaching(self) -> None:
        for row in np.flatnonzero(self.learned_s):
            self.levels_db[row], self.taught[row] = profile(np.array(self._examples[row])), True

    def adopt(self, row: int, levels_db: Array, speed_ratio: float) -> None:
        """Take this microphone's present rise as normal."""
        rise_db = self.rise_db(levels_db, speed_ratio)[row]
        self.levels_db[row, FAULT_BANDS] += np.maximum(rise_db + ADOPTED_MARGIN_DB, 0)

    def learn(self, levels_db: Array, speed_ratio: float, heard: Array, suspect: Array) -> None:
        """Learn the first minute, and then follow each microphone down, and very slowly up."""
        difference = self.difference_db(levels_db)
        belt_db = belt_mean_db(difference)
        settled = heard & ~self.learning & ~self.taught & ~suspect
        self._louder_s = (self._louder_s + 1) * (heard & self.usable & (belt_db > RELEARN_DB))
        for row in np.flatnonzero(settled & (self._louder_s > RELEARN_S)).tolist():
            self.forget(row)

        shape = difference - belt_db.clip(0)[:, None]
        shape[:, BELT_BANDS] = difference[:, BELT_BANDS]
        margin_db = FALL_FROM_DB + self._doubt_db(speed_ratio)[:, None]
        # Under load the other bands gain less than the belt's, which is no reason to fall.
        fall = np.minimum(difference + margin_db, 0) / FALL_S
        self.levels_db += (fall + CREEP_DB_PER_S * (shape > 0)) * settled[:, None]

        if (learning := heard & self.learning).any():
            fits = self.rise_db(levels_db, speed_ratio).max(axis=1) < ADMITTED_DB
            for row in np.flatnonzero(learning & (~self.usable | fits)).tolist():
                self._add_example(row, levels_db[row], speed_ratio)

    def follow_shared(
        self, levels_db: Array, speed_ratio: float, compared: Array, around: Array, suspect: Array
    ) -> None:
        """Move towards the rise that three in four of each microphone's neighbours have.

        `around` holds each one's neighbours' rows, itself among them. Nothing rises near one
        that is `suspect`. What was followed up is followed down again whatever this microphone
        hears, so a fault that began in the rain shows when the rain ends.
        """
        if around.shape[1] < SHARING:
            return
        rise_db = self.rise_db(levels_db, speed_ratio)
        ranked = np.sort(np.where(compared[:, None], rise_db, np.inf)[around], axis=1)
        counts = compared[around].sum(axis=1)
        shared = ranked[np.arange(len(counts)), np.maximum(counts - 1, 0) // 4]
        step = np.where(shared > 0, np.minimum(shared, rise_db.clip(0)) / SHARED_S, shared / FALL_S)
        near_suspect = suspect[around].any(axis=1, keepdims=True)
        step = np.where(near_suspect, np.minimum(step, 0), step)
        follows = compared & (counts >= SHARING)
        followed = self.shared_db[follows, FAULT_BANDS] + step[follows]
        self.shared_db[follows, FAULT_BANDS] = np.maximum(followed, 0)

    def _doubt_db(self, speed_ratio: float) -> Array:
        return SPEED_DOUBT * 20 * np.abs(np.log10(speed_ratio / self.speed_ratios))

    def _add_example(self, row: int, levels_db: Array, speed_ratio: float) -> None:
        examples = self._examples[row]
        if not examples and self.learned_s[row]:  # it was restored part of the way through
            examples += [self.levels_db[row].copy()] * self.learned_s[row]
        examples.append(levels_db)
        self.learned_s[row] += 1
        if self.learned_s[row] <= USABLE_S:
            self.speed_ratios[row] = speed_ratio
        if self.learned_s[row] % USABLE_S == 0:
            self.levels_db[row] = profile(np.array(examples))
        if self.learned_s[row] >= LEARNING_S:
            examples.clear()
