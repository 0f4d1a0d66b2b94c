"""Rollers and orders written on one line, as on the command line and in a table's cell."""

import re
from typing import Any

_BETWEEN_ROLLERS = re.compile(r"[;\n]|,\s*(?=[^\W\d])|(?<=\d)\s+(?=[^\W\d][^\s:]*:)")
_ROLLER = re.compile(r"([^:]+):\s*(\d+(?:[.,]\d+)?)\s*(?:mm)?\s*(?::([^:]*))?")


def parse_rollers(text: str) -> list[dict[str, Any]]:
    """The keys of each `Roller` in "wing:152:6308; centre:178:6310". A bearing may be left out."""
    rollers = []
    for part in filter(str.strip, _BETWEEN_ROLLERS.split(text)):
        if not (match := _ROLLER.fullmatch(part.strip())):
            raise ValueError(
                f"{part.strip()!r} is not NAME:DIAMETER_MM:BEARING, such as wing:152:6308"
            )
        name, diameter_mm, bearing = (group.strip() for group in match.groups(""))
        diameter_mm = diameter_mm.replace(",", ".")
        rollers.append(
            {"name": name, "diameter_mm": float(diameter_mm), "bearing": bearing or None}
        )
    return rollers


def parse_orders(text: str) -> dict[str, str]:
    """Each part's order in "outer_race=3.585,inner_race=5.415", for `Geometry` to check."""
    orders = {}
    for item in filter(str.strip, text.lower().split(",")):
        part, equals, order = item.partition("=")
        if not equals:
            raise ValueError("write it as outer_race=3.585,inner_race=5.415")
        orders[part.strip()] = order
    return orders
