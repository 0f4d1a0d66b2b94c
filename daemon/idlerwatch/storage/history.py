"""The output that remembers: trends and the event log in SQLite, and a clip of each alarm."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.events import new_event
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.settings import Strict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array
from idlerwatch.storage import history_faults as faults
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.clips import Clips
from idlerwatch.storage.history_entries import EntryMaker
from idlerwatch.storage.history_file import HistoryFile
from idlerwatch.storage.history_records import (
    LogEntry,
    LogFilter,
    Sample,
    Spectrum,
)
from idlerwatch.storage.history_tables import LAST_NUMBER

log = logging.getLogger(__name__)

EVENT_BACKLOG, SAMPLE_BACKLOG = 10_000, 20_000
"""These wait in memory, some tens of megabytes, for a full or stalled disk. The oldest then go."""
SAVE_S, TIDY_S = 10, 600
"""Trends are written once for each of their shortest steps. Pruning reads more, so is seldom."""
OPENING_WAIT_S = 2
"""A reader waits this long for the file to be opened. Upgrading a large one takes longer."""
SAME_CLIP_S = 2
"""A second request for a clip within this time is a double click."""
WHOLE_LOG = LogFilter()


class HistorySettings(Strict):
    clips: bool = Field(default=True, description="False stops all sound being kept or served.")
    clip_quota_mb: float = Field(default=1000, ge=1)
    clip_retention_days: float = Field(default=30, gt=0)


class EvidenceSource(Protocol):
    """Where the sound and evidence that go with an event come from."""

    @property
    def is_hub(self) -> bool:
        """A hub has no sound or evidence, and is never asked for any."""

    def evidence(self, conveyor: str, idler: str) -> Evidence | None: ...

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        """The last few seconds as float32, or an empty array."""

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        """The configured turn rate."""


class History:
    """One thread adds verdicts and events, and never waits for the disk. Any thread may read.

    No trouble with the files is raised to those who write. It is kept in `troubles`.
    """

    def __init__(self, settings: HistorySettings, data_dir: Path, site: EvidenceSource) -> None:
        self._site = site
        self.keeps_clips = settings.clips and not site.is_hub
        # A hub has thousands of idlers, and hears from each only at its heartbeat.
        self._sample_s = tables.ROLL_UPS["day" if site.is_hub else "hour"].step_s
        self.clips = Clips(
            data_dir / "clips",
            settings.clip_quota_mb * 1e6,
            settings.clip_retention_days * tables.DAY_S,
        )
        self.problems: dict[str, str] = {}
        """Why "history" or "clips" cannot be saved at present."""
        self._file = HistoryFile(data_dir.absolute() / "history.sqlite")
        self._entry_maker = EntryMaker()
        self._filling: dict[IdlerKey, Sample] = {}
        self._renames: deque[tuple[str, str, str]] = deque()
        self._samples: deque[Sample] = deque(maxlen=SAMPLE_BACKLOG)
        self._arrivals: deque[Event] = deque(maxlen=EVENT_BACKLOG)
        self._unsaved_samples: deque[Sample] = deque(maxlen=SAMPLE_BACKLOG)
        self._unsaved_entries: dict[str, tuple[LogEntry, Spectrum | None]] = {}
        self._last_recorded: dict[IdlerKey, tuple[float, str]] = {}
        self._lock = threading.RLock()
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def start(self) -> None:
        self._wake.set()
        self._thread.start()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        self.add_verdict(verdict)
        if event:
            self.add_event(event)

    def add_verdict(self, verdict: Verdict, seconds: float = 1) -> None:
        """Count a verdict in its idler's trend, for the time that it stands for."""
        key = verdict.conveyor, verdict.idler
        start_s = int(verdict.time.timestamp()) // self._sample_s * self._sample_s
        sample = self._filling.get(key)
        if sample is None or sample.start_s != start_s:
            if sample:
                self._samples.append(sample)
            sample = self._filling[key] = Sample(*key, start_s)
        sample.add(verdict, seconds)

    def add_event(self, event: Event) -> None:
        """Log an event, once however often it comes. `save` says when it is safe."""
        self._arrivals.append(event)
        self._wake.set()

    def rename(self, conveyor: str, old: str, new: str) -> None:
        """Carry an idler's history and clips to a new name. Doing so again changes nothing."""
        if sample := self._filling.pop((conveyor, old), None):
            sample.idler = new
            self._samples.append(sample)
        self._renames.append((conveyor, old, new))
        self._wake.set()

    def close(self) -> None:
        self._samples.extend(self._filling.values())
        self._filling.clear()
        self._closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def record_clip(self, verdict: Verdict, note: str = "") -> str:
        """Keep the last seconds now, and return the entry's id. Raises UserError if it cannot."""
        key = verdict.conveyor, verdict.idler
        with self._lock:
            last_s, last_id = self._last_recorded.get(key, (-SAME_CLIP_S, ""))
            if time.monotonic() - last_s < SAME_CLIP_S:
                return last_id
            entry = LogEntry(kind="recorded", event=new_event(verdict, verdict), note=note)
            spectrum = self._keep_evidence(entry)
            if not self.clips.get(entry.event.id):
                why = self.problems.get("clips", "there is no sound yet")
                raise UserError(f"No clip was kept: {why}.")
            self._unsaved_entries[entry.event.id] = entry, spectrum
            self.save()
            self._last_recorded[key] = time.monotonic(), entry.event.id
        return entry.event.id

    def save(self, prune: bool = False) -> bool:
        """Commit all that has arrived. False if the disk refuses: it waits for the next call."""
        with self._lock:
            arrivals = list(_drain(self._arrivals))  # first, so that their renames have come
            self._unsaved_samples.extend(_drain(self._samples))
            with self._reporting("history"):
                try:
                    db = self._connect()
                    self._apply_renames(db)
                finally:  # a clip must be taken now, with or without the database
                    for event in arrivals:
                        self._take_in(event)
                self._write(db, prune)
            return "history" not in self.problems

    def tidy(self, elapsed_s: float) -> None:
        """Drop what has been kept long enough, `elapsed_s` of running time after the last call."""
        with contextlib.suppress(OSError):
            self.clips.age(elapsed_s)
        self.save(prune=True)

    def troubles(self) -> list[str]:
        """What people should know about the history's files, one sentence each."""
        return [
            *(f"Cannot save {what}: {why}." for what, why in self.problems.copy().items()),
            *self._file.troubles(),
            *self.clips.troubles(),
        ]

    def trend(self, conveyor: str, idler: str, span: str, end_s: float) -> list[dict[str, Any]]:
        with self._reading() as db:
            return tables.read_trend(db, conveyor, idler, tables.ROLL_UPS[span], end_s)

    def entries(
        self, wanted: LogFilter = WHOLE_LOG, before: int = LAST_NUMBER, limit: int = 1000
    ) -> list[tables.LogRow]:
        with self._reading() as db:
            return tables.read_log(db, wanted, before, limit)

    def spectrum(self, event_id: str) -> tuple[Spectrum, LogEntry] | None:
        with self._reading() as db:
            return tables.read_spectrum(db, event_id)

    def faults(self, start_s: float, end_s: float) -> list[faults.FaultRecord]:
        with self._reading() as db:
            return faults.read(db, start_s, end_s)

    def idlers(self) -> dict[str, list[str]]:
        with self._reading() as db:
            return tables.read_idlers(db)

    def _run(self) -> None:
        tidied = time.monotonic()
        closing = False
        while not closing:
            self._wake.wait(SAVE_S)
            self._wake.clear()
            closing = self._closing
            try:
                self.save()
                self._file.forget_deleted_copies()
                if (elapsed_s := time.monotonic() - tidied) > TIDY_S or closing:
                    tidied += elapsed_s
                    self.tidy(elapsed_s)
            except Exception:
                log.exception("the history met an unexpected error, and carries on")
        with self._lock:
            self._file.close()

    def _take_in(self, event: Event) -> None:
        """Make an event's entry and keep its clip, unless the event has come before."""
        if event.id in self._unsaved_entries:
            return
        if entry := self._entry_maker.entry_for(event, self._file.db):
            self._unsaved_entries[event.id] = entry, self._keep_evidence(entry)
        if len(self._unsaved_entries) > EVENT_BACKLOG:
            del self._unsaved_entries[next(iter(self._unsaved_entries))]

    def _keep_evidence(self, entry: LogEntry) -> Spectrum | None:
        if self._site.is_hub or not entry.deserves_spectrum:
            return None
        event = entry.event
        key = event.conveyor, event.idler
        try:
            wanted = self.keeps_clips and entry.deserves_clip
            if wanted and len(sound := self._site.recent_sound(*key)):
                heard_hz = event.cross_check.turn_hz if event.cross_check else None
                turn_hz = heard_hz or self._site.turn_hz(*key)
                with self._reporting("clips"):
                    self.clips.add(entry, sound, turn_hz and round(60 * turn_hz, 1))
            evidence = self._site.evidence(*key)
            return Spectrum.of(evidence) if evidence else None
        except KeyError:  # a reload has just removed the idler
            return None
        except Exception:  # the event matters more than its evidence
            log.exception("%s/%s: its evidence could not be kept; please report this", *key)
            return None

    def _apply_renames(self, db: sqlite3.Connection) -> None:
        while self._renames:
            conveyor, old, new = self._renames[0]
            self._write(db)  # what waits under the old name
            with db:
                tables.rename(db, conveyor, old, new)
            with contextlib.suppress(OSError):  # the next start tries again
                self.clips.rename(conveyor, old, new)
            self._entry_maker.forget((conveyor, old))
            self._renames.popleft()

    def _write(self, db: sqlite3.Connection, prune: bool = False) -> None:
        with db:
            for entry, spectrum in self._unsaved_entries.values():
                tables.add_entry(db, entry, spectrum)
            tables.add_samples(db, self._unsaved_samples, self._sample_s)
            if prune:
                tables.prune(db)
        self._unsaved_entries.clear()
        self._unsaved_samples.clear()

    def _connect(self) -> sqlite3.Connection:
        was_open = self._file.db
        if (db := self._file.open()) is not was_open:
            with db:
                for clip in self.clips.all():  # a clip is found through its entry
                    if clip.entry.event.id not in self._unsaved_entries:
                        tables.add_to_log_only(db, clip.entry)
        return db

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        """Turn trouble with the disk into a state, logged when it changes."""
        try:
            yield
        except (sqlite3.Error, OSError, UserError) as error:
            self._file.note_error(error)
            if what not in self.problems:
                log.error("cannot save %s: %s", what, error)
            self.problems[what] = getattr(error, "strerror", None) or str(error)
        else:
            if self.problems.pop(what, None):
                log.info("saving %s again", what)

    def _reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """A connection for one reader, which never waits for the writer once the file is open."""
        if not self._file.db and not self.problems:
            if not self._lock.acquire(timeout=OPENING_WAIT_S):
                raise UserError("The history is being upgraded or repaired. Try again shortly.")
            try:
                self.save()
            finally:
                self._lock.release()
        return self._file.reading()


def _drain(queue: deque[Any]) -> Iterator[Any]:
    while queue:
        yield queue.popleft()
