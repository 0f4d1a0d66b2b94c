"""The GEOMETRY options that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

from idlerwatch.core.errors import UserError

if TYPE_CHECKING:
    from idlerwatch.diagnosis.geometry import Geometry

BearingName = Annotated[
    str | None, typer.Option("--bearing", help="The bearing's designation, such as 6204.")
]
BeltSpeed = Annotated[float | None, typer.Option("--belt-speed", help="The belt's speed, in m/s.")]
RollerDiameter = Annotated[
    float | None, typer.Option("--roller-diameter", help="The roller's diameter, in mm.")
]
Rollers = Annotated[
    list[str] | None,
    typer.Option("--roller", help="NAME:DIAMETER_MM:BEARING, such as wing:152:6308. Repeatable."),
]
Rpm = Annotated[
    float | None,
    typer.Option("--rpm", help="The roller's speed, in place of belt speed and diameter."),
]
Orders = Annotated[
    str | None,
    typer.Option(
        "--orders", help="Knocks per turn, in place of a bearing: outer_race=3.585,inner_race=5.415"
    ),
]
Frequency = Annotated[
    float | None, typer.Option("--frequency", help="Look only for knocks at this rate, in Hz.")
]


def parse_geometry(
    bearing: str | None,
    belt_speed: float | None,
    roller_diameter: float | None,
    rpm: float | None,
    orders: str | None,
    frequency: float | None = None,
    rollers: list[str] | None = None,
) -> "Geometry":
    from pydantic import ValidationError

    from idlerwatch.core.settings import first_problem
    from idlerwatch.diagnosis.geometry import Geometry
    from idlerwatch.diagnosis.notation import parse_orders, parse_rollers

    try:
        by_part = parse_orders(orders or "")
    except ValueError as error:
        raise UserError(f"--orders: {error}") from None
    try:
        types = [roller for text in rollers or () for roller in parse_rollers(text)]
    except ValueError as error:
        raise UserError(f"--roller: {error}") from None
    given = {
        "rollers": ("--roller", types or None),
        "bearing": ("--bearing", bearing),
        "belt_speed_m_s": ("--belt-speed", belt_speed),
        "roller_diameter_mm": ("--roller-diameter", roller_diameter),
        "rpm": ("--rpm", rpm),
        "orders": ("--orders", by_part or None),
        "frequency_hz": ("--frequency", frequency),
    }
    try:
        return Geometry.model_validate({key: value for key, (_, value) in given.items()})
    except ValidationError as error:
        where, problem = first_problem(error)
        if not where:
            raise UserError(problem) from error
        option, _ = given[str(where[0])]
        if inner_keys := [key for key in where[1:] if isinstance(key, str)]:
            option += f" {inner_keys[0]}"
        raise UserError(f"{option}: {problem}") from error
