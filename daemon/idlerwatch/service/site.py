"""The idlers of a running daemon: what its workers report, passed to the disk and the outputs."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np

from idlerwatch.audio.sources import INT16_STEP
from idlerwatch.core.errors import UserError
from idlerwatch.core.events import REMOVED, WAITING, never_heard, new_event
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array
from idlerwatch.service.announcer import Announcer
from idlerwatch.service.orders import Plan, Report
from idlerwatch.service.workers import Workers
from idlerwatch.storage.snapshots import Published, Snapshots

log = logging.getLogger(__name__)

SILENT_S = 5
"""A worker reports each conveyor every second. After this long without, its idlers are unknown."""
FIRST_REPORT_S = 15
"""A worker gets longer to start."""
STALLED_S = 10
"""The daemon's own loop is held up by nothing but a reload, and never for this long."""
CALM_S = 30
"""An overload is over when nothing has been shed for this long."""
RELEASE_S = 5.0
"""How long a reload waits for a worker's snapshots. It then uses the last ones saved."""

OVERLOADED = "This PC is overloaded, so some sound is not judged; move some idlers to another PC."
UNWATCHED = "The diagnosis has stopped or fallen behind, so the idler is not being judged."


class RunningSite:
    """The web's `LiveSite`. One thread configures it and calls `step`; any may look, without a
    lock, because what they look at is only ever replaced whole."""

    is_hub = False

    def __init__(
        self,
        snapshots: Snapshots,
        publish: Callable[[Verdict, Event | None], None],
        count: Callable[[Report], None],
        other_problems: Callable[[], list[str]] = list,
    ) -> None:
        """`publish` is given each verdict when it may go out, and `count` each report."""
        self.name = ""
        self.workers = Workers(self._take, lambda plan: self._restore(plan)[0])
        self.dropped: Counter[IdlerKey] = Counter()
        """Windows lost to a gap in the sound, or shed."""
        self.overloaded = False
        self._snapshots, self._publish, self._count = snapshots, publish, count
        self._other_problems = other_problems
        self._plans: dict[str, Plan] = {}
        self._idlers: dict[IdlerKey, Announcer] = {}
        self._waiting: dict[IdlerKey, Announcer] = {}
        self._silent_at_s: dict[str, float] = {}
        self._unwatched: frozenset[str] = frozenset()
        self._clashes: list[str] = []
        self._shed_s = self._stepped_s = time.monotonic()

    def configure(
        self, name: str, plans: dict[str, Plan], former_names: dict[IdlerKey, str]
    ) -> tuple[dict[IdlerKey, str], list[tuple[Verdict, Event]]]:
        """Switch to these conveyors.

        Returns the former names that have been carried over, now or earlier, and the last event of
        each idler that is gone.
        """
        keys = [
            (conveyor, each.name)
            for conveyor in plans
            for each in plans[conveyor].layout.microphones
        ]
        placement = self.workers.release(plans, RELEASE_S)
        # The outputs have already forgotten the idlers that are going.
        self._waiting = {key: self._waiting[key] for key in keys if key in self._waiting}
        self._announce(at_once=True)
        renamed, just_renamed = self._carry_over(former_names, set(keys))
        now_s, idlers = time.monotonic(), dict(self._idlers)
        snapshots: dict[IdlerKey, bytes] = {}
        for conveyor, plan in plans.items():
            if not self.workers.is_watching(conveyor):
                restored, verdicts = self._restore(plan)
                snapshots |= restored
                self._silent_at_s[conveyor] = now_s + FIRST_REPORT_S
                for verdict, published in verdicts:
                    key = conveyor, verdict.idler
                    if key not in idlers:
                        idlers[key] = Announcer(
                            verdict, None if key in just_renamed else published, now_s
                        )
        self.workers.configure(plans, placement, snapshots)
        self.name, self._plans = name, plans
        self._idlers = {key: idlers.pop(key) for key in keys}
        self._unwatched = self._unwatched.intersection(plans)
        carried = {(conveyor, old) for (conveyor, _), old in renamed.items()}
        return renamed, [_removal_event(idlers[key].latest) for key in idlers if key not in carried]

    def step(self, timeout_s: float) -> None:
        """Take the next report, if one comes in this time, and send out what may go."""
        self.workers.pump(min(timeout_s, 0.005) if self._waiting else timeout_s)
        self._announce()

    def supervise(self) -> None:
        """Speak for the conveyors that no worker is reporting on. Call it a few times a second."""
        now_s = time.monotonic()
        held_up, self._stepped_s = now_s - self._stepped_s > SILENT_S / 2, now_s
        self._silent_at_s |= dict.fromkeys(self.workers.supervise(), now_s)
        silent = {conveyor for conveyor in self._plans if now_s >= self._silent_at_s[conveyor]}
        self._silent_at_s |= dict.fromkeys(silent, now_s + 1)
        if silent and not held_up:  # in which case their reports may be waiting to be read
            self._unwatched |= silent
            now = datetime.now(UTC)
            for key, idler in self._idlers.items():
                if key[0] in silent and not idler.is_waiting:
                    idler.add(idler.latest.unheard(now, UNWATCHED), now)
                    self._waiting[key] = idler
        if self.overloaded and now_s - self._shed_s > CALM_S:
            self.overloaded = False
            log.info("keeping up again")

    def close(self, timeout_s: float) -> None:
        """Take every idler's last snapshot, and end the workers."""
        try:
            self.workers.release({}, timeout_s)
            self._announce(at_once=True)
        finally:
            self.workers.close()

    # What the dashboard and the history ask.

    def verdicts(self) -> list[Verdict]:
        return [idler.latest for idler in self._idlers.values()]

    def evidence(self, conveyor: str, idler: str) -> Evidence | None:
        return self.workers.ask("evidence", conveyor, idler)

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        sound = self.workers.ask("recent_sound", conveyor, idler)
        return np.asarray([] if sound is None else sound, np.float32) * INT16_STEP

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        geometries = {each.name: each.geometry for each in self._plans[conveyor].layout.microphones}
        return geometries[idler].turn_hz

    def roller_replaced(self, conveyor: str, idler: str, note: str = "") -> None:
        if not self.workers.ask("roller_replaced", conveyor, idler, note):
            raise UserError("the diagnosis is not answering; try again in a moment")
        log.info("%s/%s: the roller was replaced; its baseline starts afresh", conveyor, idler)

    def problems(self) -> list[str]:
        problems = []
        if self.is_stalled():
            problems.append("The daemon has stalled, and the conditions shown are old.")
        if unwatched := self._unwatched:
            problems.append(f"The diagnosis of {', '.join(sorted(unwatched))} is not running.")
        if self.overloaded:
            problems.append(OVERLOADED)
        if refusal := self._snapshots.refusal():
            problems.append(f"Baselines and alarms cannot be saved: {refusal}.")
        return problems + self._snapshots.notices() + self._clashes + self._other_problems()

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        return None

    def healthy(self) -> bool:
        """Whether every conveyor is being judged, and its verdicts are going out."""
        return not (self.is_stalled() or self._unwatched or self.overloaded)

    def is_stalled(self) -> bool:
        return time.monotonic() - self._stepped_s > STALLED_S

    def _take(self, report: Report) -> None:
        conveyor, now_s, now = report.conveyor, time.monotonic(), datetime.now(UTC)
        if conveyor not in self._plans:
            return
        self._silent_at_s[conveyor] = now_s + SILENT_S
        self._unwatched -= {conveyor}
        for name, content in report.snapshots.items():
            self._snapshots.save(conveyor, name, content, urgent=name in report.urgent)
        for name in report.urgent:
            self._idlers[conveyor, name].wait_for_disk(now_s)
        for name, note in report.replaced.items():
            self._idlers[conveyor, name].roller_replaced(note)
        for verdict in report.verdicts:
            idler = self._waiting[conveyor, verdict.idler] = self._idlers[conveyor, verdict.idler]
            idler.add(verdict, now)
        self.dropped.update({(conveyor, name): count for name, count in report.dropped.items()})
        if report.shed:
            if not self.overloaded:
                log.warning("%s", OVERLOADED)
            self.overloaded, self._shed_s = True, now_s
        self._count(report)

    def _announce(self, at_once: bool = False) -> None:
        now_s = time.monotonic()
        for key, idler in self._waiting.items():
            if at_once or not idler.wants_disk(now_s) or self._snapshots.is_settled(*key):
                for verdict, event in idler.release(now_s):
                    self._publish(verdict, event)
        self._waiting = {key: idler for key, idler in self._waiting.items() if idler.is_waiting}

    def _restore(self, plan: Plan) -> tuple[dict[IdlerKey, bytes], list[tuple[Verdict, Published]]]:
        """A conveyor's usable snapshots, and what they say of each idler. They are tried here, so
        that alarms show before a worker has started, and no damaged file reaches one."""
        conveyor, snapshots, published = Conveyor(plan.layout), {}, []
        for microphone in plan.layout.microphones:
            content, as_published = self._snapshots.restore(conveyor, microphone.name)
            published.append(as_published)
            if content:
                snapshots[plan.layout.name, microphone.name] = content
        verdicts = conveyor.unjudged(datetime.now(UTC), WAITING)
        return snapshots, list(zip(verdicts, published, strict=True))

    def _carry_over(
        self, former_names: dict[IdlerKey, str], keys: set[IdlerKey]
    ) -> tuple[dict[IdlerKey, str], set[IdlerKey]]:
        """Move snapshots to their new names. Returns the renames that hold, and those made now."""
        renamed, just_renamed, clashes = {}, set(), []
        for (conveyor, new), old in former_names.items():
            to_move = self._snapshots.exists(conveyor, old)
            if (conveyor, old) in keys or (to_move and self._snapshots.exists(conveyor, new)):
                clashes.append(
                    f"renamed_from is ignored for {conveyor}/{new}, because it and {old} each have "
                    "a baseline of their own; remove the key."
                )
                continue
            renamed[conveyor, new] = old
            if to_move:
                self._snapshots.rename(conveyor, old, new)
                just_renamed.add((conveyor, new))
                log.info("%s/%s has taken over the baseline and alarm of %s", conveyor, new, old)
        self._clashes = clashes
        return renamed, just_renamed


def _removal_event(last: Verdict) -> tuple[Verdict, Event]:
    """Nothing is held, since nobody could ever clear it."""
    place = {"asset": last.asset, "microphone_m": last.microphone_m}
    verdict = never_heard(last.conveyor, last.idler, REMOVED).model_copy(update=place)
    return verdict, new_event(verdict, last)
