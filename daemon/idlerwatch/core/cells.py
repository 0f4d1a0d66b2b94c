"""What a table's cell may hold beside plain text."""

import re
from typing import Self

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(_\d{3})+(\.\d*)?", re.ASCII)


class Number(str):
    """A number that a spreadsheet stored as one, with the text that it shows, such as 005."""

    value: float

    def __new__(cls, shown: str, value: float) -> Self:
        number = super().__new__(cls, shown)
        number.value = value
        return number


class Spoilt(str):
    """Why a cell cannot be used: a spreadsheet turned 1-2 into a date, or a formula failed."""


def readings(cell: str) -> dict[str, float]:
    """The number in a cell, under each decimal mark that fits it.

    "1,5" gives {",": 1.5}, "1,500" gives {".": 1500.0, ",": 1.5}, and "fast" gives {}.
    """
    if isinstance(cell, Number):
        return dict.fromkeys(".,", float(cell.value))
    text = cell.casefold().replace("\N{MINUS SIGN}", "-")
    text = re.sub("[\\s'\N{RIGHT SINGLE QUOTATION MARK}]", "_", text)
    found = {}
    for decimal_mark, group_mark in (".,", ",."):
        digits = text.replace(group_mark, "_").replace(decimal_mark, ".")
        if _PLAIN.fullmatch(digits) or _GROUPED.fullmatch(digits):
            found[decimal_mark] = float(digits)
    return found
