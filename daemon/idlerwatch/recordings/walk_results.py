"""What was passed on a walk, and what could not be heard, as verdicts with a time and a place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage

from idlerwatch.audio.sources import to_int16
from idlerwatch.core.messages import Condition, Finding, Sensor, Verdict
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.severity import severity_of, stage_of
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.analysis import EXCERPT_S, Analysis
from idlerwatch.recordings.passes import Pass, same_knock

FINEST_ERROR_M = 1.5
"""One frame. A roller's sound changes little over less."""
UNHEARD_S = 3
"""A shorter gap hides no roller. Phones begin with silence, and bump into things."""
HARDLY_HEARD_DB, USUAL_QUANTILE = 18.0, 0.8
"""A running belt's noise stays within this of this quantile of the walk, in its lowest band."""
HARDLY_HEARD = "The belt is hardly heard here. It stood, or the recorder was covered or far away."

WindowsBySecond = dict[int, Array]
"""Consecutive windows, by the second at which each ends."""


@dataclass(frozen=True)
class WalkResults:
    file: Path
    channel: int
    seconds: int
    from_m: float
    to_m: float
    geometry: Geometry
    classifier: Classifier

    @property
    def pace_m_s(self) -> float:
        return abs(self.to_m - self.from_m) / self.seconds

    def finding(self, passed: Pass, clip: WindowsBySecond) -> Analysis | None:
        """None for a rhythm that outlasts the clip and is no fault, such as the recorder's own."""
        verdict, evidence = self._judge(clip)
        matches = [each for each in verdict.findings if _describes(each, passed)]
        outlasts_clip = passed.end_s - passed.start_s >= len(clip)
        if passed.rate_hz and outlasts_clip and not verdict.standing:
            return None
        finding = matches[0] if matches else _as_passed(passed)
        start_s, end_s = max(passed.start_s, 0), min(passed.end_s, self.seconds)
        place = self._place(passed.nearest_s, (end_s - start_s) / 4)
        finding = finding.model_copy(update={**place, "since": None, "trend": None})
        verdict_fields = finding.model_dump(exclude={"frequency_hz", "per_metre"})
        if matches:
            verdict_fields |= {"model": verdict.model, "cross_check": verdict.cross_check}
        nearest = sorted(clip, key=lambda second: abs(second - 0.5 - passed.nearest_s))
        sound = np.concatenate([clip[second] for second in sorted(nearest[:EXCERPT_S])])
        return self._analysis(
            self._verdict(passed.nearest_s, findings=(finding,), **verdict_fields),
            (start_s, end_s),
            evidence if matches else None,
            to_int16(np.nan_to_num(sound / max(1, np.abs(sound).max()))),
        )

    def gaps(self, sensors: Sequence[Sensor], steady: Array) -> Iterator[Analysis]:
        """The stretches in which a bad roller would have gone unnoticed."""
        lowest = steady[:, 0]
        unheard = lowest <= np.quantile(lowest, USUAL_QUANTILE) * 10 ** (-HARDLY_HEARD_DB / 10)
        # Scattered bad seconds leave too little between them to search.
        unheard |= scipy.ndimage.binary_closing(unheard, np.ones(UNHEARD_S + 1))
        stretches, _ = scipy.ndimage.label(unheard)
        for (span,) in scipy.ndimage.find_objects(stretches):
            if (seconds := span.stop - span.start) >= UNHEARD_S:
                sensor = sensors[span.start]
                middle_s = span.start + seconds / 2
                verdict = self._verdict(
                    middle_s,
                    condition="unknown",
                    sensor=sensor,
                    reason=HARDLY_HEARD if sensor == "ok" else reasons.SENSOR_REASONS[sensor],
                    **self._place(middle_s, seconds / 2),
                )
                yield self._analysis(verdict, (span.start, span.stop))

    def nothing_found(self, clip: WindowsBySecond) -> Analysis:
        """`ok`, unless a clip shows that the belt stood or that every roller sounds bad."""
        verdict, _ = self._judge(clip)
        if verdict.condition == "ok":
            return self.whole("ok", "No faulty roller was heard on this walk.")
        if verdict.standing:
            return self.whole(
                "unknown", f"A fault is heard, but not at any one place. {verdict.reason}"
            )
        return self.whole(verdict.condition, verdict.reason)

    def whole(self, condition: Condition, reason: str) -> Analysis:
        return self._analysis(self._verdict(self.seconds, condition=condition, reason=reason))

    def _judge(self, clip: WindowsBySecond) -> tuple[Verdict, Evidence | None]:
        """The last watch or alarm, which rests on the most sound, or else the last verdict."""
        monitor = Monitor("", self.file.stem, self.geometry, self.classifier)
        flagged = None
        for second, window in clip.items():
            verdict = monitor.process(window, datetime.fromtimestamp(second, UTC))
            if verdict.condition == verdict.standing:
                flagged = verdict, monitor.evidence()
        return flagged or (verdict, None)

    def _place(self, time_s: float, error_s: float) -> dict[str, Any]:
        done = min(max(time_s / self.seconds, 0), 1)
        return {
            "position_m": round(self.from_m + done * (self.to_m - self.from_m), 1),
            "position_error_m": round(max(self.pace_m_s * error_s, FINEST_ERROR_M), 1),
        }

    def _verdict(self, time_s: float, **fields: Any) -> Verdict:
        time = datetime.fromtimestamp(max(round(time_s), 0), UTC)
        return Verdict(conveyor="", idler=self.file.stem, time=time, **fields)

    def _analysis(
        self,
        verdict: Verdict,
        span_s: tuple[float, float] | None = None,
        evidence: Evidence | None = None,
        excerpt: Array | None = None,
    ) -> Analysis:
        start_s, end_s = (round(each, 1) for each in span_s) if span_s else (None, None)
        excerpt = np.empty(0, np.int16) if excerpt is None else excerpt
        return Analysis(
            self.file, self.channel, self.seconds, verdict, evidence, excerpt, start_s, end_s
        )


def _describes(finding: Finding, passed: Pass) -> bool:
    """Whether the finding is of the passed roller, and not of a neighbour in the same clip."""
    if finding.frequency_hz and passed.rate_hz:
        return same_knock(finding.frequency_hz, passed.rate_hz)
    return not (finding.frequency_hz or passed.rate_hz)


def _as_passed(passed: Pass) -> Finding:
    """For a roller that was plainly passed, but not for long enough to satisfy a Monitor."""
    name = passed.name
    if passed.rate_hz:
        clause = reasons.knocking(name.fault, name.roller, passed.rate_hz, True)
        reason = reasons.finding([clause], None, None)
    else:
        reason = (
            f"A steady noise rises by {passed.swell_db:.0f} dB here and fades again, as that of a "
            "jammed or worn roller does. A drive or a chute would sound the same."
        )
    return Finding(
        fault=name.fault,
        roller=name.roller,
        condition="watch",
        stage=stage_of(name.fault, None),
        severity=severity_of(name.fault, None, "watch", overheard=False),
        frequency_hz=passed.rate_hz and round(passed.rate_hz, 2),
        reason=reason,
    )
