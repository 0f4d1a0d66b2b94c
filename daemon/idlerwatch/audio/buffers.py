"""Where a source's blocks wait until they are cut into windows. One thread puts, another cuts."""

import threading
import time
from bisect import bisect_right
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from idlerwatch.audio.sources import BLOCKS_PER_WINDOW, Channels

RESERVE_S = 0.1
"""A window is placed to end this long before its tick, so the next may be this late."""
OVERLAP_BLOCKS = 6
"""A window that is later still may reach this far back into the one before, and not be lost."""
SPARE_S, SPARE_TICKS = 0.25, 30
"""A source whose windows have all waited this long, for this many ticks, is moved up."""
OLDEST_S = 2.5
"""Whatever the network does, no window that has waited longer is used."""
MAX_BLOCKS = 5 * BLOCKS_PER_WINDOW
"""Enough for the oldest window at the latest tick."""
READ_S, ALL_READ_S = 0.3, 1.0
"""How long a tick waits for one file, and for all. One that is late is not waited for again."""


class Window(NamedTuple):
    channels: Channels
    age_s: float = 0.0
    """From its end to the tick."""


class Buffer(Protocol):
    def put(self, block: Channels | None, arrived_s: float) -> None:
        """Add the next block, or None for a gap."""

    def cut(self, tick_s: float, began_s: float) -> Window | None:
        """The window for `tick_s`, if there is one. The cutting of that tick began at `began_s`."""

    def skip(self) -> None:
        """A tick has gone by without a cut."""

    def close(self) -> None:
        """Never keep `put` waiting again."""


class JitterBuffer:
    """Cuts a live source at another clock's ticks, each window starting where the last ended.

    That join moves only when it must: back for a slow clock or a late network, and forward for a
    fast clock or a network that has calmed. No window has a gap or a join inside it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: list[Channels] = []
        self._arrivals_s: list[float] = []
        self._joined = False
        """Whether the first `OVERLAP_BLOCKS` blocks are the end of the last window."""
        self._ages_s: deque[float] = deque(maxlen=SPARE_TICKS)

    def put(self, block: Channels | None, arrived_s: float) -> None:
        with self._lock:
            if block is None:
                self._restart(keep=0)
                return
            if len(self._blocks) == MAX_BLOCKS:
                self._restart(keep=2 * BLOCKS_PER_WINDOW)
            self._blocks.append(block)
            self._arrivals_s.append(arrived_s)

    def cut(self, tick_s: float, began_s: float) -> Window | None:
        with self._lock:
            end = self._choose_end(tick_s)
            if end > len(self._blocks):
                return None
            blocks = self._blocks[end - BLOCKS_PER_WINDOW : end]
            age_s = tick_s - self._arrivals_s[end - 1]
            self._forget(end - OVERLAP_BLOCKS)
            self._joined = True
        return Window(_join(blocks), age_s) if age_s <= OLDEST_S else None

    def skip(self) -> None:
        with self._lock:
            self._restart(keep=2 * BLOCKS_PER_WINDOW)

    def close(self) -> None:
        """`put` never waits."""

    def _choose_end(self, tick_s: float) -> int:
        """The number of blocks up to the end of this tick's window."""
        end = OVERLAP_BLOCKS + BLOCKS_PER_WINDOW
        if self._joined and end <= len(self._blocks):
            self._ages_s.append(tick_s - self._arrivals_s[end - 1])
            to_spare = len(self._ages_s) == SPARE_TICKS and min(self._ages_s) > SPARE_S
            if not to_spare and self._ages_s[-1] <= OLDEST_S:
                return end
        self._ages_s.clear()
        return max(bisect_right(self._arrivals_s, tick_s - RESERVE_S), BLOCKS_PER_WINDOW)

    def _restart(self, keep: int) -> None:
        self._forget(max(0, len(self._blocks) - keep))
        self._joined = False

    def _forget(self, count: int) -> None:
        del self._blocks[:count], self._arrivals_s[:count]


class WindowQueue:
    """Every whole window in its order, from the first sample.

    The source is kept waiting once it is `ahead` windows ahead. With none, each window is read as
    it is cut, so hundreds of files hold no sound and their threads never compete.
    """

    def __init__(self, ahead: int = 0) -> None:
        self._ahead = ahead
        self._blocks: list[Channels] = []
        self._windows: deque[Channels] = deque()
        self._changed = threading.Condition()
        self._closed = self._asked = False

    def put(self, block: Channels | None, arrived_s: float) -> None:
        if block is None:
            self._blocks.clear()
            return
        self._blocks.append(block)
        if len(self._blocks) == BLOCKS_PER_WINDOW:
            with self._changed:
                self._windows.append(_join(self._blocks))
                self._blocks, self._asked = [], False
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: len(self._windows) < self._ahead or self._asked or self._closed
                )

    def cut(self, tick_s: float, began_s: float) -> Window | None:
        with self._changed:
            if not (self._ahead or self._windows or self._asked):
                self._asked = True
                self._changed.notify_all()
                patience_s = min(READ_S, began_s + ALL_READ_S - time.monotonic())
                self._changed.wait_for(lambda: self._windows, patience_s)
            elif self._ahead:
                self._changed.notify_all()
            return Window(self._windows.popleft()) if self._windows else None

    def skip(self) -> None:
        """A recording loses nothing by waiting."""

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _join(blocks: list[Channels]) -> Channels:
    return {channel: np.concatenate([block[channel] for block in blocks]) for channel in blocks[0]}
