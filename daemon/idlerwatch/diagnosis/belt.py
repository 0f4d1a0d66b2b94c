"""What the plant says about its belt."""

from dataclasses import dataclass

from idlerwatch.core.messages import PlcSignal

CREEPING = 0.15
"""Below this share of its configured speed, the belt counts as stopped."""
FASTEST = 2.0
"""More than this multiple of the configured speed is a wrong unit or a broken sensor."""


@dataclass(frozen=True)
class Belt:
    """A PLC's word on the belt. None means that it has said nothing, and sound must tell."""

    running: bool | None = None
    speed_ratio: float | None = None
    """The present speed over the configured one."""
    signal: PlcSignal | None = None
    """The state of the PLC's signals, or None if no PLC is configured."""

    @property
    def runs(self) -> bool | None:
        if self.running is False or self.speed_ratio is None:
            return self.running
        return self.speed_ratio >= CREEPING


UNREPORTED = Belt()
