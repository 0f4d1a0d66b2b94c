"""The idlers of a running daemon: their monitors, latest verdicts and recent sound."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from idlerwatch.audio.sources import INT16_SCALE, to_int16
from idlerwatch.core.events import event_for, new_event
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.evidence import Evidence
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


@dataclass
class Idler:
    verdict: Verdict
    judged: bool = False
    recent: deque[Array] = field(default_factory=lambda: deque(maxlen=RECENT_S))
    until_snapshot: int = field(default_factory=lambda: random.randint(1, SNAPSHOT_EVERY))


class Site:
    """The web's `LiveSite`. One thread configures and judges; any may look."""

    is_hub = False

    def __init__(self, snapshots: Snapshots) -> None:
        self.name = ""
        self._snapshots = snapshots
        self._idlers: dict[Key, Idler] = {}
        self._conveyors: dict[str, Conveyor] = {}
        self._gathered: dict[str, dict[str, Array | None]] = {}
        self._lock = threading.Lock()
        self._judged_s = time.monotonic()

    def prepare(self, config: Config, model: Classifier | None) -> dict[str, Conveyor]:
        """The conveyors for `config`, changing nothing yet."""
        conveyors = {}
        for settings in config.conveyor:
            conveyors[settings.name] = conveyor = Conveyor(settings.layout(), model)
            for idler in settings.idler:
                if (settings.name, idler.name) in self._idlers:
                    with self._lock:
                        snapshot = self._conveyors[settings.name].snapshot(idler.name)
                    conveyor.restore(idler.name, snapshot)
                else:
                    self._snapshots.restore(conveyor, idler.name)
        return conveyors

    def adopt(self, name: str, conveyors: dict[str, Conveyor]) -> list[tuple[Verdict, Event]]:
        """Switch to prepared conveyors. Returns a last word on each idler that is gone."""
        self.save()
        now = datetime.now(UTC)
        with self._lock:
            old, idlers = dict(self._idlers), {}
            for conveyor in conveyors.values():
                for verdict in conveyor.unjudged(now, "Waiting for the first sound."):
                    key = verdict.conveyor, verdict.idler
                    idlers[key] = old.pop(key) if key in old else Idler(verdict)
            self.name, self._idlers, self._conveyors, self._gathered = name, idlers, conveyors, {}
        reason = "This idler has been removed from the configuration."
        retired = []
        for (line, idler), gone in old.items():
            verdict = Verdict(conveyor=line, idler=idler, time=now, condition="unknown")
            verdict = verdict.unheard(now, reason)
            retired.append((verdict, new_event(verdict, gone.verdict)))
        return retired

    def judge(
        self, second: Second, when: datetime, belt: Belt, problem: Callable[[Key], str | None]
    ) -> list[tuple[Verdict, Event | None]]:
        """Gather one idler's second, and diagnose its conveyor once every idler has given one."""
        line, idler = second.key
        gathered, results = self._gathered.setdefault(line, {}), []
        if idler in gathered:
            results += self._process(line, when, belt, problem)
        gathered[idler] = second.sound
        if len(gathered) == len(self._conveyors[line].layout.microphones):
            results += self._process(line, when, belt, problem)
        return results

    def _process(
        self, line: str, when: datetime, belt: Belt, problem: Callable[[Key], str | None]
    ) -> list[tuple[Verdict, Event | None]]:
        conveyor, gathered, results = self._conveyors[line], self._gathered[line], []
        windows = [gathered.pop(each.name, None) for each in conveyor.layout.microphones]
        with self._lock:
            for sound, verdict in zip(windows, conveyor.process(windows, when, belt), strict=True):
                idler = self._idlers[line, verdict.idler]
                if sound is None:
                    idler.recent.clear()  # old sound must not pass for live
                    if cause := problem((line, verdict.idler)):
                        reason = f"{verdict.reason.removesuffix('.')} ({cause})."
                        verdict = verdict.model_copy(update={"reason": reason})
                else:
                    idler.recent.append(to_int16(sound))
                last, idler.verdict = idler.verdict, verdict
                idler.until_snapshot -= 1
                if last.alarm != verdict.alarm or idler.until_snapshot <= 0:
                    idler.until_snapshot = SNAPSHOT_EVERY
                    self._snapshots.save(conveyor, verdict.idler)
                results.append((verdict, event_for(verdict, last if idler.judged else None)))
                idler.judged = True
        self._snapshots.wait(SNAPSHOT_WAIT_S)
        self._judged_s = time.monotonic()
        return results

    def save(self) -> None:
        with self._lock:
            for line, idler in self._idlers:
                self._snapshots.save(self._conveyors[line], idler)

    def verdicts(self) -> list[Verdict]:
        return [idler.verdict for idler in self._idlers.values()]

    def evidence(self, conveyor: str, idler: str) -> Evidence | None:
        with self._lock:
            return self._conveyors[conveyor].evidence(idler)

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        seconds = self._idlers[conveyor, idler].recent.copy()
        return np.array(seconds, np.float32).ravel() / np.float32(INT16_SCALE)

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        microphones = {each.name: each for each in self._conveyors[conveyor].layout.microphones}
        return microphones[idler].geometry.turn_hz

    def roller_replaced(self, conveyor: str, idler: str) -> None:
        with self._lock:
            self._conveyors[conveyor].roller_replaced(idler)
            self._snapshots.save(self._conveyors[conveyor], idler)
        log.info("%s/%s: the roller was replaced; its baseline starts afresh", conveyor, idler)

    def problems(self) -> list[str]:
        problem = self._snapshots.problem
        return [f"Baselines and alarms cannot be saved: {problem}."] if problem else []

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        return None

    def healthy(self) -> bool:
        return time.monotonic() - self._judged_s < STALLED_S
