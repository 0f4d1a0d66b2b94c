"""The configuration file as plain data. It imports nothing heavy, so `status` answers quickly."""

import os
import tomllib
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError

VERSION = 1
MAX_BYTES = 4_000_000
"""Room for some 30,000 idlers."""
DEFAULT_DATA_DIR = Path("/var/lib/idlerwatch")
DEFAULT_HUB_DATA_DIR = Path("/var/lib/idlerwatch-hub")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path}: over {MAX_BYTES // 10**6} MB; is it a configuration file?")
        data = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeError:
        raise UserError(f"{path}: not UTF-8 text; save it again as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = 'text needs straight "quotes", and numbers a decimal point'
        if "\N{NO-BREAK SPACE}".encode() in content:
            advice = "the file has no-break spaces, as pasted text often does; retype them"
        raise UserError(f"{path}: not valid TOML: {error}; {advice}") from None
    except ValueError:  # Python converts no more than 4,300 digits
        raise UserError(f"{path}: holds a number with thousands of digits; correct it") from None
    if place := _place_of_huge_integer(data):
        raise UserError(f"{path}: {place!r} is far too large a number; correct it")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise UserError(f"{path}: written for a newer idlerwatch (version {version}); upgrade")
    return data


def _place_of_huge_integer(data: dict[str, Any]) -> str | None:
    """TOML's integers have 64 bits. tomllib reads longer ones, which cannot even be printed."""
    pending = list(data.items())
    for key, value in pending:
        if isinstance(value, dict):
            pending.extend(value.items())
        elif isinstance(value, list):
            pending.extend((key, item) for item in value)
        elif isinstance(value, int) and value.bit_length() > 64:
            return key
    return None


def describes_a_hub(data: dict[str, Any]) -> bool:
    """A hub's file has a broker and no conveyors."""
    return "mqtt" in data and "conveyor" not in data and "register" not in data


def anchor(path: Path | str, folder: Path) -> Path:
    """A path from the file, which is in `folder`."""
    return folder / os.path.expanduser(path)


def find_data_dir(path: Path) -> Path:
    """Even if the rest of the file is wrong, as it is after a refused reload."""
    data = read_toml(path)
    default = DEFAULT_HUB_DATA_DIR if describes_a_hub(data) else DEFAULT_DATA_DIR
    return anchor(str(data.get("data_dir", default)), path.absolute().parent)
