"""The register: the site's own spreadsheet of idlers, one to a row."""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import check_name, first_problem
from idlerwatch.core.tables import Row, Table
from idlerwatch.diagnosis.geometry import MAX_BELT_SPEED_M_S, MAX_FAULT_HZ
from idlerwatch.diagnosis.notation import parse_rollers
from idlerwatch.service.config_conveyor import MAX_CHANNEL, MAX_POSITION_M, IdlerSettings
from idlerwatch.service.config_paths import anchored

MAX_ROWS = 100_000
"""Twenty times a very large site. A longer list is of every roller, not of microphones."""
REQUIRED = ("conveyor", "name")
OPTIONAL = ("node", *(key for key in IdlerSettings.model_fields if key not in REQUIRED))
NUMBERS = {
    "channel": (1, MAX_CHANNEL, ""),
    "position_m": (-MAX_POSITION_M, MAX_POSITION_M, "m"),
    "belt_speed_m_s": (0.1, MAX_BELT_SPEED_M_S, "m/s"),
    "roller_diameter_mm": (20, 2500, "mm"),
    "rpm": (30, 10_000, "rpm"),
    "frequency_hz": (1, MAX_FAULT_HZ, "Hz"),
}
"""The range, which settles a number such as 1,200, and the unit that a cell may end in."""
MISSPELT = 0.85
"""A heading this similar to a missing column is taken for a slip: `chanel`, or `position`."""


class Register:
    """The rows for one PC: all of them, or those with its name if there is a `node` column."""

    def __init__(self, path: Path, node: str) -> None:
        self._idlers: list[tuple[Row, IdlerSettings]] = []
        self._conveyors_elsewhere: set[str] = set()
        table = Table(path, REQUIRED, OPTIONAL)
        _check_headings(table)
        for row in self._own_rows(table, node):
            self._idlers.append((row, anchored(_idler(row), path.parent)))
        if not self._idlers and self._conveyors_elsewhere:
            raise UserError(f"{path}: no row has this PC's name, {node!r}, in the column node")
        if not self._idlers:
            raise UserError(f"{path}: lists no idlers")

    def add_to(self, conveyors: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The site file's [[conveyor]] tables with these idlers, less those of other PCs alone.

        If the file has no conveyors, the register's are taken. Otherwise a new name is a slip.
        """
        tables = [{**table, "idler": list(table.get("idler", []))} for table in conveyors]
        by_name = {table["name"].casefold(): table for table in tables}
        for row, idler in self._idlers:
            name = row.text("conveyor")
            if name.casefold() not in by_name:
                if conveyors:
                    known = ", ".join(repr(table["name"]) for table in conveyors)
                    problem = f"{name!r} is not a [[conveyor]] of the site file, which has {known}"
                    raise row.error("conveyor", problem)
                try:
                    tables.append({"name": check_name(name), "idler": []})
                except ValueError as error:
                    raise row.error("conveyor", str(error)) from None
                by_name[name.casefold()] = tables[-1]
            by_name[name.casefold()]["idler"].append(idler)
        return [
            table
            for table in tables
            if table["idler"] or table["name"].casefold() not in self._conveyors_elsewhere
        ]

    def row_of(self, idler: IdlerSettings) -> Row | None:
        return next((row for row, listed in self._idlers if listed is idler), None)

    def _own_rows(self, table: Table, node: str) -> Iterator[Row]:
        shared = "node" in table.headings
        for count, row in enumerate(table, 1):
            if count > MAX_ROWS:
                raise UserError(f"{table.path}: over {MAX_ROWS:,} rows; list only the microphones")
            if shared and not row.text("node"):
                raise row.error("node", "is empty; name the PC that listens to this idler")
            if shared and row.text("node").casefold() != node.casefold():
                self._conveyors_elsewhere.add(row.text("conveyor").casefold())
            else:
                yield row


def _check_headings(table: Table) -> None:
    """Other columns are passed over, so a misspelt one would be lost without a word."""
    missing = set(OPTIONAL) - set(table.headings) - {"orders"}  # "Order" usually means a work order
    for heading in table.headings:
        close = difflib.get_close_matches(heading, missing, n=1, cutoff=MISSPELT)
        if close and heading not in (*REQUIRED, *OPTIONAL):
            raise UserError(
                f"{table.path}: the column {heading} looks like {close[0]}; name it {close[0]} "
                "to use it, or give it a clearly different name to have it ignored"
            )


def _idler(row: Row) -> IdlerSettings:
    keys = {}
    for column in row.cells:
        try:
            if column not in ("conveyor", "node"):
                keys[column] = _value(row, column)
        except ValueError as error:
            raise row.error(column, str(error)) from None
    try:
        return IdlerSettings.model_validate(keys)
    except ValidationError as error:
        place, problem = first_problem(error)
        column, *inner = [step for step in place if isinstance(step, str)] or [""]
        problem = ": ".join([*inner, problem.replace("Input should", "should")])
        raise row.error(column, problem) from None


def _value(row: Row, column: str) -> Any:
    """A cell as the value that the key of the same name takes in the site file."""
    text = row.text(column)
    if column in NUMBERS:
        return row.number(column, *NUMBERS[column])
    if column in ("bearing", "orders", "rollers") and text.startswith(("{", "[")):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            raise ValueError("write it as in the site file: { key = 1.5, key = 2 }") from None
    if column == "rollers":
        return parse_rollers(text)
    return text.replace("\\", "/") if column == "file" else text
