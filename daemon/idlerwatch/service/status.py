"""The daemon's claim on its data folder, and the socket there that `idlerwatch status` reads."""

import fcntl
import hashlib
import json
import logging
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 1
PATIENCE_S = 5
"""A sound daemon answers at once. Neither side may be held up for longer by the other."""
CREDENTIALS = struct.Struct("iII")
"""A peer's process, user and group."""


def _addresses(data_dir: Path, folder: int | None) -> list[str]:
    """The socket in the folder, by a path that is never too long to bind, and then a name in the
    kernel's abstract namespace for when the folder cannot be written."""
    name = "\0idlerwatch-" + hashlib.sha256(os.fsencode(os.path.realpath(data_dir))).hexdigest()
    return [name] if folder is None else [f"/proc/self/fd/{folder}/status.socket", name]


def _open(data_dir: Path, stack: ExitStack) -> int:
    folder = os.open(data_dir, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, folder)
    return folder


@contextmanager
def claim(data_dir: Path, report: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Keep other daemons out, and answer with `report`, even on a full or read-only disk."""
    with ExitStack() as stack:
        folder = None
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = _open(data_dir, stack)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel frees it at a kill
        except BlockingIOError:
            raise UserError(
                f"another idlerwatch is already running on {data_dir}; stop it, or give this one "
                "its own data_dir"
            ) from None
        except PermissionError:  # most likely the service's folder, and the service is running
            raise UserError(
                f"this user may not use data_dir {data_dir}; run it as the user idlerwatch, or "
                "give it another data_dir"
            ) from None
        except OSError as error:
            log.error("data_dir %s cannot be used (%s)", data_dir, error.strerror)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        if any(_bind(listener, address, stack) for address in _addresses(data_dir, folder)):
            listener.listen()
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=_serve, args=[listener, report], daemon=True).start()
        else:
            log.error("`idlerwatch status` will not work: no socket can be made for %s", data_dir)
        yield


def _bind(listener: socket.socket, address: str, stack: ExitStack) -> bool:
    _remove(address)
    try:
        listener.bind(address)
    except OSError:
        return False
    stack.callback(_remove, address)
    return True


def _remove(address: str) -> None:
    if address.startswith("/"):
        with suppress(OSError):
            os.unlink(address)


def _serve(listener: socket.socket, report: Callable[[], dict[str, Any]]) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            # A KeyError is a question asked in the middle of a start or a reload.
            with client, suppress(OSError, KeyError):
                client.settimeout(PATIENCE_S)
                peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
                _, user, _ = CREDENTIALS.unpack(peer)
                if user in (0, os.getuid()):  # an abstract name has no permissions of its own
                    client.sendall(json.dumps({"format": FORMAT, **report()}).encode())


def ask(data_dir: Path) -> dict[str, Any]:
    """The report of the daemon that runs on this folder."""
    try:
        with ExitStack() as stack:
            daemon = stack.enter_context(socket.socket(socket.AF_UNIX))
            daemon.settimeout(PATIENCE_S)
            folder = None
            with suppress(FileNotFoundError, NotADirectoryError):
                folder = _open(data_dir, stack)
            if all(daemon.connect_ex(address) for address in _addresses(data_dir, folder)):
                raise ConnectionRefusedError
            report: dict[str, Any] = json.load(stack.enter_context(daemon.makefile("rb")))
    except PermissionError:
        raise UserError(f"{data_dir} belongs to the service's user; run this with sudo") from None
    except (TimeoutError, ValueError):
        raise UserError(f"the daemon on {data_dir} does not answer") from None
    except OSError:
        raise UserError(f"no daemon is running on {data_dir}; start it with systemctl") from None
    if report["format"] > FORMAT:
        raise UserError("the daemon is a newer idlerwatch than this command")
    return report
