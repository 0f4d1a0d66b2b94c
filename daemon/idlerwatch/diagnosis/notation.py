"""Types of roller written on one line, as on the command line and in a register's cell."""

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
