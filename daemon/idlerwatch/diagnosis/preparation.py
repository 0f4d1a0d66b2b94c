"""The work that needs only the samples: sensor checks, transforms and the classifier's features.

Nothing here depends on earlier verdicts, so a recording's seconds can be prepared together.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis import sensor
from idlerwatch.diagnosis.detector import Batch
from idlerwatch.dsp.bands import Bands, split_bands
from idlerwatch.dsp.knocks import group_power, knock_envelopes
from idlerwatch.dsp.levels import band_levels_db
from idlerwatch.dsp.types import Array

Windows = Sequence[Array | None] | Array
"""One second: a float32 window for each microphone, or None where no sound came."""

BATCH = 16
"""Windows that are transformed together. More gain nothing, and take more memory."""
FORGIVEN_CLIPS, CLIP_MEMORY_S = 2, 10
"""A rock may overload a sound microphone now and then."""


@dataclass(frozen=True)
class PreparedSecond:
    sensors: list[Sensor]
    """For each microphone."""
    batches: Iterable[Batch]
    """The usable windows. They may be transformed only as they are taken, and only once."""


class Preparation:
    """Takes one conveyor's seconds, in their order."""

    def __init__(
        self,
        count: int,
        envelope_hz: int,
        model_features: Callable[[Array, Bands], dict[str, Array]] | None,
    ) -> None:
        self._envelope_hz, self._model_features = envelope_hz, model_features
        self._clipped: list[deque[bool]] = [deque(maxlen=CLIP_MEMORY_S) for _ in range(count)]

    def one(self, windows: Windows) -> PreparedSecond:
        sensors, rows = self._examine(windows)
        parts = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
        batches = (self._transform(some, [windows[row] for row in some]) for some in parts)
        return PreparedSecond(sensors, batches)

    def many(self, seconds: Sequence[Windows]) -> Iterator[PreparedSecond]:
        """As `one` for each second, but a short conveyor fills its batches with several."""
        step = BATCH // len(self._clipped)
        if step < 2:
            yield from map(self.one, seconds)
            return
        for start in range(0, len(seconds), step):
            yield from self._together(seconds[start : start + step])

    def _together(self, seconds: Sequence[Windows]) -> list[PreparedSecond]:
        sensors, rows = zip(*map(self._examine, seconds), strict=True)
        usable = [windows[row] for windows, some in zip(seconds, rows, strict=True) for row in some]
        if not usable:
            return [PreparedSecond(each, []) for each in sensors]
        batch = self._transform(list(itertools.chain(*rows)), usable)
        spans = itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))
        return [
            PreparedSecond(each, [batch[start:end]] if end > start else [])
            for each, (start, end) in zip(sensors, spans, strict=True)
        ]

    def _examine(self, windows: Windows) -> tuple[list[Sensor], list[int]]:
        """The state of each microphone, and the rows of those that are usable."""
        sensors: list[Sensor] = []
        for window, clipped in zip(windows, self._clipped, strict=True):
            trouble = sensor.examine(window)
            clipped.append(trouble == "clipping")
            forgiven = clipped[-1] and sum(clipped) <= FORGIVEN_CLIPS < len(clipped)
            sensors.append("ok" if forgiven else trouble)
        return sensors, [row for row, each in enumerate(sensors) if each == "ok"]

    def _transform(self, rows: list[int], windows: Sequence[Array | None]) -> Batch:
        samples = np.array(windows, np.float32)
        bands = split_bands(samples)
        return Batch(
            rows=np.array(rows),
            windows=samples,
            bands=bands,
            levels_db=band_levels_db(bands.density),
            envelopes=knock_envelopes(bands.power, self._envelope_hz),
            group_power=group_power(bands.density),
            model_features=self._model_features(samples, bands) if self._model_features else {},
        )
