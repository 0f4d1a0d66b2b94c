"""Clips of sound: a FLAC file each, and beside it a JSON file that says what it holds.

They stand apart from the database, so that its loss costs no clip and no label.
"""

import contextlib
import hashlib
import io
import os
import re
import shutil
import threading
import time
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import Field, FiniteFloat

from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.files import replacing
from idlerwatch.core.messages import Message
from idlerwatch.dsp.types import Array
from idlerwatch.storage.database import set_aside
from idlerwatch.storage.history_records import NOT_JUDGED, LogEntry

FORMAT = 1
RESERVE_BYTES = 100_000_000
"""Clips leave this much of the disk to alarms, baselines and the rest of the machine."""
DESCRIPTION_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{16}\.json")
"""Any other file in the folder is someone else's, and is left alone."""
CLOCK_SLACK_S = 3600
"""The running clock advances in steps, so it may seem this far ahead of the calendar."""
LONGEST_RUN_S = 100 * 366 * 86_400
"""A running time beyond a century is damage."""


class ClipFile(Message):
    format: int = FORMAT


class Clip(ClipFile):
    entry: LogEntry
    seconds: float
    size_bytes: int
    rpm: float | None
    gain: float
    """For listening. The file keeps the level that was heard, which training needs."""
    saved_at_s: FiniteFloat = Field(ge=0)
    """On the running clock."""
    label: str | None = None

    @property
    def can_be_labelled(self) -> bool:
        """A stopped belt or a dead microphone is an example of nothing."""
        return self.entry.event.condition not in NOT_JUDGED


class RunningClock(ClipFile):
    """How long the daemon has run on this folder. Unlike the date, it cannot step."""

    seconds: FiniteFloat


AnyClipFile = TypeVar("AnyClipFile", bound=ClipFile)


class Clips:
    """Any thread may call these. A labelled clip is someone's work, and is never deleted."""

    def __init__(self, folder: Path, quota_bytes: float, retention_s: float) -> None:
        self._folder = folder.absolute()
        self._quota_bytes, self._retention_s = quota_bytes, retention_s
        self._lock = threading.Lock()
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)
            for partial in self._folder.glob(".*.partial"):  # left by a kill
                partial.unlink()
        self._newer: list[Path] = []
        clock = self._load(self._folder / "clock", RunningClock)
        paths = [self._folder / name for name in names if DESCRIPTION_NAME.fullmatch(name)]
        found = filter(None, (self._load(path, Clip) for path in paths))
        clips = [clip for clip in found if os.path.exists(self.path(clip))]
        clips.sort(key=lambda clip: (clip.saved_at_s, clip.entry.event.time))
        self._clips = {clip.entry.event.id: clip for clip in clips}
        self._running_s = _credible_time_s(clock.seconds if clock else 0, clips)
        for clip in clips:
            if clip.saved_at_s > self._running_s:  # it would never grow old
                with contextlib.suppress(OSError):
                    self._update(clip, saved_at_s=self._running_s)

    def troubles(self) -> list[str]:
        if not self._newer:
            return []
        return [
            f"{len(self._newer)} file(s) in {self._folder}, such as {self._newer[0].name}, were "
            "written by a newer idlerwatch and are left alone. Upgrade, or move them away."
        ]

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

    def add(self, entry: LogEntry, sound: Array, rpm: float | None) -> None:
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
            self._update(self._clips[event_id], label=label)

    def rename(self, conveyor: str, old: str, new: str) -> None:
        with self._lock:
            for clip in self.all():
                if (clip.entry.event.conveyor, clip.entry.event.idler) == (conveyor, old):
                    self._update(clip, entry=clip.entry.renamed(new))

    def age(self, elapsed_s: float) -> None:
        """Advance the running clock, and delete what is past its time or over the quota."""
        with self._lock:
            self._running_s += elapsed_s
            for clip in self.all():
                if not clip.label and self._running_s - clip.saved_at_s > self._retention_s:
                    self._delete(clip)
            self._shrink_to(self._quota_bytes)
            if self._clips and self._folder / "clock" not in self._newer:
                clock = RunningClock(seconds=self._running_s)
                with contextlib.suppress(OSError):  # the next call saves it
                    _save(self._folder / "clock", clock.model_dump_json().encode())

    def _shrink_to(self, limit_bytes: float) -> None:
        excess = sum(clip.size_bytes for clip in self.all()) - limit_bytes
        for clip in self.all():
            if excess > 0 and not clip.label:
                self._delete(clip)
                excess -= clip.size_bytes

    def _update(self, clip: Clip, **fields: object) -> None:
        clip = clip.model_copy(update=fields)
        self._describe(clip)
        self._clips[clip.entry.event.id] = clip

    def _describe(self, clip: Clip) -> None:
        _save(self.path(clip).with_suffix(".json"), clip.model_dump_json().encode())

    def _delete(self, clip: Clip) -> None:
        self._clips.pop(clip.entry.event.id, None)
        for suffix in (".flac", ".json"):
            self.path(clip).with_suffix(suffix).unlink(missing_ok=True)

    def _load(self, path: Path, model: type[AnyClipFile]) -> AnyClipFile | None:
        try:
            content = path.read_bytes()
            if ClipFile.model_validate_json(content).format <= FORMAT:
                return model.model_validate_json(content)
            self._newer.append(path)
        except OSError:
            pass
        except ValueError:
            with contextlib.suppress(OSError):
                set_aside(path)
        return None


def _credible_time_s(clock_s: float, clips: list[Clip]) -> float:
    """The latest running time, of the clock's and the clips', that the calendar allows.

    The daemon cannot have run for longer since a clip than the time that has passed. A wrong
    date can only make this too early, which keeps clips for longer.
    """
    passed_s = [abs(time.time() - clip.entry.event.time.timestamp()) for clip in clips]
    limits_s = [clip.saved_at_s + since_s for clip, since_s in zip(clips, passed_s, strict=True)]
    latest_s = min(min(limits_s, default=0) + CLOCK_SLACK_S, LONGEST_RUN_S)
    return max([0, *(s for s in (clock_s, *(c.saved_at_s for c in clips)) if s <= latest_s)])


def listening_gain(sound: Array) -> float:
    """What makes the sound loud enough to judge by ear. A stray blow or two may clip."""
    return round(max(1.0, 0.5 / max(float(np.percentile(np.abs(sound[::7]), 99.9)), 0.002)), 1)


def _save(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.touch(mode=0o600)  # microphones hear people
        partial.write_bytes(content)
