"""One microphone's diagnosis: a window in, a verdict out."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.agreement import Symptom
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.dsp.types import Array

if TYPE_CHECKING:
    from idlerwatch.diagnosis.classifier import Classifier


class Monitor:
    """A `Conveyor` with a single microphone."""

    def __init__(
        self, conveyor: str, idler: str, geometry: Geometry, classifier: "Classifier | None" = None
    ) -> None:
        self._idler = idler
        self._conveyor = Conveyor(Layout(conveyor, (Microphone(idler, geometry),)), classifier)

    def process(self, window: Array | None, time: datetime, belt: Belt = UNREPORTED) -> Verdict:
        """Judge one second of float32 sound. None stands for a second in which none came."""
        return self._conveyor.process([window], time, belt)[0]

    def process_many(
        self, windows: Sequence[Array], times: Iterable[datetime]
    ) -> Iterator[Verdict]:
        """As `Conveyor.process_many`, without a PLC."""
        seconds = [[window] for window in windows]
        for [verdict] in self._conveyor.process_many(seconds, times, itertools.repeat(UNREPORTED)):
            yield verdict

    def skip(self) -> None:
        self._conveyor.skip()

    def teach(self, windows: Iterable[Array]) -> int:
        """Take one recording as normal. Returns how many of its seconds were usable."""
        return self._conveyor.teach([window] for window in windows)[0]

    def snapshot(self) -> dict[str, Any]:
        return self._conveyor.snapshot(self._idler)

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._conveyor.restore(self._idler, snapshot)

    def roller_replaced(self) -> None:
        self._conveyor.roller_replaced(self._idler)

    def evidence(self) -> Evidence | None:
        return self._conveyor.evidence(self._idler)

    def symptoms(self) -> list[Symptom]:
        return self._conveyor.symptoms(self._idler)

    @property
    def speed_ratio(self) -> float:
        return self._conveyor.speed_ratio
