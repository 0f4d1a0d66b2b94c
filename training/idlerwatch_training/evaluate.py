"""`idlerwatch evaluate`: the daemon's own classifier on labelled recordings. It needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.types import Array
from idlerwatch_training.labels import Spellings, part_of
from idlerwatch_training.manifest import Recording
from idlerwatch_training.progress import say, track
from idlerwatch_training.recordings import find_recordings, tidy, usable_windows

CONFIDENCE_BINS = 10
MAX_SHOWN = 4
"""Examples kept for the page, of right answers and of wrong ones."""


class Shown(NamedTuple):
    recording: Recording
    second: int
    window: Array
    opinion: ModelOpinion


@dataclass
class Evaluation:
    labels: list[str]
    confusion: Array
    """Windows by true label (rows) and predicted label (columns)."""
    trusted_confusion: Array
    overconfidence: Array = field(default_factory=lambda: np.zeros(CONFIDENCE_BINS))
    """The sum of confidence minus correctness, in each range of confidence."""
    right: dict[str, Shown] = field(default_factory=dict)
    wrong: dict[str, Shown] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, truth: str, said: str, example: Shown) -> None:
        cell, opinion = (self.labels.index(truth), self.labels.index(said)), example.opinion
        self.confusion[cell] += 1
        self.trusted_confusion[cell] += opinion.trusted
        step = min(int(opinion.confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)
        self.overconfidence[step] += opinion.confidence - (truth == said)
        shown = self.right if truth == said else self.wrong
        if len(shown) < MAX_SHOWN:
            shown.setdefault(truth, example)

    def summary(self) -> dict[str, Any]:
        """Every figure, per window. One with no windows behind it is None."""
        hits, windows = self.confusion.diagonal(), int(self.confusion.sum())
        true, said = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        healthy = np.array([not fault_of(label) for label in self.labels])
        false_alarms = np.ix_(healthy, ~healthy)
        return {
            "accuracy": _ratio(hits.sum(), windows),
            "balanced_accuracy": float(np.mean(hits[true > 0] / true[true > 0])),
            "healthy_false_positive_rate": _ratio(
                self.confusion[false_alarms].sum(), true[healthy].sum()
            ),
            "trusted_false_positive_rate": _ratio(
                self.trusted_confusion[false_alarms].sum(), true[healthy].sum()
            ),
            "trusted_share": _ratio(self.trusted_confusion.sum(), windows),
            "calibration_error": _ratio(abs(self.overconfidence).sum(), windows),
            "windows": windows,
            "labels": self.labels,
            "confusion": self.confusion.tolist(),
            "classes": {
                label: {
                    "precision": _ratio(hits[index], said[index]),
                    "recall": _ratio(hits[index], true[index]),
                    "windows": int(true[index]),
                }
                for index, label in enumerate(self.labels)
            },
        }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def evaluate(classifier: Classifier, data: Path, turn_hz: float | None = None) -> Evaluation:
    """`turn_hz` stands for the speed of recordings that have no rpm."""
    recordings = tidy(find_recordings(data), turn_hz, Spellings(classifier.labels))
    name = _common_names(classifier, {recording.label for recording in recordings})
    if classifier.card.front_end.uses_speed and not all(r.turn_hz for r in recordings):
        say("Some recordings have no speed, which costs accuracy; give an rpm column or --rpm.")
    labels = list(dict.fromkeys(map(name, classifier.labels)))
    result = Evaluation(labels, *np.zeros((2, len(labels), len(labels)), int))
    for recording in track(recordings, "Evaluating", len(recordings)):
        try:
            for second, window in enumerate(usable_windows(recording.path)):
                opinion = classifier.classify(window, split_bands(window), recording.turn_hz)
                example = Shown(recording, second, window, opinion)
                result.add(name(recording.label), name(opinion.label), example)
        except UserError as error:
            result.failures.append(str(error))
    if not result.confusion.any():
        raise UserError(result.failures[0])
    return result


def _common_names(classifier: Classifier, labels: set[str]) -> Callable[[str], str]:
    """Labels as they are or, where the data says `outer_race` and the model A22, by part."""
    if labels <= set(classifier.labels):
        return str
    parts = set(map(part_of, classifier.labels))
    if unknown := sorted(label for label in labels if part_of(label) not in parts):
        raise UserError(
            f"{classifier.path.name} does not know the label {', '.join(unknown)}; "
            f"it knows {', '.join(classifier.labels)}"
        )
    return part_of
