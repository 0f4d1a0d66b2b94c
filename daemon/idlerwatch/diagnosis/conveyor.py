"""One conveyor's diagnosis: a second of every microphone in, a verdict on each out."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.peers import Peers
from idlerwatch.dsp.types import Array

if TYPE_CHECKING:
    from idlerwatch.diagnosis.classifier import Classifier


class Conveyor:
    """Does no I/O and reads no clock, so a recording gives the same verdicts as a live belt."""

    def __init__(self, layout: Layout, classifier: "Classifier | None" = None) -> None:
        self.layout = layout
        self._peers = Peers(
            [Monitor(layout.name, m.name, m.geometry, classifier) for m in layout.microphones]
        )

    def process(
        self, windows: Sequence[Array | None] | Array, time: datetime, belt: Belt = UNREPORTED
    ) -> list[Verdict]:
        """Judge one second: a float32 window per microphone, or None where no sound came."""
        return [
            self._describe(index, self._peers.process(name, window, time, belt), belt)
            for index, (name, window) in enumerate(zip(self._peers.monitors, windows, strict=True))
        ]

    def skip(self) -> None:
        """Note that a whole second was dropped, without verdicts on it."""
        for monitor in self._peers.monitors.values():
            monitor.skip()

    def unjudged(self, time: datetime, reason: str) -> list[Verdict]:
        """`unknown` for every microphone, holding what stands against it. Changes nothing."""
        return [
            self._describe(index, monitor._held(time, condition="unknown")).unheard(time, reason)
            for index, monitor in enumerate(self._peers.monitors.values())
        ]

    def snapshot(self, idler: str) -> dict[str, Any]:
        """One microphone's baseline and standing findings, as versioned JSON data."""
        return self._peers.monitors[idler].snapshot()

    def restore(self, idler: str, snapshot: dict[str, Any]) -> None:
        """Take up a snapshot. Raises ValueError if it is damaged, and UserError if it is newer."""
        self._peers.monitors[idler].restore(snapshot)

    def roller_replaced(self, idler: str) -> None:
        """Forget one microphone's baseline, sound history and findings."""
        self._peers.monitors[idler].roller_replaced()

    def evidence(self, idler: str) -> Evidence | None:
        return self._peers.monitors[idler].evidence()

    def _describe(self, index: int, verdict: Verdict, belt: Belt = UNREPORTED) -> Verdict:
        microphone = self.layout.microphones[index]
        shared = verdict.model_dump(include={"fault", "stage", "severity", "source", "reason"})
        findings = (Finding(condition=verdict.standing, **shared),) if verdict.standing else ()
        place = {"asset": microphone.asset, "microphone_m": microphone.position_m}
        return verdict.model_copy(update={**place, "findings": findings, "plc": belt.signal})
