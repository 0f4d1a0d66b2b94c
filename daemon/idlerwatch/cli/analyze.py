"""The `analyze` and `replay` commands."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from idlerwatch.cli import geometry as options
from idlerwatch.cli.service import DEFAULT_CONFIG, ConfigFile
from idlerwatch.core.errors import UserError

commands = typer.Typer()


@commands.command()
def analyze(
    files: Annotated[list[Path], typer.Argument(help="Recordings, or folders of them.")],
    bearing: options.BearingName = None,
    belt_speed: options.BeltSpeed = None,
    roller_diameter: options.RollerDiameter = None,
    roller: options.Rollers = None,
    rpm: options.Rpm = None,
    orders: options.Orders = None,
    frequency: options.Frequency = None,
    walk: Annotated[
        str | None,
        typer.Option(metavar="FROM_M:TO_M", help="The recording is one walk along the belt."),
    ] = None,
    channel: Annotated[
        int | None, typer.Option(min=1, help="Judge only this channel, counted from 1.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A model from `train`, in place of the starter model.")
    ] = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(help="A healthy recording to compare with. Repeatable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line per result.")] = False,
    windows: Annotated[bool, typer.Option("--windows", help="Every second's verdict.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write a survey page (HTML).")] = None,
    separate: Annotated[
        Path | None, typer.Option(help="Write each fault's knocking on its own to this folder.")
    ] = None,
) -> None:
    """Diagnose recordings, or a walk along the belt."""
    geometry = options.parse_geometry(
        bearing, belt_speed, roller_diameter, rpm, orders, frequency, roller
    )
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"--report: {report} must end in .html, so that it cannot overwrite a recording"
        )
    if report and not report.parent.is_dir():
        raise UserError(f"--report: there is no folder {report.parent}")
    walk_m = _parse_walk(walk) if walk is not None else None
    if walk_m and (len(files) > 1 or files[0].is_dir()):
        raise UserError("--walk: give one recording, made along the whole way")
    if walk_m and (windows or baseline or frequency):
        raise UserError("--walk: it cannot be used with --windows, --baseline or --frequency")

    from idlerwatch.cli.results import ResultPrinter
    from idlerwatch.recordings.analysis import Analyzer
    from idlerwatch.recordings.batch import expand
    from idlerwatch.recordings.walk import Walk
    from idlerwatch.service import heap

    heap.tune()
    baselines, _, errors = expand(baseline or [])
    if errors:
        raise errors[0]
    printer = ResultPrinter(as_json=as_json, windows=windows, components=separate)
    if walk_m:
        analyses = printer.analyze_walk(Walk(*walk_m, geometry, model, channel or 1), files[0])
    else:
        analyses = printer.analyze_files(Analyzer(geometry, model, baselines, channel), files)
    if report:
        from idlerwatch.reports.survey import Setup, write_survey

        write_survey(analyses, report, printer.failures, Setup(geometry, model, baselines, walk_m))
    else:
        for _ in analyses:  # the work is done, and printed, as they are taken
            pass
    printer.print_table()
    if printer.failures:
        raise typer.Exit(1)


def _parse_walk(text: str) -> tuple[float, float]:
    # 1,200 could be either of two lengths, so a comma may not have three digits after it.
    number = r"\s*(-?\d{1,6}(?:\.\d+|,\d\d?)?)\s*m?\s*"
    if match := re.fullmatch(f"{number}:{number}", text):
        from_m, to_m = (float(each.replace(",", ".")) for each in match.groups())
        if from_m != to_m:
            return from_m, to_m
    raise UserError("--walk: give the metres at which it began and ended, such as 0:1200")


@commands.command()
def replay(
    config: ConfigFile = DEFAULT_CONFIG,
    speed_log: Annotated[
        Path | None,
        typer.Option(help="In place of the PLC: a .csv or .xlsx of second, conveyor, speed."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="One JSON line per event or verdict.")
    ] = False,
    windows: Annotated[bool, typer.Option("--windows", help="Every second's verdicts.")] = False,
) -> None:
    """Run a site on its recordings, and print the events."""
    from idlerwatch.cli.replay import json_line, load_replay, text_line
    from idlerwatch.service import heap

    heap.tune()
    playing = load_replay(config, speed_log)
    sys.stdout.writelines(playing.text(json_line if as_json else text_line, windows=windows))
    for problem in playing.problems:
        print(f"idlerwatch: {problem}", file=sys.stderr)
    if playing.problems:
        raise typer.Exit(1)
