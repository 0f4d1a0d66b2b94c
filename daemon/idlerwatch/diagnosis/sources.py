"""Which microphone answers for a fault that several hear, so that it raises one alarm."""

from collections.abc import Sequence
from dataclasses import dataclass

from idlerwatch.diagnosis.layout import Microphone

EARSHOT = 3
"""A fault is compared with what this many microphones on either side hear."""
FURTHEST_M = 40.0
"""No roller is heard from further away."""
SAME_SOURCE = 0.008
"""Two microphones that hear one source agree on its rate this closely."""
LEAD_DB = (0.0, 5.0, 8.0)
"""By how much a microphone one, two or three places away must be louder to be the source.
A second fault with the same rate is about as loud at its own microphone."""
UNPLACED_LEAD_DB = 1.5
"""The least lead where nothing says that two microphones are close enough to share a fault."""
KEEP_DB, KEEP_ALARM_DB = 2.0, 6.0
"""In favour of the microphone that already answers for a fault, so that it is not passed around."""
CROWD, ALIKE_DB = 3, 4.0
"""A rhythm that this many microphones hear within this of each other may be another machine's.
While it is young, they have heard more or less of it, and twice this is allowed."""


@dataclass(frozen=True)
class Claim:
    """One microphone's hearing of one fault."""

    row: int
    rate_hz: float | None
    loudness_db: float
    """Over that microphone's belt noise."""
    favour_db: float = 0
    heard_hz: float | None = None
    """Its rate in time. Another machine's keeps that, whatever the belt does."""

    def matches(self, other: "Claim") -> bool:
        if not (self.rate_hz and other.rate_hz):
            return self.rate_hz == other.rate_hz
        if (
            self.heard_hz
            and other.heard_hz
            and abs(self.heard_hz / other.heard_hz - 1) < SAME_SOURCE
        ):
            return True
        ratio = max(self.rate_hz, other.rate_hz) / min(self.rate_hz, other.rate_hz)
        return round(ratio) <= 2 and abs(ratio / round(ratio) - 1) < SAME_SOURCE


class Claims:
    def __init__(self, microphones: Sequence[Microphone], claims: Sequence[Claim]) -> None:
        self._microphones = microphones
        self._by_row: dict[int, list[Claim]] = {}
        for claim in claims:
            self._by_row.setdefault(claim.row, []).append(claim)

    def source_of(self, claim: Claim) -> Claim:
        """The claim that this one leads up to, along the belt. It may be itself."""
        while louder := [other for other in self._near(claim) if self._leads(other, claim)]:
            claim = max(louder, key=_rank)
        return claim

    def is_everywhere(self, claim: Claim, listening: Sequence[bool], *, young: bool) -> bool:
        """Whether nearly all microphones around hear this rhythm, and about equally."""
        around = listening[max(claim.row - EARSHOT, 0) : claim.row + EARSHOT + 1]
        loudness_db = [claim.loudness_db, *(other.loudness_db for other in self._near(claim))]
        alike = sum(each > max(loudness_db) - ALIKE_DB * (1 + young) for each in loudness_db)
        return is_nearly_all(alike, sum(around))

    def _near(self, claim: Claim) -> list[Claim]:
        return [
            other
            for row in range(claim.row - EARSHOT, claim.row + EARSHOT + 1)
            for other in self._by_row.get(row, ())
            if row != claim.row and claim.matches(other)
        ]

    def _leads(self, other: Claim, claim: Claim) -> bool:
        here, there = self._microphones[claim.row], self._microphones[other.row]
        lead_db = LEAD_DB[abs(other.row - claim.row) - 1]
        if here.position_m is not None and there.position_m is not None:
            if abs(here.position_m - there.position_m) > FURTHEST_M:
                return False
        elif not (here.clock and here.clock == there.clock):
            lead_db = max(lead_db, UNPLACED_LEAD_DB)
        return _rank(other) > (_rank(claim)[0] + lead_db, -claim.row)


def is_nearly_all(hearing: int, listening: int) -> bool:
    """Whether so many of the microphones within earshot are too many for one roller's sound."""
    return hearing >= max(CROWD, listening - listening // 4)


def _rank(claim: Claim) -> tuple[float, int]:
    return claim.loudness_db + claim.favour_db, -claim.row
