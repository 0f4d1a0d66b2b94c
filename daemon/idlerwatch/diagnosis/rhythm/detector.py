"""The rhythm detector of a whole conveyor: when to look at each microphone, and what to answer."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from idlerwatch.core.messages import CrossCheckOpinion
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.detector import CANNOT_TELL, Batch, DetectorResult, Suspicion
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.measurements import HISTORY_S, Measurements
from idlerwatch.diagnosis.rhythm.averages import RECENT_LOOKS
from idlerwatch.diagnosis.rhythm.listener import Listener
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S, Look, Segment
from idlerwatch.diagnosis.rhythm.shown import opinion_of
from idlerwatch.diagnosis.rhythm.track import CERTAIN, Track, Trust
from idlerwatch.diagnosis.sources import CROWD, EARSHOT, is_nearly_all
from idlerwatch.diagnosis.speed import SpeedTracker

EARLY_LOOKS_S = (2, 3, 5, 8)
"""Before the first segment is whole."""
HOP_S = SEGMENT_S // 2
"""Microphones take turns, so that a long conveyor's work is spread over these seconds."""
ENOUGH_S = 8
"""With less sound than this, a knock that is not plain could be missed."""
LEAST_HEARD = 0.6
"""Of a segment. With more gaps, its lines are too weak to go by."""
STALE_S = 12
"""A look says nothing about the idler after this long."""
ALIKE_STRENGTH = 0.05
"""Of a squared depth, or 6.5 dB of sound. A roller is 9 dB fainter at the third microphone."""
FAR_STRENGTH = 0.2
"""With this share of it two places away, a faint rhythm is a passing machine's or two rollers'."""


class RhythmDetector:
    name = "rhythm"

    def __init__(
        self, geometries: Sequence[Geometry], measurements: Measurements, speed: SpeedTracker
    ) -> None:
        self._geometries, self._measurements, self._speed = geometries, measurements, speed
        count = len(geometries)
        self.listeners = [Listener(geometry, count) for geometry in geometries]
        self.opinions: list[CrossCheckOpinion | None] = [None] * count
        self.teaching = False
        self.belt_runs = False
        """It is known to run, and so is not standing beside some other machine."""
        self._results = [CANNOT_TELL] * count
        self._unlooked_s = np.full(count, STALE_S)
        self._whole = np.zeros(count, bool)

    def listen(self, batch: Batch) -> None:
        """The envelopes are already among the measurements."""

    def judge(self, running: np.ndarray, suspect: np.ndarray) -> list[DetectorResult]:
        heard = self._measurements.heard()
        spans_s = (HISTORY_S - heard.argmax(axis=1)) * heard.any(axis=1)
        self._unlooked_s += 1
        self._whole &= spans_s >= SEGMENT_S
        first_whole = ~self._whole & (spans_s >= SEGMENT_S + np.arange(len(heard)) % HOP_S)
        due = np.where(self._whole, self._unlooked_s >= HOP_S, first_whole)
        due |= (spans_s[:, None] == EARLY_LOOKS_S).any(axis=1)
        for row in np.flatnonzero(due & running).tolist():
            self._look(row, int(spans_s[row]), may_learn=not suspect[row])
        fresh = running & (self._unlooked_s < STALE_S)
        for row in np.flatnonzero(spans_s == 0).tolist():
            self._unlooked_s[row] = STALE_S
        return [each if ok else CANNOT_TELL for each, ok in zip(self._results, fresh, strict=True)]

    def forget(self, row: int) -> None:
        self.listeners[row] = Listener(self._geometries[row], len(self.listeners))
        self.opinions[row], self._unlooked_s[row] = None, STALE_S

    def has_heard_enough(self, row: int) -> bool:
        return bool(self._results[row].can_tell and self._unlooked_s[row] < STALE_S)

    def hears_a_machine(self) -> bool:
        """Whether some microphone has just heard a rhythm that no standing belt would make."""
        return any(
            listener.hears_a_machine
            for listener, waited_s in zip(self.listeners, self._unlooked_s, strict=True)
            if waited_s < STALE_S
        )

    def _look(self, row: int, span_s: int, *, may_learn: bool) -> None:
        measurements, speed, listener = self._measurements, self._speed, self.listeners[row]
        segment = Segment.of(measurements, row, speed.history, span_s)
        if segment.heard.mean() < LEAST_HEARD or segment.travel_s < 1:
            return
        whole, seconds = span_s >= SEGMENT_S, min(span_s, SEGMENT_S)
        ratio = float(speed.history[-seconds:].mean())
        look = Look(
            segment.spectra(whole=whole),
            segment.envelopes,
            whole,
            heard_s=span_s,
            share=min(ratio * self._unlooked_s[row] / HOP_S, 1),
            power=measurements.group_power(row, seconds) / ratio**2,
            speed_ratio=ratio,
            speed_measured=speed.measured,
            speed_confirmed=bool(listener.tracks) and self._confirms_speed(row),
            belt_runs=self.belt_runs,
            in_time=partial(measurements.envelopes, row, seconds),
            envelope_hz=measurements.rate_hz,
        )
        self._unlooked_s[row], self._whole[row] = 0, whole
        if self.teaching:
            if span_s >= ENOUGH_S:
                listener.learner.teach(look)
            return
        listener.hear(look, partial(self._locality, row), may_learn=may_learn)
        self.opinions[row] = opinion_of(listener, self._geometries[row], speed)
        enough = span_s >= ENOUGH_S and not any(track.masked for track in listener.tracks)
        suspicions = [
            self._suspicion(track, look) for track in listener.tracks if track.evidence > 0
        ]
        self._results[row] = DetectorResult(enough, tuple(suspicions))

    def _around(self, row: int) -> range:
        return range(max(row - EARSHOT, 0), min(row + EARSHOT + 1, len(self.listeners)))

    def _confirms_speed(self, row: int) -> bool:
        others = [self.listeners[each].learner for each in self._around(row) if each != row]
        return 2 * sum(bool(each.learned) and each.in_place for each in others) > len(others)

    def _locality(self, row: int, track: Track) -> Trust:
        """A passing machine's rhythm is new at nearly every microphone near, or at some that are
        far apart. Most of those have no track of it, so their spectra are measured."""
        around = self._around(row)
        if len(around) < CROWD or not (own := self.listeners[row].new_strength(track)):
            return Trust.FULL
        shares = {each: self.listeners[each].new_strength(track) / own for each in around}
        if is_nearly_all(sum(share > ALIKE_STRENGTH for share in shares.values()), len(around)):
            return Trust.NONE
        far = any(share > FAR_STRENGTH for each, share in shares.items() if abs(each - row) > 1)
        return Trust.IN_TIME if far and not track.large else Trust.FULL

    def _suspicion(self, track: Track, look: Look) -> Suspicion:
        name, rate_hz = track.name, track.rhythm.rate_hz
        return Suspicion(
            self.name,
            track.weight,
            reasons.knocking(name.fault, name.roller, rate_hz * look.speed_ratio, track.large),
            name.fault,
            name.roller,
            power_db=10 * math.log10(track.sound_power + 1e-20),
            rate_hz=rate_hz,
            heard_hz=rate_hz * look.speed_ratio,
            large=track.large,
            clear=track.large or track.rhythm.significance >= CERTAIN,
            young=track.looks < RECENT_LOOKS,
            present=track.present,
            from_the_start=track.from_the_start,
        )
