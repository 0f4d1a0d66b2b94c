"""The classifier as a detector: a label counts when nearly all recent windows were given it."""

from collections import Counter, deque
from collections.abc import Sequence

from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.classifier import STARTER, Classifier
from idlerwatch.diagnosis.detector import (
    CANNOT_TELL,
    NOTHING_WRONG,
    Batch,
    DetectorResult,
    Suspicion,
    Weight,
)
from idlerwatch.diagnosis.faults import KNOCKING_FAULTS, fault_of
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.dsp.types import Array

VOTES, WINDOWS = 8, 10
"""A splice or a truck lasts a few seconds, and must not reach this many of so many."""


class LabelDetector:
    name = "classifier"

    def __init__(
        self, classifier: Classifier, geometries: Sequence[Geometry], speed: SpeedTracker
    ) -> None:
        self._labeller, self._speed = classifier.labeller(geometries), speed
        self.features = self._labeller.features
        # Healthy bearings tick too. Only a model of the site can know which ticking is normal.
        starter = classifier.path == STARTER
        self._knock_weight = Weight.SUPPORTING if starter else Weight.PLAIN
        self.opinions: list[ModelOpinion | None] = [None] * len(geometries)
        self._faults: list[deque[str | None]] = [deque(maxlen=WINDOWS) for _ in geometries]

    def listen(self, batch: Batch) -> None:
        opinions = self._labeller.label_features(
            batch.rows, batch.model_features, self._speed.ratio
        )
        for row, opinion in zip(batch.rows.tolist(), opinions, strict=True):
            self.opinions[row] = opinion

    def judge(self, running: Array, suspect: Array) -> list[DetectorResult]:
        return [self._judge(row, runs) for row, runs in enumerate(running.tolist())]

    def forget(self, row: int) -> None:
        self._labeller.forget(row)
        self._faults[row].clear()
        self.opinions[row] = None

    def _judge(self, row: int, running: bool) -> DetectorResult:
        opinion, faults = self.opinions[row], self._faults[row]
        if not (running and opinion):
            if opinion:
                self._labeller.forget(row)
                self.opinions[row] = None
            return CANNOT_TELL
        faults.append(fault_of(opinion.label) if opinion.trusted else None)
        if len(faults) - faults.count(None) >= VOTES:
            [(fault, votes)] = Counter(faults).most_common(1)
            if fault and votes >= VOTES:
                weight = self._knock_weight if fault in KNOCKING_FAULTS else Weight.PLAIN
                suspicion = Suspicion(self.name, weight, reasons.sounds_like(fault), fault)
                return DetectorResult(True, (suspicion,))
        return NOTHING_WRONG if opinion.trusted else CANNOT_TELL
