"""A conveyor's second, stage by stage: microphones, the belt, detectors, places and decisions."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.agreement import Symptom, symptoms_of
from idlerwatch.diagnosis.baseline import BaselineDetector
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.decision import Decision
from idlerwatch.diagnosis.detector import Detector, Weight
from idlerwatch.diagnosis.given_rate import GivenRateDetector
from idlerwatch.diagnosis.labels import LabelDetector
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.locator import Locator
from idlerwatch.diagnosis.measurements import Measurements, envelope_rate_hz
from idlerwatch.diagnosis.motion import Motion
from idlerwatch.diagnosis.normal_levels import NormalLevels
from idlerwatch.diagnosis.preparation import Preparation, PreparedSecond
from idlerwatch.diagnosis.rhythm.detector import RhythmDetector
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.diagnosis.sway import Sway
from idlerwatch.diagnosis.turning import Turning
from idlerwatch.dsp.levels import BELT_BANDS, total_db
from idlerwatch.dsp.types import Array

if TYPE_CHECKING:
    from idlerwatch.diagnosis.classifier import Classifier

SETTLE_S = 3
"""A belt's first seconds are a ramp that nothing can follow, and are not listened to."""
STARTING_S = 45
"""After a start, an idler that cannot be judged yet counts as stopped for up to this long."""
DROWNED_S = 900
"""Rain can drown the rollers' sway. A belt whose noise has not faded counts as running for this
long without it, although nothing is learned or cleared meanwhile."""


@dataclass(frozen=True)
class Outcome:
    """What became of one second. Arrays and lists have one entry for each microphone."""

    sensors: list[Sensor]
    stopped: bool
    starting: bool
    runs: bool
    """The belt is known to run."""
    judged: Array
    shared: set[int]
    """Microphones that hear something which their neighbours hear too."""


class Stages:
    def __init__(self, layout: Layout, classifier: "Classifier | None") -> None:
        geometries = [microphone.geometry for microphone in layout.microphones]
        count = len(geometries)
        self.measurements = measurements = Measurements(count, envelope_rate_hz(geometries))
        self.speed = speed = SpeedTracker()
        self.normal_levels = NormalLevels(count)
        self.rhythm = rhythm = RhythmDetector(geometries, measurements, speed)
        self.baseline = BaselineDetector(
            measurements, speed, self.normal_levels, lambda row: rhythm.listeners[row].learner.kept
        )
        self.given_rate = GivenRateDetector(geometries, speed)
        self.labels = LabelDetector(classifier, geometries, speed) if classifier else None
        self.detectors: list[Detector] = [rhythm, self.baseline, self.given_rate]
        self.detectors += [self.labels] if self.labels else []
        model_features = self.labels.features if self.labels else None
        self.preparation = Preparation(count, measurements.rate_hz, model_features)
        self.decisions = [Decision() for _ in geometries]
        self.symptoms: dict[int, list[Symptom]] = {}
        self._foreign_hz: dict[int, float | None] = {}
        self._sway = Sway(measurements)
        self._turning = Turning(geometries, self._sway)
        self._motion = Motion(self.normal_levels)
        self._locator = Locator(layout, measurements, speed, rhythm, self.baseline)
        self._suspect = np.zeros(count, bool)
        self._started_s, self._unturned_s = STARTING_S, DROWNED_S + 1

    def run(self, second: PreparedSecond, time: datetime, belt: Belt) -> Outcome:
        measurements, speed = self.measurements, self.speed
        measurements.begin_second()
        sensors = list(second.sensors)
        usable = np.array([each == "ok" for each in sensors])
        if belt.runs is False:
            self._turning.interrupt()
            speed.interrupt()
        else:
            self._listen(second)
            reported = belt.speed_ratio
            heard = self._turning.listen(speed.expected(reported), reported=bool(reported))
            speed.update(heard, reported)
        heard_turning = speed.turning or self.rhythm.hears_a_machine()
        deaf = self._motion.update(
            measurements.levels_db, usable, belt, speed.ratio, speed.just_heard
        )
        for row, trouble in deaf.items():
            sensors[row], usable[row] = trouble, False
            measurements.blank(row, 1)

        stopped = self._motion.stopped
        self._started_s = 0 if stopped else self._started_s + 1
        running = usable & (self._started_s > SETTLE_S)
        if self._started_s <= SETTLE_S:
            measurements.blank(slice(None))
        if stopped and not speed.just_heard:
            speed.interrupt()
            self._turning.doubt()
        turning = bool(belt.runs or heard_turning or self.normal_levels.taught.any())
        self._unturned_s = 0 if turning else self._unturned_s + 1
        if self._motion.faded:
            self._unturned_s += DROWNED_S * (not turning)
        self.rhythm.belt_runs = runs = self._unturned_s <= DROWNED_S
        judged, shared = self._judge(running, time, turning=turning, runs=runs)
        for row, listener in enumerate(self.rhythm.listeners):
            self._sway.ignore(row, listener.interference_hz or self._foreign_hz.get(row))
        starting = self._started_s < STARTING_S
        return Outcome(sensors, stopped, starting, runs, judged, shared)

    def skip(self) -> None:
        self.measurements.begin_second()
        self._judge(np.zeros(len(self.decisions), bool), None, turning=False, runs=False)

    def forget(self, row: int) -> None:
        """Drop all that was heard and learned at one microphone, but not its findings."""
        self.measurements.blank(row)
        for detector in self.detectors:
            detector.forget(row)

    def _listen(self, second: PreparedSecond) -> None:
        for batch in second.batches:
            self.measurements.add(batch)
            if not self._motion.stopped:
                for detector in self.detectors:
                    detector.listen(batch)

    def _judge(
        self, running: Array, time: datetime | None, *, turning: bool, runs: bool
    ) -> tuple[Array, set[int]]:
        """Which microphones were judged, and which hear something that is shared."""
        results = {
            detector.name: detector.judge(
                running & (runs or detector is not self.baseline),
                self._suspect | (not turning),
            )
            for detector in self.detectors
        }
        symptoms = {
            row: symptoms_of(suspicions)
            for row, answers in enumerate(zip(*results.values(), strict=True))
            if (suspicions := [each for answer in answers for each in answer.suspicions])
        }
        cases = [decision.cases for decision in self.decisions]
        judged = running & runs & [answer.can_tell for answer in results[self.rhythm.name]]
        self._suspect = np.array([bool(each) or row in symptoms for row, each in enumerate(cases)])
        shared = set(np.flatnonzero(self.baseline.shared).tolist())
        if time is None or not self._suspect.any():
            self.symptoms, self._foreign_hz = {}, {}
            return judged, shared

        normal, levels_db = self.normal_levels, self.measurements.levels_db
        at_speed_db = levels_db - 20 * np.log10(self.speed.ratio)
        normal_db = np.where(normal.usable[:, None], normal.levels_db, at_speed_db)
        belt_db, whole_db = total_db(normal_db[:, BELT_BANDS]), total_db(normal_db)
        symptoms, self._foreign_hz = self._locator.locate(symptoms, cases, belt_db, running)
        for row in np.flatnonzero(self._suspect & running).tolist():
            own = symptoms.get(row, [])
            plain = [symptom for symptom in own if symptom.weight >= Weight.PLAIN]
            judged[row] |= any(runs or symptom.lead.rate_hz for symptom in plain)
            if judged[row]:
                can_tell = {name: each[row].can_tell and turning for name, each in results.items()}
                self.decisions[row].update(own, can_tell, whole_db[row], self.speed.ratio, time)
        self.symptoms = symptoms
        return judged, shared | self._foreign_hz.keys()
