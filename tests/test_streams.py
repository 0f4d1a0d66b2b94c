"""Network microphones and looped files, through the real FFmpeg."""

import functools
import http.server
import itertools
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.audio import stream
from idlerwatch.audio.sources import LoopedFile
from idlerwatch.audio.stream import Stream
from idlerwatch.core.errors import UserError
from idlerwatch.service.streaming import SoundServer
from mosquitto import free_port
from network_microphones import TONE_HZ, rtp_sender, rtsp_camera, sdp
from rig import write_wav


def take(source, count=1, channels=(1,)):
    with closing(source.windows(channels, threading.Event())) as windows:
        return list(itertools.islice(windows, count))


def pitch_hz(window):
    return np.abs(np.fft.rfft(window.channels[1])).argmax()


@contextmanager
def web_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_rtsp_is_resampled_and_lost_packets_drop_their_window():
    with rtsp_camera(lose=range(30, 50)) as url:
        lost, whole = take(Stream(url), 2)
    assert lost is None
    assert pitch_hz(whole) == TONE_HZ


@pytest.mark.parametrize("described", [False, True])
def test_rtp_with_a_fixed_payload_type_or_an_sdp_file(tmp_path, described):
    port = free_port()
    (tmp_path / "mic.sdp").write_text(sdp(port, 48_000))
    url = str(tmp_path / "mic.sdp") if described else f"rtp://127.0.0.1:{port}"
    with rtp_sender(port, *((48_000, 96) if described else (RATE_HZ, 11))):
        assert pitch_hz(take(Stream(url))[0]) == TONE_HZ


def test_a_slow_senders_windows_are_dated_by_their_arrival():
    with rtsp_camera(slowness=1.2) as url:
        began_s = time.monotonic()
        assert take(Stream(url), 2)[-1].ended_s - began_s > 2.3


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
        assert take(Stream(f"{url}/x.wav"), 4)[-1].ended_s - began_s > 1.5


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


def test_a_file_loops_with_evenly_dated_windows_and_only_the_channels_it_has(tmp_path):
    seconds = np.repeat([0.25, 0.5], RATE_HZ)
    source = LoopedFile(write_wav(tmp_path / "x.wav", -seconds, seconds), period_s=0.01)
    windows = take(source, 5, channels=(2, 3))
    assert [set(window.channels) for window in windows] == [{2}] * 5
    assert [window.channels[2].mean() for window in windows] == [0.25, 0.5, 0.25, 0.5, 0.25]
    assert np.diff([window.ended_s for window in windows]) == pytest.approx(0.01)
    with pytest.raises(UserError, match="its last channel is 2"):
        take(source, channels=(3,))
