"""Capture through the real PortAudio, from virtual devices."""

import itertools
import logging
import signal
import subprocess
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.audio import capture, device, reader
from idlerwatch.audio.buffers import WindowQueue
from idlerwatch.audio.device import Device
from idlerwatch.audio.reader import Reader
from idlerwatch.audio.sources import BLOCKS_PER_WINDOW
from idlerwatch.core.errors import UserError
from mosquitto import wait_until

RAMP = np.arange(RATE_HZ) / 2**16 // 2**-15 * 2**-15
"""It rises one 16-bit step every other sample, so any lost sample shows."""


def levels(*values):
    return np.repeat(np.array(values)[:, None] / 64, RATE_HZ, axis=1)


def listen(name, *channels):
    """Whole seconds by channel, and None at each gap."""

    def windows():
        queue = WindowQueue(ahead=2)
        with closing(Device(name).blocks(channels, threading.Event())) as blocks:
            for block in blocks:
                queue.put(block, 0)
                if block is None:
                    yield None
                elif window := queue.cut(0, 0):
                    yield window.channels

    return closing(windows())


def first(windows, where):
    return next(filter(lambda window: window and where(window), itertools.islice(windows, 20)))


def capture_processes():
    children = (each for each in psutil.Process().children() if each.status() != "zombie")
    return [each for each in children if capture.__name__ in each.cmdline()]


def unbroken(sound):
    return any(np.array_equal(np.roll(sound, -start), RAMP) for start in np.flatnonzero(sound == 0))


@pytest.mark.parametrize(("count", "channels"), [(2, (1,)), (16, (2, 9, 16))])
def test_each_channel_arrives_exactly_and_unmixed(sound_system, count, channels):
    sound_system.plug("mic0", levels(*range(1, count + 1)), repeats=20)
    with listen("mic0", *channels) as windows:
        window = first(windows, lambda window: window[channels[0]].all())
    heard = {channel: set(64 * sound) for channel, sound in window.items()}
    assert heard == {channel: {channel} for channel in channels}
    assert not capture_processes()


def test_lost_sound_is_a_gap_and_spoils_no_window(sound_system):
    sound_system.plug("mic0", RAMP[None], repeats=60)
    with listen("mic0", 1) as windows:
        first(windows, lambda window: unbroken(window[1]))
        (process,) = capture_processes()
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.3)
        process.send_signal(signal.SIGCONT)
        before_gap = list(itertools.takewhile(bool, itertools.islice(windows, 5)))
        assert len(before_gap) < 5
        assert unbroken(first(windows, bool)[1])


def test_a_hung_sound_system_is_killed_and_opening_has_a_deadline(sound_system, monkeypatch):
    sound_system.plug("mic0", levels(1), repeats=20)
    monkeypatch.setattr(device, "STALL_S", 1)
    with listen("mic0", 1) as windows:
        next(windows)
        sound_system.hang()
        with pytest.raises(UserError, match="gave nothing"):
            list(windows)
    monkeypatch.setattr(device, "OPEN_S", 1)
    with listen("mic0", 1) as windows, pytest.raises(UserError, match="gave nothing"):
        next(windows)
    assert not capture_processes()


def test_a_late_or_unplugged_device_is_retried_and_never_swapped(sound_system):
    sound_system.plug("mic1", levels(7), repeats=60)
    heard = []
    listener = Reader(Device("mic0"), (1,))
    put = lambda block, _: block and heard.append(block[1].max())  # noqa: E731
    listener.buffers = {"cv": SimpleNamespace(put=put, close=list)}
    listener.start()
    try:
        assert "device mic0: it cannot be opened" in wait_until(lambda: listener.problem(1))
        for level in (1, 2):
            sound_system.plug("mic0", levels(level), repeats=20)
            wait_until(lambda level=level: level / 64 in heard)
            wait_until(lambda: listener.problem(1) is None)
            if level == 1:
                sound_system.unplug("mic0")
                wait_until(lambda: listener.problem(1))
    finally:
        listener.stop()
    wait_until(lambda: not capture_processes())
    assert 7 / 64 not in heard


def test_a_card_that_refuses_44100_hz_is_opened_at_its_own_rate(sound_system, monkeypatch):
    """ALSA's JACK plugin takes only the server's rate."""
    monkeypatch.setenv("JACK_DEFAULT_SERVER", "idlerwatch-test")
    monkeypatch.setenv("JACK_NO_START_SERVER", "1")
    (sound_system.folder / "asound.conf").write_text(
        'pcm.default { type null }\npcm.card { type jack; capture_ports { 0 "metro:60_bpm" } }\n'
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = "jackd --no-realtime -d dummy -r 48000 -p 4096"
    processes = [subprocess.Popen(server.split(), **quiet)]
    try:
        subprocess.run(["jack_wait", "--wait", "--timeout", "30"], check=True, **quiet)
        processes.append(subprocess.Popen(["jack_metro", "-b60", "-f1000", "-D900"], **quiet))
        wait_until(lambda: b"metro:60_bpm" in subprocess.check_output(["jack_lsp"]))
        assert ("card", "1", "48000") in [row[:3] for row in device.list_devices()]
        with listen("card", 1) as windows:
            sound = first(windows, lambda window: window[1].any())[1]
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()
    assert len(sound) == RATE_HZ
    assert np.abs(np.fft.rfft(sound)).argmax() == pytest.approx(1000, abs=3)


class Scripted:
    """A source that gives so many seconds at each attempt, and then fails."""

    live = False

    def __init__(self, attempts):
        self.attempts = iter(attempts)

    def __str__(self):
        return "scripted"

    def blocks(self, channels, stop):
        yield from [{1: RAMP}] * BLOCKS_PER_WINDOW * next(self.attempts)
        raise UserError("unplugged")


class CountingStop:
    """Stands in for the reader's stop event, and notes each wait instead of waiting."""

    def __init__(self, waits):
        self.waits, self.left = [], waits

    def wait(self, seconds):
        self.waits.append(seconds)
        return len(self.waits) > self.left


def test_back_off_is_capped_and_resets_and_only_changes_are_logged(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    stop = CountingStop(waits=23)
    with monkeypatch.context() as patch:
        patch.setattr(reader, "Event", lambda: stop)
        listener = Reader(Scripted([0] * 20 + [1, 1, reader.STEADY_S]), (1,))
    listener.start()
    wait_until(lambda: len(stop.waits) > stop.left)
    assert reader.FIRST_RETRY_S < stop.waits[20] <= reader.LONGEST_RETRY_S
    assert stop.waits[21] <= reader.FIRST_RETRY_S
    expected = ["scripted: unplugged", "scripted: sound is back", "scripted: unplugged"]
    assert caplog.messages == expected
