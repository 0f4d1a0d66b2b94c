"""What is kept of each second of a walk: how loud it steadily was, and how loudly it knocked."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythm.naming import Name, name_rhythm
from idlerwatch.diagnosis.rhythm.search import search_for
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.comb import Comb, Lines
from idlerwatch.dsp.knocks import (
    GROUP_WEIGHTS,
    STEP,
    group_power,
    hush_bursts,
    knock_envelopes,
)
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

SEGMENT_S = 4
"""A roller is near for about this long."""
LEAST_SIGNIFICANCE = 8.0
"""Deviations. Noise alone does not reach this in a day of segments."""
BLOCKS, STEADY_BLOCKS = 20, 15
"""A second's steady power is that of its quieter blocks. The rest may hold a footfall or a rock."""
STEADY_EDGES_HZ = np.geomspace(780, 14_000, 14)
"""Bands about a third of an octave wide. Below them lie wind and handling."""

FOLLOWED_S = 10
"""A rhythm is followed for this long before and after the segment in which it was found."""
LEAST_SWING = 0.7
"""How far a knock must swing the power in its clearest bands, over their usual power. A walk hears
each roller once, so only a large rhythm counts, and sound bearings reach 0.5."""

_TAPER = np.hanning(RATE_HZ // BLOCKS).astype(np.float32)
_EDGE_BINS = (STEADY_EDGES_HZ / BLOCKS).astype(int)


@dataclass(frozen=True)
class Knock:
    """A rhythm, followed through the segments around the one, at `time_s`, where it was found."""

    time_s: float
    rate_hz: float
    name: Name
    swing: float
    times_s: Array
    """The middle of each segment."""
    levels: Array
    """Its level in each, over that at `time_s`."""
    deviations: Array


@dataclass(frozen=True)
class _Segment:
    middle_s: float
    spectra: Spectra
    """Of envelopes that are compressed and relative to the noise, as a search needs them."""
    plain: Spectra
    mean_power: Array
    """(groups,) what `plain` is relative to."""
    usual_power: Array


class Track:
    """Takes a recording second by second. It keeps 52 bytes of each, and every `Knock`."""

    def __init__(self, geometry: Geometry) -> None:
        self._rollers = geometry.roller_types()
        self._recent: deque[tuple[Array, Array]] = deque(maxlen=SEGMENT_S)
        self._segments: deque[_Segment | None] = deque([None] * FOLLOWED_S, 2 * FOLLOWED_S + 1)
        self._steady = bytearray()
        self._seconds = 0
        self._knocks: list[Knock] = []

    def hear(self, window: Array | None) -> None:
        """None stands for a second without usable sound."""
        self._seconds += 1
        if window is None:
            self._steady += bytes(4 * (len(STEADY_EDGES_HZ) - 1))
            self._recent.clear()
        else:
            self._steady += _steady_power(window).tobytes()
            bands = split_bands(window)
            power = (GROUP_WEIGHTS @ bands.power) * group_power(bands.density)[:, None]
            self._recent.append((knock_envelopes(bands.power, FRAME_RATE_HZ), power))
        self._add(self._segment() if len(self._recent) == SEGMENT_S else None)

    def finish(self) -> tuple[list[Knock], Array]:
        """The knocks, and the (seconds, bands) steady power, which is 0 where nothing was heard."""
        for _ in range(FOLLOWED_S):
            self._add(None)
        return self._knocks, np.frombuffer(self._steady, np.float32).reshape(self._seconds, -1)

    def _segment(self) -> _Segment:
        envelopes, power = (np.hstack(each, dtype="f") for each in zip(*self._recent, strict=True))
        mean_power = power.mean(axis=1)
        return _Segment(
            self._seconds - SEGMENT_S / 2,
            _spectra(hush_bursts(STEP * envelopes, FRAME_RATE_HZ)),
            _spectra(power / mean_power[:, None] - 1),
            mean_power,
            np.median(power[:, ::16], axis=1),
        )

    def _add(self, segment: _Segment | None) -> None:
        self._segments.append(segment)
        if (middle := self._segments[-FOLLOWED_S - 1]) and (knock := self._search(middle)):
            self._knocks.append(knock)

    def _search(self, segment: _Segment) -> Knock | None:
        spectra = segment.spectra
        rhythm = search_for(self._rollers, None, spectra).strongest(spectra, spectra)
        if not rhythm or rhythm.significance < LEAST_SIGNIFICANCE:
            return None
        comb, weights, level = rhythm.comb, rhythm.weights, _level(segment, rhythm.comb)
        if (swing := float(weights @ (level / segment.usual_power))) < LEAST_SWING:
            return None
        around, scale = [each for each in self._segments if each], weights / segment.mean_power
        return Knock(
            segment.middle_s,
            rhythm.rate_hz,
            name_rhythm(rhythm, spectra, self._rollers, None, speed_measured=False),
            swing,
            times_s=np.array([each.middle_s for each in around]),
            levels=np.array([_level(each, comb) @ scale / (level @ scale) for each in around]),
            deviations=np.array([Lines.of(e.spectra, comb).deviations @ weights for e in around]),
        )


def _level(segment: _Segment, comb: Comb) -> Array:
    """(groups,) the root of the summed squares of a comb's lines, in units of the sound's power."""
    lines = Lines.of(segment.plain, comb)
    squares = np.sum(lines.excess * lines.floor * lines.counts, axis=1)
    return np.sqrt(np.maximum(squares, 1e-9)) * segment.mean_power


def _steady_power(window: Array) -> Array:
    power = np.square(np.abs(scipy.fft.rfft(window.reshape(BLOCKS, -1) * _TAPER)))
    bands = np.add.reduceat(power, _EDGE_BINS, axis=1)[:, :-1]
    return np.sort(bands, axis=0)[:STEADY_BLOCKS].mean(axis=0)


def _spectra(envelopes: Array) -> Spectra:
    return Spectra.of(envelopes, np.ones(envelopes.shape[1], "f"), FRAME_RATE_HZ, SEGMENT_S)
