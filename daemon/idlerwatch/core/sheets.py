"""The cells of an .xlsx workbook, as the person who saved it sees them."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from idlerwatch.core.cells import Number, Spoilt
from idlerwatch.core.errors import UserError

MAX_UNPACKED_BYTES = 100_000_000
"""A small workbook can unpack to gigabytes."""
MAX_COLUMNS = 1_000
"""Cells further to the right are strays, which would make every row that wide."""
MAX_ROWS = 1_048_576
"""As many as a spreadsheet program allows."""
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ZERO_PADDED = re.compile(r'(?:"([^"]*)")?(0+)')

Cells = dict[int, list[str]]
"""The rows that hold anything, by their number."""


def read_sheets(path: Path) -> dict[str, Cells]:
    """Every visible sheet, by name. A formula gives the result that was saved with it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(
                    f"{path}: unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB; "
                    "save the one sheet that is needed as CSV"
                )
        # openpyxl warns of each feature that it would drop if it saved the file.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _cells(sheet) for sheet in visible}
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise UserError(
            f"{path}: damaged, or locked with a password; save it again as a plain .xlsx workbook"
        ) from error


def _cells(sheet: Any) -> Cells:
    sheet.reset_dimensions()  # some programs state a wrong size
    rows: Cells = {}
    for number, row in zip(range(1, MAX_ROWS + 1), sheet.iter_rows(), strict=False):
        if filled := [at for at, cell in enumerate(row[:MAX_COLUMNS]) if cell.value is not None]:
            rows[number] = [_shown(cell) for cell in row[: filled[-1] + 1]]
    last_row = max(rows, default=0)
    for column, top, bottom in _merged(sheet):
        if column >= len(rows.get(top, [])):
            continue
        for number in range(top + 1, min(bottom, last_row) + 1):
            if cells := rows.get(number):
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = rows[top][column]
    return rows


def _merged(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """The column index, first row and last row of each merged cell, which counts in every row."""
    with sheet._get_source() as source:  # a sheet that is streamed does not list them
        for cell_range in _MERGED.findall(source.read()):
            left, top, _, bottom = range_boundaries(cell_range.decode())
            if left <= MAX_COLUMNS:
                yield left - 1, top, bottom


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Spoilt(f"holds the error {value}; correct its formula")
    if isinstance(value, str | bool):
        return str(value).strip()
    if not isinstance(value, int | float):
        return Spoilt("holds a date or a time; format the column as text and type it again")
    padded = _ZERO_PADDED.fullmatch(cell.number_format or "")
    if padded and value == int(value):
        prefix, zeros = padded.groups("")
        return Number(f"{prefix}{int(value):0{len(zeros)}}", value)
    return Number(f"{value:.15g}", value)
