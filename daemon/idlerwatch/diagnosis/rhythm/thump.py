"""Hearing a faint thump on every turn within half a minute, by its harmonics' phases.

A roller's shell does not slip, so its thumps can be laid over each other. That costs more than
the whole search, so it serves only a lone microphone that has no history yet, as a recording is.
"""

from collections import deque

import numpy as np

from idlerwatch.diagnosis.geometry import RollerType
from idlerwatch.diagnosis.rhythm.search import RATE_STEP, THUMP_JITTER, Rhythm, depth_of
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S, Look
from idlerwatch.dsp.comb import Comb
from idlerwatch.dsp.fold import fold_harmonics
from idlerwatch.dsp.knocks import GROUPS
from idlerwatch.dsp.types import Array

HARMONICS, TOP_HZ = (5, 44), 330
"""A sound roller's sway has none of these, and a thump's ringing has smoothed away the rest."""
RATE_RANGE = 0.013
"""A worn shell's turn lies this close to the one that is heard."""
DRIFT = 0.25
"""The share of that range over which the rate may move between looks."""
LOOKS = 5
HEARD = 5.1
"""Mean deviations over those looks. Noise reaches 4.3, and passes this about once in a hundred."""

_LOW = np.eye(len(GROUPS), dtype=np.float32)[:6]
_ROWS = np.vstack([_LOW, _LOW[:3].mean(axis=0), _LOW.mean(axis=0)])
"""A thump is dull: the six lowest groups, and two sums of them."""


class Thump:
    def __init__(self, roller: RollerType) -> None:
        self.roller = roller
        last = min(HARMONICS[1], int(TOP_HZ / roller.turn_hz))
        self._harmonics = np.arange(min(HARMONICS[0], last), last + 1)
        step = 0.6 / (SEGMENT_S * roller.turn_hz * max(last, 1))  # of a line's width
        self._rates_hz = roller.turn_hz * (1 + np.arange(-RATE_RANGE, RATE_RANGE, step))
        self._scores: deque[Array] = deque(maxlen=LOOKS)

    def hear(self, look: Look) -> Rhythm | None:
        if len(self._harmonics) < HARMONICS[0]:
            return None
        envelopes = _ROWS @ look.envelopes
        self._scores.append(
            fold_harmonics(envelopes, look.envelope_hz, self._rates_hz, self._harmonics)
        )
        if len(self._scores) < LOOKS:
            return None
        width = max(int(DRIFT * len(self._rates_hz)), 1)
        spans = np.lib.stride_tricks.sliding_window_view(np.array(self._scores), width, axis=2)
        means = spans.max(axis=-1).mean(axis=0)
        if means.max() < HEARD:
            return None
        row, start = divmod(int(means.argmax()), means.shape[1])
        rate_hz = float(self._rates_hz[start + spans[-1, row, start].argmax()])
        first, last = self._harmonics[[0, -1]].tolist()
        comb = Comb(rate_hz, first, last, THUMP_JITTER, RATE_STEP / 2)
        return Rhythm(comb, float(means.max()), depth_of(look.spectra, comb), _ROWS[row])
