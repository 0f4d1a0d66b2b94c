"""The base of everything a user configures, and the names that they give."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

MAX_NAME_LENGTH = 64
"""Long enough for any plant tag, and short enough to be part of a file name."""


class Strict(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def check_name(name: str) -> str:
    """Refuse a name that cannot be one level of a topic."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or name != name.strip():
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} characters and no space at either end")
    if re.search(r"[/+#]", name) or not name.isprintable():
        raise ValueError(
            f"{name!r} would break an MQTT topic; leave out / + # and control characters"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]


def first_problem(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    """Where the first validation problem is, and what it is. The value is left out."""
    problem = error.errors()[0]
    return problem["loc"], problem["msg"].removeprefix("Value error, ")
