"""What every detector is given, and the three ways in which it can answer."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from idlerwatch.dsp.bands import Bands
from idlerwatch.dsp.types import Array


class Weight(IntEnum):
    """How much one detector's suspicion counts for."""

    PENDING = 0
    """It has not lasted long enough to count."""
    SUPPORTING = 1
    """Nothing alone, but it can be the second detector of an alarm."""
    PLAIN = 2
    """Enough for a watch."""
    OVERWHELMING = 3
    """Enough for an alarm."""


@dataclass(frozen=True)
class Suspicion:
    detector: str
    weight: Weight
    clause: str
    """What is heard, as part of a sentence for a fitter."""
    fault: str = "unidentified"
    roller: str | None = None
    power_db: float | None = None
    """The power of the fault's own sound at this microphone, scaled to the configured speed."""
    rate_hz: float | None = None
    """Its knocks a second at the configured speed."""
    heard_hz: float | None = None
    """And at the speed at which they were last heard."""
    large: bool = False
    """It is a knock that no healthy bearing would make."""
    clear: bool = False
    """It is a knock that is heard well enough to explain a rise in level."""
    present: bool = True
    """The very latest sound holds it."""
    young: bool = False
    """It has only just been found, so its power is not yet well known."""
    from_the_start: bool = False
    """It was there when listening began, so it did not come at once, as a passing machine does."""
    source: str | None = None
    position_m: float | None = None
    position_error_m: float | None = None


@dataclass(frozen=True)
class DetectorResult:
    """One detector's answer on one microphone. Only `NOTHING_WRONG` may clear a finding."""

    can_tell: bool
    """Whether it would hear a fault of its kind, other than those that it suspects."""
    suspicions: tuple[Suspicion, ...] = ()


CANNOT_TELL = DetectorResult(can_tell=False)
NOTHING_WRONG = DetectorResult(can_tell=True)


@dataclass(frozen=True)
class Batch:
    """Usable windows, and what was measured in them. A detector is given those of one second."""

    rows: Array
    """(n,) their microphones' places in the layout."""
    windows: Array
    """(n, RATE_HZ)"""
    bands: Bands
    levels_db: Array
    """(n, bands) from `band_levels_db`."""
    envelopes: Array
    """(n, groups, frames) from `knock_envelopes`."""
    group_power: Array
    """(n, groups)"""
    model_features: dict[str, Array]
    """From `InputMaker.features`, if there is a classifier."""

    def __getitem__(self, part: slice) -> "Batch":
        return Batch(
            self.rows[part],
            self.windows[part],
            self.bands[part],
            self.levels_db[part],
            self.envelopes[part],
            self.group_power[part],
            {name: values[part] for name, values in self.model_features.items()},
        )


class Detector(Protocol):
    """Judges all of a conveyor's microphones. What they have in common is in `Measurements`."""

    name: str

    def listen(self, batch: Batch) -> None:
        """Take what is needed from the samples, which are not kept."""

    def judge(self, running: Array, suspect: Array) -> list[DetectorResult]:
        """Called once a second. Both masks are (microphones,).

        `running` marks those that heard a running belt in this second. Nothing may be learned
        as normal at those marked `suspect`.
        """

    def forget(self, row: int) -> None:
        """Drop all that was heard and learned at one microphone."""
