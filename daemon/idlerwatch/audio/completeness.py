"""Whether a file holds the sound that it should. FFmpeg plays a damaged one without a word."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

import av

SLACK_S = 0.25
"""Encoders pad and trim by less than this, and one bad packet loses less."""
STATE_THEIR_LENGTH = ("flac", "mov", "ogg", "matroska", "aiff")
"""Of other formats, FFmpeg may only be estimating the length from the file's size."""
MAX_WAV_CHUNKS = 1000
"""A recorder writes a handful before the sound. A damaged file could seem to have millions."""

_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_CHUNK = struct.Struct("<4sI")


@dataclass
class Tally:
    """What decoding a file has met so far."""

    decoded_s: float = 0
    decoded_bytes: int = 0
    lost_bytes: int = 0
    """In bad packets that more sound followed. Those at the very end are tags and padding."""
    refused_bytes: int = 0
    end: int = 0
    """The offset in the file after the latest good packet."""
    cut_short: bool = False
    unreadable: bool = False

    def decoded(self, packet: av.Packet, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            self.decoded_s += frame.samples / frame.sample_rate
        if packet.size:
            self.decoded_bytes += packet.size
            self.lost_bytes = self.refused_bytes
            self.end = (packet.pos or 0) + packet.size
            self.cut_short = packet.is_corrupt

    def refused(self, packet: av.Packet) -> None:
        if not bytes(packet).startswith(_TAGS):  # the seam of two joined MP3 files
            self.refused_bytes += packet.size

    def problem(self, path: Path, container: av.container.InputContainer) -> str | None:
        """What is wrong with the file, once all of it has been decoded."""
        heard = f"{self.decoded_s:.1f} s"
        if self.unreadable or (self.refused_bytes and not self.decoded_bytes):
            return f"the sound is damaged after {heard}"
        wav = _wav_data(path)
        claimed_s = wav.claimed_s if wav else _claimed_s(path, container)
        if claimed_s is not None and claimed_s - self.decoded_s > SLACK_S:
            return f"it breaks off or has gaps: it has only {heard} of the {claimed_s:.1f} s stated"
        # MP3 and Ogg files may be joined end to end, and an MP4 file may be trimmed.
        exact = wav or container.format.name == "flac"
        if exact and claimed_s is not None and self.decoded_s - claimed_s > SLACK_S:
            return f"it was not closed properly: it has {heard}, not the {claimed_s:.1f} s stated"
        s_per_byte = self.decoded_s / max(self.decoded_bytes, 1)
        if container.format.name in ("w64", "caf", "aiff"):
            if self.cut_short:
                return f"it breaks off after {heard}"
            rest_s = s_per_byte * (path.stat().st_size - self.end)
            if rest_s > SLACK_S and _sound_follows(path, self.end):
                return f"its header states only {heard}, so about {rest_s:.1f} s more were not read"
        lost_s = s_per_byte * self.lost_bytes
        return f"about {lost_s:.1f} s of its sound is damaged" if lost_s > SLACK_S else None


def _claimed_s(path: Path, container: av.container.InputContainer) -> float | None:
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        claimed_s = float(stream.duration * stream.time_base)
    elif container.duration and len(container.streams) == 1:
        claimed_s = (container.duration - (container.start_time or 0)) / av.time_base
    else:
        return None
    bit_rate = stream.codec_context.bit_rate or 0
    # An estimate never needs more bytes than the file has, so such a length was stated.
    needs_more = (claimed_s - SLACK_S) * bit_rate / 8 > path.stat().st_size
    return claimed_s if needs_more or container.format.name.startswith(STATE_THEIR_LENGTH) else None


@dataclass(frozen=True)
class _WavData:
    claimed_s: float
    overruns: bool


def wav_overruns(path: Path) -> bool:
    """Sound goes on past the end that a WAV header claims, as when a recorder lost power."""
    wav = _wav_data(path)
    return bool(wav and wav.overruns)


def _wav_data(path: Path) -> _WavData | None:
    """None for other files, and for a WAV file written to a pipe, which could state no length."""
    with path.open("rb") as file:
        if not re.fullmatch(rb"RIFF....WAVE", file.read(12), re.DOTALL):
            return None
        bytes_per_s = 0
        for _ in range(MAX_WAV_CHUNKS):
            if len(header := file.read(_CHUNK.size)) < _CHUNK.size:
                break
            name, size = _CHUNK.unpack(header)
            end = file.tell() + size + size % 2
            if name == b"fmt ":
                form = file.read(16).ljust(16, b"\0")
                coding, rate_hz, bytes_per_s, block = struct.unpack("<H2xIIH2x", form)
                if coding not in (1, 3, 6, 7, 0xFFFE):  # compressed, so bytes do not tell the time
                    break
                bytes_per_s = rate_hz * block
            file.seek(end)
            if name == b"data" and bytes_per_s:
                if size >> 16 in (0x7FFF, 0x8000, 0xFFFF):  # "as long as can be"
                    break
                rest_s = (path.stat().st_size - end) / bytes_per_s
                return _WavData(size / bytes_per_s, rest_s > SLACK_S and _sound_follows(path, end))
    return None


def _sound_follows(path: Path, offset: int) -> bool:
    """Whether the bytes from `offset` on are samples, and not notes, tags or padding."""
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(_CHUNK.size)
        if len(header) < _CHUNK.size or header.startswith(_TAGS):
            return False
        name, size = _CHUNK.unpack(header)
        if re.fullmatch(rb"[\w ]{4}", name) and offset + size < path.stat().st_size:
            return name in (b"RIFF", b"riff", b"caff")  # a second file, joined on
        return any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b""))
