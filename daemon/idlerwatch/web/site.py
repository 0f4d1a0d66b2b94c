"""What the web pages need from the running daemon. Any thread may call these."""

from typing import Protocol

from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array


class LiveSite(Protocol):
    @property
    def name(self) -> str: ...

    def verdicts(self) -> list[Verdict]:
        """Every idler's latest verdict, in the order of the configuration."""

    def evidence(self, conveyor: str, idler: str) -> Evidence | None: ...

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        """The last few seconds as float32, or an empty array."""

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        """The configured turn rate."""

    def roller_replaced(self, conveyor: str, idler: str) -> None:
        """Reset the baseline and clear any standing alarm."""

    def problems(self) -> list[str]:
        """What is wrong with the installation itself, one sentence each."""

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        """On a hub, the address of the PC that has this idler's sound, if it has told one."""

    @property
    def is_hub(self) -> bool:
        """A hub has no sound, evidence or clips of its own, and cannot reset an idler."""

    def healthy(self) -> bool:
        """Whether the diagnosis loop is making progress."""
