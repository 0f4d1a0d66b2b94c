"""Telling the user what is going on. Under torchrun, only the first process prints."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

T = TypeVar("T")


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


def tell_user(message: str) -> None:
    if is_leader():
        print(message, file=sys.stderr, flush=True)


def track(items: Iterable[T], doing: str, total: float) -> Iterable[T]:
    """`items`, with a progress bar on a terminal."""
    if not (is_leader() and sys.stderr.isatty()):
        return items
    return rich.progress.track(items, doing, total, console=Console(stderr=True), transient=True)
