"""The microphones of some conveyors. All those of one conveyor are cut at the same tick."""

import statistics
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from idlerwatch.audio.buffers import Buffer, JitterBuffer, WindowQueue
from idlerwatch.audio.reader import Reader
from idlerwatch.audio.sources import BLOCK_S, OPEN_S, STALL_S, Source
from idlerwatch.core.keys import IdlerKey
from idlerwatch.dsp.types import Array

Wiring = dict[Source, dict[IdlerKey, int]]
"""For each source, the idlers that it hears and their channels."""

SECOND_TRY_S = 3.0
"""Long enough to try again a card that was busy being probed for another, and hear a second."""
QUEUED_WINDOWS = 5
"""What `listen` keeps for a caller that is held up, by a slow disk for instance."""


def _buffer_for(source: Source) -> Buffer:
    return JitterBuffer() if source.live else WindowQueue()


class Microphones:
    def __init__(self, new_buffer: Callable[[Source], Buffer] = _buffer_for) -> None:
        self._new_buffer = new_buffer
        self._readers: dict[tuple[Source, tuple[int, ...], frozenset[str] | None], Reader] = {}
        self._inputs: dict[str, dict[Reader, dict[str, int]]] = {}
        """By conveyor, then by reader: each idler's channel."""
        self._by_key: dict[IdlerKey, tuple[Reader, int]] = {}

    def configure(self, wiring: Wiring) -> None:
        """Listen to these idlers' channels. A source that is unchanged is not interrupted."""
        old, self._readers, self._inputs, self._by_key = self._readers, {}, {}, {}
        for source, idlers in _by_reader(wiring):
            channels = tuple(sorted(set(idlers.values())))
            conveyors = {conveyor for conveyor, _ in idlers}
            name = source, channels, None if source.live else frozenset(conveyors)
            self._readers[name] = reader = old.get(name) or Reader(source, channels)
            kept = reader.buffers
            reader.buffers = {
                each: kept.get(each) or self._new_buffer(source) for each in conveyors
            }
            for (conveyor, idler), channel in idlers.items():
                self._inputs.setdefault(conveyor, {}).setdefault(reader, {})[idler] = channel
                self._by_key[conveyor, idler] = reader, channel
        for name in old.keys() - self._readers.keys():
            old[name].stop()
        fresh = [reader for name, reader in self._readers.items() if name not in old]
        for place, reader in enumerate(fresh):
            # Opening one card probes them all, so they would get in each other's way.
            reader.start(delay_s=place / len(fresh) if reader.source.live else 0)

    def close(self) -> None:
        self.configure({})

    def cut(self, conveyor: str, tick_s: float) -> tuple[dict[str, Array], float]:
        """The window of each idler that has one, and how long before the tick they ended."""
        began_s, ages_s = time.monotonic(), []
        windows: dict[str, Array] = {}
        for reader, idlers in self._inputs[conveyor].items():
            if window := reader.buffers[conveyor].cut(tick_s, began_s):
                heard = window.channels
                windows |= {idler: heard[each] for idler, each in idlers.items() if each in heard}
                ages_s.append(window.age_s)
        return windows, statistics.median(ages_s or [0])

    def skip(self, conveyor: str) -> None:
        for reader in self._inputs[conveyor]:
            reader.buffers[conveyor].skip()

    def problem(self, key: IdlerKey) -> str | None:
        """Why this idler's source gives it no sound, if that is known."""
        reader, channel = self._by_key[key]
        return reader.problem(channel)

    def has_wrong_pace(self, key: IdlerKey) -> bool:
        return self._by_key[key][0].pace.wrong is not None


def _by_reader(wiring: Wiring) -> Iterator[tuple[Source, dict[IdlerKey, int]]]:
    """A live source can be opened only once. A file is played for each conveyor at its own tick."""
    for source, idlers in wiring.items():
        parts: dict[str | None, dict[IdlerKey, int]] = {}
        for key, channel in idlers.items():
            parts.setdefault(None if source.live else key[0], {})[key] = channel
        yield from ((source, part) for part in parts.values())


def listen(wiring: Wiring, seconds: int) -> Generator[tuple[IdlerKey, Array | str], None, None]:
    """So many windows of each idler as they come, or in the end why no more came."""
    sources = {key: source for source, idlers in wiring.items() for key in idlers}
    left = dict.fromkeys(sources, seconds)
    heard_s = dict.fromkeys(left, time.monotonic())
    with closing(Microphones(lambda _: WindowQueue(QUEUED_WINDOWS))) as microphones:
        microphones.configure(wiring)
        while left:
            time.sleep(BLOCK_S)
            for conveyor in dict.fromkeys(key[0] for key in left):
                windows, _ = microphones.cut(conveyor, now_s := time.monotonic())
                for key in [key for key in left if key[0] == conveyor]:
                    problem = microphones.problem(key)
                    if key[1] in windows:
                        heard_s[key] = now_s
                        left[key] -= 1
                        yield key, windows[key[1]]
                    elif now_s - heard_s[key] > (SECOND_TRY_S if problem else OPEN_S + STALL_S):
                        left[key] = 0
                        yield key, problem or f"{sources[key]}: no sound came"
            left = {key: count for key, count in left.items() if count}
