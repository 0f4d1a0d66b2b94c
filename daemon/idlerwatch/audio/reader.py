"""Keeps one source open for ever, on a thread of its own."""

import logging
import random
from collections.abc import Callable
from threading import Event, Thread

from idlerwatch.audio.sources import Source, Window
from idlerwatch.core.errors import UserError

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 3.0
"""With the time to open, this brings a restored microphone back within 15 s."""
STEADY_WINDOWS = 30
"""An outage is over after this many windows, so that a loose cable cannot flood the log."""


class Reader:
    def __init__(
        self,
        source: Source,
        channels: tuple[int, ...],
        deliver: Callable[["Reader", Window | None], None],
    ) -> None:
        self.source, self.channels, self._deliver = source, channels, deliver
        self._problems: dict[int, str] = {}
        self._logged: set[str] = set()
        self._steady = 0
        self._stop = Event()

    def start(self, delay_s: float = 0) -> None:
        self._thread = Thread(target=self._run, args=[delay_s], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def problem(self, channel: int) -> str | None:
        """Why this channel is not being heard, if that is known."""
        return self._problems.get(channel)

    def _run(self, delay_s: float) -> None:
        retry_s = FIRST_RETRY_S
        while not self._stop.wait(delay_s):
            try:
                for window in self.source.windows(self.channels, self._stop):
                    if window:
                        retry_s = FIRST_RETRY_S
                        absent = set(self.channels) - set(window.channels)
                        self._report({each: f"it has no channel {each}" for each in absent})
                    self._deliver(self, window)
            except (UserError, OSError) as error:
                self._report(dict.fromkeys(self.channels, str(error)))
            except Exception as error:  # whatever went wrong, this microphone must come back
                self._report(dict.fromkeys(self.channels, f"unexpected {type(error).__name__}"))
            # Opening one card probes them all, so retries in step would get in each other's way.
            delay_s = retry_s * random.uniform(0.7, 1)
            retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    def _report(self, problems: dict[int, str]) -> None:
        """Log each problem once in an outage, however often it is retried."""
        name = f"{self.source}: "
        self._problems = {each: name + text.removeprefix(name) for each, text in problems.items()}
        self._steady = 0 if problems else self._steady + 1
        for text in self._problems.values():
            self._log_once(logging.WARNING, text)
        if self._steady == STEADY_WINDOWS:
            self._logged.clear()
        elif self._logged and not problems:
            self._log_once(logging.INFO, f"{name}sound is back")

    def _log_once(self, level: int, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            log.log(level, "%s", text)
