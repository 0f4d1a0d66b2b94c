"""Files and network streams as one-second windows, through PyAV."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.audio.completeness import Tally, wav_overruns
from idlerwatch.core.errors import UserError
from idlerwatch.dsp.types import Array

SUFFIXES = {
    *(".wav", ".w64", ".flac", ".aif", ".aiff", ".caf", ".mp3", ".ogg", ".oga", ".opus", ".wma"),
    *(".m4a", ".aac", ".amr", ".3gp", ".mp4", ".m4v", ".mov", ".mkv", ".mka", ".webm", ".avi"),
}
"""In a folder, these count as recordings even when they cannot be opened."""
LOWEST_RATE_HZ, HIGHEST_RATE_HZ = 1_000, 1_000_000
"""No recorder works outside these. Resampling from a false rate would take gigabytes."""
MOST_CHANNELS = 64
"""FFmpeg's resampler takes no more."""
LIVE_PACKET_BYTES, BULK_PACKET_BYTES = 1 << 14, 1 << 18
"""For WAV files. Small packets cost time, and large ones cost memory for each open file."""
LONG_FILE_BYTES = 1 << 22
"""FFmpeg probes the whole first packet, so large packets pay only in a file longer than this."""

T = TypeVar("T")
_LENIENT_TAGS = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
# Each format and protocol uses only some of our options, and PyAV 19 remarks on the rest.
warnings.filterwarnings("ignore", "The demuxer did not use these options")


class IncompleteRecording(UserError):
    """The file does not hold the sound that it should. All that it does hold has been read."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def open_container(address: str, **how: Any) -> av.container.InputContainer:
    """`av.open` for reading, whatever the encoding of the titles and comments inside."""
    return av.open(address, "r", **how, **_LENIENT_TAGS)  # type: ignore[call-overload]


def cut_windows(frames: Iterable[av.AudioFrame], length: int = RATE_HZ) -> Iterator[Array]:
    """Resample decoded frames into (channels, length) float32 windows, dropping the remainder."""
    # Packed samples, because PyAV cannot address the planes of eight or more channels. One thread,
    # because a forked process hangs when it frees a resampler whose threads it did not inherit.
    resampler = av.AudioResampler(format="flt", rate=RATE_HZ, threads=1)
    filled = 0  # the windows are filled here, which saves the resampler's own copy of them
    for frame in _resampled(frames, resampler):
        channels = frame.layout.nb_channels
        packed = np.frombuffer(memoryview(frame.planes[0]), np.float32, frame.samples * channels)
        samples = packed.reshape(-1, channels)
        while len(samples):
            if not filled:
                window = np.empty((channels, length), np.float32)
            count = min(len(samples), length - filled)
            window[:, filled : filled + count] = samples[:count].T
            samples, filled = samples[count:], (filled + count) % length
            if not filled:
                yield window


def _resampled(
    frames: Iterable[av.AudioFrame], resampler: av.AudioResampler
) -> Iterator[av.AudioFrame]:
    for frame in frames:
        if not LOWEST_RATE_HZ <= frame.sample_rate <= HIGHEST_RATE_HZ:
            raise UserError(
                f"it states a sample rate of {frame.sample_rate} Hz; only {LOWEST_RATE_HZ} to "
                f"{HIGHEST_RATE_HZ} Hz are supported"
            )
        if (channels := frame.layout.nb_channels) > MOST_CHANNELS:
            raise UserError(f"it has {channels} channels; at most {MOST_CHANNELS} can be read")
        frame.pts = None
        yield from resampler.resample(frame)
    yield from resampler.resample(None)


def open_recording(
    path: Path, packet_bytes: int = LIVE_PACKET_BYTES
) -> av.container.InputContainer:
    """Open a local file that has a sound track."""
    if not path.is_file():
        raise UserError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size == 0:
        raise UserError(f"{path}: the file is empty")
    options = {"protocol_whitelist": "file"}  # a playlist must not reach the network
    if path.suffix.lower() == ".wav":
        options["max_probe_packets"] = "1"  # or FFmpeg spends 10 ms looking for hidden S/PDIF
        options["analyzeduration"] = "1"  # or it holds on to seconds of packets that it probed
        long = path.stat().st_size > LONG_FILE_BYTES
        options["max_size"] = str(packet_bytes if long else min(packet_bytes, LIVE_PACKET_BYTES))
    try:
        if wav_overruns(path):
            options["ignore_length"] = "1"
        container = open_container(str(path.absolute()), options=options)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from error
    except av.FFmpegError as error:
        raise UserError(f"{path}: not an audio file, or a damaged one") from error
    if not container.streams.audio:
        container.close()
        raise UserError(f"{path}: the file has no sound track")
    return container


def duration_s(path: Path) -> float | None:
    """The length that a recording's header claims, if it claims one."""
    with open_recording(path) as container:
        return container.duration / av.time_base if container.duration else None


