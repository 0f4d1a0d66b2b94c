"""The lines in every microphone's slow envelope, on an axis where a change of speed is a shift."""

import math

import numpy as np

from idlerwatch.diagnosis.measurements import Measurements
from idlerwatch.dsp.bands import FRAME_RATE_HZ
from idlerwatch.dsp.knocks import NARROW, hush_bursts
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

STEP = 0.004
"""Of the logarithmic frequency axis."""
WINDOW_S, PADDED_S = 3, 12
"""Long enough to part two types of roller, and short enough to follow a hunting drive."""
LINE_WIDTH_HZ = 1.2 / WINDOW_S
SLOW_RATE_HZ, FAST_RATE_HZ = 120, 240
"""Envelope rates that hold the first race line of an idler, and the turn of a motor."""
LOWEST_HZ = 1.3
"""Envelopes lose their mean each second, so nothing slower is left in them."""
LINE_FROM, RUMBLE_FROM = 2.0, 3.5
"""A line scores its power over the floor less this. The rumble alone seldom shows one."""
SOFT_FROM = 8.0
"""Above this it scores by its logarithm, so that one loud line does not outvote the others."""
NOISE_SCORE = 0.45
"""Taken off every score, so that noise alone scores a little under nothing."""
EMPTY_GROUP = 0.01
"""A group with less than this share of the mean variance holds no sound, and is not a quiet one."""

_EMPTY_UNDER = np.full((NARROW.stop, 1), EMPTY_GROUP / NARROW.stop, np.float32)


class Sway:
    def __init__(self, measurements: Measurements) -> None:
        self._measurements, count = measurements, len(measurements.levels_db)
        self._rate_hz = FAST_RATE_HZ if measurements.rate_hz == FRAME_RATE_HZ else SLOW_RATE_HZ
        self.axis_hz = np.exp(np.arange(np.log(LOWEST_HZ), np.log(0.49 * self._rate_hz), STEP))
        parts, bins = np.modf(self.axis_hz * PADDED_S)
        self._bins, self._parts = bins.astype(np.intp), parts.astype(np.float32)
        self._envelopes = np.zeros((count, 2, WINDOW_S, self._rate_hz), np.float32)
        self._heard_s = np.zeros(count, int)
        self._listened_to = np.ones((count, len(self.axis_hz)), bool)
        self._ignored_hz: list[float | None] = [None] * count

    def interrupt(self) -> None:
        self._envelopes[:], self._heard_s[:] = 0, 0

    def ignore(self, row: int, rate_hz: float | None) -> None:
        """Leave out the harmonics of a rhythm that is not the belt's, or of none."""
        if rate_hz == self._ignored_hz[row]:
            return
        if round(rate_hz or 0, 1) != round(self._ignored_hz[row] or 0, 1):
            self._ignored_hz[row], self._listened_to[row] = rate_hz, True
            if rate_hz:
                off_hz = self.axis_hz - rate_hz * np.rint(self.axis_hz / rate_hz).clip(1)
                self._listened_to[row] = np.abs(off_hz) > LINE_WIDTH_HZ

    def scores(self) -> Array | None:
        """(microphones, axis) about the log likelihood of a line, with this second taken in.

        Two envelopes are searched: the belt's rumble, and all groups with the noisy ones weighed
        down by their variance. The scores are scaled so that their sum's noise is one's own.
        """
        latest = self._measurements.latest(NARROW, self._rate_hz)
        variances = np.vecdot(latest, latest)
        weights = (variances > variances @ _EMPTY_UNDER) / (variances + 1e-6)
        weights /= weights.sum(axis=1, keepdims=True) + np.float32(1e-9)
        self._envelopes[:, :, :-1] = self._envelopes[:, :, 1:]
        self._envelopes[:, 0, -1] = (weights[:, None] @ latest)[:, 0]
        self._envelopes[:, 1, -1] = latest[:, 0]
        self._heard_s = (self._heard_s + 1) * self._measurements.heard(1)[:, 0]
        present = self._heard_s >= WINDOW_S - 1
        if not (count := np.count_nonzero(present)):
            return None
        frames = WINDOW_S * self._rate_hz
        envelopes = hush_bursts(self._envelopes.reshape(-1, frames).copy(), self._rate_hz)
        ratio = Spectra.of(envelopes, np.ones(frames, "f"), self._rate_hz, PADDED_S).ratio
        excess = np.maximum(ratio[::2] - LINE_FROM, ratio[1::2] - RUMBLE_FROM).clip(0, np.inf)
        scores = SOFT_FROM * np.log1p(excess / SOFT_FROM) - NOISE_SCORE
        below = scores.take(self._bins, axis=1)
        scores = below + self._parts * (scores.take(self._bins + 1, axis=1) - below)
        return scores * (present[:, None] & self._listened_to) / math.sqrt(count)
