"""What is kept of each second of a walk: how loud it steadily was, and how loudly it knocked."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythm.naming import RhythmName, name_rhythm
from idlerwatch.diagnosis.rhythm.search import search_for
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.comb import Comb, Lines
from idlerwatch.dsp.knocks import (
    ENVELOPE_STEP,
    GROUP_WEIGHTS,
    NARROW,
    group_power,
    hush_bursts,
    knock_envelopes,
)
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

WALK_SEGMENT_S = 4
"""A roller is near for about this long."""
LEAST_SIGNIFICANCE = 8.0
"""Deviations. Noise alone does not reach this in a day of segments."""
BLOCKS_IN_WINDOW, STEADY_BLOCKS = 20, 15
"""A second's steady power is that of its quieter blocks. The rest may hold a footfall or a rock."""
STEADY_EDGES_HZ = np.geomspace(780, 14_000, 14)
"""Bands about a third of an octave wide. Below them lie wind and handling."""

FOLLOWED_S = 10
"""A rhythm is followed for this long before and after the segment in which it was found."""
LEAST_SWING = 0.7
"""How far a knock must swing the power in its clearest bands, over their usual power. A walk hears
each roller once, so only a large rhythm counts, and healthy bearings reach 0.5."""

_TAPER = np.hanning(RATE_HZ // BLOCKS_IN_WINDOW).astype(np.float32)
_EDGE_BINS = (STEADY_EDGES_HZ / BLOCKS_IN_WINDOW).astype(int)


@dataclass(frozen=True)
class Knock:
    """A rhythm, followed through the segments around the one, at `time_s`, where it was found."""

    time_s: float
    rate_hz: float
    name: RhythmName
    power: float
    """Of its lines, summed over the narrow groups."""
    times_s: Array
    """The middle of each segment."""
    levels: Array
    """Its level in each, over that at `time_s`."""
    deviations: Array
    """How far it stands above the noise in each, in standard deviations."""


@dataclass(frozen=True)
class _WalkSegment:
    middle_s: float
    spectra: Spectra
    """Of envelopes that are compressed and relative to the noise, as a search needs them."""
    plain: Spectra
    mean_power: Array
    """(groups,) what `plain` is relative to."""
    usual_power: Array
    """(groups,) the median power, which knocks hardly raise."""


class WalkTracker:
    """Takes a recording second by second. It keeps 52 bytes of each, and every `Knock`."""

    def __init__(self, geometry: Geometry) -> None:
        self._rollers = geometry.roller_types()
        self._recent: deque[tuple[Array, Array]] = deque(maxlen=WALK_SEGMENT_S)
        self._segments: deque[_WalkSegment | None] = deque([None] * FOLLOWED_S, 2 * FOLLOWED_S + 1)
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
        self._add(self._segment() if len(self._recent) == WALK_SEGMENT_S else None)

    def finish(self) -> tuple[list[Knock], Array]:
        """The knocks, and the (seconds, bands) steady power, which is 0 where nothing was heard."""
        for _ in range(FOLLOWED_S):
            self._add(None)
        return self._knocks, np.frombuffer(self._steady, np.float32).reshape(self._seconds, -1)

    def _segment(self) -> _WalkSegment:
        envelopes = np.hstack([each for each, _ in self._recent], dtype=np.float32)
        power = np.hstack([each for _, each in self._recent], dtype=np.float32)
        mean_power = power.mean(axis=1)
        return _WalkSegment(
            self._seconds - WALK_SEGMENT_S / 2,
            _spectra(hush_bursts(ENVELOPE_STEP * envelopes, FRAME_RATE_HZ)),
            _spectra(power / mean_power[:, None] - 1),
            mean_power,
            np.median(power[:, ::16], axis=1),
        )

    def _add(self, segment: _WalkSegment | None) -> None:
        self._segments.append(segment)
        middle = self._segments[-FOLLOWED_S - 1]
        if middle and (knock := self._search(middle)):
            self._knocks.append(knock)

    def _search(self, segment: _WalkSegment) -> Knock | None:
        spectra = segment.spectra
        rhythm = search_for(self._rollers, None, spectra).strongest(spectra, spectra)
        if not rhythm or rhythm.significance < LEAST_SIGNIFICANCE:
            return None
        comb, weights = rhythm.comb, rhythm.weights
        level = _level(segment, comb)
        if weights @ (level / segment.usual_power) < LEAST_SWING:
            return None
        around = [each for each in self._segments if each]
        scale = weights / segment.mean_power
        return Knock(
            segment.middle_s,
            rhythm.rate_hz,
            name_rhythm(rhythm, spectra, self._rollers, None, speed_measured=False),
            float(level[NARROW].sum()),
            times_s=np.array([each.middle_s for each in around]),
            levels=np.array([_level(each, comb) @ scale / (level @ scale) for each in around]),
            deviations=np.array([Lines.of(e.spectra, comb).deviations @ weights for e in around]),
        )


def _level(segment: _WalkSegment, comb: Comb) -> Array:
    """(groups,) the root of the summed squares of a comb's lines, in units of the sound's power."""
    lines = Lines.of(segment.plain, comb)
    squares = np.sum(lines.excess * lines.floor * lines.counts, axis=1)
    return np.sqrt(np.maximum(squares, 1e-9)) * segment.mean_power


def _steady_power(window: Array) -> Array:
    """(RATE_HZ,) sound to the (bands,) mean power of its `STEADY_BLOCKS` quietest blocks."""
    power = np.square(np.abs(scipy.fft.rfft(window.reshape(BLOCKS_IN_WINDOW, -1) * _TAPER)))
    bands = np.add.reduceat(power, _EDGE_BINS, axis=1)[:, :-1]
    return np.sort(bands, axis=0)[:STEADY_BLOCKS].mean(axis=0)


def _spectra(envelopes: Array) -> Spectra:
    return Spectra.of(
        envelopes, np.ones(envelopes.shape[1], np.float32), FRAME_RATE_HZ, WALK_SEGMENT_S
    )
