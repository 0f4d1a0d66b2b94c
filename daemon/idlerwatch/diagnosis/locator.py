"""Giving each symptom its source and its place, by comparing a conveyor's microphones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from idlerwatch.diagnosis import placing
from idlerwatch.diagnosis.agreement import Symptom, same_rate
from idlerwatch.diagnosis.baseline import BaselineDetector
from idlerwatch.diagnosis.decision import Case
from idlerwatch.diagnosis.detector import Weight
from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.measurements import HISTORY_S, Measurements
from idlerwatch.diagnosis.rhythm.detector import HOP_S, RhythmDetector
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S, Segment
from idlerwatch.diagnosis.rhythm.track import Track, knock_power
from idlerwatch.diagnosis.sources import KEEP_ALARM_DB, KEEP_DB, Claim, Claims
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.dsp.comb import Lines
from idlerwatch.dsp.types import Array


@dataclass
class _Fix:
    """What has been gathered on the place of one fault."""

    rate_hz: float | None
    delays: dict[int, Array] = field(default_factory=dict)
    levels_db: dict[int, float] = field(default_factory=dict)
    place: placing.Place | None = None
    updated_s: int = -HOP_S


class Locator:
    def __init__(
        self,
        layout: Layout,
        measurements: Measurements,
        speed: SpeedTracker,
        rhythm: RhythmDetector,
        baseline: BaselineDetector,
    ) -> None:
        self._layout, self._measurements, self._speed = layout, measurements, speed
        self._rhythm, self._baseline = rhythm, baseline
        self._fixes: dict[int, list[_Fix]] = {}

    def locate(
        self,
        symptoms: dict[int, list[Symptom]],
        cases: Sequence[Sequence[Case]],
        belt_db: Array,
        running: Array,
    ) -> tuple[dict[int, list[Symptom]], dict[int, float | None]]:
        """The symptoms by microphone, with source and place, and the rate of any rhythm that
        is everywhere and so no idler's. `belt_db` is each one's belt noise."""
        own = {
            (row, index): _claim(row, symptom, cases[row], belt_db[row])
            for row, each in symptoms.items()
            for index, symptom in enumerate(each)
        }
        # An alarm that is held keeps its fault, although its microphone hears nothing now.
        held = [
            Claim(row, case.rate_hz, case.loudness_db, KEEP_ALARM_DB)
            for row, each in enumerate(cases)
            for case in each
            if case.condition == "alarm" and case.loudness_db is not None and row not in symptoms
        ]
        claims = Claims(self._layout.microphones, [*filter(None, own.values()), *held])
        located: dict[int, list[Symptom]] = {row: [] for row in symptoms}
        everywhere: dict[int, float | None] = {}
        fixes, self._fixes = self._fixes, {}
        for (row, index), claim in own.items():
            symptom = symptoms[row][index]
            its_own = symptom.lead.from_the_start and symptom.fault in KNOCKING_PARTS
            doubted = claim and claim.rate_hz and claim.favour_db < KEEP_ALARM_DB and not its_own
            if (
                claim
                and doubted
                and claims.is_everywhere(claim, running.tolist(), young=symptom.lead.young)
            ):
                everywhere[row] = claim.heard_hz
                continue
            if claim and symptom.weight >= Weight.PLAIN:
                source = claims.source_of(claim)
                place = self._place(source, fixes.get(source.row, []), belt_db, running)
                lead = replace(
                    symptom.lead,
                    source=None if source is claim else self._layout.microphones[source.row].name,
                    position_m=place.position_m if place else None,
                    position_error_m=place.error_m if place else None,
                )
                symptom = replace(symptom, suspicions=(lead, *symptom.suspicions[1:]))
            located[row].append(symptom)
        return located, everywhere

    def _place(
        self, claim: Claim, earlier: list[_Fix], belt_db: Array, running: Array
    ) -> placing.Place | None:
        row, now_s = claim.row, self._measurements.seconds
        if self._layout.microphones[row].position_m is None:
            return None
        kept = self._fixes.setdefault(row, [])
        known = (fix for fix in (*kept, *earlier) if same_rate(fix.rate_hz, claim.rate_hz))
        fix = next(known, _Fix(claim.rate_hz))
        if all(fix is not each for each in kept):
            kept.append(fix)
        if now_s - fix.updated_s < HOP_S or not running[row]:
            return fix.place
        others = [other for other in placing.neighbours_of(self._layout, row) if running[other]]
        tracks = self._rhythm.listeners[row].tracks
        if track := next((t for t in tracks if same_rate(t.rhythm.rate_hz, claim.rate_hz)), None):
            powers_db = {each: self._knock_db(each, track) for each in (row, *others)}
            self._add_delays(fix, row, others, track)
        else:
            powers_db = {each: self._baseline.added_power_db[each] for each in (row, *others)}
        for other in others:
            level_db = powers_db[other] - belt_db[other] - powers_db[row] + belt_db[row]
            fix.levels_db[other] = (level_db + fix.levels_db.get(other, level_db)) / 2
        fix.place = placing.locate(self._layout, row, fix.levels_db, fix.delays, fix.place)
        fix.rate_hz, fix.updated_s = claim.rate_hz, now_s
        return fix.place

    def _knock_db(self, row: int, track: Track) -> float:
        listener = self._rhythm.listeners[row]
        spectra = listener.recent
        power = knock_power(Lines.of(spectra, track.rhythm.comb), listener.power) if spectra else 0
        return float(10 * np.log10(power + 1e-20))

    def _add_delays(self, fix: _Fix, row: int, others: list[int], track: Track) -> None:
        microphones, speeds = self._layout.microphones, self._speed.history
        clock = microphones[row].clock
        others = [other for other in others if clock and microphones[other].clock == clock]
        if not others:
            return
        own, *envelopes = (
            track.rhythm.weights @ Segment.of(self._measurements, each, speeds, HISTORY_S).envelopes
            for each in (row, *others)
        )
        ratio, rate_hz = float(speeds[-SEGMENT_S:].mean()), self._measurements.rate_hz
        for other, envelope in zip(others, envelopes, strict=True):
            scores = placing.delay_scores(own, envelope, track.rhythm.comb, rate_hz, ratio)
            fix.delays[other] = placing.DELAY_MEMORY * fix.delays.get(other, 0) + scores


def _claim(row: int, symptom: Symptom, cases: Sequence[Case], belt_db: float) -> Claim | None:
    lead = symptom.lead
    if lead.power_db is None:
        return None
    loudness_db, favour_db = lead.power_db - belt_db, 0.0
    for case in cases:
        if same_rate(case.rate_hz, lead.rate_hz):
            case.loudness_db = float(loudness_db)
            favour_db = (
                0 if case.source else KEEP_ALARM_DB if case.condition == "alarm" else KEEP_DB
            )
    return Claim(row, lead.rate_hz, loudness_db, favour_db, lead.heard_hz)
