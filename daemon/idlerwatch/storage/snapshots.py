"""Each idler's baseline and standing alarm, kept on disk across restarts."""

import gzip
import json
import logging
import os
import threading
import zlib
from pathlib import Path

from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.storage.database import set_aside

log = logging.getLogger(__name__)


class Snapshots:
    """One file per idler, gzipped for the checksum, written on a thread so a slow disk stalls
    no diagnosis. What a full disk refuses is written with the idler's next snapshot."""

    def __init__(self, folder: Path) -> None:
        self.problem: str | None = None
        self._folder = folder
        self._unsaved: dict[Path, bytes] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="snapshots", daemon=True).start()

    def restore(self, conveyor: Conveyor, idler: str) -> None:
        """A damaged file is set aside. A newer one raises UserError and is left as it is."""
        path = self._path(conveyor, idler)
        if not path.exists():
            return
        content = path.read_bytes()
        try:
            conveyor.restore(idler, json.loads(gzip.decompress(content)))
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
            set_aside(path)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error

    def save(self, conveyor: Conveyor, idler: str) -> None:
        content = json.dumps(conveyor.snapshot(idler)).encode()
        with self._changed:
            self._unsaved[self._path(conveyor, idler)] = content
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> None:
        """Until everything saved so far is on disk, or has failed."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unsaved, timeout_s)

    def _path(self, conveyor: Conveyor, idler: str) -> Path:
        # A name has no slash, and the suffix disarms "..".
        return self._folder / f"{conveyor.layout.name}.conveyor" / f"{idler}.json.gz"

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsaved)
                path, content = next(iter(self._unsaved.items()))
            self._write(path, content)
            with self._changed:
                if self._unsaved[path] is content:
                    del self._unsaved[path]
                self._changed.notify_all()

    def _write(self, path: Path, content: bytes) -> None:
        partial = path.with_suffix(".partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(gzip.compress(content, compresslevel=1))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            if not self.problem:
                log.error("cannot save baselines and alarms: %s", error)
            self.problem = error.strerror
        else:
            if self.problem:
                log.info("saving baselines and alarms again")
            self.problem = None
