"""What signals mean to the daemon and the hub."""

import signal
from typing import Protocol


class Service(Protocol):
    """Its own loop acts on these, since a signal may arrive in the middle of anything."""

    stop_asked: bool
    reload_asked: bool


def obey_signals(service: Service) -> None:
    """SIGHUP asks for a reload. SIGTERM and SIGINT ask for a stop."""
    signal.signal(signal.SIGHUP, lambda *_: setattr(service, "reload_asked", True))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(service, "stop_asked", True))
