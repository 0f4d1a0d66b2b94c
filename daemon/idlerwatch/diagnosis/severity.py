"""How far a fault has gone, and where that puts it on the work list."""

from idlerwatch.core.messages import Concern, Stage
from idlerwatch.diagnosis.faults import STAGES

FAINT_DB, LOUD_DB = -24.0, -3.0
"""A fault's sound over the microphone's normal sound. Under the first it has only begun,
whatever it is. Over the second it is as loud as the belt, which no small pit is."""
SIZE_RANGE_DB = (-30.0, 6.0)
STAGE_SHARES: dict[Stage, tuple[float, float]] = {
    "incipient": (0.0, 0.3),
    "final": (0.35, 0.6),
    "catastrophic": (0.8, 0.9),
}
"""The part of a condition's range that each stage takes, from its faintest to its loudest."""
BROKEN_SHARE, JAMMED_SHARE = 0.15, 0.1
"""A part that is broken or worn through comes before a loud pit, and a jam before everything."""
RANGES = {"alarm": (50, 100), "watch": (10, 49), "overheard": (1, 9)}


def stage_of(fault: str, size_db: float | None) -> Stage | None:
    """The usual stage of this kind of damage, moved by how loud it is. A user's label has none."""
    usual = STAGES.get(fault, "incipient" if fault in ("unidentified", "periodic") else None)
    if size_db is None or usual in (None, "catastrophic"):
        return STAGES.get(fault)
    if size_db < FAINT_DB:
        return "incipient"
    return "final" if size_db > LOUD_DB else usual


def severity_of(fault: str, size_db: float | None, condition: Concern, *, overheard: bool) -> int:
    stage = stage_of(fault, size_db) or "final"
    faintest_db, loudest_db = SIZE_RANGE_DB
    size = 0.5 if size_db is None else (size_db - faintest_db) / (loudest_db - faintest_db)
    least, most = STAGE_SHARES[stage]
    share = least + (most - least) * min(max(size, 0), 1)
    share += BROKEN_SHARE * (stage == STAGES.get(fault) == "final") + JAMMED_SHARE * (
        fault == "jammed"
    )
    low, high = RANGES["overheard" if overheard and condition == "watch" else condition]
    return round(low + (high - low) * share)
