"""What an event means in the log, which depends on what stood against its idler before."""

import contextlib
import sqlite3

from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.history_records import LogEntry, LogFilter, findings_of


class EntryMaker:
    def __init__(self) -> None:
        self._standing: dict[IdlerKey, set[tuple[str, str]]] = {}
        self._warming_up: set[IdlerKey] = set()

    def entry_for(self, event: Event, db: sqlite3.Connection | None) -> LogEntry | None:
        """None if the log has it already. Give each idler's events in their order."""
        key = event.conveyor, event.idler
        with contextlib.suppress(sqlite3.Error):  # the write that follows will report it
            if db and tables.has_entry(db, event.id):
                return None
            if db and key not in self._standing:
                last = tables.read_log(db, LogFilter(*key), tables.LAST_NUMBER, 1)
                self._standing[key] = _standing_faults(last[0].entry.event) if last else set()
        before, now = self._standing.get(key, set()), _standing_faults(event)
        self._standing[key] = now
        entry = LogEntry(
            kind="replaced" if event.replaced else "change",
            event=event,
            note=event.note or "",
            resumed=event.condition in ("watch", "alarm") and now <= before,
            cleared=bool(before and not now),
            after_warm_up=key in self._warming_up,
        )
        if entry.is_warm_up:
            self._warming_up.add(key)
        else:
            self._warming_up.discard(key)
        return entry

    def forget(self, key: IdlerKey) -> None:
        """What stands against this idler is to be read from the log again."""
        self._standing.pop(key, None)


def _standing_faults(event: Event) -> set[tuple[str, str]]:
    return {(finding.fault, finding.condition) for finding in findings_of(event)}
