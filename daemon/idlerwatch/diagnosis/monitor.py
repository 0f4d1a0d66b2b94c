"""One idler's diagnosis: a window in, a verdict out."""

from collections import deque
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from idlerwatch.core.messages import Sensor, Verdict
from idlerwatch.diagnosis import memory, reasons, sensor
from idlerwatch.diagnosis.baseline import Baseline, Change, band_levels_db
from idlerwatch.diagnosis.belt import STOPPED_DROP_DB, UNREPORTED, Belt, interpret_quiet
from idlerwatch.diagnosis.cross_check import CrossCheck
from idlerwatch.diagnosis.decision import Decision
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.neighbours import ALONE, Hearing, Neighbours
from idlerwatch.diagnosis.testimony import CLEAR_RHYTHM, Witnesses
from idlerwatch.dsp.bands import Bands, split_bands
from idlerwatch.dsp.types import Array

if TYPE_CHECKING:
    from idlerwatch.diagnosis.classifier import Classifier

BRIDGED_GAP_S = 3
"""After a longer gap the witnesses start afresh."""
SETTLE_S = 5
"""After a start, the belt counts as stopped for this long."""
SPEED_CHANGE = 0.012
"""The search for the true speed has room for this much on top of its own error."""
FORGIVEN_CLIPS, CLIP_MEMORY_S = 2, 10
"""A rock may overload a sound microphone now and then."""
QUIET_FOR_S = 4
"""When the belt stops, the other microphones need this long to agree."""
LOUDER_FOR_S = 120


