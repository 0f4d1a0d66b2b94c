"""Keeps one source open for ever, on a thread of its own."""

import logging
import time
from threading import Event, Thread

from idlerwatch.audio.buffers import Buffer
from idlerwatch.audio.pace import Pace
from idlerwatch.audio.sources import BLOCKS_PER_WINDOW, Channels, Source
from idlerwatch.core.errors import UserError
from idlerwatch.core.retry import Retry

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.5
"""A microphone that only hiccuped is then back before it counts as lost."""
LONGEST_RETRY_S = 3.0
"""With the time to open, this brings a restored microphone back within 15 s."""
STEADY_S = 30
"""An outage is over after this much sound, so that a loose cable cannot flood the log."""


class Reader:
    def __init__(self, source: Source, channels: tuple[int, ...]) -> None:
        self.source, self.channels = source, channels
        self.buffers: dict[str, Buffer] = {}
        """Where the sound goes, by conveyor. Replace it whole; the thread is reading it."""
        self.pace = Pace()
        self._problems: dict[int, str] = {}
        self._retry = Retry(log, FIRST_RETRY_S, LONGEST_RETRY_S)
        self._steady_s = 0
        self._stop = Event()

    def start(self, delay_s: float = 0) -> None:
        # No daemon thread: one that is inside FFmpeg when Python shuts down crashes the process.
        Thread(target=self._run, args=[delay_s], name="reader").start()

    def stop(self) -> None:
        """The thread ends by itself, at the latest when its wait for the network does."""
        self._stop.set()
        for buffer in self.buffers.values():
            buffer.close()

    def problem(self, channel: int) -> str | None:
        """Why this channel is not being heard, if that is known."""
        return self._problems.get(channel)

    def _run(self, delay_s: float) -> None:
        while not self._stop.wait(delay_s):
            try:
                self._read()
            except (UserError, OSError) as error:
                self._report(dict.fromkeys(self.channels, str(error)))
            except Exception as error:  # whatever went wrong, this microphone must come back
                self._report(dict.fromkeys(self.channels, f"unexpected {type(error).__name__}"))
            self._deliver(None)
            delay_s = self._retry.next_wait_s()

    def _read(self) -> None:
        for count, block in enumerate(self.source.blocks(self.channels, self._stop), 1):
            if block and count % BLOCKS_PER_WINDOW == 0:
                self._retry.reset_wait()
                self._report(self._problems_in(block))
            self._deliver(block)

    def _deliver(self, block: Channels | None) -> None:
        now_s = time.monotonic()
        if block is None:
            self.pace.interrupt()
        elif self.source.live:
            self.pace.count(now_s)
        for buffer in self.buffers.values():
            buffer.put(None if self.pace.wrong else block, now_s)

    def _problems_in(self, block: Channels) -> dict[int, str]:
        if pace := self.pace.wrong:
            cause = "states the wrong sample rate" + (" or loses sound" if pace < 1 else "")
            text = f"it sends {pace:.2f} s of sound each second, so it {cause}"
            return dict.fromkeys(self.channels, text)
        return {each: f"it has no channel {each}" for each in self.channels if each not in block}

    def _report(self, problems: dict[int, str]) -> None:
        """Log each problem once in an outage, however often it is retried."""
        name = f"{self.source}: "
        self._problems = {each: name + text.removeprefix(name) for each, text in problems.items()}
        self._steady_s = 0 if problems else self._steady_s + 1
        for text in self._problems.values():
            self._retry.log_once(logging.WARNING, text)
        if self._steady_s == STEADY_S:
            self._retry.recovered()
        elif self._retry.in_outage and not problems:
            self._retry.log_once(logging.INFO, f"{name}sound is back")
