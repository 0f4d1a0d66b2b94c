"""What every live source delivers, and the simplest one: a file played in a loop."""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import NamedTuple, Protocol

import av
import numpy as np

from idlerwatch.audio.decode import cut_windows, open_recording
from idlerwatch.core.errors import UserError
from idlerwatch.dsp.types import Array

OPEN_S = 8.0
"""A source that has delivered nothing this long after opening is opened again."""
STALL_S = 3.0
"""So is one that has been silent this long."""
INT16_SCALE = 32768


class Window(NamedTuple):
    """One second of sound."""

    channels: dict[int, Array]
    """By number, counted from 1. A channel that the source lacks is left out."""
    ended_s: float
    """On the monotonic clock."""


Windows = Generator[Window | None, None, None]


class Source(Protocol):
    """Equal sources are one source. `str` names it without any secret."""

    def windows(self, channels: tuple[int, ...], stop: Event) -> Windows:
        """Windows in real time, and None for each one lost, until `stop` is set.

        Raises UserError when the source fails.
        """


def pick(sound: Array, channels: tuple[int, ...]) -> dict[int, Array]:
    if min(channels) > len(sound):
        raise UserError(f"its last channel is {len(sound)}")
    return {channel: sound[channel - 1] for channel in channels if channel <= len(sound)}


def to_int16(sound: Array) -> Array:
    with np.errstate(invalid="ignore"):  # NaN is the Monitor's to report
        return np.rint(sound.clip(-1, 1 - 1 / INT16_SCALE) * INT16_SCALE).astype(np.int16)


def cut_at_gaps(frames: Iterable[av.AudioFrame | None]) -> Iterator[Array | None]:
    """Cut frames into windows. At each gap, marked by None, the window in progress is lost."""
    remaining = iter(frames)
    gap = True

    def unbroken() -> Iterator[av.AudioFrame]:
        nonlocal gap
        for frame in remaining:
            if frame is None:
                gap = True
                return
            yield frame

    while gap:
        gap = False
        yield from cut_windows(unbroken())
        if gap:
            yield None


@dataclass(frozen=True)
class LoopedFile:
    path: Path
    period_s: float = 1.0
    """The time between windows. Only an accelerated test would shorten it."""

    def __str__(self) -> str:
        return str(self.path)

    def windows(self, channels: tuple[int, ...], stop: Event) -> Windows:
        due_s = time.monotonic()
        try:
            for sound in cut_windows(self._frames()):
                due_s += self.period_s
                if stop.wait(due_s - time.monotonic()):
                    return
                late = time.monotonic() - due_s > STALL_S
                yield None if late else Window(pick(sound, channels), due_s)
        except (av.FFmpegError, ValueError) as error:
            raise UserError("the sound is damaged") from error
        raise UserError("it holds no sound")

    def _frames(self) -> Iterator[av.AudioFrame]:
        heard = True
        while heard:
            heard = False
            with open_recording(self.path) as container:
                for frame in container.decode(audio=0):
                    heard = True
                    yield frame
