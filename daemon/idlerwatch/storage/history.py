"""The output that remembers: trends and the event log in SQLite, and a clip of each alarm."""

import contextlib
import logging
import sqlite3
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.settings import Strict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.clips import Clips
from idlerwatch.storage.database import is_damage, open_database, set_aside
from idlerwatch.storage.history_records import SAMPLE_S, Entry, Kind, Sample, Spectrum

log = logging.getLogger(__name__)

BACKLOG = 5000
"""Entries, and samples, that wait in memory for a full or stalled disk. The oldest then go."""
TIDY_S = 600
LAST_NUMBER = 2**63 - 1


class HistorySettings(Strict):
    clips: bool = Field(default=True, description="False stops all sound being kept or served.")
    clip_quota_mb: float = Field(default=1000, ge=1)
    clip_retention_days: float = Field(default=30, gt=0)


class Recent(Protocol):
    """Where the sound and evidence that go with an event come from."""

    def evidence(self, conveyor: str, idler: str) -> Evidence | None: ...

    def recent_sound(self, conveyor: str, idler: str) -> Array: ...

    def turn_hz(self, conveyor: str, idler: str) -> float | None: ...


class History:
    """All disk work happens on its own thread or the caller's, never in `publish`."""

    def __init__(self, settings: HistorySettings, data_dir: Path, site: Recent) -> None:
        """Raises UserError if the folder holds a newer format."""
        self.settings, self._site = settings, site
        self.clips = Clips(
            data_dir / "clips",
            settings.clip_quota_mb * 1e6,
            settings.clip_retention_days * tables.DAY_S,
        )
        self.problems: dict[str, str] = {}
        """Why "history" or "clips" cannot be saved at present."""
        self._path = data_dir.absolute() / "history.sqlite"
        self._db: sqlite3.Connection | None = None
        self._damaged = False
        self._filling: dict[tuple[str, str], Sample] = {}
        self._held: dict[tuple[str, str], tuple[str | None, str | None]] = {}
        self._samples: deque[Sample] = deque(maxlen=BACKLOG)
        self._arrivals: deque[Entry] = deque(maxlen=BACKLOG)
        self._unsaved_samples: deque[Sample] = deque(maxlen=BACKLOG)
        self._unsaved_entries: deque[tuple[Entry, Spectrum | None]] = deque(maxlen=BACKLOG)
        self._lock = threading.Lock()
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        with self._reporting("history"):
            self._connect()

    def start(self) -> None:
        self._thread.start()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        key = verdict.conveyor, verdict.idler
        start_s = int(verdict.time.timestamp()) // SAMPLE_S * SAMPLE_S
        sample = self._filling.get(key)
        if sample is None or sample.start_s != start_s:
            if sample:
                self._samples.append(sample)
            sample = self._filling[key] = Sample(*key, start_s)
        sample.add(verdict)
        held, self._held[key] = self._held.get(key), (verdict.held, verdict.fault)
        if event:
            self._arrivals.append(
                Entry(event=event, resumed=held == (event.condition, event.fault))
            )
            self._wake.set()

    def close(self) -> None:
        self._samples.extend(self._filling.values())
        self._filling.clear()
        self._closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def note(self, kind: Kind, verdict: Verdict, text: str = "") -> str:
        """Log what a person did, with the verdict they did it on. Returns the entry's id."""
        event = Event(**dict(verdict), id=str(uuid.uuid4()), previous=verdict.condition)
        self._arrivals.append(Entry(kind=kind, event=event, note=text))
        self.save()
        return event.id

    def save(self, prune: bool = False) -> None:
        """Write what has arrived. What the disk refuses waits for the next call."""
        with self._lock:
            for entry in _drain(self._arrivals):
                self._unsaved_entries.append((entry, self._keep_evidence(entry)))
            self._unsaved_samples.extend(_drain(self._samples))
            with self._reporting("history"):
                with self._connect() as db:
                    for entry, spectrum in self._unsaved_entries:
                        tables.add_entry(db, entry, spectrum)
                    tables.add_samples(db, self._unsaved_samples)
                    if prune:
                        tables.prune(db)
                self._unsaved_entries.clear()
                self._unsaved_samples.clear()

    def tidy(self, elapsed_s: float) -> None:
        """Drop what has been kept long enough, `elapsed_s` of running time after the last call."""
        with contextlib.suppress(OSError):
            self.clips.age(elapsed_s)
        self.save(prune=True)

    def trend(self, conveyor: str, idler: str, span: str, end_s: float) -> list[dict[str, Any]]:
        with self._reading() as db:
            return tables.read_trend(db, conveyor, idler, tables.ROLL_UPS[span], end_s)

    def entries(
        self,
        of: tuple[str, str] | None = None,
        routine: bool = True,
        before: int = LAST_NUMBER,
        limit: int = 1000,
    ) -> list[tuple[int, Entry]]:
        with self._reading() as db:
            return tables.read_log(db, of, routine, before, limit)

    def spectrum(self, event_id: str) -> tuple[Spectrum, Event] | None:
        with self._reading() as db:
            return tables.read_spectrum(db, event_id)

    def _run(self) -> None:
        tidied = time.monotonic()
        closing = False
        while not closing:
            self._wake.wait(SAMPLE_S)
            self._wake.clear()
            closing = self._closing
            try:
                self.save()
                if (elapsed_s := time.monotonic() - tidied) > TIDY_S or closing:
                    tidied += elapsed_s
                    self.tidy(elapsed_s)
            except Exception:
                log.exception("the history met an unexpected error, and carries on")
        with self._lock:
            self._disconnect()

    def _keep_evidence(self, entry: Entry) -> Spectrum | None:
        if not entry.has_evidence:
            return None
        event = entry.event
        key = event.conveyor, event.idler
        try:
            if self.settings.clips and len(sound := self._site.recent_sound(*key)):
                heard_hz = event.cross_check.turn_hz if event.cross_check else None
                turn_hz = heard_hz or self._site.turn_hz(*key)
                with self._reporting("clips"):
                    self.clips.add(entry, sound, turn_hz and round(60 * turn_hz, 1))
            evidence = self._site.evidence(*key)
        except KeyError:  # a reload has just removed the idler
            return None
        return Spectrum.of(evidence) if evidence else None

    def _connect(self) -> sqlite3.Connection:
        kept = None
        if self._damaged:
            self._disconnect()
            kept, self._damaged = set_aside(self._path), False
        if not self._db:
            self._db = open_database(self._path, tables.SCHEMA, tables.FORMAT)
            if kept:
                tables.salvage(self._path, kept)
            with self._db:
                for clip in self.clips.all():  # a clip is found through its entry
                    tables.add_entry(self._db, clip.entry)
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        """Turn trouble with the disk into a state, logged when it changes."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._notice_damage(error)
            if what not in self.problems:
                log.error("cannot save %s: %s", what, error)
            self.problems[what] = getattr(error, "strerror", None) or str(error)
        else:
            if self.problems.pop(what, None):
                log.info("saving %s again", what)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """A connection for one reader, which never waits for the writer."""
        try:
            uri = f"{self._path.as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
                yield db
        except sqlite3.Error as error:
            self._notice_damage(error)
            raise UserError(f"the history cannot be read at present ({error})") from error

    def _notice_damage(self, error: Exception) -> None:
        if is_damage(error):
            self._damaged = True


def _drain(queue: deque[Any]) -> Iterator[Any]:
    while queue:
        yield queue.popleft()
