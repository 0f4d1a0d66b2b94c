"""Reading a CSV manifest, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import MIN_TURN_HZ

COLUMNS = ("path", "label", "group", "rpm")
MAX_MANIFEST_BYTES = 100_000_000
MAX_RPM = 30_000
MAX_TITLE_LINES = 20


@dataclass(frozen=True)
class Recording:
    path: Path
    label: str
    group: str = ""
    """Never split between training and validation. If empty, the recording stands alone."""
    turn_hz: float | None = None


def read_manifest(path: Path) -> list[Recording]:
    recordings = []
    for line, row in _rows(path):
        for column in ("path", "label"):
            if not row.get(column):
                raise UserError(f"{path}, line {line}: the {column} is missing")
        rpm = _rpm(row["rpm"], f"{path}, line {line}") if row.get("rpm") else None
        recordings.append(
            Recording(
                path.parent / row["path"].replace("\\", "/"),
                row["label"],
                row.get("group", "").casefold(),
                rpm and rpm / 60,
            )
        )
    if not recordings:
        raise UserError(f"{path}: lists no recordings")
    return recordings


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header, by column. The header also tells which separator is in use."""
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise UserError(f"{path}: too large for a manifest; give a CSV file or a folder")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"{path}: not UTF-8 text; save the manifest as 'CSV UTF-8'") from error
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        header: list[str] = []
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                names = [cell.casefold() for cell in cells]
                if {"path", "label"} <= set(names):
                    if twice := [name for name in COLUMNS if names.count(name) > 1]:
                        raise UserError(f"{path}: there are two columns named {twice[0]}")
                    header = names
                elif not header and reader.line_num > MAX_TITLE_LINES:
                    break
                elif header and any(cells[len(header) :]):
                    raise UserError(
                        f"{path}, line {reader.line_num}: more cells than the header has; "
                        f"put quotes around a value that contains {separator!r}"
                    )
                elif header and any(cells):
                    yield reader.line_num, dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from error
        if header:
            return
    raise UserError(f"{path}: no header row with the columns path and label")


def _rpm(cell: str, where: str) -> float:
    """A speed with either decimal mark. No roller turns at 1.797 rpm, so that means 1797."""
    digits = re.sub(r"[\s']", "", cell.casefold().removesuffix("rpm"))
    digits = re.sub(r"^([12]?\d)[.,](\d{3})(?![\de])", r"\1\2", digits)
    try:
        rpm = float(digits.replace(",", "."))
    except ValueError:
        rpm = 0
    if not 60 * MIN_TURN_HZ <= rpm <= MAX_RPM:
        raise UserError(
            f"{where}: rpm is {cell!r}; give a number from {60 * MIN_TURN_HZ:.0f} to {MAX_RPM}, "
            "or leave it empty"
        )
    return rpm
