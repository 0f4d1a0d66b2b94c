"""The detector for one rate that the user gives, which it hears in as little as two seconds."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from idlerwatch.core.messages import CrossCheckOpinion
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.detector import (
    CANNOT_TELL,
    NOTHING_WRONG,
    Batch,
    DetectorResult,
    Suspicion,
    Weight,
)
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.dsp.bands import BAND_COUNT, FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.envelope import envelope_spectrum, envsi
from idlerwatch.dsp.fold import fold
from idlerwatch.dsp.knocks import CEILING, GROUP_WEIGHTS, KNEE
from idlerwatch.dsp.spikes import limit_spikes
from idlerwatch.dsp.types import Array

LOOKS_S = (2, 5, 8)
"""After these, the rhythm detector has sound enough, and follows knocks that slip as well."""
RATE_RANGE = 0.03
"""The true rate may be this far from the given one."""
AT_RATE, NEAR_RATE = 4.8, 6.2
"""Deviations that noise passes about once in 400 tries: at the given rate, and near it."""
CAUTION = 1.0
"""Deviations more that the later looks ask for, since their sound can afford it."""
ENVSI_HARMONICS = 8
SINGLE_BANDS = 13
"""Up to 10 kHz each band is folded alone, as well as in its groups."""

_ROWS = np.vstack([np.eye(SINGLE_BANDS, BAND_COUNT, dtype=np.float32), GROUP_WEIGHTS[2:]])


class GivenRateDetector:
    """Folds the first seconds of sound at `Geometry.frequency_hz`."""

    name = "given rate"

    def __init__(self, geometries: Sequence[Geometry], speed: SpeedTracker) -> None:
        self._speed = speed
        self._given_hz = {
            row: each.frequency_hz for row, each in enumerate(geometries) if each.frequency_hz
        }
        self._seconds: dict[int, deque[Array]] = {row: deque() for row in self._given_hz}
        self._results = [CANNOT_TELL] * len(geometries)
        self.opinions: dict[int, CrossCheckOpinion] = {}

    def listen(self, batch: Batch) -> None:
        if not self._seconds:
            return
        for row, window, power in zip(batch.rows, batch.windows, batch.bands.power, strict=True):
            if row in self._seconds:
                limited = limit_spikes(window)
                power = power if limited is None else split_bands(limited).power
                compressed = np.log1p(np.minimum(power, CEILING) / np.float32(KNEE))
                self._seconds[row].append(_ROWS @ compressed)

    def judge(self, running: Array, suspect: Array) -> list[DetectorResult]:
        for row, seconds in list(self._seconds.items()):
            if len(seconds) > LOOKS_S[-1] + 1:
                self._results[row] = CANNOT_TELL
                del self._seconds[row]
                self.opinions.pop(row, None)
            elif running[row] and len(seconds) in LOOKS_S:
                self._look(row, np.concatenate(seconds, axis=1))
        return self._results

    def forget(self, row: int) -> None:
        if row in self._given_hz:
            self._seconds[row], self._results[row] = deque(), CANNOT_TELL
            self.opinions.pop(row, None)

    def _look(self, row: int, envelopes: Array) -> None:
        frames = envelopes.shape[1]
        steps = int(RATE_RANGE * frames)  # one step moves the last knock by one frame
        offsets = np.arange(-steps, steps + 1) / frames
        rates_hz = self._given_hz[row] * self._speed.ratio * (1 + offsets)
        scores = fold(envelopes, FRAME_RATE_HZ, rates_hz)
        margins = scores - np.where(offsets == 0, AT_RATE, NEAR_RATE)[:, None]
        best, band = divmod(int(margins.argmax()), scores.shape[1])
        if margins[best, band] < (CAUTION if frames > LOOKS_S[0] * FRAME_RATE_HZ else 0):
            self._results[row] = NOTHING_WRONG
            self.opinions.pop(row, None)
            return
        rate_hz = float(rates_hz[best])
        spectrum = envelope_spectrum(envelopes[band])
        self.opinions[row] = CrossCheckOpinion(
            fault="periodic",
            frequency_hz=round(rate_hz, 2),
            envsi=round(
                float(envsi(spectrum, FRAME_RATE_HZ / frames, rate_hz, ENVSI_HARMONICS)), 3
            ),
            significance=round(float(scores[best, band]), 1),
        )
        clause = reasons.knocking("periodic", None, rate_hz, large=True)
        suspicion = Suspicion(
            self.name, Weight.PLAIN, clause, "periodic", rate_hz=rate_hz / self._speed.ratio
        )
        self._results[row] = DetectorResult(True, (suspicion,))
