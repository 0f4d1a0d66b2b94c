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

from idlerwatch.audio.decode import IncompleteRecording, read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.events import event_for
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.speed_log import SpeedLog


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
        playing = [(c, Conveyor(c.layout, classifier(c.model))) for c in self._conveyors]
        paths = dict.fromkeys(path for each in self._conveyors for path, _ in each.channels)
        readers = {path: self._read(path) for path in paths}
        for second in itertools.count(1):
            sounds = {path: sound for path, reader in readers.items() for sound in _next(reader)}
            playing = [pair for pair in playing if any(p in sounds for p, _ in pair[0].channels)]
            if not playing:
                return
            time, verdicts = datetime.fromtimestamp(second, UTC), []
            for recorded, conveyor in playing:
                windows = [_channel(sounds.get(p), p, number) for p, number in recorded.channels]
                verdicts += conveyor.process(windows, time, recorded.speeds.belt(second))
            yield verdicts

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

    def _read(self, path: Path) -> Iterator[Array | None]:
        """An incomplete file ends in a second without sound, so that its last word is not `ok`."""
        try:
            yield from read_windows(path)
        except IncompleteRecording as error:
            self.problems.append(str(error))
            yield None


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
