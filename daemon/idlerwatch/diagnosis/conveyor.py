"""One conveyor's diagnosis: a second of every microphone in, a verdict on each out."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.diagnosis import memory, reasons
from idlerwatch.diagnosis.agreement import Symptom
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.decision import Decision
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.notices import Notices, speed_in_use
from idlerwatch.diagnosis.preparation import PreparedSecond, Windows
from idlerwatch.diagnosis.rhythm.shown import evidence_of
from idlerwatch.diagnosis.stages import Outcome, Stages

if TYPE_CHECKING:
    from idlerwatch.diagnosis.classifier import Classifier

FULL_SCALE_POWER = 1.0
"""No sound is louder, so a rhythm that is given this background takes the next one it meets."""


class Conveyor:
    """Does no I/O and reads no clock, so a recording gives the same verdicts as a live belt."""

    def __init__(self, layout: Layout, classifier: "Classifier | None" = None) -> None:
        self.layout = layout
        self._rows = {microphone.name: row for row, microphone in enumerate(layout.microphones)}
        self._stages = Stages(layout, classifier)
        self._notices = Notices(self._stages.speed)

    def process(self, windows: Windows, time: datetime, belt: Belt = UNREPORTED) -> list[Verdict]:
        """Judge one second: a float32 window per microphone, or None where no sound came."""
        return self._judge(self._stages.preparation.one(windows), time, belt)

    def process_many(
        self, seconds: Sequence[Windows], times: Iterable[datetime], belts: Iterable[Belt]
    ) -> Iterator[list[Verdict]]:
        """`process` for each of several seconds of a recording, at less cost for few microphones.

        Each second is judged only as its verdicts are taken, and all of them must be taken.
        """
        return map(self._judge, self._stages.preparation.many(seconds), times, belts)

    def _judge(self, second: PreparedSecond, time: datetime, belt: Belt) -> list[Verdict]:
        stages = self._stages
        outcome = stages.run(second, time, belt)
        self._notices.update()
        plc = "implausible" if belt.signal == "ok" and stages.speed.contradicts_plc else belt.signal
        learning = self._learning()
        return [
            self._verdict(row, time, plc=plc, learning=learning[row], **self._fields(row, outcome))
            for row in range(len(self._rows))
        ]

    def skip(self) -> None:
        """Note that a whole second was dropped, without verdicts on it."""
        self._stages.skip()

    def unjudged(self, time: datetime, reason: str) -> list[Verdict]:
        """`unknown` for every microphone, holding what stands against it. Changes nothing."""
        return [
            self._verdict(row, time, condition="unknown", sensor="no_audio", reason=reason)
            for row in range(len(self._rows))
        ]

    def teach(self, seconds: Iterable[Windows]) -> list[int]:
        """Take a recording as normal. Returns how many seconds of each microphone were usable."""
        stages = self._stages
        stages.rhythm.teaching = stages.baseline.teaching = True
        usable = np.zeros(len(self._rows), int)
        for second in map(stages.preparation.one, seconds):
            outcome = stages.run(second, datetime.fromtimestamp(0, UTC), Belt(running=True))
            usable += [each == "ok" for each in outcome.sensors]
        stages.rhythm.teaching = stages.baseline.teaching = False
        stages.normal_levels.finish_teaching()
        stages.measurements.blank(slice(None))
        stages.skip()
        return usable.tolist()

    def snapshot(self, idler: str) -> dict[str, Any]:
        """One microphone's baseline and standing findings, as versioned JSON data."""
        row, stages = self._rows[idler], self._stages
        listener, levels = stages.rhythm.listeners[row], stages.normal_levels
        saved_levels = memory.SavedLevels(
            levels_db=levels.levels_db[row].round(4).tolist(),
            shared_db=levels.shared_db[row].round(4).tolist(),
            speed_ratio=levels.speed_ratios[row],
            learned_s=levels.learned_s[row],
            taught=levels.taught[row],
        )
        return memory.Memory(
            identity=self.layout.microphones[row].identity or None,
            scale=self._scale(row),
            cases=stages.decisions[row].cases,
            levels=saved_levels if levels.usable[row] else None,
            rhythms=memory.SavedRhythms.of(normal)
            if (normal := listener.learner.learned)
            else None,
            tracks=[memory.SavedTrack.of(track) for track in listener.tracks if track.counted],
        ).model_dump(mode="json")

    def restore(self, idler: str, snapshot: dict[str, Any]) -> None:
        """Take up a snapshot. Raises ValueError if it is damaged, and UserError if it is newer.

        Findings always stay. What was learned with another microphone is learned again, and so
        are the rhythms of another geometry.
        """
        row, stages, saved = self._rows[idler], self._stages, memory.load(snapshot)
        identity = self.layout.microphones[row].identity
        same_microphone = not (identity and saved.identity) or identity == saved.identity
        same_scale = saved.scale == self._scale(row)
        tracks = [each.track() for each in saved.tracks] if same_scale else []
        rhythms = saved.rhythms if same_microphone and same_scale else None
        normal = rhythms.normal(stages.measurements.rate_hz) if rhythms else None

        stages.forget(row)
        stages.decisions[row] = Decision(saved.cases)
        listener, levels = stages.rhythm.listeners[row], stages.normal_levels
        listener.learner.normal, listener.tracks = normal, tracks
        if saved.levels and same_microphone:
            levels.levels_db[row] = saved.levels.levels_db
            levels.shared_db[row] = saved.levels.shared_db
            levels.speed_ratios[row] = saved.levels.speed_ratio
            levels.learned_s[row], levels.taught[row] = saved.levels.learned_s, saved.levels.taught
            return
        for case in saved.cases:
            case.baseline_lost = True
        for track in tracks:
            track.power = FULL_SCALE_POWER  # the new microphone's gain is not known

    def roller_replaced(self, idler: str) -> None:
        """Forget one microphone's baseline, sound history and findings."""
        self._stages.forget(self._rows[idler])
        self._stages.decisions[self._rows[idler]] = Decision()

    def evidence(self, idler: str) -> Evidence | None:
        """The rhythm detector's last spectrum, or None before it has one."""
        row, stages = self._rows[idler], self._stages
        listener, geometry = stages.rhythm.listeners[row], self.layout.microphones[row].geometry
        return evidence_of(listener, geometry, stages.speed.ratio, stages.measurements, row)

    def symptoms(self, idler: str) -> list[Symptom]:
        """What the detectors suspected in the last second, whether or not it counts yet."""
        return self._stages.symptoms.get(self._rows[idler], [])

    @property
    def speed_ratio(self) -> float:
        """The speed in use, over the configured one."""
        return self._stages.speed.ratio

    def _scale(self, row: int) -> list[float]:
        rollers = self.layout.microphones[row].geometry.roller_types()
        return [self._stages.measurements.rate_hz, *(round(each.turn_hz, 6) for each in rollers)]

    def _learning(self) -> list[bool]:
        stages = self._stages
        return [
            levels or not (listener.learner.learned or decision.cases or taught)
            for levels, taught, listener, decision in zip(
                stages.normal_levels.learning.tolist(),
                stages.normal_levels.taught.tolist(),
                stages.rhythm.listeners,
                stages.decisions,
                strict=True,
            )
        ]

    def _fields(self, row: int, outcome: Outcome) -> dict[str, Any]:
        """The part of a verdict that says whether the idler was judged, and what was heard."""
        stages, trouble = self._stages, outcome.sensors[row]
        if trouble != "ok":
            reason = reasons.SENSOR_REASONS[trouble]
            return {"condition": "unknown", "sensor": trouble, "reason": reason}
        if outcome.stopped or (outcome.starting and not outcome.judged[row]):
            reason = reasons.STOPPED if outcome.stopped else reasons.STARTING
            return {"condition": "stopped", "reason": reason}
        geometry = self.layout.microphones[row].geometry
        heard = {
            "speed": speed_in_use(stages.speed, geometry),
            "notice": self._notices.of(geometry, stages.rhythm.listeners[row]),
            "model": stages.labels and stages.labels.opinions[row],
            "cross_check": stages.given_rate.opinions.get(row) or stages.rhythm.opinions[row],
            "baseline": stages.baseline.opinions[row],
        }
        listener = stages.rhythm.listeners[row]
        if listener.interference_hz and listener.interference_doubted and not listener.tracks:
            return heard | {"condition": "unknown", "sensor": "hum", "reason": reasons.CLICKING}
        if not outcome.judged[row]:
            listening = outcome.runs or not stages.rhythm.has_heard_enough(row)
            reason = reasons.LISTENING if listening else reasons.NOT_TURNING
            return heard | {"condition": "unknown", "reason": reason}
        if stages.symptoms.get(row):
            reason = reasons.PENDING
        elif row in outcome.shared:
            reason = reasons.SHARED
        else:
            reason = reasons.SOUND if stages.baseline.opinions[row] else reasons.NO_KNOCKING
        return heard | {"condition": "ok", "reason": reason}

    def _verdict(self, row: int, time: datetime, **fields: Any) -> Verdict:
        """`ok` in `fields` stands for any idler that was judged, and gives way to its findings."""
        microphone = self.layout.microphones[row]
        findings = self._findings(row)
        if fields.get("notice"):
            fields["reason"] += f" {fields['notice']}"
        verdict = Verdict(
            conveyor=self.layout.name,
            idler=microphone.name,
            asset=microphone.asset,
            microphone_m=microphone.position_m,
            time=time,
            findings=findings,
            **fields,
        )
        return verdict.about(findings[0]) if findings else verdict

    def _findings(self, row: int) -> tuple[Finding, ...]:
        ratio = self._stages.speed.ratio
        belt_speed_m_s = self.layout.microphones[row].geometry.belt_speed_m_s
        findings = [
            case.finding(ratio, belt_speed_m_s) for case in self._stages.decisions[row].cases
        ]
        return tuple(sorted(findings, key=lambda finding: -finding.severity))
