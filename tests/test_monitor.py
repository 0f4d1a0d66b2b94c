"""One microphone: its health, the belt's state, and what has to be heard before `ok`."""

import numpy as np
import pytest
import scipy.signal

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.belt import Belt
from scenes import WARM_UP_S, conditions, hear, hiss, idler, monitor, seconds

TIME = np.arange(RATE_HZ) / RATE_HZ


def hum(mains_hz):
    return 0.1 * sum(np.sin(2 * np.pi * k * mains_hz * TIME) / k for k in (1, 3, 5)) + hiss(1e-3)


def low_pass(window, cutoff_hz, order):
    return scipy.signal.sosfilt(
        scipy.signal.butter(order, cutoff_hz, fs=RATE_HZ, output="sos"), window
    )


BROKEN = [
    ("no_audio", lambda w: None),
    ("silent", lambda w: 0 * w),
    ("silent", lambda w: np.sign(w) / 32768),
    ("silent", lambda w: np.where(TIME < 0.5, w, 0)),
    ("stuck", lambda w: 0 * w + 0.3),
    ("stuck", lambda w: np.resize(w[:1024], RATE_HZ)),
    ("clipping", lambda w: np.clip(200 * w, -1, 1)),
    ("clipping", lambda w: np.clip(50 * w, -0.4, 0.4)),
    ("invalid", lambda w: np.where(TIME == 0.5, np.nan, w)),
    ("invalid", lambda w: np.where(TIME == 0.5, -np.inf, w)),
    ("hum", lambda w: hum(49.9)),
    ("hum", lambda w: hum(60)),
    ("muffled", lambda w: low_pass(w, 500, 4)),
]


def broken(how, windows):
    return [None if (w := how(window)) is None else w.astype(np.float32) for window in windows]


def alarmed():
    listener, sound = monitor(), idler("A32", -5)
    assert hear(listener, seconds(sound, 30))[-1].condition == "alarm"
    return listener, sound


@pytest.mark.parametrize(("sensor", "how"), BROKEN)
@pytest.mark.parametrize("healthy_s", [0, 20])
def test_a_broken_microphone_is_unknown_and_recovers(sensor, how, healthy_s):
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, healthy_s))
    verdicts = hear(listener, broken(how, seconds(sound, 8)))[2 if healthy_s else 0 :]
    assert {(v.condition, v.sensor, v.fault) for v in verdicts} == {("unknown", sensor, None)}
    assert hear(listener, seconds(sound, WARM_UP_S))[-1].condition == "ok"


def test_a_slightly_muffled_microphone_is_known_by_its_baseline():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 20))
    dulled = broken(lambda w: low_pass(w, 800, 1), seconds(sound, 3))
    assert hear(listener, dulled)[-1].sensor == "muffled"


def test_hum_over_belt_noise_and_one_overload_are_still_sound():
    windows = broken(lambda w: w + 0.3 * hum(50), seconds(idler(), 16))
    windows[12] = np.clip(100 * windows[12], -1, 1)
    assert conditions(hear(monitor(), windows)[WARM_UP_S:]) == {"ok"}


def test_nothing_is_ok_until_enough_has_been_heard_and_learning_shows():
    verdicts = hear(monitor(), seconds(idler(), 80))
    assert conditions(verdicts[:7]) == {"unknown"} and conditions(verdicts[8:]) == {"ok"}
    assert verdicts[30].learning and not verdicts[-1].learning


def test_ok_claims_no_normal_level_until_one_is_known():
    verdicts = hear(monitor(), seconds(idler(), 70))
    assert "normal level is not known" in verdicts[WARM_UP_S].reason
    assert verdicts[-1].reason == "Nothing abnormal is heard."


def test_a_quiet_microphone_on_a_running_belt_is_deaf_not_stopped():
    listener = monitor()
    hear(listener, seconds(idler(), 20))
    last = hear(listener, [hiss(1e-4, seed) for seed in range(8)], Belt(running=True))[-1]
    assert (last.condition, last.sensor) == ("unknown", "silent")


@pytest.mark.parametrize("healthy_s", [0, 20])
def test_an_amplifiers_hiss_is_a_dead_microphone_and_no_stop(healthy_s):
    listener = monitor()
    hear(listener, seconds(idler(), healthy_s))
    verdicts = hear(listener, [hiss(1e-3, seed) for seed in range(12)])
    assert {(v.condition, v.sensor) for v in verdicts} == {("unknown", "silent")}


