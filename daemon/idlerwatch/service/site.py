"""The idlers of a running daemon: their monitors, latest verdicts and recent sound."""

import logging
import random
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from idlerwatch.audio.sources import INT16_SCALE, to_int16
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.peers import Peers as Conveyor
from idlerwatch.dsp.types import Array
from idlerwatch.service.config import Config, Key
from idlerwatch.service.inbox import Second
from idlerwatch.storage.snapshots import Snapshots

log = logging.getLogger(__name__)

RECENT_S = 8
SNAPSHOT_EVERY = 60
"""Seconds judged between two snapshots: the most learning that a power cut can cost."""
SNAPSHOT_WAIT_S = 0.1
"""A change of alarm waits this long for the disk, so that what SCADA saw survives a kill."""
STALLED_S = 10
"""Every idler is judged each second, heard or not, so this long without a verdict is a stall."""


def _unheard(key: Key, reason: str) -> Verdict:
    now = datetime.now(UTC)
    return Verdict(
        conveyor=key[0],
        idler=key[1],
        time=now,
        condition="unknown",
        sensor="no_audio",
        reason=reason,
    )


@dataclass
class Idler:
    monitor: Monitor
    verdict: Verdict | None = None
    recent: deque[Array] = field(default_factory=lambda: deque(maxlen=RECENT_S))
    until_snapshot: int = field(default_factory=lambda: random.randint(1, SNAPSHOT_EVERY))
    failed: bool = False


class Site:
    """The web's `LiveSite`. One thread configures and judges; any may look."""

    is_hub = False

    def __init__(self, snapshots: Snapshots) -> None:
        self.name = ""
        self._snapshots = snapshots
        self._idlers: dict[Key, Idler] = {}
        self._conveyors: dict[str, Conveyor] = {}
        self._lock = threading.Lock()
        self._judged_s = time.monotonic()

    def prepare(self, config: Config) -> dict[Key, Monitor]:
        """The monitors for `config`, changing nothing yet. Unchanged idlers keep theirs."""
        monitors = {}
        for conveyor in config.conveyor:
            for settings in conveyor.idler:
                key, geometry = (conveyor.name, settings.name), conveyor.geometry_of(settings)
                old = self._idlers[key].monitor if key in self._idlers else None
                if old and old.geometry == geometry:
                    monitors[key] = old
                    continue
                monitors[key] = monitor = Monitor(*key, geometry)
                if old:
                    with self._lock:
                        monitor.restore(old.snapshot())
                else:
                    self._snapshots.restore(monitor)
        return monitors

    def adopt(
        self, name: str, monitors: dict[Key, Monitor], model: Classifier
    ) -> list[tuple[Verdict, Event]]:
        """Switch to prepared monitors. Returns a last word on each idler that is gone."""
        with self._lock:
            old, idlers = dict(self._idlers), {}
            lines: dict[str, list[Monitor]] = {}
            for key, monitor in monitors.items():
                idlers[key] = old.pop(key) if key in old else Idler(monitor)
                idlers[key].monitor, monitor.classifier = monitor, model
                lines.setdefault(monitor.conveyor, []).append(monitor)
            for conveyor, line in lines.items():
                present = self._conveyors.get(conveyor)
                if not present or list(present.monitors.values()) != line:
                    self._conveyors[conveyor] = Conveyor(line)
            self._conveyors = {conveyor: self._conveyors[conveyor] for conveyor in lines}
            self.name, self._idlers = name, idlers
            for idler in old.values():
                self._snapshots.save(idler.monitor)
        reason = "This idler has been removed from the configuration."
        last_words = [(_unheard(key, reason), idler.verdict) for key, idler in old.items()]
        return [(verdict, _event(verdict, last)) for verdict, last in last_words]

    def judge(
        self, second: Second, when: datetime, belt: Belt, problem: str | None
    ) -> tuple[Verdict, Event | None]:
        """Diagnose one second. `problem` says why it has no sound, if that is known."""
        key, sound = second.key, second.sound
        idler, conveyor = self._idlers[key], self._conveyors[key[0]]
        with self._lock:
            for _ in range(second.skipped):
                idler.monitor.skip()
            try:
                verdict = conveyor.process(key[1], sound, when, belt)
            except Exception:  # one idler's strange sound must not end the watch on the others
                if not idler.failed:
                    log.exception("%s/%s: the diagnosis failed; please report this", *key)
                idler.failed, sound, problem = True, None, "the diagnosis failed; see the log"
                verdict = conveyor.process(key[1], None, when, belt)
            if sound is None and problem:
                reason = f"{verdict.reason.removesuffix('.')} ({problem})."
                verdict = verdict.model_copy(update={"reason": reason})
            last, idler.verdict = idler.verdict, verdict
            if sound is None:
                idler.recent.clear()  # old sound must not pass for live
            else:
                idler.recent.append(to_int16(sound))
            alarm_changed = last is not None and last.alarm != verdict.alarm
            idler.until_snapshot -= 1
            if alarm_changed or idler.until_snapshot <= 0:
                idler.until_snapshot = SNAPSHOT_EVERY
                self._snapshots.save(idler.monitor)
        if alarm_changed:
            self._snapshots.wait(SNAPSHOT_WAIT_S)
        self._judged_s = time.monotonic()
        changed = last is None or _facts(last) != _facts(verdict)
        return verdict, _event(verdict, last) if changed else None

    def save(self) -> None:
        with self._lock:
            for idler in self._idlers.values():
                self._snapshots.save(idler.monitor)

    def verdicts(self) -> list[Verdict]:
        return [
            idler.verdict or _unheard(key, "Waiting for the first sound.")
            for key, idler in self._idlers.items()
        ]

    def evidence(self, conveyor: str, idler: str) -> Evidence | None:
        with self._lock:
            return self._idlers[conveyor, idler].monitor.evidence()

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        seconds = self._idlers[conveyor, idler].recent.copy()
        return np.array(seconds, np.float32).ravel() / np.float32(INT16_SCALE)

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        return self._idlers[conveyor, idler].monitor.geometry.turn_hz

    def roller_replaced(self, conveyor: str, idler: str) -> None:
        with self._lock:
            monitor = self._idlers[conveyor, idler].monitor
            monitor.roller_replaced()
            self._snapshots.save(monitor)
        log.info("%s/%s: the roller was replaced; its baseline starts afresh", conveyor, idler)

    def problems(self) -> list[str]:
        problem = self._snapshots.problem
        return [f"Baselines and alarms cannot be saved: {problem}."] if problem else []

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        return None

    def healthy(self) -> bool:
        return time.monotonic() - self._judged_s < STALLED_S


def _facts(verdict: Verdict) -> tuple[str | None, ...]:
    """A change in any of these is an event."""
    return verdict.condition, verdict.fault, verdict.sensor


def _event(verdict: Verdict, last: Verdict | None) -> Event:
    return Event(**dict(verdict), id=str(uuid.uuid4()), previous=last.condition if last else None)
