"""From bearing, roller and belt speed to the rate at which each damaged part would knock."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from idlerwatch.core.settings import Name, Strict
from idlerwatch.diagnosis.catalogue import CATALOGUE

Part = Literal["outer_race", "inner_race", "rolling_element", "cage"]
MAX_BELT_SPEED_M_S = 15.0
MAX_FAULT_HZ = 350.0
"""Two harmonics of a fault must fit in the envelope spectrum."""
MIN_TURN_HZ = 0.5
MAX_ROLLER_TYPES = 6


class Bearing(Strict):
    balls: int = Field(ge=3, le=60)
    ball_diameter_mm: float = Field(gt=0)
    pitch_diameter_mm: float = Field(gt=0)
    contact_angle_deg: float = Field(default=0, ge=0, lt=90)
    designation: str | None = Field(
        default=None, description="Other makers' designs of this designation are tried too."
    )

    @model_validator(mode="after")
    def _balls_fit(self) -> Self:
        if self.balls * self.ball_diameter_mm > math.pi * self.pitch_diameter_mm:
            raise ValueError("these balls do not fit on this pitch circle; check the dimensions")
        return self

    def orders(self) -> dict[Part, float]:
        """Knocks per turn of each part when the outer ring turns, as it does in an idler."""
        ratio = self.ball_diameter_mm / self.pitch_diameter_mm
        contact = ratio * math.cos(math.radians(self.contact_angle_deg))
        return {
            "outer_race": self.balls / 2 * (1 - contact),
            "inner_race": self.balls / 2 * (1 + contact),
            "rolling_element": (1 - contact**2) / ratio,
            "cage": (1 + contact) / 2,
        }

    def designs(self) -> list["Bearing"]:
        """This design, and any other that is sold under its designation."""
        others = _catalogued(self.designation) if self.designation in CATALOGUE else []
        return [self, *(other for other in others if other != self)]


def _catalogued(designation: str) -> list[Bearing]:
    return [
        Bearing(
            balls=balls,
            ball_diameter_mm=ball_mm,
            pitch_diameter_mm=pitch_mm,
            contact_angle_deg=angle_deg,
            designation=designation,
        )
        for balls, ball_mm, pitch_mm, angle_deg in CATALOGUE[designation]
    ]


class WithBearing(Strict):
    """A bearing, by designation, dimensions or orders."""

    bearing: Bearing | None = Field(
        default=None, description='A designation such as "6204", or the dimensions.'
    )
    orders: dict[Part, Annotated[float, Field(ge=0.2, le=50)]] | None = None

    @field_validator("bearing", mode="before", json_schema_input_type=Bearing | str | int | None)
    @classmethod
    def _look_up(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        # Seals and clearance, as in "6204-2RS C3", change no dimension.
        number = re.search(r"(?<!\d)\d{4}(?!\d)", str(value))
        if not number or number[0] not in CATALOGUE:
            raise ValueError(
                f"{value!r} is not in the catalogue ({', '.join(CATALOGUE)}); "
                "give its dimensions or its orders instead"
            )
        return _catalogued(number[0])[0]

    def designs(self) -> tuple[dict[Part, float], ...]:
        """The orders of each design that the bearing may have. Empty if it is not known."""
        if self.bearing:
            return tuple(design.orders() for design in self.bearing.designs())
        return (self.orders,) if self.orders else ()


class Roller(WithBearing):
    """One type of roller on a belt."""

    name: Name
    diameter_mm: float = Field(ge=20, le=2500)


@dataclass(frozen=True)
class RollerType:
    """A roller at the configured speed, however it was described."""

    name: str | None
    turn_hz: float
    designs: tuple[dict[Part, float], ...]


class Geometry(WithBearing):
    """What is known about a rotating part. Every field is optional, and none is ever assumed."""

    belt_speed_m_s: float | None = Field(default=None, ge=0.1, le=MAX_BELT_SPEED_M_S)
    roller_diameter_mm: float | None = Field(default=None, ge=20, le=2500)
    rpm: float | None = Field(default=None, ge=60 * MIN_TURN_HZ, le=10_000)
    frequency_hz: float | None = Field(default=None, ge=1, le=MAX_FAULT_HZ)
    rollers: tuple[Roller, ...] | None = Field(
        default=None,
        max_length=MAX_ROLLER_TYPES,
        description="In place of roller_diameter_mm and bearing, where there are several types.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.rpm and self.belt_speed_m_s:
            raise ValueError("give either rpm or the belt speed, not both")
        if self.rollers:
            self._check_rollers(self.rollers)
        elif not self.rpm and bool(self.belt_speed_m_s) != bool(self.roller_diameter_mm):
            raise ValueError("the belt speed and the roller diameter go together; give both")
        described: list[WithBearing] = [self, *(self.rollers or ())]
        if any(each.bearing and each.orders for each in described):
            raise ValueError("give either a bearing or its orders, not both")
        if (self.bearing or self.orders) and not self.turn_hz:
            raise ValueError("a bearing needs a speed: give belt speed and roller diameter, or rpm")
        for roller in self.roller_types():
            _check_rates(roller)
        return self

    def _check_rollers(self, rollers: tuple[Roller, ...]) -> None:
        if self.roller_diameter_mm or self.bearing or self.orders:
            raise ValueError(
                "give either rollers, or one roller diameter and bearing, but not both"
            )
        if not self.belt_speed_m_s:
            raise ValueError("with rollers, give the belt speed too")
        if len({roller.name.casefold() for roller in rollers}) < len(rollers):
            raise ValueError("give each type of roller its own name")

    def roller_types(self) -> list[RollerType]:
        """Every type of roller within earshot. Empty if the speed is not known."""
        if self.rollers:
            return [
                RollerType(r.name, self._turn_hz(r.diameter_mm), r.designs()) for r in self.rollers
            ]
        return [RollerType(None, self.turn_hz, self.designs())] if self.turn_hz else []

    @property
    def turn_hz(self) -> float | None:
        """Nominal turns per second, of the first type of roller if there are several."""
        diameter_mm = self.rollers[0].diameter_mm if self.rollers else self.roller_diameter_mm
        return self._turn_hz(diameter_mm) if diameter_mm or self.rpm else None

    def _turn_hz(self, diameter_mm: float | None) -> float:
        if self.belt_speed_m_s and diameter_mm:
            return 1000 * self.belt_speed_m_s / (math.pi * diameter_mm)
        return (self.rpm or 0) / 60

    @property
    def blind(self) -> bool:
        """No fault rate is known, so any must be searched for."""
        return not (self.part_orders() or self.frequency_hz)

    def part_orders(self) -> dict[Part, float]:
        """Knocks per turn of each part, for the first type of roller and its usual design."""
        designs = self.rollers[0].designs() if self.rollers else self.designs()
        return designs[0] if designs else {}

    def fault_rates_hz(
        self, roller: str | None = None, turn_hz: float | None = None
    ) -> dict[str, float]:
        """The rate of every fault of one type of roller, by default the first at its usual rate."""
        rates: dict[str, float] = {}
        types = self.roller_types()
        if kind := next((each for each in types if each.name == roller), types and types[0]):
            turn_hz = turn_hz or kind.turn_hz
            orders = kind.designs[0] if kind.designs else {}
            rates = {part: order * turn_hz for part, order in orders.items()}
            rates["eccentric"] = turn_hz
        if self.frequency_hz:
            rates["periodic"] = self.frequency_hz
        return rates


def _check_rates(roller: RollerType) -> None:
    units = "that can be followed; speed is in m/s and diameter in mm"
    if roller.turn_hz < MIN_TURN_HZ:
        raise ValueError(
            f"the roller would turn at {60 * roller.turn_hz:.0f} rpm, below the "
            f"{60 * MIN_TURN_HZ:.0f} {units}"
        )
    for part, order in (roller.designs[0] if roller.designs else {}).items():
        if (rate_hz := order * roller.turn_hz) > MAX_FAULT_HZ:
            raise ValueError(
                f"{part} would knock at {rate_hz:.0f} Hz, above the {MAX_FAULT_HZ:.0f} Hz {units}"
            )


PAPER_IDLER = Geometry.model_validate(
    {"bearing": "6204", "belt_speed_m_s": 1.6, "roller_diameter_mm": 89}
)
