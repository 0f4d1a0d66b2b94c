"""A mistake in the site's file, in words. None quotes a value, which may be a password."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError


def explain(error: ValidationError, data: Any, top: type[BaseModel]) -> str:
    """One problem with `data`. A mistyped key comes first, since it also causes a missing one."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    places: list[str] = []
    table = model = top
    for step in problem["loc"]:
        if isinstance(step, int):
            data = data[step]
            name = data.get("name") if isinstance(data, dict) else None
            named = isinstance(name, str) and name.strip() and name.isprintable()
            places[-1] += f" {name}" if named else f" number {step + 1}"
        elif isinstance(data, dict) and step != "[key]":
            places.append(step if step.isprintable() else repr(step))
            data, table = data.get(step), model
            model = dict(_tables(model)).get(step, model)
    if problem["type"] == "extra_forbidden":
        message = f"unknown key {places.pop()}; {_suggestion(str(problem['loc'][-1]), table, top)}"
    elif problem["type"] == "missing":
        message = f"{places.pop()} is missing"
    elif problem["type"] == "list_type" and isinstance(data, dict):
        message = "write this heading in double brackets, as in [[conveyor]] and [[conveyor.idler]]"
    elif problem["type"] == "tuple_type":
        message = "should be a list, in square brackets"
    else:
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return ": ".join([*places, message])


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or key for key, field in model.model_fields.items()]


def _tables(model: type[BaseModel]) -> Iterator[tuple[str, type[BaseModel]]]:
    """Each key that holds a table or a list of tables, with that table's model."""
    for key, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:
            kinds.extend(get_args(kind))
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield key, kind


def _suggestion(key: str, table: type[BaseModel], top: type[BaseModel]) -> str:
    known = _keys(table)
    if close := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.65):
        return f"did you mean {close[0]}?"
    if key in _keys(top):
        return "it belongs at the top of the file, before any [heading]"
    if longer := [each for each in known if key.lower() in each or each in key.lower()]:
        return f"did you mean {longer[0]}?"
    return f"the keys here are {', '.join(known)}"
