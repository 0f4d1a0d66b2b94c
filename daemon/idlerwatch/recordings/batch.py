"""Many recordings: finding them, and analysing them on every core."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from idlerwatch.audio.decode import recordings_in
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Verdict
from idlerwatch.recordings.analysis import Analysis, Analyzer

Outcome = Analysis | UserError

_inherited: list[Analyzer] = []
"""Workers get the analyzer by forking, since a loaded model cannot be pickled."""


def expand(paths: list[Path]) -> tuple[list[Path], list[UserError]]:
    """The files named and the recordings in the folders named, and the folders that hold none."""
    found = [recordings_in(path) if path.is_dir() else [path] for path in paths]
    empty = [path for path, files in zip(paths, found, strict=True) if not files]
    errors = [UserError(f"{path}: there are no recordings in this folder") for path in empty]
    return [file for files in found for file in files], errors


def analyze_one(
    analyzer: Analyzer, path: Path, each_second: Callable[[int, Verdict], None] | None = None
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        for analysis in analyzer.analyze(path, each_second):
            outcomes.append(analysis)
    except UserError as error:
        outcomes.append(error)
    return outcomes


def analyze_many(analyzer: Analyzer, paths: list[Path]) -> Iterator[list[Outcome]]:
    """Each file's outcomes, in the order given."""
    _inherited[:] = [analyzer]
    workers = min(len(paths), len(os.sched_getaffinity(0)))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    try:
        yield from pool.map(_in_worker, paths)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_worker(path: Path) -> list[Outcome]:
    return analyze_one(_inherited[0], path)
