"""The process that owns one sound card. PortAudio can hang for good, so it runs only here.

    python -m idlerwatch.audio.capture [DEVICE CHANNEL...]

Standard output carries messages, each a `HEADER` and a body. Without arguments the one message
lists the inputs. Each card has such a process, so this imports neither NumPy nor PyAV.
"""

import array
import json
import math
import os
import queue
import signal
import struct
import sys
import time
from typing import Any

from idlerwatch.audio.cards import choose_input, list_cards
from idlerwatch.core.errors import UserError

HEADER = struct.Struct("=cI")
"""The kind of message, and the length of its body."""
INFO, SOUND, GAP, ERROR = b"I", b"S", b"G", b"E"

CALLBACK_S = 0.05
"""The sound in each of PortAudio's callbacks: one of the worker's blocks."""
BUFFER_S = 0.4
"""How long the card can wait for a busy processor before it overflows."""
PAUSE_S = 0.7
"""A longer wait between blocks has lost sound, though ALSA's plugins do not report it."""
QUEUED_BLOCKS = 20
"""One second. Sound that the worker has not taken by then is a gap."""
MAX_CHANNELS = 32
"""ALSA's plugins claim any number of channels; no more than this are opened unless needed."""
ORPHAN_S = 30
"""Without progress for this long the process ends itself, in case the daemon was killed."""


def send(kind: bytes, body: bytes = b"") -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, len(body)) + body)
    sys.stdout.buffer.flush()
    signal.alarm(ORPHAN_S)


def list_inputs() -> dict[str, dict[str, Any]]:
    try:
        import sounddevice
    except OSError as error:
        raise UserError("PortAudio is missing; install it: apt install libportaudio2") from error
    return {
        each["name"]: each for each in sounddevice.query_devices() if each["max_input_channels"]
    }


def capture(wanted: str, channels: list[int]) -> None:
    """Send the chosen channels, interleaved as float32 at the card's own rate, for ever."""
    inputs = list_inputs()
    import sounddevice

    device = inputs[choose_input(wanted, list(inputs), list_cards())]
    # Asked for fewer channels than it has, a plugin would mix the microphones together.
    width = min(device["max_input_channels"], max(MAX_CHANNELS, *channels))
    channels = [channel for channel in channels if channel <= width]
    if not channels:
        raise UserError(f"it has only {width} channel(s); correct `channel`")
    blocks: queue.Queue[tuple[bytes, bool]] = queue.Queue(QUEUED_BLOCKS)
    lost, called_s, caught_up_s = False, math.inf, 0.0

    def copy(data: Any, _frames: int, _time: Any, status: Any) -> None:
        nonlocal lost, called_s, caught_up_s
        now_s = time.monotonic()
        if now_s - called_s > PAUSE_S:
            caught_up_s = now_s + BUFFER_S
        called_s = now_s
        if now_s < caught_up_s or blocks.full():
            lost = True
        else:
            blocks.put((bytes(data), lost or status.input_overflow))
            lost = False

    try:
        stream = sounddevice.RawInputStream(
            device=device["index"],
            channels=width,
            dtype="float32",
            samplerate=device["default_samplerate"],
            blocksize=round(device["default_samplerate"] * CALLBACK_S),
            latency=BUFFER_S,
            callback=copy,
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        cause = str(error).rpartition(": ")[2]
        raise UserError(f"it cannot be opened; is it unplugged or in use? ({cause})") from error
    send(INFO, json.dumps({"rate_hz": round(stream.samplerate), "channels": channels}).encode())
    while True:
        block, after_gap = blocks.get()
        if after_gap:
            send(GAP)
        samples = array.array("f", block)
        chosen = samples[: len(samples) // width * len(channels)]
        for place, channel in enumerate(channels):
            chosen[place :: len(channels)] = samples[channel - 1 :: width]
        send(SOUND, chosen.tobytes())


def main() -> None:
    signal.alarm(ORPHAN_S)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # these are for the daemon
        signal.signal(number, signal.SIG_IGN)
    try:
        if sys.argv[1:]:
            capture(sys.argv[1], [int(channel) for channel in sys.argv[2:]])
        else:
            send(INFO, json.dumps(list_inputs()).encode())
    except Exception as error:
        send(ERROR, str(error).encode())
    finally:
        os._exit(0)  # sounddevice's exit handler would close the stream, which can hang


if __name__ == "__main__":
    main()
