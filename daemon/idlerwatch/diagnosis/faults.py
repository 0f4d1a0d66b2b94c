"""The paper's 18 conditions, and what any classifier label means as a fault."""

from typing import NamedTuple

from idlerwatch.core.messages import Stage


class Meaning(NamedTuple):
    fault: str | None
    stage: Stage | None
    description: str


CONDITIONS: dict[str, Meaning] = {
    "A0": Meaning(None, None, "intact"),
    **{
        f"A{size}{index}": Meaning(part, "incipient", f"{size} mm pit on the {words}")
        for size in (1, 2, 3)
        for index, part, words in (
            (1, "inner_race", "inner ring"),
            (2, "outer_race", "outer ring"),
            (3, "rolling_element", "rolling element"),
        )
    },
    "B1": Meaning("contamination", "final", "bearing filled with coal dust"),
    "B2": Meaning("corrosion", "final", "rusty bearing"),
    "B3": Meaning("eccentric", "final", "eccentric rotation"),
    "C1": Meaning("cage", "final", "broken cage"),
    "C2": Meaning("contamination", "final", "bearing filled with metal debris"),
    "C3": Meaning("raceway_wear", "final", "raceway worn through"),
    "D1": Meaning("jammed", "catastrophic", "jammed roller"),
    "D2": Meaning("shell_worn", "catastrophic", "roller shell worn through"),
}

HEALTHY_LABELS = frozenset({"a0", "healthy", "normal", "intact", "ok", "good"})
STAGES: dict[str | None, Stage | None] = {m.fault: m.stage for m in CONDITIONS.values()}


def fault_of(label: str) -> str | None:
    """The fault a label stands for: None if healthy, and a user's own label as it is."""
    if label.lower() in HEALTHY_LABELS:
        return None
    return CONDITIONS[label.upper()].fault if label.upper() in CONDITIONS else label


KNOCKING_PARTS = frozenset({"outer_race", "inner_race", "rolling_element"})
KNOCKING_FAULTS = KNOCKING_PARTS | {"cage", "eccentric", "raceway_wear"}
"""All that are heard as a rhythm."""
