"""A .csv or .xlsx table, read as people really save one.

    for row in Table(path, required=("second", "speed"), optional=("note",)):
        speed = row.number("speed", 0, 15)

A title above the header, other columns and empty rows are passed over. A heading matches in any
letter case and punctuation, so "Position (m)" is the column position_m.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from string import ascii_letters

from idlerwatch.core.cells import Number, Spoilt, readings
from idlerwatch.core.errors import UserError

MAX_BYTES = 100_000_000
"""Room for a month of a speed log's seconds. The file is read whole."""
MAX_TITLE_ROWS = 50
"""More than a printed page of letterhead."""
SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

NumberedRows = Iterable[tuple[int, list[str]]]
"""Rows of cells, each with the number that a spreadsheet shows beside it."""


@dataclass(frozen=True, slots=True)
class Row:
    table: "Table"
    line: int
    cells: dict[str, str]
    """By column. Empty cells are left out."""

    def text(self, column: str) -> str:
        """The cell as it is shown, or "" if it is empty."""
        return str(self.cells.get(column, ""))

    def number(self, column: str, low: float, high: float, unit: str = "") -> float | None:
        """A number from `low` to `high`, or None if the cell is empty. It may end in `unit`."""
        if not (cell := self.cells.get(column)):
            return None
        digits = cell if isinstance(cell, Number) else _without_unit(cell, unit)
        possible = {mark: n for mark, n in readings(digits).items() if low <= n <= high}
        values = set(possible.values())
        if not values:
            raise self.error(column, f"is {cell!r}; give a number from {low:.10g} to {high:.10g}")
        if len(values) == 1:
            return values.pop()
        if mark := self.table.decimal_mark(column):
            return possible[mark]
        small, large = sorted(values, key=abs)
        raise self.error(
            column, f"{cell!r} could be {small:g} or {large:g}; write {small:.4f} or {large:g}"
        )

    def error(self, column: str, problem: str) -> UserError:
        """An error to raise, which names the file, the row and the column, if there is one."""
        place = f"{self.table.path}, row {self.line}" + (f", column {column}" if column else "")
        return UserError(f"{place}: {problem}")


class Table:
    """The rows below the header, which is the first row that names every required column.

    Each row has all the required cells. Every problem with the file is a UserError.
    """

    def __init__(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> None:
        self.path = path
        self.headings: list[str] = []
        """Every column of the file, in the form of `required` and `optional`."""
        self._required, self._wanted = required, {*required, *optional}
        self._text, self._separator = "", ""
        self._sheet: NumberedRows = ()
        self._decimal_marks: dict[str, str | None] = {}
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path}: over {MAX_BYTES // 10**6} MB, which is too large a table")
            if path.suffix.casefold() in OTHER_WORKBOOKS:
                raise UserError(f"{path}: save it as .xlsx or as 'CSV UTF-8'")
            if path.suffix.casefold() in WORKBOOKS:
                self._open_workbook()
            else:
                self._open_text()
        except OSError as error:
            raise UserError(f"{path}: cannot be read ({error.strerror})") from None
        if not self.headings:
            raise UserError(f"{path}: no header row with the columns {', '.join(required)}")
        if twice := [name for name in sorted(self._wanted) if self.headings.count(name) > 1]:
            raise UserError(f"{path}: there are two columns named {twice[0]}")

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows():
            for column, cell in row.cells.items():
                if isinstance(cell, Spoilt):
                    raise row.error(column, cell)
            for column in self._required:
                if column not in row.cells:
                    raise row.error(column, "is empty; fill it in or delete the row")
            yield row

    def decimal_mark(self, column: str) -> str | None:
        """The mark that a column's unambiguous numbers use, which settles one such as 1,200."""
        if column not in self._decimal_marks:
            cells = [row.cells.get(column, "") for row in self._rows()]
            cells = [c.rstrip(ascii_letters + "/ ") for c in cells if not isinstance(c, Number)]
            marks = {mark for found in map(readings, cells) if len(found) == 1 for mark in found}
            if not marks and self._separator == "," and not any("," in cell for cell in cells):
                marks = {"."}
            self._decimal_marks[column] = marks.pop() if len(marks) == 1 else None
        return self._decimal_marks[column]

    def _open_text(self) -> None:
        try:
            self._text = self.path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise UserError(f"{self.path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
        for self._separator in SEPARATORS:
            self.headings = self._find_header(self._lines())
            if self.headings:
                return

    def _open_workbook(self) -> None:
        from idlerwatch.core.sheets import read_sheets  # openpyxl is slow to import

        sheets = {name: cells.items() for name, cells in read_sheets(self.path).items()}
        names = [name for name, lines in sheets.items() if self._find_header(lines)]
        if len(names) > 1:
            raise UserError(
                f"{self.path}: the sheets {names[0]!r} and {names[1]!r} both hold such a table; "
                "put every row on one sheet, and hide or delete the other"
            )
        if names:
            self._sheet = sheets[names[0]]
            self.headings = self._find_header(self._sheet)

    def _find_header(self, lines: NumberedRows) -> list[str]:
        for _, cells in islice(lines, MAX_TITLE_ROWS + 1):
            headings = [_heading(cell) for cell in cells]
            if set(self._required) <= set(headings):
                return headings
        return []

    def _lines(self) -> NumberedRows:
        if not self._separator:
            yield from self._sheet
            return
        # Unless reading is strict, an unclosed quote swallows the rows after it.
        rows = csv.reader(
            io.StringIO(self._text), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        for line in count(1):
            try:
                yield line, [cell.strip() for cell in next(rows)]
            except StopIteration:
                return
            except csv.Error as error:
                yield line, [Spoilt(f"{error}; check the quotes in this row")]

    def _rows(self) -> Iterator[Row]:
        columns = {name: at for at, name in enumerate(self.headings) if name in self._wanted}
        below_header = False
        for line, cells in self._lines():
            found = {name: cells[at] for name, at in columns.items() if any(cells[at : at + 1])}
            row = Row(self, line, found)
            if all(_heading(found.get(name, "")) == name for name in self._required):
                below_header = True  # joined files and printed pages repeat it
            elif below_header and self._separator and cells and isinstance(cells[0], Spoilt):
                raise row.error("", cells[0])
            elif below_header and self._separator and any(cells[len(self.headings) :]):
                raise row.error(
                    "",
                    "more cells than the header has; "
                    f"put quotes around a value that contains {self._separator!r}",
                )
            elif below_header and found:
                yield row


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def _without_unit(cell: str, unit: str) -> str:
    return cell.casefold().removesuffix(unit.casefold()).strip()
