"""The tables that commands print."""

from collections.abc import Container, Iterable, Sequence
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

STYLES = {
    "ok": "green",
    "watch": "yellow",
    "alarm": "bold red",
    "unknown": "magenta",
    "FAILED": "bold red",
}


def print_columns(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line per row, never cut or wrapped, so that it can be searched."""
    cells = [headings, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1] = 0
    text = Text()
    for row in cells:
        for cell, width in zip(row, widths, strict=True):
            style = "bold" if row is headings else STYLES.get(cell)
            text.append(cell.ljust(width + 2) if width else cell, style)
        text.append("\n")
    Console().print(text, soft_wrap=True, end="")


def print_wrapped(
    headings: Sequence[str], rows: Iterable[Sequence[str]], wrapped: Container[str]
) -> None:
    """For a terminal: the `wrapped` columns are folded, so that the table fits its width."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading not in wrapped)
    for row in rows:
        table.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in row))
    Console().print(table)


def live_table(verdicts: Iterable[dict[str, Any]]) -> Table:
    table = Table("Idler", "Condition", "Fault", "Severity", "Reason", box=None)
    for verdict in verdicts:
        table.add_row(
            *(Text(cell, STYLES.get(cell, "")) for cell in summary(verdict)),
            Text(verdict["reason"]),
        )
    return table


def summary(verdict: dict[str, Any]) -> list[str]:
    """Name, condition, fault and severity."""
    held = f" ({verdict['held']} held)" if verdict["held"] else ""
    name = f"{verdict['conveyor']}/{verdict['idler']}"
    return [name, verdict["condition"] + held, verdict["fault"] or "-", str(verdict["severity"])]


def print_status(report: dict[str, Any]) -> None:
    uptime = timedelta(seconds=report["uptime_s"])
    print(f"{report['site']}/{report['node']}: up {uptime}, model {report['model']}")
    for conveyor, model in report["conveyor_models"].items():
        print(f"{conveyor}: model {model}")
    if report["dashboard"]:
        print(f"dashboard: {report['dashboard']}")
    for name, link in report["links"].items():
        state = "connected" if link["connected"] else "NOT CONNECTED"
        print(f"{name}: {link['broker']}, {state}, {link['queued']} waiting")
    if not report["links"]:
        print("mqtt: no broker is configured")
    for problem in report["problems"]:
        print(f"PROBLEM: {problem}")
    print()
    print_columns(
        ("Idler", "Condition", "Fault", "Severity", "Sensor", "Dropped", "Microphone", "Reason"),
        (
            (*summary(each), each["sensor"], each["dropped"], each["microphone"], each["reason"])
            for each in report["idlers"]
        ),
    )
