"""The daemon's claim on its data folder, and the socket there that `idlerwatch status` reads."""

import fcntl
import json
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 1
PATIENCE_S = 5


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[int, str]]:
    """The folder's descriptor, and its socket by a path that is never too long to bind."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor, f"/proc/self/fd/{descriptor}/status.socket"
    finally:
        os.close(descriptor)


@contextmanager
def claim(data_dir: Path, report: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Keep other daemons out, and answer with `report`. Neither needs free space on the disk."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"data_dir {data_dir} cannot be made ({error.strerror})") from error
    if not os.access(data_dir, os.R_OK | os.W_OK | os.X_OK):
        raise UserError(f"data_dir {data_dir} is not this user's to write in")
    with _opened(data_dir) as (folder, address), socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel frees it at a kill
        except BlockingIOError:
            raise UserError(
                f"another idlerwatch is already running on {data_dir}; stop it, or give this one "
                "its own data_dir"
            ) from None
        try:
            Path(address).unlink(missing_ok=True)
            listener.bind(address)
            listener.listen()
            threading.Thread(target=_serve, args=[listener, report], daemon=True).start()
        except OSError as error:
            log.error("`idlerwatch status` will not work: %s: %s", data_dir, error.strerror)
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(address)
                listener.shutdown(socket.SHUT_RDWR)


def _serve(listener: socket.socket, report: Callable[[], dict[str, Any]]) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            # A KeyError is a question asked in the middle of a reload.
            with client, suppress(OSError, KeyError):
                client.settimeout(PATIENCE_S)
                client.sendall(json.dumps({"format": FORMAT, **report()}).encode())


def ask(data_dir: Path) -> dict[str, Any]:
    """The report of the daemon that runs on this folder."""
    try:
        with _opened(data_dir) as (_, address), socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(PATIENCE_S)
            daemon.connect(address)
            with daemon.makefile("rb") as answer:
                report = json.load(answer)
    except PermissionError:
        raise UserError(f"{data_dir} belongs to the service's user; run this with sudo") from None
    except (TimeoutError, ValueError):
        raise UserError(f"the daemon on {data_dir} does not answer") from None
    except OSError:
        raise UserError(f"no daemon is running on {data_dir}") from None
    if report["format"] > FORMAT:
        raise UserError("the daemon is a newer idlerwatch than this command")
    return report
