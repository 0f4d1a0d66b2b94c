"""A site's recordings through the daemon's diagnosis, once and as fast as they can be read."""

import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from idlerwatch.audio.decode import IncompleteRecording, read_ahead, read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.events import event_for
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.preparation import BATCH, Windows
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.speed_log import SpeedLog

MOST_READ_AHEAD = 128
"""Windows of all microphones together, which take 23 MB."""

_Sounds = dict[Path, Array | None]
"""One second of each file that has not ended, as (channels, RATE_HZ)."""


@dataclass(frozen=True)
class RecordedConveyor:
    layout: Layout
    channels: tuple[tuple[Path, int], ...]
    """Each microphone's file, and its channel there, counted from 1."""
    model: Path | None = None
    speeds: SpeedLog = SpeedLog({})  # noqa: RUF009 (it is never changed)


class Replay:
    """All files begin at the same moment, which verdicts give as the start of 1970."""

    def __init__(self, conveyors: Sequence[RecordedConveyor]) -> None:
        self._conveyors = conveyors
        self.problems: list[str] = []
        """One message for each file that was incomplete, once the replay has ended."""

    def verdicts(self) -> Iterator[list[Verdict]]:
        """Each second's verdicts. A conveyor goes on until the last of its files has ended."""
        classifier = cache(Classifier)
        conveyors = [Conveyor(each.layout, classifier(each.model)) for each in self._conveyors]
        counts = [len(each.channels) for each in self._conveyors]
        ahead_s = min(BATCH // min(counts), MOST_READ_AHEAD // sum(counts)) if counts else 1
        first_s = 1
        for seconds in read_ahead(self._seconds(), max(ahead_s, 1)):
            judged = [
                _judge(conveyor, recorded, seconds, first_s)
                for conveyor, recorded in zip(conveyors, self._conveyors, strict=True)
            ]
            for verdicts in itertools.zip_longest(*judged, fillvalue=[]):
                yield list(itertools.chain(*verdicts))
            first_s += len(seconds)

    def events(self) -> Iterator[list[Verdict]]:
        """Each second's events."""
        last: dict[tuple[str, str], Verdict] = {}
        for verdicts in self.verdicts():
            events = [event_for(each, last.get((each.conveyor, each.idler))) for each in verdicts]
            last.update(((each.conveyor, each.idler), each) for each in verdicts)
            yield [event for event in events if event]

    def text(self, line: Callable[[Verdict], str], *, windows: bool) -> Iterator[str]:
        """Each second's events, or all its verdicts, as lines. Conveyors share out the cores."""
        count = len(self._conveyors)
        workers = min(count, len(os.sched_getaffinity(0)))
        if workers < 2:
            yield from self._text(line, windows)
            return
        context = multiprocessing.get_context("fork")
        with ExitStack() as stack:
            streams = []
            for share in _shares(self._conveyors, workers):
                receiver, sender = context.Pipe(duplex=False)
                arguments = (receiver, sender, line, windows)
                worker = context.Process(target=Replay(share)._send, args=arguments, daemon=True)
                worker.start()
                sender.close()
                stack.callback(worker.join)
                stack.callback(worker.kill)
                streams.append(self._receive(stack.enter_context(receiver)))
            yield from map("".join, itertools.zip_longest(*streams, fillvalue=""))

    def _text(self, line: Callable[[Verdict], str], windows: bool) -> Iterator[str]:
        for verdicts in self.verdicts() if windows else self.events():
            yield "".join([line(verdict) + "\n" for verdict in verdicts])

    def _send(
        self, other_end: Connection, pipe: Connection, line: Callable[[Verdict], str], windows: bool
    ) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that it ends if its parent is killed
        other_end.close()
        try:
            for text in self._text(line, windows):
                pipe.send(text)
            pipe.send(self.problems)
        except UserError as error:
            pipe.send(error)

    def _receive(self, pipe: Connection) -> Iterator[str]:
        try:
            while isinstance(message := pipe.recv(), str):
                yield message
        except EOFError:
            raise UserError("a replay process ended early; is there enough memory?") from None
        if isinstance(message, UserError):
            raise message
        self.problems += [problem for problem in message if problem not in self.problems]

    def _seconds(self) -> Iterator[_Sounds]:
        paths = dict.fromkeys(path for each in self._conveyors for path, _ in each.channels)
        readers = {path: self._read(path) for path in paths}
        while sounds := {path: sound for path, each in readers.items() for sound in _next(each)}:
            yield sounds

    def _read(self, path: Path) -> Iterator[Array | None]:
        """An incomplete file ends in a second without sound, so that its last word is not `ok`."""
        try:
            yield from read_windows(path)
        except IncompleteRecording as error:
            self.problems.append(str(error))
            yield None


def _judge(
    conveyor: Conveyor, recorded: RecordedConveyor, seconds: list[_Sounds], first_s: int
) -> list[list[Verdict]]:
    """The verdicts on each of `seconds`, until the last of this conveyor's files ends."""
    windows: list[Windows] = [
        [_channel(sounds.get(path), path, number) for path, number in recorded.channels]
        for sounds in seconds
        if any(path in sounds for path, _ in recorded.channels)
    ]
    ends_s = range(first_s, first_s + len(windows))
    belts = map(recorded.speeds.belt, ends_s)
    return list(conveyor.process_many(windows, map(time_at, ends_s), belts))


def time_at(second: int) -> datetime:
    """A recording has no date, so it begins at the start of 1970."""
    return datetime.fromtimestamp(second, UTC)


def _next(reader: Iterator[Array | None]) -> Iterator[Array | None]:
    """The next item, or nothing if it has ended."""
    return itertools.islice(reader, 1)


def _channel(sound: Array | None, path: Path, number: int) -> Array | None:
    if sound is not None and number > len(sound):
        raise UserError(f"{path}: there is no channel {number}; the last is {len(sound)}")
    return None if sound is None else sound[number - 1]


def _shares(conveyors: Sequence[RecordedConveyor], count: int) -> list[list[RecordedConveyor]]:
    """Up to `count` runs of consecutive conveyors, with about as many microphones in each."""
    total, before = sum(len(each.channels) for each in conveyors), 0
    shares: list[list[RecordedConveyor]] = [[] for _ in range(count)]
    for conveyor in conveyors:
        middle = before + len(conveyor.channels) / 2
        shares[int(count * middle / total)].append(conveyor)
        before += len(conveyor.channels)
    return [share for share in shares if share]
