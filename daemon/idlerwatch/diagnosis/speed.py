"""The speed in use: what is heard, or else what the PLC says, or else what was configured."""

from collections import deque
from typing import Literal

import numpy as np

from idlerwatch.diagnosis.measurements import HISTORY_S
from idlerwatch.diagnosis.turning import NEAR, HeardSpeed
from idlerwatch.dsp.types import Array

REMEMBERED_S = 20
"""Rollers that were last heard this long ago still count as turning."""
SURE_AFTER_S, SURE_SCORE = 5, 5.0
"""Lines must last this long at this score to show turning. Noise makes some for a second or two."""
HEARD_ERROR, WEAK_ERROR = 0.001, 0.008
"""A heard speed is off by the first, plus the second over the root of its score."""
PLC_ERROR = 0.01
"""PLCs jitter by about this."""
STEADY_ERRORS = 3.0
"""A speed that ranges over no more than this many errors is taken to be constant."""
STEADY_S = 15
"""A constant speed is averaged over this long, which follows a drive's drift with its load."""
SMOOTHING_S = 1.8
"""The deviation of the bell curve that weighs each second's neighbours in a local parabola."""
JUMP = 0.25
"""No belt changes its speed by this in a second, so the seconds before such a jump were wrong."""
BOUNDS = (0.1, 2.5)
"""Bounds on what a parabola may make of a start or a stop."""


def _smoother() -> Array:
    """The matrix that fits a weighted parabola around each second of the history."""
    rows = []
    for second in range(HISTORY_S):
        offsets = np.arange(HISTORY_S) - second
        weights = np.exp(-0.25 * (offsets / SMOOTHING_S) ** 2)
        rows.append(np.linalg.pinv(np.vander(offsets, 3) * weights[:, None])[-1] * weights)
    return np.array(rows)


_SMOOTHER = _smoother()


class SpeedTracker:
    """All speeds are ratios to the configured one."""

    def __init__(self) -> None:
        self.history = np.ones(HISTORY_S)
        """The speed in each of the last seconds, oldest first."""
        self.reported: float | None = None
        """The PLC's speed."""
        self._plc_bias = 1.0
        self._heard_s = 0
        self._estimates: deque[tuple[float, float]] = deque(maxlen=HISTORY_S)
        self.interrupt()

    @property
    def ratio(self) -> float:
        return float(self.history[-1])

    @property
    def turning(self) -> bool:
        """Something has lately been heard turning."""
        return self._unheard_s < REMEMBERED_S or self.measured

    @property
    def just_heard(self) -> bool:
        """It is heard turning in this very second."""
        return self._unheard_s == 0

    @property
    def measured(self) -> bool:
        """The rollers' own turn rate has lately been heard."""
        return self._unmeasured_s < REMEMBERED_S

    @property
    def contradicts_plc(self) -> bool:
        return bool(self.reported and self.measured and abs(self._plc_bias - 1) > NEAR)

    @property
    def source(self) -> Literal["plc", "heard", "configured"]:
        if self.reported and not self.contradicts_plc:
            return "plc"
        return "heard" if self.measured or abs(self.ratio - 1) > NEAR else "configured"

    def expected(self, reported: float | None) -> float:
        """The speed that this second has, for all that is known before hearing it."""
        return reported * self._plc_bias if reported else self.ratio

    def interrupt(self) -> None:
        """The belt has stopped, so what comes next does not continue what came before."""
        self._unheard_s = self._unmeasured_s = REMEMBERED_S
        self._steady_s = 0
        self._estimates.clear()

    def update(self, heard: HeardSpeed | None, reported: float | None) -> None:
        expected, self.reported = self.expected(reported), reported
        if heard and heard.absolute:
            self._calibrate(heard, reported)
        self._heard_s = self._heard_s + 1 if heard and heard.score > SURE_SCORE else 0
        self._unheard_s = 0 if self._heard_s >= SURE_AFTER_S else self._unheard_s + 1
        self._unmeasured_s = 0 if heard and heard.absolute else self._unmeasured_s + 1
        if heard and (heard.absolute or not reported or abs(heard.ratio / expected - 1) < NEAR):
            if abs(heard.ratio / self.ratio - 1) > JUMP:
                self._estimates.clear()
            self._estimates.append((heard.ratio, HEARD_ERROR + WEAK_ERROR / heard.score**0.5))
            self._smooth(late=True)
        else:
            self._estimates.append((expected, PLC_ERROR if reported else HEARD_ERROR))
            self._smooth(late=False)

    def _calibrate(self, heard: HeardSpeed, reported: float | None) -> None:
        """Bring the earlier seconds, and the PLC's scale, into line with the turn lines."""
        anew = not self.measured or abs(heard.correction - 1) > NEAR
        if anew:
            self._estimates.clear()  # the seconds before were guesses
        elif heard.correction != 1:
            corrected = [(ratio * heard.correction, error) for ratio, error in self._estimates]
            self._estimates, self._steady_s = deque(corrected, HISTORY_S), 0
            self._plc_bias *= heard.correction if reported else 1
        if reported:
            self._plc_bias += (heard.ratio / reported - self._plc_bias) / (1 if anew else STEADY_S)

    def _smooth(self, *, late: bool) -> None:
        """Work out the history from the estimates, which are a second `late` if they are heard."""
        ratios, errors = np.array(self._estimates).T
        smooth = _SMOOTHER @ np.concatenate([np.full(HISTORY_S - len(ratios), ratios[0]), ratios])
        if np.ptp(smooth) < STEADY_ERRORS * ratios[-1] * errors.mean():
            self._steady_s += 1
            fresh = self._steady_s == 1 or len(ratios) < HISTORY_S
            steady = ratios.mean() if fresh else self.ratio + (ratios[-1] - self.ratio) / STEADY_S
            self.history = np.full(HISTORY_S, steady)
            return
        self._steady_s = 0
        if late:
            smooth = np.append(smooth[1:], 2 * smooth[-1] - smooth[-2])
        self.history = smooth.clip(*BOUNDS)
