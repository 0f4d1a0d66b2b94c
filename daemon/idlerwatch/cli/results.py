"""What `analyze` prints and writes while it works."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import Progress

from idlerwatch.audio.decode import duration_s
from idlerwatch.cli.components import write_component
from idlerwatch.cli.tables import print_columns, print_wrapped
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Verdict
from idlerwatch.recordings.analysis import Analysis, Analyzer
from idlerwatch.recordings.batch import AnalysisOrError, analyze_many, expand, with_error
from idlerwatch.recordings.times import span_words
from idlerwatch.recordings.walk import Walk
from idlerwatch.simulation.dataset import MANIFEST

NAMED_FILES = 10
"""Files that are passed over are listed by name up to this many."""


class _TableRow(NamedTuple):
    file: Path
    channel: int
    when: str
    verdict: Verdict


class ResultPrinter:
    """Runs an analysis with a progress bar, prints each result and passes it on."""

    def __init__(self, *, as_json: bool, windows: bool, components: Path | None) -> None:
        self.failures: list[str] = []
        self._as_json, self._windows, self._components = as_json, windows, components
        self._rows: list[_TableRow] = []
        self._walking = False
        # Lines that stream to the terminal show progress themselves, and a bar would tear them.
        streaming = (as_json or windows) and sys.stdout.isatty()
        self._progress = Progress(
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=streaming or not sys.stderr.isatty(),
        )

    def analyze_files(self, analyzer: Analyzer, paths: list[Path]) -> Iterator[Analysis]:
        files, others, errors = expand(paths)
        others = [path for path in others if path.name != MANIFEST]
        if others:
            names = ", ".join(str(path) for path in others[:NAMED_FILES])
            more = f" and {len(others) - NAMED_FILES} more" if len(others) > NAMED_FILES else ""
            print(f"Skipped, because there is no sound in them: {names}{more}", file=sys.stderr)
        for error in errors:
            self._fail(error)
        batches: Iterable[Iterable[AnalysisOrError]]
        if len(files) > 1 and not self._windows:
            batches = analyze_many(analyzer, files)
        else:
            batches = (with_error(self._second_by_second(analyzer, file)) for file in files)
        task = self._progress.add_task("Recordings", total=len(files), visible=len(files) > 1)
        with self._progress:
            for outcomes in batches:
                yield from self._report(outcomes)
                self._progress.advance(task)

    def analyze_walk(self, walk: Walk, file: Path) -> Iterator[Analysis]:
        self._walking = True
        task = self._progress.add_task("Listening", total=duration_s(file))
        analyses = walk.analyze(file, lambda second: self._progress.update(task, completed=second))
        with self._progress:
            yield from self._report(with_error(analyses))

    def _second_by_second(self, analyzer: Analyzer, file: Path) -> Iterator[Analysis]:
        task = self._progress.add_task("Listening", total=duration_s(file))

        def each_second(channel: int, verdict: Verdict) -> None:
            second = int(verdict.time.timestamp())
            self._progress.update(task, completed=second)
            if self._windows and self._as_json:
                _print_json(_json_line(file, channel, verdict))
            elif self._windows:
                columns = f"{second:>5} s  {verdict.condition:<8}{verdict.fault or '-':<17}"
                print(f"{file}  ch {channel} {columns}{verdict.reason}")

        try:
            yield from analyzer.analyze(file, each_second)
        finally:
            self._progress.remove_task(task)

    def _fail(self, error: UserError) -> None:
        self.failures.append(str(error))
        print(f"idlerwatch: {error}", file=sys.stderr)

    def _report(self, outcomes: Iterable[AnalysisOrError]) -> Iterator[Analysis]:
        """One file's outcomes."""
        lines: dict[int, dict[str, Any]] = {}
        for outcome in outcomes:
            if isinstance(outcome, UserError):
                self._fail(outcome)
                continue
            if self._components:
                write_component(outcome, self._components)
            if not self._windows:
                self._show(outcome, lines)
            yield outcome
        for line in lines.values():
            _print_json(line)

    def _show(self, analysis: Analysis, lines: dict[int, dict[str, Any]]) -> None:
        """Add a row to the table or, in JSON, a finding to its channel's entry in `lines`.

        A walk's findings are printed at once, each as a line of its own.
        """
        file, channel, verdict = analysis.file, analysis.channel, analysis.verdict
        if not self._as_json:
            when = span_words(analysis.start_s, analysis.end_s)
            self._rows.append(_TableRow(file, channel, when, verdict))
            return
        span: dict[str, Any] = {"start_s": analysis.start_s, "end_s": analysis.end_s}
        line = _json_line(file, channel, verdict) | span
        line["findings"] = [each | span for each in line["findings"][:1]]
        if not self._walking and channel in lines:
            lines[channel]["findings"] += line["findings"]
        elif not self._walking:
            lines[channel] = line
        elif verdict.condition == "ok":
            print(f"{file}: {verdict.reason}", file=sys.stderr)
        else:
            _print_json(line)

    def print_table(self) -> None:
        """Worst first, or in the order walked."""
        if not self._rows:
            return
        if not self._walking:
            self._rows.sort(key=lambda row: -row.verdict.severity)
        where = ["Place"] if self._walking else ["File", "Ch"]
        headings = [*where, "Condition", "Fault", "Severity", "Time", "Reason"]
        rows = [self._cells(row) for row in self._rows]
        if sys.stdout.isatty():
            print_wrapped(headings, rows, wrapped=("File", "Reason"))
        else:
            print_columns(headings, rows)

    def _cells(self, row: _TableRow) -> list[str]:
        verdict = row.verdict
        if self._walking:
            where = ["-" if verdict.position_m is None else f"{verdict.position_m:.1f} m"]
        else:
            where = [str(row.file), str(row.channel)]
        result = [verdict.condition, verdict.fault or "-", str(verdict.severity)]
        return [*where, *result, row.when or "-", verdict.reason]


def _json_line(file: Path, channel: int, verdict: Verdict) -> dict[str, Any]:
    where = {"file": str(file), "channel": channel, "second": int(verdict.time.timestamp())}
    return where | verdict.model_dump(mode="json")


def _print_json(line: dict[str, Any]) -> None:
    print(json.dumps(line), flush=True)
