"""The read model: what the pages need from a running daemon or hub. Any thread may call these."""

from typing import Protocol

from idlerwatch.core.messages import Verdict
from idlerwatch.storage.history import EvidenceSource


class LiveSite(EvidenceSource, Protocol):
    @property
    def name(self) -> str: ...

    def verdicts(self) -> list[Verdict]:
        """Every idler's latest verdict, in the order of the configuration."""

    def roller_replaced(self, conveyor: str, idler: str, note: str = "") -> None:
        """Reset the baseline and clear any alarm. The idler's next event says so, with the note.

        Never called on a hub.
        """

    def problems(self) -> list[str]:
        """What is wrong with the installation itself, one sentence each."""

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        """On a hub, the address of the PC that has this idler's sound, if it has told one."""

    def is_stalled(self) -> bool:
        """Whether the loop that renews the verdicts has stopped, so that they are old."""

    def healthy(self) -> bool:
        """Whether every idler is being judged. One that is not says so in its verdict."""
