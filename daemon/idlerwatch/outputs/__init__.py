"""Where verdicts go. A new kind of output is one module with an `Output` in it.

One that speaks in tags, as Modbus or OPC UA would, takes them from `core.tags`.
"""

from typing import Any, Protocol

from idlerwatch.core.messages import Event, Verdict


class Output(Protocol):
    def start(self) -> None: ...

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        """Take an idler's verdict, each second. It returns at once, whatever the disk or link."""

    def close(self) -> None:
        """Finishes within two seconds."""


class LinkedOutput(Output, Protocol):
    """An output at the end of a network link. Any thread may call these."""

    def status(self) -> dict[str, Any]:
        """connected, broker, connections, error, queued, dropped and disk_error."""

    def problems(self) -> list[str]:
        """What is wrong, one sentence each."""

    def reconnect(self) -> None:
        """Connect afresh, with the password and certificates as they now are."""
