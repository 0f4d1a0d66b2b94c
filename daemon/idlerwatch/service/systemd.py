"""Telling systemd how the daemon is, and logging in the way journald reads."""

import logging
import os
import socket
import sys
import time
from contextlib import suppress

log = logging.getLogger(__name__)

SYSLOG_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


def notify(*lines: str) -> None:
    """sd_notify(3). It does nothing outside systemd, and never waits."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):
            address = "\0" + address[1:]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def notify_reload_refused(error: Exception) -> None:
    log.error("reload refused, carrying on as before: %s", error)
    notify("READY=1", f"STATUS=reload refused: {error}")


class _JournalFormatter(logging.Formatter):
    """No time, since the journal adds it, and the priority in front of every line."""

    def format(self, record: logging.LogRecord) -> str:
        priority = SYSLOG_PRIORITIES.get(record.levelno, 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    handler = logging.StreamHandler()
    stream = os.fstat(sys.stderr.fileno())
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournalFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("idlerwatch").setLevel(logging.INFO)
