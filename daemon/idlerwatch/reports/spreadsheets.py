"""Rows as CSV and as .xlsx, with users' text kept as text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from idlerwatch.core.messages import format_time

BOM = "\ufeff"
"""Without it, Excel misreads names that are not ASCII."""
COLUMN_WIDTHS = 8, 60
"""The least and the most, in characters."""
DATE_WIDTH = 16

Rows = Iterable[Sequence[Any]]


def csv_text(rows: Rows) -> str:
    """Rows in which a spreadsheet will take no cell for a formula."""
    out = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons finds no new cell inside a text.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_csv_cell, row) for row in rows)
    return out.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return format_time(value)
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def workbook(sheets: Mapping[str, Rows]) -> bytes:
    """An .xlsx file. Each sheet's first row is its header. Times are shown in their own zone."""
    # Imported here, since most daemons never need it and it costs them memory.
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    def cell(sheet: Any, value: Any) -> Any:
        if isinstance(value, datetime):
            formatted = WriteOnlyCell(sheet, value.replace(tzinfo=None, microsecond=0))
            formatted.number_format = "yyyy-mm-dd hh:mm"
            return formatted
        if value == "":
            return None
        if isinstance(value, str):
            formatted = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
            formatted.data_type = "s"
            formatted.number_format = "@"  # never a formula, even once edited
            return formatted
        return value

    book = Workbook(write_only=True)
    for title, content in sheets.items():
        sheet, rows = book.create_sheet(title), list(content)
        for number, column in enumerate(zip(*rows, strict=True), 1):
            sheet.column_dimensions[get_column_letter(number)].width = _width(column)
        sheet.freeze_panes = "A2"
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(rows[0]))}{len(rows)}"
        header = [cell(sheet, name) for name in rows[0]]
        for name in header:
            name.font = Font(bold=True)
        sheet.append(header)
        for row in rows[1:]:
            sheet.append([cell(sheet, value) for value in row])
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def _width(column: Sequence[Any]) -> int:
    longest = max(DATE_WIDTH if isinstance(v, datetime) else len(str(v)) for v in column)
    least, most = COLUMN_WIDTHS
    return min(max(longest + 4, least), most)  # with room for the filter's button
