"""`backup` and `restore`."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idlerwatch.cli.service import DEFAULT_CONFIG, ConfigFile
from idlerwatch.core.errors import UserError
from idlerwatch.service.config_file import find_data_dir, read_toml

if TYPE_CHECKING:
    from idlerwatch.storage.backup import Contents

commands = typer.Typer()


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.")],
    config: ConfigFile = DEFAULT_CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Save the data folder as one ZIP file.

    It holds alarms, baselines, history, clips and unsent events. The daemon may keep running.
    """
    from idlerwatch.storage.backup import back_up

    if file.is_dir() or not file.absolute().parent.is_dir():
        raise UserError(f"{file}: give the name of a file, in a folder that exists")
    if file.exists() and not force:
        raise UserError(f"{file} exists; give another name, or add --force to replace it")
    settings = read_toml(config)
    origin = f"{settings.get('site')}/{settings.get('node', socket.gethostname())}"
    with _advising_sudo():
        contents = back_up(find_data_dir(config), file, origin)
    if os.geteuid() == 0 and "SUDO_UID" in os.environ:  # whoever asked must be able to copy it
        with suppress(OSError):  # a USB stick's file system has no owners
            os.chown(file, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))
    print(f"{file}: {_summary(contents)}")
    for name in contents.damaged:
        print(f"idlerwatch: {name} cannot be opened, and was copied as it is", file=sys.stderr)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `idlerwatch backup`.")],
    config: ConfigFile = DEFAULT_CONFIG,
    force: Annotated[
        bool, typer.Option("--force", help="Set aside what the data folder already holds.")
    ] = False,
) -> None:
    """Put a backup into the data folder. Stop the daemon first."""
    from idlerwatch.storage.backup import restore as restore_backup

    data_dir = find_data_dir(config)
    with _advising_sudo():
        contents, kept = restore_backup(file, data_dir, force)
    print(f"Restored to {data_dir}: {_summary(contents)}")
    if kept:
        print(f"What it held before is in {kept}. Delete that folder once you are satisfied.")


def _summary(contents: "Contents") -> str:
    size_mb = sum(contents.files.values()) / 1e6
    made = f"{contents.made.astimezone():%Y-%m-%d %H:%M}"
    return f"{len(contents.files)} files, {size_mb:,.1f} MB, from {contents.origin} as of {made}"


@contextmanager
def _advising_sudo() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise UserError(f"{error.filename}: permission denied; run this with sudo") from None
