"""Each idler's baseline and standing findings, kept on disk across restarts."""

import gzip
import json
import logging
import threading
import time
import zlib
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.storage.database import set_aside

log = logging.getLogger(__name__)

RETRY_S = 0.5
"""An alarm that a full disk refused is saved this soon after there is room."""
PUBLISHED = "published"
"""The one key that a file adds to the diagnosis's snapshot: see `pack`."""

Published = dict[str, str] | None


def pack(conveyor: Conveyor, idler: str, published: Published) -> bytes:
    """One idler's file: JSON, gzipped for the checksum.

    `published` is the `condition` and `sensor` under which its findings have gone out, or None if
    they may not have gone out yet.
    """
    content = json.dumps(conveyor.snapshot(idler) | {PUBLISHED: published})
    return gzip.compress(content.encode(), compresslevel=1)


def unpack(conveyor: Conveyor, idler: str, content: bytes) -> Any:
    """Restore an idler, and return `published`. Raises as `Conveyor.restore` does."""
    try:
        snapshot = json.loads(gzip.decompress(content))
        published = snapshot.pop(PUBLISHED, {})  # format 1 did not say
    except (EOFError, gzip.BadGzipFile, zlib.error, TypeError, AttributeError) as error:
        raise ValueError("not a snapshot") from error
    conveyor.restore(idler, snapshot)
    return published


class Snapshots:
    """One file per idler, written on a thread. What the disk refuses is kept and tried again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: dict[Path, bytes] = {}
        self._untried: OrderedDict[Path, None] = OrderedDict()
        self._refused: OrderedDict[Path, str] = OrderedDict()
        self._untouchable: set[Path] = set()
        self._notices: dict[Path, str] = {}
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._closed = False

    def start(self) -> None:
        """Begin writing, once no other daemon can be using the folder."""
        threading.Thread(target=self._run, name="snapshots", daemon=True).start()

    def restore(self, conveyor: Conveyor, idler: str) -> tuple[bytes | None, Published]:
        """Give an idler its newest snapshot, written or not. Returns that, and its `published`.

        A file that cannot be used is reported, and the idler starts afresh.
        """
        path = self._path(conveyor.layout.name, idler)
        try:
            content = self._unsaved.get(path) or path.read_bytes()
            return content, unpack(conveyor, idler, content)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except UserError:
            self._untouchable.add(path)
            self._notice(
                path,
                f"{path} is from a newer idlerwatch and is left untouched, so this idler's "
                "baseline and alarm are not kept; upgrade, or move the file away and restart.",
            )
        except (ValueError, OSError) as error:
            self._set_aside(path, getattr(error, "strerror", None) or "it is damaged")
        return None, None

    def save(self, conveyor: str, idler: str, content: bytes, urgent: bool = False) -> None:
        path = self._path(conveyor, idler)
        with self._changed:
            self._unsaved[path] = content
            if path in self._untouchable:
                return
            self._untried[path] = None
            if urgent:
                self._untried.move_to_end(path, last=False)
            self._changed.notify_all()

    def is_settled(self, conveyor: str, idler: str) -> bool:
        """Whether the idler's last snapshot is on disk, or has been refused."""
        return self._path(conveyor, idler) not in self._untried

    def exists(self, conveyor: str, idler: str) -> bool:
        path = self._path(conveyor, idler)
        with suppress(OSError):
            return path in self._unsaved or path.exists()
        return False

    def rename(self, conveyor: str, old: str, new: str) -> None:
        """One rename on disk, so an interruption leaves the whole file under one name."""
        source, target = self._path(conveyor, old), self._path(conveyor, new)
        with self._writing, self._changed:
            content = self._unsaved.pop(source, None)
            self._untried.pop(source, None)
            self._refused.pop(source, None)
            try:
                source.rename(target)
            except OSError:  # a read-only disk: the idler still gets its state
                with suppress(OSError):
                    content = content or source.read_bytes()
            if content:
                self.save(conveyor, new, content, urgent=True)

    def refusal(self) -> str | None:
        """Why the disk is refusing snapshots at present, if it is."""
        with self._changed:
            return next(iter(self._refused.values()), None)

    def notices(self) -> list[str]:
        """A sentence on each file that could not be used since the start."""
        return list(self._notices.copy().values())

    def close(self, timeout_s: float) -> None:
        """Wait until everything saved so far is on disk, or has been refused."""
        with self._changed:
            self._changed.wait_for(lambda: not self._untried, timeout_s)
            self._closed = True
            self._changed.notify_all()

    def _path(self, conveyor: str, idler: str) -> Path:
        # A name has no slash, and the suffix disarms "..".
        return self._folder / f"{conveyor}.conveyor" / f"{idler}.json.gz"

    def _set_aside(self, path: Path, cause: str) -> None:
        try:
            kept = f"It is kept as {set_aside(path).name}"
        except OSError:
            self._untouchable.add(path)
            kept = "It cannot be replaced either"
        self._notice(
            path,
            f"{path} cannot be read ({cause}). {kept}, the idler starts a new baseline, and any "
            "alarm that it had is lost.",
        )

    def _notice(self, path: Path, text: str) -> None:
        if self._notices.get(path) != text:
            self._notices[path] = text
            log.error("%s", text)

    def _run(self) -> None:
        with suppress(OSError):
            for left_by_a_kill in self._folder.glob("*/.*.partial"):
                left_by_a_kill.unlink()
        retry_at_s = 0.0
        while not self._closed:
            with self._changed:
                if not self._untried and not (self._refused and time.monotonic() >= retry_at_s):
                    self._changed.wait(RETRY_S)
                    continue
            with self._writing:
                if not self._write_next():
                    retry_at_s = time.monotonic() + RETRY_S

    def _write_next(self) -> bool:
        with self._changed:
            if not (path := next(iter(self._untried or self._refused), None)):
                return True
            content = self._unsaved[path]
        refusal = _write(path, content)
        with self._changed:
            was_refusing = bool(self._refused)
            self._refused.pop(path, None)
            if refusal:
                self._refused[path] = refusal
            if self._unsaved[path] is content:
                self._untried.pop(path, None)
                if not refusal:
                    del self._unsaved[path]
            self._changed.notify_all()
        if refusal and not was_refusing:
            log.error("cannot save baselines and alarms: %s: %s", path, refusal)
        elif was_refusing and not self._refused:
            log.info("saving baselines and alarms again")
        return not refusal


def _write(path: Path, content: bytes) -> str | None:
    """Returns why it failed, if it did."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        return error.strerror or str(error)
    return None