class Monitor:
    """Does no I/O and reads no clock, so a recording gives the same verdicts as a microphone."""

    def __init__(
        self, conveyor: str, idler: str, geometry: Geometry, classifier: "Classifier | None" = None
    ) -> None:
        self.conveyor, self.idler, self.geometry = conveyor, idler, geometry
        self.classifier = classifier
        self.hearing = Hearing()
        self._clipped: deque[bool] = deque(maxlen=CLIP_MEMORY_S)
        self._gap_s = self._quiet_s = self._settling_s = self._louder_s = 0
        self.roller_replaced()

    def roller_replaced(self) -> None:
        """Forget the baseline, the sound history and any standing alarm."""
        self._baseline, self._decision = Baseline(), Decision()
        self._normal_rhythms: dict[str, float] = {}
        self._start_afresh(1.0)

    def learn(self, windows: Iterable[Array]) -> int:
        """Take one recording as normal. Returns how many of its seconds were usable."""
        usable, cross_check = 0, CrossCheck(self.geometry)
        for window in windows:
            if sensor.examine(window) == "ok":
                bands = split_bands(window)
                self._baseline.teach(band_levels_db(bands.density))
                cross_check.listen(window, bands)
                if rhythm := cross_check.rhythm:
                    normal = self._normal_rhythms.get(rhythm.name, 0)
                    self._normal_rhythms[rhythm.name] = max(normal, rhythm.strength)
                usable += 1
        self._baseline.interrupt()
        return usable

    def snapshot(self) -> dict[str, Any]:
        """The baseline and any standing alarm, as versioned JSON data."""
        return memory.dump(self._baseline, self._decision.standing)

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Take up a snapshot. Raises ValueError if it is damaged, and UserError if it is newer."""
        self._baseline, standing = memory.load(snapshot)
        self._decision = Decision(standing)

    def evidence(self) -> Evidence | None:
        """The cross-check's last spectrum, or None before it has one."""
        return self._cross_check.evidence()

    def skip(self) -> None:
        """Note that a second was dropped, without a verdict on it."""
        self._cross_check.skip()

    def process(
        self,
        window: Array | None,
        time: datetime,
        belt: Belt = UNREPORTED,
        neighbours: Neighbours = ALONE,
    ) -> Verdict:
        """Judge one second of float32 sound. None stands for a second in which none came."""
        trouble = self._examine(window)
        if window is None or trouble != "ok":
            return self._unheard(time, trouble)
        if belt.runs is False:
            return self._stopped(time)

        speed_ratio = belt.speed_ratio or self._cross_check.speed_ratio
        bands = split_bands(window)
        levels = band_levels_db(bands.density)
        drop_db = self._baseline.drop_db(levels, speed_ratio)
        quiet = interpret_quiet(levels, drop_db, belt, neighbours.running)
        self._quiet_s = 0 if quiet in ("ok", "stopped") else self._quiet_s + 1
        changing = self._quiet_s <= QUIET_FOR_S and drop_db[0] > STOPPED_DROP_DB
        if quiet == "stopped" or (quiet != "ok" and changing):
            return self._stopped(time)
        if quiet != "ok":
            return self._unheard(time, quiet)
        if self._settling_s:
            self._settling_s -= 1
            self._pause(running=True)
            return self._held(time, condition="stopped", reason=reasons.SETTLING)

        if self._gap_s > BRIDGED_GAP_S or (
            abs(speed_ratio / self._cross_check.speed_ratio - 1) > SPEED_CHANGE
        ):
            self._start_afresh(speed_ratio)
        self._gap_s = 0
        return self._judge(window, bands, levels, time, belt, neighbours)

    def _judge(
        self,
        window: Array,
        bands: Bands,
        levels: Array,
        time: datetime,
        belt: Belt,
        neighbours: Neighbours,
    ) -> Verdict:
        cross_check, turn_hz = self._cross_check, self.geometry.turn_hz
        cross_check.listen(window, bands)
        rhythm = cross_check.rhythm
        model = None
        if self.classifier:
            turn_hz = turn_hz and turn_hz * cross_check.speed_ratio
            model = self.classifier.classify(window, bands, turn_hz)
        change = self._compare(levels, belt)
        self.hearing = Hearing(True, change, rhythm)

        said, baseline = self._witnesses.hear(model, rhythm, change, neighbours)
        finding = self._decision.update(said)
        return Verdict(
            conveyor=self.conveyor,
            idler=self.idler,
            time=time,
            **{**dict(finding), "reason": finding.reason or reasons.explain_ok(said)},
            model=model,
            cross_check=cross_check.opinion,
            baseline=baseline,
        )

    def _compare(self, levels: Array, belt: Belt) -> Change | None:
        rhythm, opinion = self._cross_check.rhythm, self._cross_check.opinion
        failing = self._decision.standing.condition == "alarm" or bool(
            rhythm and rhythm.significance >= CLEAR_RHYTHM
        )
        change = self._baseline.listen(levels, self._cross_check.speed_ratio, learn=not failing)
        surely_running = bool(belt.runs or (opinion and opinion.turn_hz))
        if change and not self._baseline.confirmed and change.belt_rise_db > STOPPED_DROP_DB:
            # All that it has learned so far may be a belt at rest.
            self._louder_s += 1
            if surely_running or self._louder_s > LOUDER_FOR_S:
                self._baseline = Baseline()
            return None
        self._louder_s = 0
        self._baseline.confirmed |= bool(change and surely_running and change.belt_rise_db < 3)
        return change

    def _examine(self, window: Array | None) -> Sensor:
        trouble = sensor.examine(window)
        self._clipped.append(trouble == "clipping")
        forgiven = self.hearing.running and sum(self._clipped) <= FORGIVEN_CLIPS
        return "ok" if trouble == "clipping" and forgiven else trouble

    def _start_afresh(self, speed_ratio: float) -> None:
        self._cross_check = CrossCheck(self.geometry, speed_ratio)
        self._witnesses = Witnesses(self._normal_rhythms)
        self._baseline.interrupt()
        self._decision.interrupt()

    def _pause(self, running: bool | None) -> None:
        self.hearing = Hearing(running)
        self._gap_s += 1
        if self._gap_s <= BRIDGED_GAP_S:
            self.skip()

    def _stopped(self, time: datetime) -> Verdict:
        self._pause(running=False)
        self._settling_s = SETTLE_S
        return self._held(time, condition="stopped", reason=reasons.STOPPED)

    def _unheard(self, time: datetime, trouble: Sensor) -> Verdict:
        self._pause(running=None)
        reason = reasons.SENSOR_REASONS[trouble]
        return self._held(time, condition="unknown", sensor=trouble, reason=reason)

    def _held(self, time: datetime, **fields: Any) -> Verdict:
        """A verdict without a judgement, which carries what stands against the idler."""
        standing = self._decision.standing
        held = None if standing.condition == "ok" else standing.condition
        fields = {**dict(standing), "held": held, **fields}
        return Verdict(conveyor=self.conveyor, idler=self.idler, time=time, **fields)
