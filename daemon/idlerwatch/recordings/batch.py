"""Many recordings: finding them, and analysing them on every core."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from idlerwatch.audio.decode import files_in, is_recording
from idlerwatch.core.cores import map_on_cores
from idlerwatch.core.errors import UserError
from idlerwatch.recordings.analysis import Analysis, Analyzer

AnalysisOrError = Analysis | UserError


class Listing(NamedTuple):
    recordings: list[Path]
    others: list[Path]
    """Files in the folders that hold no sound."""
    errors: list[UserError]


def expand(paths: list[Path]) -> Listing:
    """The files named, and the recordings in the folders named."""
    listing = Listing([], [], [])
    for path in paths:
        if not path.is_dir():
            listing.recordings.append(path)
            continue
        before = len(listing.recordings)
        try:
            for file in files_in(path):
                (listing.recordings if is_recording(file) else listing.others).append(file)
            if len(listing.recordings) == before:
                raise UserError(f"{path}: there are no recordings in this folder")
        except UserError as error:
            listing.errors.append(error)
    return listing


def with_error(analyses: Iterator[Analysis]) -> Iterator[AnalysisOrError]:
    """One file's results, and then its error if it has one."""
    try:
        yield from analyses
    except UserError as error:
        yield error


def analyze_many(analyzer: Analyzer, paths: list[Path]) -> Iterator[list[AnalysisOrError]]:
    """Each file's results and its error, in the order given."""
    return map_on_cores(lambda path: list(with_error(analyzer.analyze(path))), paths)
