"""The parameters that each address takes, in its query or its JSON body."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, model_validator

from idlerwatch.core.messages import Condition
from idlerwatch.core.settings import Strict
from idlerwatch.reports.planner import Order, Period
from idlerwatch.storage.history_tables import LAST_NUMBER, ROLL_UPS

EARLIEST, LATEST = date(1970, 1, 2), date(9998, 12, 31)
"""Any date between these has a start and an end in every time zone."""
PLANNED_DAYS = 7

Day = Annotated[date, Field(ge=EARLIEST, le=LATEST)]


class NoQuery(Strict):
    pass


class OverviewQuery(Strict):
    layout: str = ""
    """The id of the layout that the page has already."""
    rows: int = Field(default=30, ge=0, le=10_000)


class IdlerQuery(Strict):
    conveyor: str
    idler: str


class TrendQuery(IdlerQuery):
    span: str = Field(default="hour", pattern=f"^({'|'.join(ROLL_UPS)})$")


class IdlerAction(IdlerQuery):
    note: str = Field(default="", max_length=1000)


class EntryQuery(Strict):
    id: str


class LabelAction(EntryQuery):
    label: str | None


class DaysQuery(Strict):
    first_day: Day | None = Field(default=None, alias="from")
    last_day: Day | None = Field(default=None, alias="to")
    zone: str = Field(default="UTC", max_length=64)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise ValueError("the period ends before it begins; swap From and To")
        return self

    def time_zone(self) -> tzinfo:
        """UTC where a browser names a zone that this PC does not know. The list says which."""
        try:
            return ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            return UTC


class LogQuery(DaysQuery):
    conveyor: str | None = None
    idler: str | None = None
    condition: Condition | Literal["replaced"] | None = None
    label: str | None = None
    """A label, or `labelled` for any, or `unlabelled` for clips that have none."""
    routine: bool = True
    before: int = Field(default=LAST_NUMBER, ge=0, le=LAST_NUMBER)

    def period(self) -> Period:
        return Period(self.first_day or EARLIEST, self.last_day or LATEST, self.time_zone())


class PlannerQuery(DaysQuery):
    order: Order = "severity"

    def period(self) -> Period:
        """The week up to today, or up to `to`, unless `from` is given."""
        zone = self.time_zone()
        last_day = self.last_day or max(datetime.now(zone).date(), self.first_day or EARLIEST)
        return Period(self.first_day or last_day - timedelta(PLANNED_DAYS - 1), last_day, zone)
