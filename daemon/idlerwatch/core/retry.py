"""Trying again for ever, without hammering what is down or flooding the log."""

import logging
import random

JITTER = 0.3
"""Each wait is shortened by up to this share, so that things which fail together retry apart."""


class Retry:
    """The waits between attempts, and the log of one outage. One thread uses it."""

    def __init__(self, log: logging.Logger, first_s: float, longest_s: float) -> None:
        self._log, self._first_s, self._longest_s = log, first_s, longest_s
        self._wait_s = first_s
        self._logged: set[str] = set()

    @property
    def in_outage(self) -> bool:
        """Whether anything has been logged since the last `recovered`."""
        return bool(self._logged)

    def next_wait_s(self) -> float:
        """How long to wait now. It doubles with each call, up to the longest."""
        wait_s, self._wait_s = self._wait_s, min(2 * self._wait_s, self._longest_s)
        return wait_s * random.uniform(1 - JITTER, 1)

    def reset_wait(self) -> None:
        self._wait_s = self._first_s

    def log_once(self, level: int, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            self._log.log(level, "%s", text)

    def recovered(self) -> None:
        """The outage is over. Call it after a lasting success, so that flapping logs nothing."""
        self.reset_wait()
        self._logged.clear()
