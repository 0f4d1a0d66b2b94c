"""What the hub gives its history: the PCs' events, trends, and the events that no PC can send."""

import threading
from collections.abc import Sequence
from datetime import UTC, datetime

from idlerwatch.core.errors import UserError
from idlerwatch.core.events import never_heard, new_event
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.outputs.topics import NodeInfo
from idlerwatch.service.hub_boundary import with_sources
from idlerwatch.service.hub_site import HubSite
from idlerwatch.storage.history import History
from idlerwatch.storage.history_records import findings_of

SAMPLE_EVERY = 10
"""Seconds between two trend samples of one idler. A PC's usual heartbeat brings news no faster."""
AGREE_S = 3
"""A state and its event travel apart. After this long, an event that has not come is missing."""
GONE_S = 30
"""An idler that leaves the pages may be moving to another PC or name, so its faults stay open."""
SILENT_S = 30
"""A PC that is back within this was only restarted, which is not worth an event for each idler."""
BACKLOG_S = 10
"""An event this much older than its idler's state has waited in a queue, and more may follow."""
END_OF_TIME_S = 1e11
"""A period that starts here holds only the faults that still stand."""
UNWATCHED = "No PC watches this idler any longer."

Faults = frozenset[tuple[str, str]]
"""The name and condition of each fault that a microphone reports as its own."""


class HubLog:
    """The planner's list is made from events. So that it agrees with the overview, the hub adds
    one where they differ: for a fault that is older than the hub, one whose event a broker
    dropped, and one that is louder across a boundary between PCs. It also logs when an idler's
    PC falls silent, and when it is back."""

    def __init__(self, site: HubSite, history: History) -> None:
        self._site, self._history = site, history
        self._shown: dict[IdlerKey, Verdict] = {}
        self._logged: dict[IdlerKey, Faults] = {}
        self._knows_the_log = False
        self._differing_since_s: dict[IdlerKey, float] = {}
        self._last_heard: dict[IdlerKey, tuple[float, Verdict]] = {}
        self._logged_as_silent: set[IdlerKey] = set()
        self._backlog_s = -float("inf")
        self._new_names: dict[IdlerKey, str] = {}
        self._seconds = 0
        self._lock = threading.Lock()

    def add_events(self, events: Sequence[Event], now_s: float) -> bool:
        """Whether they are safe on disk, so that the broker may be told."""
        with self._lock:
            for event in events:
                key = event.conveyor, event.idler
                if key in self._new_names and not self._site.node_of(*key):
                    event = event.model_copy(update={"idler": self._new_names[key]})
                if shown := self._shown.get((event.conveyor, event.idler)):
                    event = self._across_boundaries(event, shown)
                if not shown or (shown.time - event.time).total_seconds() > BACKLOG_S:
                    self._backlog_s = now_s
                self._add(event)
        return self._history.save()

    def follow_renames(self, info: NodeInfo) -> None:
        with self._lock:
            for name, former in info.renamed_from.items():
                conveyor, _, idler = name.partition("/")
                old, new = (conveyor, former), (conveyor, idler)
                if self._new_names.get(old) != idler and not self._site.node_of(*old):
                    self._new_names[old] = idler
                    self._history.rename(conveyor, former, idler)
                    if old in self._logged:
                        self._logged.setdefault(new, self._logged.pop(old))

    def each_second(self, now_s: float, connected: bool) -> None:
        verdicts, now = self._site.verdicts(), datetime.now(UTC)
        with self._lock:
            self._shown = {(each.conveyor, each.idler): each for each in verdicts}
            self._seconds += 1
            for verdict in verdicts[self._seconds % SAMPLE_EVERY :: SAMPLE_EVERY]:
                self._history.add_verdict(verdict.model_copy(update={"time": now}), SAMPLE_EVERY)
            if connected and self._read_the_log() and now_s - self._backlog_s >= AGREE_S:
                self._make_the_log_agree(now_s, now)
                self._log_silences(now_s, now)
            else:
                self._differing_since_s.clear()

    def _add(self, event: Event) -> None:
        key = event.conveyor, event.idler
        self._history.add_event(event)
        self._differing_since_s.pop(key, None)
        self._logged_as_silent.discard(key)
        self._logged[key] = _own_faults(event)
        if not self._logged[key]:
            del self._logged[key]

    def _across_boundaries(self, event: Event, shown: Verdict) -> Event:
        node = self._site.node_of(shown.conveyor, shown.idler)
        sources = {
            (finding.fault, finding.roller): finding.source
            for finding in shown.findings
            if finding.source and self._site.node_of(shown.conveyor, finding.source) != node
        }
        return with_sources(event, sources) if sources else event

    def _read_the_log(self) -> bool:
        if not self._knows_the_log and self._history.save():
            try:
                standing = self._history.faults(END_OF_TIME_S, END_OF_TIME_S)
            except UserError:
                return False
            self._logged, self._knows_the_log = {}, True
            for record in standing:
                key = record.conveyor, record.idler
                if record.finding:
                    fault = record.finding.fault, record.finding.condition
                    self._logged[key] = self._logged.get(key, frozenset()) | {fault}
        return self._knows_the_log

    def _make_the_log_agree(self, now_s: float, now: datetime) -> None:
        faults = {key: _own_faults(each) for key, each in self._shown.items() if each.standing}
        self._differing_since_s = {
            key: self._differing_since_s.get(key, now_s)
            for key in faults.keys() | self._logged.keys()
            if faults.get(key, frozenset()) != self._logged.get(key, frozenset())
        }
        for key, since_s in list(self._differing_since_s.items()):
            shown = self._shown.get(key)
            if not shown and now_s - since_s >= GONE_S:
                self._add(new_event(never_heard(*key, UNWATCHED), None))
            elif shown and now_s - since_s >= AGREE_S and _is_known(shown):
                self._add(_event_now(shown, shown, now))

    def _log_silences(self, now_s: float, now: datetime) -> None:
        """Only for idlers that the hub has heard since it started, so that it logs each once."""
        silent = self._site.silent
        for key in self._last_heard.keys() - self._shown.keys():
            del self._last_heard[key]
        for key in (silent & self._last_heard.keys()) - self._differing_since_s.keys():
            heard_s, heard = self._last_heard[key]
            if now_s - heard_s >= SILENT_S:
                self._add(_event_now(self._shown[key], heard, now))
                self._logged_as_silent.add(key)
                del self._last_heard[key]
        for key in self._logged_as_silent - silent - self._differing_since_s.keys():
            if shown := self._shown.get(key):
                self._add(_event_now(shown, shown.unheard(now, ""), now))
        self._last_heard |= {k: (now_s, each) for k, each in self._shown.items() if k not in silent}


def _event_now(shown: Verdict, last: Verdict, now: datetime) -> Event:
    fields = {name: getattr(shown, name) for name in Verdict.model_fields}
    return new_event(Verdict.model_validate(fields | {"time": now}), last)


def _own_faults(verdict: Verdict) -> Faults:
    return frozenset((f.fault, f.condition) for f in findings_of(verdict) if not f.source)


def _is_known(shown: Verdict) -> bool:
    """An idler that cannot be heard may know less than the log does, and must clear nothing."""
    return shown.condition != "unknown" or shown.standing is not None
