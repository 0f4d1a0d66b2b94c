"""One microphone's spectra, averaged over the last half minute and the last five minutes."""

import numpy as np

from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

RECENT_LOOKS, LONG_LOOKS = 6, 60
"""At a look every five seconds of travel."""
LONG_CAP = 6.0
"""One look counts in the long average up to this multiple of it, so passing noise leaves little."""


class Averages:
    def __init__(self, spectra: Spectra, power: Array) -> None:
        self.recent = self.long = spectra
        self.power = power
        """(groups,) the sound's power over the recent looks."""
        self._recent_looks = self._long_looks = 1.0

    def add(self, spectra: Spectra, power: Array, looks: float) -> None:
        """`looks` is how much of the segment is new, where 1 is half of it."""
        self._recent_looks = min(self._recent_looks + looks, RECENT_LOOKS)
        self._long_looks = min(self._long_looks + looks, LONG_LOOKS)
        share = looks / self._recent_looks
        self.recent = self.recent.blend(spectra, share)
        self.power = self.power * (power / self.power) ** share
        capped = np.minimum(spectra.ratio, LONG_CAP * np.maximum(self.long.ratio, 1))
        self.long = self.long.blend(spectra.with_ratio(capped), looks / self._long_looks)

    def restart_recent(self, spectra: Spectra, power: Array) -> None:
        """The sound has changed at once, and the looks before say nothing about it."""
        self.recent, self.power, self._recent_looks = spectra, power, 1.0
