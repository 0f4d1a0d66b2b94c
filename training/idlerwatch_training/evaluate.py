"""`idlerwatch evaluate`: the daemon's own classifier on labelled recordings. It needs no torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis.classifier import UNFAMILIAR, UNIDENTIFIED, Classifier
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.types import Array
from idlerwatch_training.labels import Spellings, part_of
from idlerwatch_training.manifest import Recording, at_speed, completed
from idlerwatch_training.progress import tell_user, track
from idlerwatch_training.recordings import find_recordings, normalise, usable_clips

CONFIDENCE_BINS = 10
BATCH_S = 8
"""Seconds of a recording that are labelled in one call."""

NO_SPEED = (
    "no speed, so their labels are much less accurate; give an rpm column, --rpm, or --belt-speed "
    "with --roller-diameter"
)
NO_BEARING = "no bearing, so no part is named; give a bearing column, --bearing or --orders"
OTHER_GEOMETRY = "another bearing or speed than the model was made for, so it is not trusted there"


class LabelledWindow(NamedTuple):
    """One second of a recording, and what the model made of it."""

    recording: Recording
    second: int
    opinion: ModelOpinion


class Confusion(NamedTuple):
    truth: str
    answer: str
    windows: int
    trusted: int


@dataclass
class Evaluation:
    data: Path
    labels: list[str]
    confusion: Array
    """Windows by true label (rows) and the model's label (columns), trusted or not."""
    trusted_confusion: Array
    overconfidence: Array = field(default_factory=lambda: np.zeros(CONFIDENCE_BINS))
    """The sum of confidence minus correctness, in each range of confidence."""
    examples: dict[tuple[str, str], LabelledWindow] = field(default_factory=dict)
    """The first window of each true label and answer, or the first trusted one."""
    recordings: int = 0
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @classmethod
    def empty(cls, data: Path, labels: list[str]) -> Self:
        shape = len(labels), len(labels)
        return cls(data, labels, np.zeros(shape, int), np.zeros(shape, int))

    def add(self, truth: str, answer: str, window: LabelledWindow) -> None:
        opinion = window.opinion
        if truth == UNFAMILIAR and not opinion.trusted:
            answer = UNFAMILIAR  # a model reports unfamiliar sound as untrusted
        cell = self.labels.index(truth), self.labels.index(answer)
        if not self.confusion[cell] or (opinion.trusted and not self.trusted_confusion[cell]):
            self.examples[truth, answer] = window
        self.confusion[cell] += 1
        self.trusted_confusion[cell] += opinion.trusted
        if truth != UNFAMILIAR:
            step = min(int(opinion.confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)
            correct = fault_of(truth) == fault_of(answer)
            self.overconfidence[step] += opinion.confidence - float(correct)

    def confusions(self) -> list[Confusion]:
        """Every kind of wrong answer, worst first: most often trusted, and then most frequent."""
        wrong = [
            Confusion(
                truth, answer, self.confusion[row, column], self.trusted_confusion[row, column]
            )
            for row, truth in enumerate(self.labels)
            for column, answer in enumerate(self.labels)
            if row != column and self.confusion[row, column]
        ]
        return sorted(wrong, key=lambda each: (-each.trusted, -each.windows))

    def summary(self) -> dict[str, Any]:
        """Every figure, per window. One with no windows behind it is None."""
        every, trusted = self.confusion, self.trusted_confusion
        hits, windows = every.diagonal(), int(every.sum())
        true, answered = every.sum(axis=1), every.sum(axis=0)
        healthy = np.array([not fault_of(label) for label in self.labels])
        false_alarms, healthy_windows = np.ix_(healthy, ~healthy), every[healthy].sum()
        return {
            "accuracy": _ratio(hits.sum(), windows),
            "balanced_accuracy": float(np.mean(hits[true > 0] / true[true > 0])),
            "healthy_false_positive_rate": _ratio(every[false_alarms].sum(), healthy_windows),
            "trusted_false_positive_rate": _ratio(trusted[false_alarms].sum(), healthy_windows),
            "trusted_healthy_rate": _ratio(
                trusted[np.ix_(healthy, healthy)].sum(), healthy_windows
            ),
            "trusted_share": _ratio(trusted.sum(), windows),
            "trusted_right": _ratio(trusted.trace(), windows),
            "trusted_wrong": _ratio(trusted.sum() - trusted.trace(), windows),
            "calibration_error": _ratio(abs(self.overconfidence).sum(), windows),
            "windows": windows,
            "labels": self.labels,
            "confusion": every.tolist(),
            "trusted_confusion": trusted.tolist(),
            "classes": {
                label: {
                    "precision": _ratio(hits[index], answered[index]),
                    "recall": _ratio(hits[index], true[index]),
                    "trusted": _ratio(trusted[index].sum(), true[index]),
                    "windows": int(true[index]),
                }
                for index, label in enumerate(self.labels)
            },
            "warnings": self.warnings,
        }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def opinions(
    classifier: Classifier, clips: Iterator[Array], geometry: Geometry, speed_ratio: float = 1
) -> Iterator[ModelOpinion]:
    """One microphone's opinion of each second of consecutive (seconds, RATE_HZ) clips."""
    labeller = classifier.labeller([geometry])
    for clip in clips:
        yield from labeller.label(np.zeros(len(clip), int), clip, split_bands(clip), speed_ratio)


def evaluate(classifier: Classifier, data: Path, geometry: Geometry | None = None) -> Evaluation:
    """`geometry` fills in what a recording's row lacks, and the model's own bearing the rest."""
    geometry = geometry or Geometry()
    recordings = normalise(find_recordings(data), geometry, Spellings(classifier.labels))
    truths = {recording.label for recording in recordings}
    name = _common_names(classifier, truths - {UNFAMILIAR})
    labels = list(dict.fromkeys(map(name, classifier.labels))) + list(truths & {UNFAMILIAR})
    result = Evaluation.empty(data, labels)
    settings = [_as_configured(classifier, each.geometry, geometry) for each in recordings]
    result.warnings = _warnings(classifier, [configured for configured, _ in settings])
    for warning in result.warnings:
        tell_user(warning)
    pairs = track(zip(recordings, settings, strict=True), "Evaluating", len(recordings))
    for recording, (configured, speed_ratio) in pairs:
        try:
            clips = usable_clips(recording.path, BATCH_S)
            for second, opinion in enumerate(opinions(classifier, clips, configured, speed_ratio)):
                window = LabelledWindow(recording, second, opinion)
                result.add(name(recording.label), name(opinion.label), window)
            result.recordings += 1
        except UserError as error:
            result.failures.append(str(error))
    if not result.confusion.any():
        raise UserError(result.failures[0])
    return result


def _as_configured(
    classifier: Classifier, own: Geometry, given: Geometry
) -> tuple[Geometry, float]:
    """A recording as the daemon would meet it: a configured geometry, and the speed over that."""
    learned = classifier.card.geometry or classifier.card.bearing_heard
    if not own.turn_hz:
        return own, 1
    own = completed(own, learned or own)
    configured_hz = given.turn_hz or (learned and learned.turn_hz) or own.turn_hz
    assert own.turn_hz and configured_hz
    return at_speed(own, configured_hz), own.turn_hz / configured_hz


def _warnings(classifier: Classifier, geometries: list[Geometry]) -> list[str]:
    card = classifier.card
    counts = {}
    if card.front_end.uses_speed:
        counts[NO_SPEED] = sum(not each.turn_hz for each in geometries)
    if UNIDENTIFIED in card.labels:
        counts[NO_BEARING] = sum(not each.part_orders() for each in geometries)
    counts[OTHER_GEOMETRY] = sum(not card.suits(each) for each in geometries)
    return [
        f"{count} of {len(geometries)} recordings have {problem}."
        for problem, count in counts.items()
        if count
    ]


def _common_names(classifier: Classifier, labels: set[str]) -> Callable[[str], str]:
    """Labels as they are or, where the data says `outer_race` and the model A22, by part."""
    if labels <= set(classifier.labels):
        return lambda label: label
    parts = set(map(part_of, classifier.labels))
    if unknown := sorted(label for label in labels if part_of(label) not in parts):
        raise UserError(
            f"{classifier.path.name} does not know the label {', '.join(unknown)}; "
            f"it knows {', '.join(classifier.labels)}"
        )
    return part_of
