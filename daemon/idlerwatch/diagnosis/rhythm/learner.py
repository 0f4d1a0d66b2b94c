"""When a microphone's normal rhythms are learned, and when they cannot be gone by."""

import numpy as np

from idlerwatch.diagnosis.rhythm.averages import Averages
from idlerwatch.diagnosis.rhythm.normal import FIRST_LOOKS, ROUGH_LOOKS, Normal, typical
from idlerwatch.diagnosis.rhythm.segment import Look
from idlerwatch.dsp.knocks import GROUPS
from idlerwatch.dsp.types import Array

LEARN_EVERY = 10
"""Looks after which the recent average holds little of what was last learned, or of a stop."""
DISPLACED = 0.15
"""With less than this share of the normal lines left, the speed in use is not the true one."""
DISPLACED_LOOKS = 120
"""After ten minutes of that, the normal rhythms are learned again."""
SAME_SPEED = 0.05
"""While the speed stays this close to one at which they were heard, noise may excuse the lines."""
IN_PLACE = 0.4
"""With this share of the normal lines heard, the speed in use is the true one. Otherwise nothing
is learned, and no faint rhythm is judged."""


class Learner:
    def __init__(self) -> None:
        self.normal: Normal | None = None
        self.kept: Array = np.full(len(GROUPS), np.nan)
        """`Normal.kept` over the last few looks."""
        self._displaced_looks = self._waited_looks = self._unheard_looks = 0
        self._confirmed_ratio = 0.0

    @property
    def learned(self) -> Normal | None:
        """The normal, once it is worth keeping."""
        return self.normal if self.normal and not self.normal.rough else None

    @property
    def in_place(self) -> bool:
        return typical(self.kept) > IN_PLACE

    def recognises(self, look: Look) -> bool:
        """Whether the latest look may be of the machine that was learned, and not of another.

        Any sound may be if the normal lines have been missing for too long to be expected back.
        """
        heard = look.whole and not 0 < self._unheard_looks <= DISPLACED_LOOKS
        return heard or not self.learned

    def usable(self, look: Look) -> Normal | None:
        normal = self.normal
        comparable = look.whole and not self._displaced_looks
        return normal if normal and (normal.taught or comparable) else None

    def teach(self, look: Look) -> None:
        """Take a look that the user vouches for."""
        spectra, power = look.spectra, look.power
        if old := self.normal:
            spectra = old.full.blend(spectra, 1 / (old.spectra.looks + 1))
            power = np.minimum(old.power, power)
        self.normal = Normal(spectra, power, look.speed_ratio, taught=True)

    def compare(self, look: Look) -> None:
        """See whether the normal lines are still where they were."""
        self._waited_looks += 1
        if not self.normal:
            return
        kept = self.normal.kept(look.spectra)
        self.kept = np.where(np.isnan(self.kept), kept, (self.kept + kept) / 2)
        self._unheard_looks = 0 if typical(kept) > IN_PLACE else self._unheard_looks + 1
        if typical(kept) >= DISPLACED:
            self._displaced_looks, self._confirmed_ratio = 0, look.speed_ratio
            return
        self._waited_looks = 0
        undiluted = kept * np.maximum(look.power / self.normal.power, 1) ** 2
        same_speed = abs(self._confirmed_ratio / look.speed_ratio - 1) < SAME_SPEED
        excused = same_speed and typical(undiluted) >= DISPLACED
        self._displaced_looks = 0 if excused else self._displaced_looks + 1

    def learn(self, averages: Averages, speed_ratio: float) -> None:
        """Nothing is suspected in the recent average."""
        if self.normal and not self.normal.taught and self._displaced_looks > DISPLACED_LOOKS:
            self.normal, self._displaced_looks, self.kept[:] = None, 0, np.nan
        if not self.normal or self.normal.rough:
            if averages.recent.looks >= (FIRST_LOOKS if self.normal else ROUGH_LOOKS):
                self.normal = Normal(averages.recent, averages.power, speed_ratio)
                self._waited_looks = 0
        elif self._waited_looks >= LEARN_EVERY and self.in_place:
            self.normal = self.normal.learn(averages.recent, averages.power, speed_ratio)
            self._waited_looks = 0
