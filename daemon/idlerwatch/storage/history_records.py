"""What the history keeps: trend samples, log entries and envelope spectra."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

import numpy as np

from idlerwatch.core.messages import Condition, Event, Finding, Message, Verdict
from idlerwatch.diagnosis.evidence import Evidence

NOT_JUDGED = ("stopped", "unknown")
SPECTRUM_POINTS = 1000
"""About one per pixel of a plot."""
SECONDS = tuple(f"{condition}_s" for condition in get_args(Condition))
TOTALS = (*SECONDS, "severity_sum", "envsi_sum", "envsi_s", "baseline_sum", "baseline_s")
"""Sums and counts rather than means, so that rolling up is addition."""


@dataclass(slots=True)
class Sample:
    """One idler's verdicts over the shortest step that is kept."""

    conveyor: str
    idler: str
    start_s: int
    severity_peak: int = 0
    totals: dict[str, float] = field(default_factory=lambda: dict.fromkeys(TOTALS, 0))

    def add(self, verdict: Verdict, seconds: float = 1) -> None:
        totals = self.totals
        totals[f"{verdict.condition}_s"] += seconds
        if verdict.condition in NOT_JUDGED:
            return
        self.severity_peak = max(self.severity_peak, verdict.severity)
        totals["severity_sum"] += seconds * verdict.severity
        if verdict.cross_check:
            totals["envsi_sum"] += seconds * verdict.cross_check.envsi
            totals["envsi_s"] += seconds
        if verdict.baseline:
            totals["baseline_sum"] += seconds * verdict.baseline.score
            totals["baseline_s"] += seconds


class Spectrum(Message):
    """An envelope spectrum, thinned for storing and plotting."""

    start_hz: float
    step_hz: float
    amplitudes: list[float]
    fault_lines_hz: dict[str, float]

    @classmethod
    def of(cls, evidence: Evidence) -> "Spectrum":
        """Each point is the highest of those it replaces, so that no line is lost."""
        frequencies_hz, amplitudes = evidence.frequencies_hz, evidence.envelope_spectrum
        count = -(-len(frequencies_hz) // SPECTRUM_POINTS)
        step_hz = float(frequencies_hz[1] - frequencies_hz[0])
        starts = np.arange(0, len(frequencies_hz), count)
        peaks = np.maximum.reduceat(np.nan_to_num(amplitudes), starts)
        return cls(
            start_hz=float(frequencies_hz[0]) + step_hz * (count - 1) / 2,
            step_hz=step_hz * count,
            amplitudes=peaks.astype(float).round(1).tolist(),
            fault_lines_hz=evidence.fault_lines_hz,
        )


class LogEntry(Message):
    """A line of the log: an event, or a clip that a person recorded and the verdict then."""

    kind: Literal["change", "replaced", "recorded"] = "change"
    event: Event
    note: str = ""
    resumed: bool = False
    """A watch or alarm that already stood before a stop, a silence or a restart."""
    cleared: bool = False
    """Something stood before this event, and nothing does after it."""
    after_warm_up: bool = False
    """The event before this one only said that the daemon had begun to listen."""

    @property
    def is_warm_up(self) -> bool:
        event = self.event
        starting = event.previous in (None, "stopped")
        return starting and event.condition == "unknown" and event.sensor == "ok"

    @property
    def routine(self) -> bool:
        """Starts and stops of the belt or the daemon, which would bury the rest."""
        if self.kind != "change" or self.cleared:
            return False
        event = self.event
        starting = event.previous in (None, "stopped") or self.after_warm_up
        started = starting and (event.condition == "ok" or self.resumed)
        return started or self.is_warm_up or event.condition == "stopped"

    @property
    def deserves_spectrum(self) -> bool:
        flagged = self.kind == "change" and self.event.condition in ("watch", "alarm")
        return (flagged and not self.resumed) or self.kind == "recorded"

    @property
    def deserves_clip(self) -> bool:
        return self.kind == "recorded" or (self.deserves_spectrum and self.event.alarm)

    def renamed(self, idler: str) -> "LogEntry":
        if idler == self.event.idler:
            return self
        return self.model_copy(update={"event": self.event.model_copy(update={"idler": idler})})


@dataclass(frozen=True)
class LogFilter:
    """Which entries of the log are wanted. What is left at None does not narrow it."""

    conveyor: str | None = None
    idler: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    """The first moment that is left out."""
    condition: Condition | None = None
    """`watch` and `alarm` take in held ones."""
    kind: str | None = None
    ids: Sequence[str] | None = None
    routine: bool = True


def findings_of(verdict: Verdict) -> tuple[Finding, ...]:
    """What stands against an idler, also where the verdict is from before `findings` existed."""
    if verdict.findings or not verdict.standing:
        return verdict.findings
    shared = {name: value for name, value in verdict if name in Finding.model_fields}
    described = {"fault": verdict.fault or "unidentified", "condition": verdict.standing}
    return (Finding.model_validate(shared | described),)
