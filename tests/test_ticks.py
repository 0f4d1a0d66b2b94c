"""Cutting sources at a conveyor's tick, on a simulated clock."""

import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch import RATE_HZ
from idlerwatch.audio.buffers import OLDEST_S, JitterBuffer
from idlerwatch.audio.pace import Pace
from idlerwatch.audio.sources import BLOCK_S, BLOCKS_PER_WINDOW, LoopedFile
from idlerwatch.service.microphones import Microphones
from mosquitto import wait_until
from rig import write_wav


def arrivals(seconds, pace=1.0, jitter_s=0.0, burst=1, stalls=(), seed=0):
    """When each block comes: `burst` at a time, in order, and not during (start, end) `stalls`."""
    count = int(seconds * pace / BLOCK_S)
    sent_s = (np.arange(count) // burst + 1) * burst * BLOCK_S / pace
    delays_s = np.random.default_rng(seed).uniform(0, jitter_s, count)[np.arange(count) // burst]
    for start_s, end_s in stalls:
        sent_s[(start_s <= sent_s) & (sent_s < end_s)] = end_s
    return np.maximum.accumulate(sent_s + delays_s)


def cut(arrivals_s, gaps=(), phase_s=0.37):
    """Each tick's window. A block is one sample, which holds its number."""
    buffer, windows, tick_s = JitterBuffer(), [], phase_s
    for number, arrived_s in enumerate(arrivals_s):
        while tick_s < arrived_s:
            windows.append(buffer.cut(tick_s, tick_s))
            tick_s += 1
        block = {1: np.array([number]), 2: np.array([-number])}
        buffer.put(None if number in gaps else block, arrived_s)
    return windows


def jumps(windows):
    """How many windows do not begin where the one before ended."""
    return np.count_nonzero(np.diff([each.channels[1][0] for each in windows]) != BLOCKS_PER_WINDOW)


def test_a_steady_source_is_cut_without_a_gap_and_soon():
    windows = cut(arrivals(300, jitter_s=0.04))[2:]
    assert jumps(windows) == 0
    assert max(each.age_s for each in windows) < 0.25


@pytest.mark.parametrize("pace", [0.999, 1.001])
def test_a_drifting_clock_loses_no_window_and_is_rarely_re_anchored(pace):
    windows = cut(arrivals(3600, pace))[2:]
    assert all(windows)
    assert 0 < jumps(windows) <= 36
    assert max(each.age_s for each in windows) < 0.35


@pytest.mark.parametrize("network", [{"jitter_s": 0.6}, {"burst": 20, "jitter_s": 0.3}])
@pytest.mark.parametrize("phase_s", [0.1, 0.4, 0.7])
def test_jitter_and_bursts_are_ridden_out(network, phase_s):
    windows = cut(arrivals(600, **network), phase_s=phase_s)[30:]
    assert windows.count(None) <= 1
    assert jumps(list(filter(None, windows))) <= 4


def test_a_stall_costs_its_own_seconds_and_the_delay_is_then_made_up():
    windows = cut(arrivals(100, stalls=[(20, 21.5)]))[2:]
    assert 1 <= windows.count(None) <= 2
    assert windows[-1].age_s < 0.25


@settings(max_examples=100)
@given(
    st.floats(0.5, 4),
    st.floats(0, 3),
    st.integers(1, 60),
    st.sets(st.integers(0, 600), max_size=5),
)
def test_every_window_is_whole_aligned_recent_and_later_than_the_last(pace, jitter_s, burst, gaps):
    windows = list(filter(None, cut(arrivals(40, pace, jitter_s, burst), gaps)))
    for window in windows:
        numbers = window.channels[1]
        assert list(numbers) == list(range(numbers[0], numbers[0] + BLOCKS_PER_WINDOW))
        assert list(window.channels[2]) == list(-numbers)
        assert window.age_s <= OLDEST_S
    assert all(np.diff([each.channels[1][0] for each in windows]) > BLOCKS_PER_WINDOW / 2)


def paces(arrivals_s, pace=None):
    pace = pace or Pace()
    return [pace.count(arrived_s) or pace.wrong for arrived_s in arrivals_s]


@pytest.mark.parametrize("true", [48_000 / 44_100, 44_100 / 48_000, 2, 0.5])
def test_a_wrong_sample_rate_is_found_within_ten_seconds_and_outlasts_a_gap(true):
    found = paces(arrivals(10, true, jitter_s=0.02), pace := Pace())
    assert found[-1] == pytest.approx(true, rel=0.02)
    pace.interrupt()
    mended = paces(100 + arrivals(10), pace)
    assert (mended[0], mended[-1]) == (found[-1], None)


@pytest.mark.parametrize(
    "network",
    [
        {"pace": 1.001, "jitter_s": 0.5},
        {"burst": 7, "jitter_s": 0.05},
        {"burst": 20, "jitter_s": 0.1},
        {"stalls": [(0, 6), (20, 22.5), (30, 31)]},
    ],
)
def test_a_poor_network_is_no_wrong_sample_rate(network):
    assert not any(paces(arrivals(3600, **network)))


def test_files_play_in_step_from_their_first_sample_and_a_missing_one_holds_up_none(tmp_path):
    seconds = np.repeat([0.125, 0.25, 0.5], RATE_HZ)
    both = LoopedFile(write_wav(tmp_path / "both.wav", seconds, -seconds))
    wiring = {
        both: {("cv1", "a"): 1, ("cv1", "b"): 2, ("cv2", "a"): 1},
        LoopedFile(tmp_path / "gone.wav"): {("cv1", "c"): 1},
    }

    def levels(conveyor):
        windows = wait_until(lambda: microphones.cut(conveyor, time.monotonic())[0])
        return {idler: set(window) for idler, window in windows.items()}

    with closing(Microphones()) as microphones:
        microphones.configure(wiring)
        assert levels("cv1") == {"a": {0.125}, "b": {-0.125}}
        microphones.configure(wiring)
        assert levels("cv1") == {"a": {0.25}, "b": {-0.25}}
        assert levels("cv2") == {"a": {0.125}}
        assert "no such file" in wait_until(lambda: microphones.problem(("cv1", "c")))
