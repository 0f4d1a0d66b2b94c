"""The hub's file of every idler's last state, so that a restart loses no dead PC's idlers."""

import gzip
import json
import zlib
from contextlib import suppress
from pathlib import Path

from idlerwatch.core.files import replacing
from idlerwatch.core.messages import Message
from idlerwatch.outputs.topics import NodeInfo, State
from idlerwatch.service.hub_site import HubSite
from idlerwatch.storage.database import set_aside

FORMAT = 1


class _Saved(Message):
    format: int = FORMAT
    site: str
    states: list[State]
    infos: list[NodeInfo]
    forgotten: list[str]


class HubMemory:
    """Trouble with the file stops nothing, and is kept in `problem`."""

    def __init__(self, site: HubSite, data_dir: Path) -> None:
        self.problem: str | None = None
        self._site, self._path = site, data_dir / "state" / "hub.json.gz"
        self._saved_changes = 0
        self._must_not_write = False

    def load(self) -> None:
        try:
            content = json.loads(gzip.decompress(self._path.read_bytes()))
            if content["format"] > FORMAT:
                self._leave_alone("was written by a newer idlerwatch")
            elif (saved := _Saved.model_validate(content)).site == self._site.name:
                self._site.recall(saved.states, saved.infos, saved.forgotten)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError, EOFError, gzip.BadGzipFile, zlib.error):
            with suppress(OSError):
                set_aside(self._path)
        except OSError as error:
            self._leave_alone(f"cannot be read ({error.strerror})")

    def save(self) -> None:
        """If anything has changed, or the last attempt failed."""
        changes = self._site.changes
        if self._must_not_write or changes == self._saved_changes:
            return
        states, infos, forgotten = self._site.remembered()
        saved = _Saved(site=self._site.name, states=states, infos=infos, forgotten=forgotten)
        try:
            self._path.parent.mkdir(exist_ok=True)
            with replacing(self._path) as partial:
                partial.write_bytes(gzip.compress(saved.model_dump_json().encode(), 1))
        except OSError as error:
            self.problem = f"Cannot save the hub's list of idlers: {error.strerror}."
        else:
            self.problem, self._saved_changes = None, changes

    def _leave_alone(self, why: str) -> None:
        self._must_not_write = True
        self.problem = f"{self._path} {why}, so the hub may not know of PCs that are offline."
