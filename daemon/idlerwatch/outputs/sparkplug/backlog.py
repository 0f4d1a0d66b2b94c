"""The events that a Sparkplug host may not have. Nothing is acknowledged, so time has to tell."""

from collections import deque
from pathlib import Path

from idlerwatch.storage.outbox import Outbox, Queued

MAX_UNCONFIRMED = 5000
"""Months of alarms, since routine events go first, and only seconds to replay."""


class Backlog:
    """An event stays in the outbox until the session has outlived its sending by `replay_s`.

    With a primary host it has then arrived. Without one, nobody may have been listening, so it
    moves to a second file until a host asks. Only the link's thread calls these methods.
    """

    def __init__(self, data_dir: Path, limit: int, replay_s: float, host_known: bool) -> None:
        self.outbox = Outbox(data_dir / "sparkplug.sqlite", limit)
        self._unconfirmed = None
        if not host_known:
            path = data_dir / "sparkplug-sent.sqlite"
            self._unconfirmed = Outbox(path, MAX_UNCONFIRMED, log_drops=False)
        self._replay_s = replay_s
        self._history: deque[tuple[Outbox, Queued]] = deque()
        self._sent: deque[tuple[float, Outbox, Queued]] = deque()
        self._cursor = self._asked_up_to = 0

    def rewind(self, host_asked: bool) -> None:
        """At a birth, all that is held becomes history to replay."""
        self._history.clear()
        self._sent.clear()
        if older := self._unconfirmed:
            if host_asked:
                self._asked_up_to = older.last_id
            self._history += [(older, each) for each in older.all() if each.id <= self._asked_up_to]
        self._history += [(self.outbox, each) for each in self.outbox.all()]
        self._cursor = self.outbox.last_id

    def take(self, now_s: float) -> tuple[Queued, bool] | None:
        """The next event to send, and whether it is history."""
        if historical := bool(self._history):
            store, queued = self._history.popleft()
        elif live := self.outbox.after(self._cursor):
            store, queued, self._cursor = self.outbox, live, live.id
        else:
            return None
        self._sent.append((now_s, store, queued))
        return queued, historical

    def forget_outlived(self, now_s: float) -> None:
        outlived: dict[Outbox, list[Queued]] = {}
        while self._sent and now_s - self._sent[0][0] > self._replay_s:
            _, store, queued = self._sent.popleft()
            outlived.setdefault(store, []).append(queued)
        for store, events in outlived.items():
            if self._unconfirmed and store is self.outbox:
                self._unconfirmed.extend(events)
            store.remove(*(each.id for each in events))

    def retry(self) -> None:
        for store in filter(None, (self.outbox, self._unconfirmed)):
            store.retry()

    def close(self) -> None:
        for store in filter(None, (self.outbox, self._unconfirmed)):
            store.close()
