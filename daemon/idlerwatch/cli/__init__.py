"""The `idlerwatch` command. Each command imports what it needs when it runs, so help is quick."""

import io
import os
import sys

import typer

from idlerwatch.cli import analyze, backup, hub, service, training
from idlerwatch.core.errors import UserError

app = typer.Typer(
    help="Listens to belt-conveyor idlers and tells SCADA which roller is failing, and how.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (service, hub, backup, analyze, training):
    app.add_typer(module.commands)


def main() -> None:
    # The matrices here are small: BLAS threads would only spin and use memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    try:
        app(prog_name="idlerwatch")
    except (UserError, OSError) as error:
        sys.exit(f"idlerwatch: {error}")
