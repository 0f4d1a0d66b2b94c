"""What passes between the daemon and its workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.service.microphones import Wiring


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to watch one conveyor. A reload leaves an equal plan running."""

    layout: Layout
    wiring: Wiring
    model: bytes = field(repr=False)
    """The file's content, so that a worker can restart whatever has since become of the file."""


class Call(NamedTuple):
    """The daemon calls a method of a `Worker`."""

    number: int
    method: str
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    number: int
    result: Any


@dataclass
class Report:
    """A worker's news of one conveyor, sent at every tick. Idlers go by name."""

    conveyor: str
    verdicts: list[Verdict] = field(default_factory=list)
    snapshots: dict[str, bytes] = field(default_factory=dict)
    urgent: set[str] = field(default_factory=set)
    """Idlers whose snapshot should be on disk before their verdict goes out."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The note on each roller that has just been replaced."""
    dropped: dict[str, int] = field(default_factory=dict)
    """Windows lost to a gap in the sound, or shed."""
    shed: bool = False
    judged: int = 0
    """The number of windows that took `diagnosis_s` together."""
    diagnosis_s: float = 0.0
