"""Sound cards, each heard through a capture process that is killed when it falls silent."""

import json
import socket
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from threading import Event
from typing import Any, ClassVar

import av

from idlerwatch.audio import capture
from idlerwatch.audio.cards import card_number, is_alias, list_cards, stable_name
from idlerwatch.audio.sources import OPEN_S, STALL_S, Blocks, cut_blocks
from idlerwatch.core.errors import UserError

POLL_S = 0.2
"""How soon a reader that waits for sound notices a stop."""


@dataclass(frozen=True)
class Device:
    name: str
    live: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"device {self.name}"

    def blocks(self, channels: tuple[int, ...], stop: Event) -> Blocks:
        with closing(_messages([self.name, *map(str, channels)], stop)) as messages:
            for _, opened in messages:
                info = json.loads(opened)
                for sound in cut_blocks(_frames(messages, info)):
                    yield None if sound is None else dict(zip(info["channels"], sound, strict=True))


def list_devices() -> list[tuple[str, ...]]:
    """The name to configure, channels, rate, USB port and product of every input."""
    with closing(_messages([], Event())) as messages:
        inputs = json.loads(next(messages)[1])

    def shape(name: str) -> tuple[str, str]:
        return str(inputs[name]["max_input_channels"]), f"{inputs[name]['default_samplerate']:.0f}"

    cards, rows = list_cards(), []
    for card in cards:
        name = next((name for name in inputs if card_number(name) == card.number), None)
        facts = shape(name) if name else ("in use, or none", "-")
        rows.append((stable_name(card, cards), *facts, card.usb_port or "-", card.product))
    return rows + [(name, *shape(name), "-", "ALSA alias") for name in inputs if is_alias(name)]


def _frames(
    messages: Iterator[tuple[bytes, bytes]], info: dict[str, Any]
) -> Iterator[av.AudioFrame | None]:
    width = len(info["channels"])
    for kind, body in messages:
        if kind == capture.GAP:
            yield None
            continue
        frame = av.AudioFrame("flt", f"{width} channels", len(body) // 4 // width)
        frame.planes[0].update(body)
        frame.sample_rate = info["rate_hz"]
        yield frame


def _messages(arguments: list[str], stop: Event) -> Generator[tuple[bytes, bytes], None, None]:
    """Run a capture process, and yield what it sends until `stop` is set."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", capture.__name__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,  # ALSA complains of every input it probes
            )
        ours.settimeout(POLL_S)
        patience_s = OPEN_S
        try:
            while header := _receive(ours, capture.HEADER.size, patience_s, stop):
                kind, size = capture.HEADER.unpack(header)
                if (body := _receive(ours, size, patience_s, stop)) is None:
                    return
                if kind == capture.ERROR:
                    raise UserError(body.decode())
                if kind == capture.SOUND:
                    patience_s = STALL_S
                yield kind, body
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # a driver can hold even a killed process
                process.wait(1)


def _receive(link: socket.socket, size: int, patience_s: float, stop: Event) -> bytes | None:
    data, idle_s = bytearray(), 0.0
    while len(data) < size:
        if stop.is_set():
            return None
        try:
            if not (chunk := link.recv(size - len(data))):
                raise UserError("the capture process ended")
            data += chunk
        except TimeoutError:
            idle_s += POLL_S
            if idle_s >= patience_s:
                raise UserError(f"the sound system gave nothing for {patience_s:.0f} s") from None
    return bytes(data)
