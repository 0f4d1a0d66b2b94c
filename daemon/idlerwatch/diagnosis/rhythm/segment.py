"""The last seconds of one microphone's envelopes, counted in belt travel."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from idlerwatch.diagnosis.measurements import HISTORY_S, Measurements
from idlerwatch.dsp.knocks import frames_by_travel, hush_bursts, sample_at
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

SEGMENT_S = 10
"""Of travel at the configured speed. It parts a bearing's lines from the turn's harmonics."""
SHORT_SEGMENTS_S = (3, 5)
"""The lengths of spectrum for sound that has only just begun."""
SAME_SPEED = 1e-4
"""A speed this close to the configured one needs no resampling."""


@dataclass(frozen=True)
class Segment:
    envelopes: Array
    """(groups, frames), in which a roller's rhythm has the rate that it has at the configured
    speed, whatever the belt did."""
    heard: Array
    """(frames,) 1, or 0 where there was no sound."""
    rate_hz: int

    @classmethod
    def of(cls, measurements: Measurements, row: int, speeds: Array, most_s: int) -> "Segment":
        """At most `most_s` seconds of sound. `speeds` is the history of the speed ratio."""
        rate_hz = measurements.rate_hz
        enough_s = int(np.searchsorted(np.cumsum(speeds[::-1]), SEGMENT_S - 0.01)) + 1
        seconds = min(most_s, enough_s, HISTORY_S)
        envelopes = hush_bursts(measurements.envelopes(row, seconds), rate_hz)
        heard = measurements.heard(seconds)[row].astype(np.float32)
        if np.abs(speeds[-seconds:] - 1).max() < SAME_SPEED:
            return cls(envelopes, heard.repeat(rate_hz), rate_hz)
        frames = frames_by_travel(speeds[-seconds:], rate_hz, SEGMENT_S)
        return cls(sample_at(envelopes, frames), heard[(frames / rate_hz).astype(int)], rate_hz)

    @property
    def travel_s(self) -> float:
        return len(self.heard) / self.rate_hz

    def spectra(self, *, whole: bool) -> Spectra:
        """`whole` spectra all have the same bins, so that they can be averaged."""
        lengths_s = [each for each in SHORT_SEGMENTS_S if each >= math.floor(self.travel_s)]
        seconds = SEGMENT_S if whole or not lengths_s else lengths_s[0]
        frames = slice(-seconds * self.rate_hz, None)
        return Spectra.of(self.envelopes[:, frames], self.heard[frames], self.rate_hz, seconds)


@dataclass(frozen=True)
class Look:
    """One segment, and the circumstances in which it was heard."""

    spectra: Spectra
    envelopes: Array
    """(groups, frames) in travel."""
    whole: bool
    """It is long enough to be averaged with others."""
    heard_s: int
    share: float
    """How much of it is new, where 1 is half of it."""
    power: Array
    """(groups,) the sound's power, scaled to the configured speed."""
    speed_ratio: float
    speed_measured: bool
    speed_confirmed: bool
    """Most of the neighbours hear their normal lines at that speed."""
    belt_runs: bool
    in_time: Callable[[], Array]
    """Gives the (groups, frames) envelopes without their resampling by travel."""
    envelope_hz: int
