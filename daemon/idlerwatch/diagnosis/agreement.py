"""Sorting one microphone's suspicions into faults, each with the detectors that agree on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from idlerwatch.diagnosis.detector import Suspicion, Weight
from idlerwatch.diagnosis.faults import KNOCKING_FAULTS

UNNAMED = ("unidentified", "periodic")
SAME_DAMAGE = {"raceway_wear": {"outer_race", "inner_race"}}
"""A label that may stand for the rhythm of another name."""
SAME_RATE = 0.03
"""Two detectors that are this close on a rate hear one fault."""


@dataclass(frozen=True)
class Symptom:
    """One fault, as this second's sound shows it."""

    suspicions: tuple[Suspicion, ...]
    """The first one leads: it gives the rate, the size and the place."""
    fault: str

    @property
    def lead(self) -> Suspicion:
        return self.suspicions[0]

    @property
    def weight(self) -> Weight:
        """Two detectors that agree are as good as one that is overwhelming."""
        weights = sorted(each.weight for each in self.suspicions)
        agree = (
            len(weights) > 1 and weights[-1] >= Weight.PLAIN and weights[-2] >= Weight.SUPPORTING
        )
        return Weight.OVERWHELMING if agree else weights[-1]


def symptoms_of(suspicions: Sequence[Suspicion]) -> list[Symptom]:
    knocks: list[Suspicion] = []
    for each in sorted(suspicions, key=lambda each: (-each.weight, each.fault in UNNAMED)):
        if each.rate_hz and not any(same_rate(each.rate_hz, k.rate_hz) for k in knocks):
            knocks.append(each)
    noises = [each for each in suspicions if not each.rate_hz and each.power_db is not None]
    labels = [each for each in suspicions if not each.rate_hz and each.power_db is None]

    symptoms = []
    for knock in knocks:
        agreeing = [label for label in labels if _agrees(label.fault, knock.fault)]
        # A clear knock is itself a rise in level, but no smooth hiss.
        explained = [noise for noise in noises if knock.clear and noise.fault != "jammed"]
        labels = [each for each in labels if each not in agreeing and not explained]
        noises = [each for each in noises if each not in explained]
        symptoms.append(_knock_symptom(knock, explained, agreeing))
    if rest := (*noises, *labels):
        named = [each.fault for each in (*labels, *noises) if each.fault not in UNNAMED]
        symptoms.append(Symptom(rest, named[0] if named else "unidentified"))
    return symptoms


def _knock_symptom(knock: Suspicion, rises: list[Suspicion], labels: list[Suspicion]) -> Symptom:
    risen = any(rise.weight >= Weight.PLAIN for rise in rises)
    if knock.weight < Weight.PLAIN:
        # The rise is a finding already, and the knock gives it a name.
        return Symptom((replace(knock, weight=Weight.PLAIN) if risen else knock,), knock.fault)
    fault = knock.fault
    if labels and labels[0].weight >= Weight.PLAIN:
        fault = labels[0].fault if fault in UNNAMED or labels[0].fault in SAME_DAMAGE else fault
    # Any passing machine is both a rhythm and a rise, and so is a faint line in the rain.
    supported = knock.fault not in UNNAMED and (risen or knock.large)
    return Symptom((knock, *(rises if supported else ()), *labels), fault)


def same_rate(one_hz: float | None, other_hz: float | None) -> bool:
    if one_hz is None or other_hz is None:
        return one_hz == other_hz
    return abs(one_hz / other_hz - 1) < SAME_RATE


def _agrees(label: str, rhythm: str) -> bool:
    return rhythm in {label, *SAME_DAMAGE.get(label, ())} or (
        rhythm in UNNAMED and label in KNOCKING_FAULTS
    )
