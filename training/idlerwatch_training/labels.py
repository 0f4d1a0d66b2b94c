"""Labels as people type them, and how they match a model's."""

import re
import unicodedata

from idlerwatch.diagnosis.classifier import UNFAMILIAR, UNIDENTIFIED
from idlerwatch.diagnosis.faults import CONDITIONS, HEALTHY_LABELS, fault_of
from idlerwatch.dsp.features_rhythm import COMBS

HEALTHY = "healthy"


def label_key(label: str) -> str:
    """What spellings of one label share: `Outer race.` is `outer_race`."""
    plain = unicodedata.normalize("NFKC", label).strip().removesuffix(".")
    return re.sub(r"[\s_-]+", "_", plain).casefold()


def part_of(label: str) -> str:
    """The label without its pit size or synonym: A22 is `outer_race`, and `normal` is `healthy`."""
    return fault_of(label) or HEALTHY


def comb_of(label: str) -> str | None:
    """Which of `COMBS` a label knocks at. None if it has no rhythm, or is a user's own word."""
    part = part_of(label)
    if part == "raceway_wear":
        return "outer_race"
    return part if part in COMBS else None


_STANDARD = {
    label_key(label): label
    for label in (*HEALTHY_LABELS, *CONDITIONS, *map(part_of, CONDITIONS), UNFAMILIAR, UNIDENTIFIED)
}


def names_a_fault(name: str) -> bool:
    return label_key(name) in _STANDARD and fault_of(label_key(name)) is not None


class Spellings:
    """Gives each label its standard spelling, or else the first one seen."""

    def __init__(self, known: list[str] | None = None) -> None:
        self._seen = _STANDARD | {label_key(label): label for label in known or []}

    def __call__(self, label: str) -> str:
        return self._seen.setdefault(label_key(label), label.strip())
