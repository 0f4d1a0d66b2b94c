"""Clips of sound: a FLAC file each, and beside it a JSON file that says what it holds.

They stand apart from the database, so that its loss costs no clip and no label.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import threading
from pathlib import Path
from typing import TypeVar

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Message
from idlerwatch.dsp.types import Array
from idlerwatch.storage.database import set_aside
from idlerwatch.storage.history_records import Entry

FORMAT = 1
RESERVE_BYTES = 100_000_000
"""Clips leave this much of the disk to alarms, baselines and the rest of the machine."""


class Stored(Message):
    format: int = FORMAT


class Clip(Stored):
    entry: Entry
    seconds: float
    size_bytes: int
    rpm: float | None
    gain: float
    """For listening. The file keeps the level that was heard, which training needs."""
    saved_at_s: float
    """On the running clock."""
    label: str | None = None


class RunningClock(Stored):
    """How long the daemon has run on this folder. Unlike the date, it cannot step."""

    seconds: float


S = TypeVar("S", bound=Stored)


class Clips:
    """Any thread may call these. A labelled clip is someone's work, and is never deleted."""

    def __init__(self, folder: Path, quota_bytes: float, retention_s: float) -> None:
        self._folder = folder.absolute()
        self._quota_bytes, self._retention_s = quota_bytes, retention_s
        self._lock = threading.Lock()
        clock = _load(self._folder / "clock", RunningClock)
        found = [_load(path, Clip) for path in self._folder.glob("*.json")]
        clips = sorted(filter(None, found), key=lambda c: (c.saved_at_s, c.entry.event.time))
        self._clips = {clip.entry.event.id: clip for clip in clips}
        self._running_s = max([clock.seconds if clock else 0, *(c.saved_at_s for c in clips)])
        for event_id, clip in list(self._clips.items()):
            if not self.path(clip).exists():
                del self._clips[event_id]

    def get(self, event_id: str) -> Clip | None:
        return self._clips.get(event_id)

    def all(self) -> list[Clip]:
        """Oldest first."""
        return list(self._clips.values())

    def path(self, clip: Clip) -> Path:
        """No name that a user chose is part of it."""
        event = clip.entry.event
        digest = hashlib.sha256(event.id.encode()).hexdigest()[:16]
        return self._folder / f"{event.time:%Y%m%d-%H%M%S}-{digest}.flac"

    def add(self, entry: Entry, sound: Array, rpm: float | None) -> None:
        """Make room and keep the sound. Raises OSError, leaving nothing, if there is no room."""
        encoded = io.BytesIO()
        write_sound(encoded, [sound], "flac")
        clip = Clip(
            entry=entry,
            seconds=len(sound) / RATE_HZ,
            size_bytes=len(encoded.getbuffer()) + len(entry.model_dump_json()) + 256,
            rpm=rpm,
            gain=listening_gain(sound),
            saved_at_s=self._running_s,
        )
        with self._lock:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < RESERVE_BYTES:
                raise OSError("the disk is nearly full")
            labelled_bytes = sum(c.size_bytes for c in self.all() if c.label)
            if labelled_bytes + clip.size_bytes > self._quota_bytes:
                raise OSError("labelled clips leave no room; raise [history] clip_quota_mb")
            self._shrink_to(self._quota_bytes - clip.size_bytes)
            try:
                self._describe(clip)  # first, so that a crash leaves no sound unaccounted for
                _save(self.path(clip), encoded.getvalue())
            except OSError:
                self._delete(clip)
                raise
            self._clips[entry.event.id] = clip

    def label(self, event_id: str, label: str | None) -> None:
        """Raises KeyError if the clip has gone."""
        with self._lock:
            clip = self._clips[event_id].model_copy(update={"label": label})
            self._describe(clip)
            self._clips[event_id] = clip

    def age(self, elapsed_s: float) -> None:
        """Advance the running clock, and delete what is past its time or over the quota."""
        with self._lock:
            self._running_s += elapsed_s
            for clip in self.all():
                if not clip.label and self._running_s - clip.saved_at_s > self._retention_s:
                    self._delete(clip)
            self._shrink_to(self._quota_bytes)
            if self._clips:
                clock = RunningClock(seconds=self._running_s)
                with contextlib.suppress(OSError):  # the next call saves it
                    _save(self._folder / "clock", clock.model_dump_json().encode())

    def _shrink_to(self, limit_bytes: float) -> None:
        excess = sum(clip.size_bytes for clip in self.all()) - limit_bytes
        for clip in self.all():
            if excess > 0 and not clip.label:
                self._delete(clip)
                excess -= clip.size_bytes

    def _describe(self, clip: Clip) -> None:
        _save(self.path(clip).with_suffix(".json"), clip.model_dump_json().encode())

    def _delete(self, clip: Clip) -> None:
        self._clips.pop(clip.entry.event.id, None)
        for suffix in (".flac", ".json"):
            self.path(clip).with_suffix(suffix).unlink(missing_ok=True)


def listening_gain(sound: Array) -> float:
    """What makes the sound loud enough to judge by ear. A stray blow or two may clip."""
    return round(max(1.0, 0.5 / max(float(np.percentile(np.abs(sound[::7]), 99.9)), 0.002)), 1)


def _save(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. Only this user can read it."""
    partial = path.with_name("partial")
    try:
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _load(path: Path, model: type[S]) -> S | None:
    try:
        data = json.loads(path.read_bytes())
        if Stored.model_validate(data).format > FORMAT:
            raise UserError(
                f"{path} was written by a newer idlerwatch; "
                "upgrade idlerwatch, or move the folder away"
            )
        return model.model_validate(data)
    except OSError:
        return None
    except ValueError:
        with contextlib.suppress(OSError):
            set_aside(path)
        return None
