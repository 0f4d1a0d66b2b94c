"""Files and network streams as one-second windows, through PyAV."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.dsp.types import Array

SUFFIXES = {
    *(".wav", ".w64", ".flac", ".aif", ".aiff", ".caf", ".mp3", ".ogg", ".oga", ".opus", ".wma"),
    *(".m4a", ".aac", ".amr", ".3gp", ".mp4", ".m4v", ".mov", ".mkv", ".mka", ".webm", ".avi"),
}
"""What is taken from a folder. A file that is named is opened whatever it is called."""


def cut_windows(frames: Iterable[av.AudioFrame]) -> Iterator[Array]:
    """Resample decoded frames into (channels, RATE_HZ) float32 windows, dropping the remainder."""
    # Packed samples, because PyAV cannot address the planes of eight or more channels. One thread,
    # because a forked process hangs when it frees a resampler whose threads it did not inherit.
    resampler = av.AudioResampler(format="flt", rate=RATE_HZ, frame_size=RATE_HZ, threads=1)

    def whole(resampled: list[av.AudioFrame]) -> Iterator[Array]:
        for frame in resampled:
            if frame.samples == RATE_HZ:
                yield np.ascontiguousarray(frame.to_ndarray().reshape(RATE_HZ, -1).T)

    for frame in frames:
        frame.pts = None
        yield from whole(resampler.resample(frame))
    yield from whole(resampler.resample(None))


def open_recording(path: Path) -> av.container.InputContainer:
    """Open a local file that has a sound track."""
    if not path.is_file():
        raise UserError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size == 0:
        raise UserError(f"{path}: the file is empty")
    options = {"protocol_whitelist": "file"}  # a playlist must not reach the network
    if path.suffix.lower() == ".wav":
        options["max_probe_packets"] = "1"  # or FFmpeg spends 10 ms looking for hidden S/PDIF
        options["max_size"] = "16384"  # bytes a packet: fewer cost time, and more cost memory
    try:
        container = av.open(str(path.absolute()), metadata_errors="ignore", options=options)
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


def read_windows(path: Path) -> Iterator[Array]:
    """Stream a recording as (channels, RATE_HZ) windows in constant memory."""
    seconds = 0
    with open_recording(path) as container:
        try:
            for window in cut_windows(container.decode(audio=0)):
                seconds += 1
                yield window
        except (av.FFmpegError, ValueError) as error:
            raise UserError(f"{path}: the sound is damaged after {seconds} s") from error
    if not seconds:
        raise UserError(f"{path}: too short; at least one second of sound is needed")


def recordings_in(folder: Path) -> list[Path]:
    """Every recording under a folder, by name. Hidden files are editors' and phones' litter."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