def recorded_on(path: Path) -> date:
    """The day that the recorder wrote into the file, or else the day that it was last changed."""
    with open_recording(path) as container:
        tags = f"{container.metadata.get('creation_time')} {container.metadata.get('date')}"
    for day in re.findall(r"20\d\d-\d\d-\d\d", tags):
        with suppress(ValueError):
            return date.fromisoformat(day)
    return date.fromtimestamp(path.stat().st_mtime)


def decode_frames(
    container: av.container.InputContainer, tally: Tally | None = None
) -> Iterator[av.AudioFrame]:
    """A file's sound, passing over bad packets. Joined recordings take the first one's format."""
    first = None
    for form, frames in itertools.groupby(_good_frames(container, tally or Tally()), _format_of):
        first = first or form
        if form == first:
            yield from frames
        else:
            yield from _resampled(frames, av.AudioResampler(*first, threads=1))


def _format_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _good_frames(container: av.container.InputContainer, tally: Tally) -> Iterator[av.AudioFrame]:
    stream = container.streams.audio[0]
    try:
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                tally.refused(packet)
            else:
                tally.decoded(packet, frames)
                yield from frames
    except av.FFmpegError:
        tally.unreadable = True


def read_windows(path: Path) -> Iterator[Array]:
    """Stream a recording as (channels, RATE_HZ) windows in constant memory.

    After its last window, a file that breaks off, has lost some of its sound or is longer than
    its header claims raises IncompleteRecording. Any other trouble is a UserError.
    """
    seconds, tally = 0, Tally()
    with open_recording(path, BULK_PACKET_BYTES) as container:
        try:
            for window in cut_windows(decode_frames(container, tally)):
                seconds += 1
                yield window
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (av.FFmpegError, ValueError):
            tally.unreadable = True
        problem = tally.problem(path, container)
    if not seconds:
        too_short = "too short; at least one second of sound is needed"
        raise UserError(f"{path}: {problem or too_short}")
    if problem:
        raise IncompleteRecording(path, problem)


def read_ahead(seconds: Iterable[T], count: int) -> Iterator[list[T]]:
    """Lists of up to `count` seconds. A UserError comes only after all that was read before it."""
    some: list[T] = []
    try:
        for second in seconds:
            some.append(second)
            if len(some) == count:
                yield some
                some = []
    except UserError:
        if some:
            yield some
        raise
    if some:
        yield some


def files_in(folder: Path) -> list[Path]:
    """Every file under a folder, by name. Hidden files are editors' and phones' litter."""

    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename}: cannot be read ({error.strerror})")

    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link may lead in a circle
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def is_recording(path: Path) -> bool:
    """By its name, or else by having a sound track."""
    if path.suffix.lower() not in SUFFIXES:
        try:
            open_recording(path).close()
        except UserError:
            return False
    return True


def recordings_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if is_recording(path)]
