"""What every live source delivers, and the simplest one: a file played in a loop."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import ClassVar, Protocol

import av
import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import cut_windows, decode_frames, open_recording
from idlerwatch.core.errors import UserError
from idlerwatch.dsp.types import Array

OPEN_S = 8.0
"""A source that has delivered nothing this long after opening is opened again."""
STALL_S = 3.0
"""So is one that has been silent this long."""
INT16_SCALE = 32768
INT16_STEP = np.float32(1 / INT16_SCALE)
BLOCKS_PER_WINDOW = 20
"""Sound arrives in blocks this much shorter than a window, so that windows can end at any tick."""
BLOCK_S, BLOCK_SAMPLES = 1 / BLOCKS_PER_WINDOW, RATE_HZ // BLOCKS_PER_WINDOW
PACKET_BYTES = 4096
"""Of WAV sound, for each microphone. FFmpeg holds buffers of some ten times this size."""

Channels = dict[int, Array]
"""Sound by channel, counted from 1. A channel that the source lacks is left out."""
Blocks = Generator[Channels | None, None, None]


class Source(Protocol):
    """Equal sources are one source. `str` names it without any secret."""

    live: ClassVar[bool]
    """A live source keeps its own time. Any other gives its sound as fast as it is taken."""

    def blocks(self, channels: tuple[int, ...], stop: Event) -> Blocks:
        """Blocks of `BLOCK_S`, and None at each gap in the sound, until `stop` is set.

        Raises UserError when the source fails.
        """


def pick(sound: Array, channels: tuple[int, ...]) -> Channels:
    """Copies, so that neither the other channels nor the decoder's buffers are kept alive."""
    if min(channels) > len(sound):
        raise UserError(f"it has only {len(sound)} channel(s); correct `channel`")
    return {channel: sound[channel - 1].copy() for channel in channels if channel <= len(sound)}


def to_int16(sound: Array) -> Array:
    with np.errstate(invalid="ignore"):  # NaN is the diagnosis's to report
        return np.rint(sound.clip(-1, 1 - 1 / INT16_SCALE) * INT16_SCALE).astype(np.int16)


def cut_blocks(frames: Iterable[av.AudioFrame | None]) -> Iterator[Array | None]:
    """Frames as float32 blocks of (channels, BLOCK_SAMPLES) at RATE_HZ.

    None marks a gap, in and out. A change of format is a gap too.
    """
    last_format = None
    for form, run in itertools.groupby(frames, _format_of):
        if not form or last_format:
            yield None
        if last_format := form:
            unbroken = filter(None, run)
            if form[:2] == ("s16", RATE_HZ):
                yield from _cut_int16(unbroken, channels=form[2])
            else:
                yield from cut_windows(unbroken, BLOCK_SAMPLES)


def _format_of(frame: av.AudioFrame | None) -> tuple[str, int, int] | None:
    return (frame.format.name, frame.sample_rate, frame.layout.nb_channels) if frame else None


def _cut_int16(frames: Iterable[av.AudioFrame], channels: int) -> Iterator[Array]:
    """What `cut_windows` gives, for sound that needs no resampling, at half a source's cost."""
    sample_bytes = 2 * channels
    block_bytes, pending = BLOCK_SAMPLES * sample_bytes, bytearray()
    for frame in frames:
        pending += memoryview(frame.planes[0])[: frame.samples * sample_bytes]
        while len(pending) >= block_bytes:
            block = np.frombuffer(pending[:block_bytes], np.int16).reshape(-1, channels)
            del pending[:block_bytes]
            yield block.T * INT16_STEP


@dataclass(frozen=True)
class LoopedFile:
    path: Path
    live: ClassVar[bool] = False

    def __str__(self) -> str:
        return str(self.path)

    def blocks(self, channels: tuple[int, ...], stop: Event) -> Blocks:
        try:
            for sound in cut_blocks(self._frames(PACKET_BYTES * len(channels))):
                if stop.is_set():
                    return
                yield None if sound is None else pick(sound, channels)
        except (av.FFmpegError, ValueError) as error:
            raise UserError("the sound is damaged") from error
        raise UserError("it holds no sound")

    def _frames(self, packet_bytes: int) -> Iterator[av.AudioFrame]:
        heard = True
        while heard:
            heard = False
            with open_recording(self.path, packet_bytes) as container:
                for frame in decode_frames(container):
                    heard = True
                    yield frame