def test_a_stop_in_which_the_level_never_moves_becomes_a_dead_microphone(monkeypatch):
    monkeypatch.setattr("idlerwatch.diagnosis.motion.LIFELESS_S", 20)
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 20))
    verdicts = hear(listener, seconds(sound, 30, speed=0))
    assert (verdicts[10].condition, verdicts[-1].sensor) == ("stopped", "silent")


def test_too_little_gain_is_no_stop():
    quiet = broken(lambda w: w / 126, seconds(idler("A22", -8), 15))
    verdicts = hear(monitor(), quiet)
    assert "stopped" not in conditions(verdicts) and verdicts[-1].fault == "outer_race"


@pytest.mark.parametrize("plc", [False, True])
def test_stops_starts_and_speed_changes_raise_nothing_and_are_never_unknown(plc):
    listener, sound = monitor(), idler()
    ramp = list(np.linspace(0, 1, 10))
    speeds = [1] * 30 + ramp[::-1] + [0] * 10 + ramp + [1] * 30 + [0.7] * 40 + [1.15] * 40
    verdicts = [
        hear(listener, [sound.window(speed)], Belt(speed > 0, speed) if plc else Belt())[0]
        for speed in speeds
    ]
    assert conditions(verdicts[WARM_UP_S:]) == {"ok", "stopped"}
    assert conditions(verdicts[40:50]) == {"stopped"} and conditions(verdicts[70:]) == {"ok"}


def test_a_standing_belt_is_not_ok_at_the_first_start_nor_kept_as_the_baseline():
    listener, sound = monitor(), idler()
    noisy = broken(lambda w: 10 * w, seconds(sound, 30, speed=0))
    assert conditions(hear(listener, noisy)) == {"unknown"}
    assert conditions(hear(listener, seconds(sound, 40))[WARM_UP_S:]) == {"ok"}
    assert hear(listener, seconds(sound, 2, speed=0))[-1].condition == "stopped"


def test_a_roller_replaced_on_a_standing_belt_is_stopped_until_it_is_heard():
    listener, sound = alarmed()
    hear(listener, seconds(sound, 10, speed=0))
    listener.roller_replaced()
    sound.fail("A0")
    standing = hear(listener, seconds(sound, 30, speed=0))
    assert {(v.condition, v.held) for v in standing} == {("stopped", None)}
    running = hear(listener, seconds(sound, 20))
    assert conditions(running) == {"stopped", "ok"} and running[-1].condition == "ok"


def test_a_stop_or_a_lost_microphone_holds_an_alarm_with_its_evidence():
    listener, sound = alarmed()
    stopped = hear(listener, seconds(sound, 100, speed=0), Belt(running=False))[-1]
    lost = hear(listener, [None] * 100)[-1]
    assert (stopped.condition, lost.condition) == ("stopped", "unknown")
    assert {(v.held, v.alarm, v.fault) for v in (stopped, lost)} == {("alarm", True, "outer_race")}
    assert "outer bearing race" in stopped.reason and stopped.since
    assert conditions(hear(listener, seconds(sound, 30))[5:]) == {"alarm"}


@pytest.mark.parametrize("faulty", [False, True])
def test_with_three_windows_in_four_shed_nothing_is_ok_and_nothing_clears(faulty):
    listener, sound = alarmed() if faulty else (monitor(), idler("A32", -5))
    verdicts = []
    for _ in range(80):
        for _ in seconds(sound, 3):
            listener.skip()
        verdicts += hear(listener, seconds(sound, 1))
    assert {(v.condition, v.alarm) for v in verdicts[5:]} == {("unknown", faulty)}


def test_sound_that_drops_out_every_twenty_seconds_still_alarms():
    windows = seconds(idler("A32", -5), 60)
    windows = [None if second % 20 > 14 else each for second, each in enumerate(windows)]
    assert hear(monitor(), windows)[54].condition == "alarm"


def test_an_alarm_clears_once_the_idler_is_heard_sound():
    listener, sound = alarmed()
    sound.fail("A0")
    verdicts = hear(listener, seconds(sound, 100))
    assert conditions(verdicts[:60]) == {"alarm"} and verdicts[-1].condition == "ok"
