"""`hub`, and what `check` and `status` do when they are given the hub's file."""

import signal
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from idlerwatch.core.errors import UserError

commands = typer.Typer()

DEFAULT_HUB_CONFIG = Path("/etc/idlerwatch/hub.toml")
HubFile = Annotated[Path, typer.Option("--config", "-c", help="A site file without conveyors.")]


@commands.command()
def hub(config: HubFile = DEFAULT_HUB_CONFIG) -> None:
    """Serve one dashboard for all the PCs of a site.

    It keeps their history and work list too. SIGHUP reloads.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    from idlerwatch.service.hub import run

    run(config)


def check_hub(path: Path, offline: bool) -> None:
    from idlerwatch.outputs.connection import LinkError
    from idlerwatch.outputs.link import visit
    from idlerwatch.service.hub import load_hub

    config = load_hub(path)
    print(f"{path} is valid for the hub of {config.site}, since it has no conveyors")
    for address in [] if offline else config.mqtt.addresses:
        try:
            with visit(config.mqtt, address):
                print(f"{address} accepts the hub's login")
        except LinkError as error:
            raise UserError(f"{address}: {error}") from None


def print_hub_status(report: dict[str, Any]) -> None:
    """A line for each PC, since a site's idlers would fill many screens."""
    from idlerwatch.cli.tables import print_columns

    print(f"hub of {report['site']}: up {timedelta(seconds=report['uptime_s'])}")
    if report["dashboard"]:
        print(f"dashboard: {report['dashboard']}")
    for link in report["brokers"]:
        print(f"mqtt: {link['broker']}, {'connected' if link['connected'] else 'NOT CONNECTED'}")
    if not report["healthy"]:
        print("PROBLEM: the hub has stalled, and the conditions below are old")
    for problem in report["problems"]:
        print(f"PROBLEM: {problem}")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for idler in report["idlers"]:
        counts[str(idler["node"])][idler["held"] or idler["condition"]] += 1
    conditions = ("alarm", "watch", "ok", "stopped", "unknown")
    rows = ((node, *(counts[node][each] for each in conditions)) for node in sorted(counts))
    print()
    print_columns(("PC", *(each.capitalize() for each in conditions)), rows)
