"""One recording made while walking along a belt: each fault passed, with its time and place.

The file is read twice. The first reading finds when a bad roller was passed, and the second gives
the seconds around each such moment to a Monitor, which says what the fault is.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import IncompleteRecording, read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.sensor import examine
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.recordings.passes import find_passes
from idlerwatch.recordings.walk_results import WalkResults, WindowsBySecond
from idlerwatch.recordings.walk_track import WalkTracker

JUDGED_S = 12
"""Around each finding. A roller is heard clearly for about this long."""
PACES_M_S = (0.4, 1.6)
"""The shape of a passing sound is worked out for a pace within these, whatever was stated."""


@dataclass(frozen=True)
class Walk:
    """From `from_m` at the recording's start to `to_m` at its end, at an even pace."""

    from_m: float
    to_m: float
    geometry: Geometry
    model: Path | None = None
    channel: int = 1

    def analyze(
        self, path: Path, progress: Callable[[int], None] | None = None
    ) -> Iterator[Analysis]:
        """A result for each finding and each stretch that was not heard, or one for the whole.

        An incomplete file gives its results and then its error.
        """
        classifier = Classifier(self.model)
        tracker = WalkTracker(self.geometry)
        incomplete = None
        sensors: list[Sensor] = []
        try:
            for window in self._windows(path):
                sensors.append(examine(window))
                tracker.hear(window if sensors[-1] == "ok" else None)
                if progress:
                    progress(len(sensors))
        except IncompleteRecording as error:
            incomplete = error
        if (seconds := len(sensors)) < JUDGED_S:
            raise incomplete or UserError(f"{path}: a walk needs {JUDGED_S} s of sound or more")

        results = WalkResults(
            path, self.channel, seconds, self.from_m, self.to_m, self.geometry, classifier
        )
        knocks, steady = tracker.finish()
        passes = find_passes(knocks, steady, float(np.clip(results.pace_m_s, *PACES_M_S)))
        gaps = list(results.gaps(sensors, steady))
        clips = self._clips(path, [each.nearest_s for each in passes])
        findings = filter(None, map(results.finding, passes, clips))
        listed = False
        for result in heapq.merge(findings, gaps, key=lambda result: result.verdict.time):
            listed = True
            yield result
        if incomplete:
            reason = f"The recording is incomplete, so places may be wrong: {incomplete.problem}."
            yield results.whole("unknown", reason)
            raise incomplete
        if not listed:
            yield results.nothing_found(next(self._clips(path, [seconds / 2])))

    def _windows(self, path: Path) -> Iterator[Array]:
        for window in read_windows(path):
            if self.channel > len(window):
                raise UserError(f"{path}: there is no channel {self.channel}; it has {len(window)}")
            yield window[self.channel - 1]

    def _clips(self, path: Path, times_s: list[float]) -> Iterator[WindowsBySecond]:
        """The windows around each time, in one reading."""
        recent: deque[tuple[int, Array]] = deque(maxlen=JUDGED_S)
        windows = enumerate(self._windows(path), 1)
        for time_s in times_s:
            with suppress(StopIteration, IncompleteRecording):
                while len(recent) < JUDGED_S or recent[-1][0] < time_s + JUDGED_S / 2:
                    recent.append(next(windows))
            yield dict(recent)
