"""A table of belt speeds, which stands in for the PLC when recordings are replayed."""

from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path

from idlerwatch.core.errors import UserError
from idlerwatch.core.tables import Table
from idlerwatch.diagnosis.belt import CREEPING, FASTEST, UNREPORTED, Belt

LAST_SECOND = 1e8
"""Three years. A larger number is a time of day or a date, not a place in a recording."""


class SpeedLog:
    """One conveyor's speeds over its usual one, by second. Each holds until the next."""

    def __init__(self, ratios: Mapping[float, float | None]) -> None:
        self._ratios, self._seconds = ratios, sorted(ratios)

    def belt(self, second: int) -> Belt:
        """What the PLC would last have said during the window that ends at `second`."""
        if not self._seconds:
            return UNREPORTED
        rows = bisect_left(self._seconds, second)
        ratio = self._ratios[self._seconds[rows - 1]] if rows else None
        if ratio is None:
            return Belt(signal="missing")
        return Belt(True, ratio, "ok") if ratio >= CREEPING else Belt(False, signal="ok")


def read_speed_log(path: Path, usual_speeds: Mapping[str, float | None]) -> dict[str, SpeedLog]:
    """The log of each conveyor that has rows. Speeds are in the unit of the conveyor's own."""
    table = Table(path, required=("second", "conveyor"), optional=("speed",))
    if "speed" not in table.headings:
        raise UserError(f"{path}: no header row with the columns second, conveyor, speed")
    names = {name.casefold(): name for name in usual_speeds}
    ratios: dict[str, dict[float, float | None]] = {}
    for row in table:
        if not (name := names.get(row.text("conveyor").casefold())):
            known = ", ".join(usual_speeds)
            raise row.error("conveyor", f"is {row.text('conveyor')!r}; the site has {known}")
        if not (usual := usual_speeds[name]):
            raise row.error("conveyor", f"{name} needs its usual belt_speed_m_s or rpm configured")
        second = row.number("second", -LAST_SECOND, LAST_SECOND, unit="s")
        speed = row.number("speed", -FASTEST * usual, FASTEST * usual, unit="m/s")
        assert second is not None
        ratios.setdefault(name, {})[second] = None if speed is None else abs(speed) / usual
    if not ratios:
        raise UserError(f"{path}: there are no rows below the header")
    return {name: SpeedLog(by_second) for name, by_second in ratios.items()}
