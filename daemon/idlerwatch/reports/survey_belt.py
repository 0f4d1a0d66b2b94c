"""The layout of a walk's drawing: its ticks, and a mark for each finding."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from idlerwatch.core.messages import Verdict
from idlerwatch.reports import views

MARK_WIDTH_PERCENT = 7
"""A mark's share of the drawn belt, on a phone. Marks that are closer go into separate rows."""


class BeltMark(NamedTuple):
    number: int
    """Of its entry in the survey, from 1."""
    at_percent: float
    error_percent: float


class BeltDrawing(NamedTuple):
    """Places are in percent of the walk, from its start."""

    ticks: list[tuple[float, str]]
    rows: list[list[BeltMark]]


def draw_belt(verdicts: Sequence[Verdict], from_m: float, to_m: float) -> BeltDrawing:
    """`verdicts` are in the order walked."""

    def percent(position_m: float) -> float:
        return round(100 * (position_m - from_m) / (to_m - from_m), 2)

    rows: list[list[BeltMark]] = []
    for number, verdict in enumerate(verdicts, 1):
        if verdict.position_m is not None:
            error_percent = abs(percent(from_m + (verdict.position_error_m or 0)))
            _add_to_a_row(rows, BeltMark(number, percent(verdict.position_m), error_percent))
    ticks_m = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*sorted((from_m, to_m)))
    ticks = [(percent(each), views.metres(each)) for each in ticks_m if 0 <= percent(each) <= 100]
    return BeltDrawing(ticks, rows)


def _add_to_a_row(rows: list[list[BeltMark]], mark: BeltMark) -> None:
    """To the first row that has room for it, or else to a new one."""
    for row in rows:
        if mark.at_percent - row[-1].at_percent >= MARK_WIDTH_PERCENT:
            row.append(mark)
            return
    rows.append([mark])
