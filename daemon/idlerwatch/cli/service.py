"""The commands that run a site, and those that help to set it up."""

import json
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from idlerwatch.cli.hub import check_hub, print_hub_status
from idlerwatch.core.errors import UserError
from idlerwatch.service.config_file import describes_a_hub, find_data_dir, read_toml

if TYPE_CHECKING:
    from idlerwatch.service.microphones import Wiring

commands = typer.Typer()

DEFAULT_CONFIG = Path("/etc/idlerwatch/site.toml")
LONGEST_RECORDING_S = 12 * 3600
"""A WAV file ends at 4 GB, which is 13 hours."""
ConfigFile = Annotated[Path, typer.Option("--config", "-c", help="The site's TOML file.")]


@commands.command()
def demo(
    seconds: Annotated[float | None, typer.Option(min=1, help="Stop after this long.")] = None,
) -> None:
    """Watch a simulated roller fail. It needs no microphone or broker."""
    from rich.live import Live

    from idlerwatch.cli.tables import live_table, summary
    from idlerwatch.service.demo import STORY, TOPIC, Demo

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the daemon is stopped too
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Demo() as running:
        print(
            f"{STORY}\n"
            f"Dashboard:  {running.dashboard_url}\n"
            f"MQTT:       mosquitto_sub -h 127.0.0.1 -p {running.broker_port} -t '{TOPIC}'\n"
            "Ctrl-C stops it.\n",
            flush=True,
        )
        latest: dict[str, dict[str, Any]] = {}
        with Live(auto_refresh=False) as live:
            for verdict in running.verdicts(seconds):
                last = latest.get(verdict.idler)
                latest[verdict.idler] = now = verdict.model_dump()
                live.update(live_table(latest[name] for name in sorted(latest)), refresh=True)
                if not sys.stdout.isatty() and (not last or summary(last)[:3] != summary(now)[:3]):
                    when = f"{verdict.time.astimezone():%H:%M:%S}"
                    print(when, *summary(now)[:3], verdict.reason, sep="  ", flush=True)
        print()


@commands.command()
def run(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the daemon. SIGHUP reloads the configuration and the model."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    from idlerwatch.service import daemon

    daemon.run(config)


@commands.command()
def check(
    config: ConfigFile = DEFAULT_CONFIG,
    offline: Annotated[bool, typer.Option("--offline", help="Only validate the files.")] = False,
) -> None:
    """Check the configuration, microphones, broker and PLC."""
    if describes_a_hub(read_toml(config)):
        return check_hub(config, offline)
    from idlerwatch.cli.tables import print_columns
    from idlerwatch.service.check import load_site, try_data_dir, try_microphones
    from idlerwatch.service.link_checks import check_links

    site, _ = load_site(config)
    site.web.check()
    print(f"{config} is valid: {len(site.idlers())} idler(s) on {len(site.conveyor)} conveyor(s)")
    if offline:
        return
    logging.disable(logging.WARNING)  # the results say it
    results = [*try_microphones(site), try_data_dir(site.data_dir), *check_links(site)]
    rows = ((subject, "ok" if good else "FAILED", detail) for subject, good, detail in results)
    print_columns(("Part", "Result", "Detail"), rows)
    if failed := [f"{subject}: {detail}" for subject, good, detail in results if not good]:
        raise UserError(failed[0] + (f" (and {len(failed) - 1} more)" if failed[1:] else ""))


@commands.command()
def status(
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show the running daemon's idlers and broker links."""
    from idlerwatch.service.status import ask

    report = ask(find_data_dir(config))
    if as_json:
        print(json.dumps(report))
    elif report.get("hub"):
        print_hub_status(report)
    else:
        from idlerwatch.cli.tables import print_status

        print_status(report)


@commands.command()
def devices() -> None:
    """List the sound inputs, by the names to configure."""
    from idlerwatch.audio.device import list_devices
    from idlerwatch.cli.tables import print_columns

    if found := list_devices():
        print_columns(("Device", "Channels", "Rate (Hz)", "USB port", "Product"), found)
    else:
        print("No sound inputs were found. Is one plugged in, and are you in the `audio` group?")


@commands.command()
def record(
    out_dir: Annotated[Path, typer.Argument(help="The data set. Files go to OUT_DIR/LABEL/.")],
    label: Annotated[str, typer.Option(help="What is being heard, such as outer_race.")],
    seconds: Annotated[
        int, typer.Option(min=1, max=LONGEST_RECORDING_S, help="How long to record.")
    ] = 60,
    config: Annotated[Path | None, typer.Option(help="Record this site's idlers.")] = None,
    idler: Annotated[
        list[str] | None, typer.Option(help="With --config: only this idler. Repeatable.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="A name from `idlerwatch devices`.")] = None,
    url: Annotated[str | None, typer.Option(help="A network stream.")] = None,
    channel: Annotated[int, typer.Option(min=1, help="Of --device or --url.")] = 1,
) -> None:
    """Make labelled recordings, laid out for `train`."""
    from rich.console import Console
    from rich.progress import Progress

    from idlerwatch.service import record as recorder

    if not label.isprintable() or "/" in label or label.strip()[:1] in ("", "."):
        raise UserError("--label becomes a folder: give a plain name, such as healthy")
    if sum(map(bool, (config, device, url))) != 1 or (idler and not config):
        raise UserError("give one of --config (with any --idler), --device and --url")
    sources = _of_site(config, idler or []) if config else _one_source(device, url, channel)
    logging.disable(logging.WARNING)  # the takes say it
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Recording", total=seconds * sum(map(len, sources.values())))
        takes = recorder.record(sources, out_dir / label, seconds, lambda: progress.advance(task))
    for take in takes:
        if take.seconds:
            print(f"{take.path}: {take.seconds} s")
    if problems := dict.fromkeys(take.problem for take in takes if take.problem):
        raise UserError("; ".join(problems))


def _of_site(config: Path, names: list[str]) -> "Wiring":
    from idlerwatch.service.config import load_config

    site = load_config(config)
    chosen = set() if names else set(site.idlers())
    for name in names:
        found = [key for key in site.idlers() if name in (key[1], "/".join(key))]
        if len(found) != 1:
            problem = "is ambiguous" if found else f"is not in {config}"
            raise UserError(f"--idler {name} {problem}; write it as CONVEYOR/IDLER")
        chosen.update(found)
    return site.sources(chosen)


def _one_source(device: str | None, url: str | None, channel: int) -> "Wiring":
    from pydantic import ValidationError

    from idlerwatch.core.settings import first_problem
    from idlerwatch.service.config import IdlerSettings

    try:
        idler = IdlerSettings(name=f"channel{channel}", device=device, url=url, channel=channel)
    except ValidationError as error:
        where, problem = first_problem(error)
        raise UserError(f"--{where[0]}: {problem}") from None
    return {idler.source: {("device" if device else "stream", idler.name): channel}}


@commands.command()
def schema() -> None:
    """Print the JSON Schema of the configuration."""
    from idlerwatch.service.config import config_schema

    print(json.dumps(config_schema(), indent=2))
