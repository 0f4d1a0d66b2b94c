"""The configuration file as plain data. It imports nothing heavy, so `status` answers quickly."""

import os
import tomllib
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError

VERSION = 1
MAX_BYTES = 4_000_000
DEFAULT_DATA_DIR = Path("/var/lib/idlerwatch")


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
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise UserError(f"{path}: written for a newer idlerwatch (version {version}); upgrade")
    return data


def anchor(path: Path | str, folder: Path) -> Path:
    """A path from the file, which is in `folder`."""
    return folder / os.path.expanduser(path)


def find_data_dir(path: Path) -> Path:
    """Even if the rest of the file is wrong, as it is after a refused reload."""
    return anchor(str(read_toml(path).get("data_dir", DEFAULT_DATA_DIR)), path.absolute().parent)
