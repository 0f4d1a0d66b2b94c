"""Network microphones on loopback, for the demo and for tests."""

import struct
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.audio.sources import to_int16
from idlerwatch.dsp.types import Array

PIECES = 10
"""Each second is sent in this many pieces."""
ENDLESS = 0xFFFFFFFF
"""The largest length that a WAV header can state."""


def wav_header(channels: int) -> bytes:
    block = 2 * channels
    return struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", ENDLESS, b"WAVEfmt ", 16, 1, channels, RATE_HZ,
        block * RATE_HZ, block, 16, b"data", ENDLESS,
    )  # fmt: skip


class SoundServer(ThreadingHTTPServer):
    """Serves /NAME as WAV in real time, from the seconds that `sounds[NAME]()` yields.

    A second is (RATE_HZ,) or (channels, RATE_HZ).
    """

    request_queue_size = 256

    def __init__(self, sounds: Mapping[str, Callable[[], Iterable[Array]]], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _SoundRequest)
        self.sounds = sounds
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_close(self) -> None:
        self.closing.set()
        self.shutdown()
        super().server_close()


class _SoundRequest(BaseHTTPRequestHandler):
    server: SoundServer

    def do_GET(self) -> None:
        if not (sound := self.server.sounds.get(self.path[1:])):
            self.send_error(404)
            return
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()
            due_s = time.monotonic()
            for index, second in enumerate(map(np.atleast_2d, sound())):
                if index == 0:
                    self.wfile.write(wav_header(len(second)))
                for piece in to_int16(second).T.reshape(PIECES, -1):
                    due_s += 1 / PIECES
                    if self.server.closing.wait(due_s - time.monotonic()):
                        return
                    self.wfile.write(piece.astype("<i2").tobytes())

    def log_message(self, *_: object) -> None:
        """Requests are not worth a line."""
