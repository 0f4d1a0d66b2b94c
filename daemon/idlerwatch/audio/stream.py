"""Network microphones: RTSP, RTP and HTTP."""

import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import ClassVar
from urllib.parse import urlsplit

import av

from idlerwatch.audio.decode import open_container
from idlerwatch.audio.sources import (
    BLOCK_S,
    OPEN_S,
    PACKET_BYTES,
    STALL_S,
    Blocks,
    cut_blocks,
    pick,
)
from idlerwatch.core.errors import UserError

SCHEMES = ("rtsp", "rtsps", "rtp", "http", "https")
GAP_S = 0.05
"""A jump this long in the timestamps is lost sound. Senders' clocks jitter by less."""
FASTEST_PACE = 4
"""Times real time. A backlog is soon read at this pace, and a flood cannot take the processor."""
BURST_S = 1.0
"""Reading may catch up by this much at once."""
ENDLESS_BYTES = 10**9
"""A camera states a length like this for a stream without end. A recording states a smaller one."""

_OPTIONS = {
    # No playlists, which would lead to addresses that nobody configured.
    "format_whitelist": "rtsp,rtp,sdp,wav,au,aac,mp3,ogg,flac,mpegts,matroska,mov,flv",
    "max_redirects": "0",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "audio",
    "tls_verify": "1",
    "ca_file": ssl.get_default_verify_paths().cafile or "",
    "analyzeduration": "200000",  # microseconds; the default holds back five seconds of sound
    "max_probe_packets": "1",
    "ignore_length": "1",  # an endless WAV stream cannot state its length
}


def require_stream(url: str) -> str:
    """No message quotes the address, which may hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        # A / ? or # in a password ends the host early, and part of the password passes for it.
        cut_short = ":" in parts.netloc and url.count("@") > parts.netloc.count("@")
        if parts.scheme in SCHEMES and parts.hostname and parts.port != 0 and not cut_short:
            return parts.scheme + url[len(parts.scheme) :]  # FFmpeg knows only lower case
        if ":" not in url and url.lower().endswith(".sdp"):
            return url
    except ValueError:
        pass
    raise ValueError(
        f"give an address such as rtsp://host:554/path ({', '.join(SCHEMES)}) or an .sdp file; "
        "in a password, write / ? # as %2F %3F %23, and after the host write @ as %40"
    )


@dataclass(frozen=True)
class Stream:
    url: str = field(repr=False)
    """An address, or the path of an SDP file that describes an RTP stream."""
    live: ClassVar[bool] = True

    def __str__(self) -> str:
        # Cameras take passwords in the path and the query too.
        parts = urlsplit(self.url)
        host = parts.netloc.rpartition("@")[2]
        return f"stream {parts.scheme}://{host}" if parts.scheme else f"stream {self.url}"

    def blocks(self, channels: tuple[int, ...], stop: Event) -> Blocks:
        options = dict(_OPTIONS)
        if not urlsplit(self.url).scheme:
            options["protocol_whitelist"] = "file,rtp,udp"
        options["max_size"] = str(PACKET_BYTES * len(channels))
        earliest_s = 0.0
        try:
            with open_container(
                self.url, container_options=options, timeout=(OPEN_S, STALL_S)
            ) as container:
                if not container.streams.audio:
                    raise UserError("the stream has no sound")
                pace = 1 if 0 < (container.size or 0) < ENDLESS_BYTES else FASTEST_PACE
                for sound in cut_blocks(_frames(container, stop)):
                    now_s = time.monotonic()
                    earliest_s = max(earliest_s + BLOCK_S / pace, now_s - BURST_S)
                    if earliest_s > now_s and stop.wait(earliest_s - now_s):
                        return
                    yield None if sound is None else pick(sound, channels)
        # PyAV's own messages quote the address, password and all.
        except av.error.ExitError:
            raise UserError("no answer in time") from None
        except av.FFmpegError as error:
            raise UserError(error.strerror or "not a sound stream") from None
        if not stop.is_set():
            raise UserError("the stream ended")


def _frames(container: av.container.InputContainer, stop: Event) -> Iterator[av.AudioFrame | None]:
    sound = container.streams.audio[0]
    expected_s, heard_s = None, time.monotonic()
    for packet in container.demux():
        if stop.is_set():
            return
        if packet.stream is not sound:
            if time.monotonic() - heard_s > STALL_S:
                raise UserError("the stream is still open but sends no sound")
            continue
        for frame in sound.decode(packet):
            if frame.time is not None:
                if expected_s is not None and frame.time - expected_s > GAP_S:
                    yield None
                expected_s = frame.time + frame.samples / frame.sample_rate
            yield frame
        heard_s = time.monotonic()
