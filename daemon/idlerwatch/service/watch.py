"""One conveyor in a worker: its diagnosis, its recent sound, and when to save each idler."""

import logging
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from idlerwatch.audio.sources import to_int16
from idlerwatch.core.events import finding_facts
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.belt import UNREPORTED
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.dsp.types import Array
from idlerwatch.service.orders import Report
from idlerwatch.storage.snapshots import Published, pack

log = logging.getLogger(__name__)

RECENT_S = 8
"""The sound that leads up to an alarm, which becomes its clip."""
LOST_S = 3
"""A microphone is lost at this many missing windows in a row. One gap in the sound costs two."""
OPENING_S = 6
"""A source gets longer to open, so that a restart does not report every microphone as lost."""
SAVE_EVERY_S, LEARNING_SAVE_EVERY_S = 300, 60
"""The most learning that a power cut can cost. Oftener would wear out a large site's flash disk."""
FAILED = "The diagnosis failed; please report this with the log."


@dataclass
class _WatchedIdler:
    standing: object
    """What stood against it in its last snapshot."""
    published: Published
    recent: deque[Array] = field(default_factory=lambda: deque(maxlen=RECENT_S))
    lost_in_s: int = OPENING_S
    heard: bool = False
    save_in_s: int = field(default_factory=lambda: random.randint(1, LEARNING_SAVE_EVERY_S))


class Watch:
    """Pure but for the log: sound and times come in, and reports go out."""

    def __init__(self, conveyor: Conveyor, published: Mapping[str, Published], now: datetime):
        self.conveyor, self.belt = conveyor, UNREPORTED
        self._name = conveyor.layout.name
        self._idlers = {
            verdict.idler: _WatchedIdler(_standing_facts(verdict), published.get(verdict.idler))
            for verdict in conveyor.unjudged(now, "")
        }
        self._failed: set[str] = set()

    def judge(
        self, windows: Mapping[str, Array], ended: datetime, explain: Callable[[str], str | None]
    ) -> Report:
        """Judge one second. `explain` says why an idler's source gives nothing, if it knows."""
        began_s, report = time.perf_counter(), Report(self._name, judged=len(windows))
        verdicts = self._process([windows.get(name) for name in self._idlers], ended)
        report.diagnosis_s = time.perf_counter() - began_s
        for (name, idler), verdict in zip(self._idlers.items(), verdicts, strict=True):
            if name in windows:
                idler.recent.append(to_int16(windows[name]))
                idler.lost_in_s, idler.heard = LOST_S, True
            else:
                idler.lost_in_s -= 1
                reason = explain(name)
                if idler.heard and not reason:
                    report.dropped[name] = 1
                if idler.lost_in_s <= 0:
                    idler.recent.clear()  # old sound must not pass for live
                    verdict = verdict.unheard(ended, reason or SENSOR_REASONS["no_audio"])
                elif verdict.sensor == "no_audio" or not idler.heard:
                    continue
            self._add(verdict, report)
        return report

    def shed(self, seconds: int, now: datetime, reason: str | None = None) -> Report:
        """Leave some seconds unjudged. With a `reason`, every idler is reported as unknown."""
        for _ in range(seconds):
            self.conveyor.skip()
        report = Report(self._name, dropped=dict.fromkeys(self._idlers, seconds), shed=True)
        for verdict in self.conveyor.unjudged(now, reason) if reason else []:
            self._idlers[verdict.idler].recent.clear()
            self._add(verdict, report)
        return report

    def roller_replaced(self, name: str, note: str) -> Report:
        self.conveyor.roller_replaced(name)
        self._idlers[name].standing = self._idlers[name].published = None
        snapshots = self._snapshots([name])
        return Report(self._name, snapshots=snapshots, urgent={name}, replaced={name: note})

    def save(self) -> Report:
        return Report(self._name, snapshots=self._snapshots(self._idlers))

    def recent_sound(self, name: str) -> Array:
        """As int16, oldest first."""
        return np.array(self._idlers[name].recent, np.int16).ravel()

    def _process(self, windows: list[Array | None], ended: datetime) -> list[Verdict]:
        try:
            return self.conveyor.process(windows, ended, self.belt)
        except Exception:  # one strange second must not end the watch
            self._log_once("the diagnosis")
            self.conveyor.skip()
            return self.conveyor.unjudged(ended, FAILED)

    def _snapshots(self, names: Iterable[str]) -> dict[str, bytes]:
        snapshots = {}
        for name in names:
            try:
                snapshots[name] = pack(self.conveyor, name, self._idlers[name].published)
            except Exception:  # the verdict must go out all the same, and the last snapshot stands
                self._log_once("saving a baseline")
        return snapshots

    def _log_once(self, what: str) -> None:
        if what not in self._failed:
            self._failed.add(what)
            log.exception("%s: %s failed; please report this", self._name, what)

    def _add(self, verdict: Verdict, report: Report) -> None:
        """A change in what stands is saved before it goes out, and again once it has."""
        name, idler = verdict.idler, self._idlers[verdict.idler]
        report.verdicts.append(verdict)
        standing = _standing_facts(verdict)
        published: Published = {"condition": verdict.condition, "sensor": verdict.sensor}
        if standing != idler.standing:
            report.urgent.add(name)
            published = None
        idler.save_in_s -= 1
        due = name in report.urgent or (verdict.standing and published != idler.published)
        idler.standing, idler.published = standing, published
        if due or idler.save_in_s <= 0:
            report.snapshots |= self._snapshots([name])
        if idler.save_in_s <= 0:
            idler.save_in_s = LEARNING_SAVE_EVERY_S if verdict.learning else SAVE_EVERY_S


def _standing_facts(verdict: Verdict) -> object:
    """What stands against an idler, which is the same whether it is held or not."""
    return verdict.standing, verdict.fault, finding_facts(verdict)
