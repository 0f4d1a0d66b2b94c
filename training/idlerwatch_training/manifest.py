"""Labelled recordings, and the manifest that lists them."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import first_problem
from idlerwatch.core.tables import Row, Table
from idlerwatch.diagnosis.geometry import MIN_TURN_HZ, Geometry, WithBearing
from idlerwatch.diagnosis.notation import parse_orders

MAX_RPM = 30_000
"""Far above any idler, so that recordings of test rigs and motors can be listed too."""


@dataclass(frozen=True)
class Recording:
    path: Path
    label: str
    group: str = ""
    """Never split between training and validation. If empty, the recording stands alone."""
    geometry: Geometry = field(default_factory=Geometry, hash=False)
    """What is known of it. Unlike a conveyor's, this may have a bearing and no speed."""


def at_speed(geometry: Geometry, turn_hz: float | None) -> Geometry:
    """The same rollers with the first at `turn_hz`, or as they are if that is None."""
    if not turn_hz:
        return geometry
    if geometry.belt_speed_m_s and geometry.turn_hz:
        speed_m_s = geometry.belt_speed_m_s * turn_hz / geometry.turn_hz
        return geometry.model_copy(update={"belt_speed_m_s": speed_m_s})
    return geometry.model_copy(update={"rpm": 60 * turn_hz})


def completed(own: Geometry, others: Geometry) -> Geometry:
    """`own`, with the bearing or the speed that it lacks taken from `others`."""
    described = own if own.part_orders() or not others.part_orders() else others
    return at_speed(described, own.turn_hz or others.turn_hz)


def read_manifest(path: Path) -> list[Recording]:
    table = Table(path, required=("path", "label"), optional=("group", "rpm", "bearing", "orders"))
    recordings = [
        Recording(
            path.parent / row.text("path").replace("\\", "/"),
            row.text("label"),
            row.text("group").casefold(),
            _geometry(row),
        )
        for row in table
    ]
    if not recordings:
        raise UserError(f"{path}: lists no recordings")
    return recordings


def _geometry(row: Row) -> Geometry:
    rpm = row.number("rpm", 60 * MIN_TURN_HZ, MAX_RPM, unit="rpm")
    try:
        orders = parse_orders(row.text("orders"))
    except ValueError as error:
        raise row.error("orders", str(error)) from None
    try:
        given = {"bearing": row.text("bearing") or None, "orders": orders or None}
        bearing = WithBearing.model_validate(given)
    except ValidationError as error:
        where, problem = first_problem(error)
        raise row.error(str(where[0]), problem) from error
    return Geometry.model_construct(bearing=bearing.bearing, orders=bearing.orders, rpm=rpm)
