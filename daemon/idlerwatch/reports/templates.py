"""The Jinja settings that every page is made with."""

from functools import cache
from pathlib import Path

import jinja2


@cache
def templates_in(folder: Path) -> jinja2.Environment:
    """The folder's templates. Values are escaped, and an undefined name is an error."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder), autoescape=True, undefined=jinja2.StrictUndefined
    )
