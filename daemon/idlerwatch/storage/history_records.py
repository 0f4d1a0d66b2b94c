"""What the history keeps: trend samples, log entries and envelope spectra."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from idlerwatch.core.messages import Condition, Event, Message, Verdict
from idlerwatch.diagnosis.evidence import Evidence

SAMPLE_S = 10
SPECTRUM_POINTS = 1000
"""About one per pixel of a plot."""
SECONDS = tuple(f"{condition}_s" for condition in get_args(Condition))
TOTALS = (*SECONDS, "severity_sum", "envsi_sum", "envsi_s", "baseline_sum", "baseline_s")
"""Sums and counts rather than means, so that rolling up is addition."""


@dataclass(slots=True)
class Sample:
    """One idler's verdicts over SAMPLE_S seconds."""

    conveyor: str
    idler: str
    start_s: int
    severity_peak: int = 0
    totals: dict[str, float] = field(default_factory=lambda: dict.fromkeys(TOTALS, 0))

    def add(self, verdict: Verdict) -> None:
        totals = self.totals
        totals[f"{verdict.condition}_s"] += 1
        if verdict.condition in ("stopped", "unknown"):
            return
        self.severity_peak = max(self.severity_peak, verdict.severity)
        totals["severity_sum"] += verdict.severity
        if verdict.cross_check:
            totals["envsi_sum"] += verdict.cross_check.envsi
            totals["envsi_s"] += 1
        if verdict.baseline:
            totals["baseline_sum"] += verdict.baseline.score
            totals["baseline_s"] += 1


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


Kind = Literal["change", "replaced", "recorded"]


class Entry(Message):
    """A line of the log: an event, or something a person did and the verdict at that moment."""

    kind: Kind = "change"
    event: Event
    note: str = ""
    resumed: bool = False
    """A held watch or alarm that is heard again, and so nothing new."""

    @property
    def routine(self) -> bool:
        """Belt starts and stops, which would bury the rest."""
        event = self.event
        started = event.previous in (None, "stopped") and (event.condition == "ok" or self.resumed)
        return self.kind == "change" and (started or event.condition == "stopped")

    @property
    def has_evidence(self) -> bool:
        """Whether the sound and the spectrum of this moment are worth keeping."""
        alarm = self.kind == "change" and self.event.condition == "alarm" and not self.resumed
        return alarm or self.kind == "recorded"
