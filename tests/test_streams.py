"""Network microphones and looped files, through the real FFmpeg."""

import functools
import http.server
import itertools
import threading
import time
from contextlib import closing, contextmanager

import av
import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.audio import stream
from idlerwatch.audio.decode import cut_windows
from idlerwatch.audio.sources import BLOCK_SAMPLES, BLOCKS_PER_WINDOW, LoopedFile, cut_blocks
from idlerwatch.audio.stream import Stream, require_stream
from idlerwatch.core.errors import UserError
from idlerwatch.service.streaming import SoundServer
from mosquitto import free_port
from network_microphones import TONE_HZ, rtp_sender, rtsp_camera, sdp
from rig import write_wav


def take(source, seconds=1, channels=(1,)):
    """So many seconds' worth of blocks."""
    with closing(source.blocks(channels, threading.Event())) as blocks:
        return list(itertools.islice(blocks, seconds * BLOCKS_PER_WINDOW))


def pitch_hz(blocks):
    second = np.concatenate([block[1] for block in blocks[-BLOCKS_PER_WINDOW:]])
    return np.abs(np.fft.rfft(second)).argmax()


@contextmanager
def web_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_rtsp_is_resampled_and_lost_packets_leave_a_gap():
    with rtsp_camera(lose=range(30, 50)) as url:
        blocks = take(Stream(url), 2)
    assert blocks.count(None) == 1
    assert pitch_hz(blocks) == TONE_HZ


@pytest.mark.parametrize("described", [False, True])
def test_rtp_with_a_fixed_payload_type_or_an_sdp_file(tmp_path, described):
    port = free_port()
    (tmp_path / "mic.sdp").write_text(sdp(port, 48_000))
    url = str(tmp_path / "mic.sdp") if described else f"rtp://127.0.0.1:{port}"
    with rtp_sender(port, *((48_000, 96) if described else (RATE_HZ, 11))):
        assert pitch_hz(take(Stream(url))) == TONE_HZ


def test_a_stream_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(stream, "STALL_S", 0.5)
    resume = threading.Event()

    def hanging():
        yield from np.zeros((2, RATE_HZ))
        resume.wait()

    with SoundServer({"mic": hanging}) as server:
        with pytest.raises(UserError, match="no answer in time"):
            take(Stream(f"{server.url}/mic"), 5)
        resume.set()


def test_a_server_that_sends_everything_at_once_is_played_in_real_time(tmp_path):
    write_wav(tmp_path / "x.wav", np.zeros(60 * RATE_HZ))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with web_server(handler) as url:
        began_s = time.monotonic()
        take(Stream(f"{url}/x.wav"), 3)
    assert time.monotonic() - began_s > 1.9


@pytest.mark.parametrize("trick", ["redirect", "playlist"])
def test_a_stream_cannot_lead_to_another_address(trick):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(302 if trick == "redirect" else 200)
            self.send_header("Location", f"{url}/other.aac")
            self.end_headers()
            self.wfile.write(b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.aac\n")

    with web_server(Handler) as url, pytest.raises(UserError):
        take(Stream(f"{url}/mic.m3u8"))
    assert asked == ["/mic.m3u8"]


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_no_password_reaches_a_message(scheme):
    source = Stream(f"{scheme}://admin:hunter2@127.0.0.1:{free_port()}/hunter2?password=hunter2")
    with pytest.raises(UserError, match="refused") as error:
        take(source)
    assert "hunter2" not in f"{source} {source!r} {error.value}"


@pytest.mark.parametrize("password", ["12/ab", "/ab", "ab/cd", "12?ab", "12#ab", "a@b/cd", "a@b?c"])
def test_a_password_that_cuts_the_address_short_is_refused_unquoted(password):
    with pytest.raises(ValueError, match="%2F") as error:
        require_stream(f"rtsp://admin:{password}@camera/sound")
    assert password not in str(error.value)
    assert require_stream("rtsp://admin:a@b%2Fc@camera:554/sound?user=a%40b")


def frames_of(sound, length, rate_hz=RATE_HZ):
    """`sound` is int16, of shape (samples, channels)."""
    for start in range(0, len(sound), length):
        piece = sound[start : start + length].reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(piece, "s16", f"{sound.shape[1]} channels")
        frame.sample_rate = rate_hz
        yield frame


@pytest.mark.parametrize(("channels", "length"), [(1, 441), (2, 2048), (16, 7001)])
def test_sound_that_needs_no_resampling_is_cut_as_the_resampler_would(channels, length):
    sound = np.random.default_rng(0).integers(-(2**15), 2**15, (20_000, channels), np.int16)
    blocks = np.array(list(cut_blocks(frames_of(sound, length))))
    resampled = np.array(list(cut_windows(frames_of(sound, length), BLOCK_SAMPLES)))
    np.testing.assert_array_equal(blocks, resampled, strict=True)


def test_no_block_spans_a_gap_or_a_change_of_format():
    def run(level, rate_hz=RATE_HZ):
        return frames_of(np.full((3000, 1), level * 2**13, np.int16), 1000, rate_hz)

    blocks = cut_blocks([*run(1), None, *run(2), *run(3, 48_000)])
    levels = [None if block is None else round(4 * block.mean(), 2) for block in blocks]
    assert levels == [1, None, 2, None, 3]


def test_a_file_loops_with_only_the_channels_it_has(tmp_path):
    seconds = np.repeat([0.25, 0.5], RATE_HZ)
    source = LoopedFile(write_wav(tmp_path / "x.wav", -seconds, seconds))
    blocks = take(source, 5, channels=(2, 3))[::BLOCKS_PER_WINDOW]
    assert [set(block) for block in blocks] == [{2}] * 5
    assert [block[2].mean() for block in blocks] == [0.25, 0.5, 0.25, 0.5, 0.25]
    with pytest.raises(UserError, match="it has only 2 channel"):
        take(source, channels=(3,))
