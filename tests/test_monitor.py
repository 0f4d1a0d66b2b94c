import json

import numpy as np
import pytest
import scipy.signal

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.belt import Belt
from scenes import conditions, hear, hiss, idler, monitor, seconds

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
@pytest.mark.parametrize("healthy_s", [0, 15])
def test_a_broken_microphone_is_unknown_and_recovers(sensor, how, healthy_s):
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, healthy_s))
    verdicts = hear(listener, broken(how, seconds(sound, 8)))[2 if healthy_s else 0 :]
    assert {(v.condition, v.sensor, v.fault) for v in verdicts} == {("unknown", sensor, None)}
    assert conditions(hear(listener, seconds(sound, 8))) == {"ok"}


def test_a_slightly_muffled_microphone_is_known_by_its_baseline():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 15))
    assert (
        hear(listener, broken(lambda w: low_pass(w, 800, 1), seconds(sound, 3)))[-1].sensor
        == "muffled"
    )


def test_hum_over_belt_noise_and_one_overload_are_still_sound():
    windows = broken(lambda w: w + 0.3 * hum(50), seconds(idler(), 6))
    windows[3] = np.clip(100 * windows[3], -1, 1)
    assert conditions(hear(monitor(), windows)) == {"ok"}


def test_a_quiet_microphone_on_a_running_belt_is_deaf_not_stopped():
    listener = monitor()
    hear(listener, seconds(idler(), 15))
    last = hear(listener, [hiss(1e-4, seed) for seed in range(6)], Belt(running=True))[-1]
    assert (last.condition, last.sensor) == ("unknown", "silent")


def test_an_amplifiers_hiss_is_never_ok_even_on_the_first_day():
    windows = [hiss(1e-3, seed) for seed in range(6)]
    assert conditions(hear(monitor(), windows)) == {"stopped"}
    assert {v.sensor for v in hear(monitor(), windows, Belt(running=True))} == {"silent"}


@pytest.mark.parametrize("plc", [False, True])
def test_stops_starts_and_speed_changes_raise_nothing(plc):
    listener, sound = monitor(), idler()
    ramp = list(np.linspace(0, 1, 10))
    speeds = [1] * 30 + ramp[::-1] + [0] * 10 + ramp + [1] * 30 + [0.7] * 40 + [1.15] * 40
    verdicts = [
        hear(listener, [sound.window(speed)], Belt(speed > 0, speed) if plc else Belt())[0]
        for speed in speeds
    ]
    assert conditions(verdicts) == {"ok", "stopped"}
    assert conditions(verdicts[40:50]) == {"stopped"} and conditions(verdicts[65:]) == {"ok"}


def test_the_plcs_speed_moves_the_fault_frequencies():
    verdicts = hear(monitor(), seconds(idler("A21", -12), 10, speed=0.7), Belt(True, 0.7))
    assert verdicts[-1].fault == "inner_race"


def test_a_belt_at_rest_is_not_kept_as_the_baseline():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 30, speed=0))
    assert conditions(hear(listener, seconds(sound, 40))[6:]) == {"ok"}
    assert hear(listener, seconds(sound, 2, speed=0))[-1].condition == "stopped"


def test_a_stop_or_a_lost_microphone_holds_an_alarm():
    listener, sound = alarmed()
    stopped = hear(listener, seconds(sound, 100, speed=0), Belt(running=False))[-1]
    lost = hear(listener, [None] * 100)[-1]
    assert (stopped.condition, lost.condition) == ("stopped", "unknown")
    assert {(v.held, v.fault) for v in (stopped, lost)} == {("alarm", "outer_race")}
    assert conditions(hear(listener, seconds(sound, 30))[5:]) == {"alarm"}


@pytest.mark.parametrize(("first", "then"), [(0, 1), (1, 0)])
def test_load_is_normal_and_a_jam_is_not(first, then):
    listener, sound = monitor(), idler()
    windows = seconds(sound, 30, load=first) + seconds(sound, 40, load=then)
    assert conditions(hear(listener, windows)) == {"ok"}
    sound.fail("D1", -2)
    last = hear(listener, seconds(sound, 25, load=then))[-1]
    assert last.condition == "watch" and last.baseline.deviates and not last.cross_check.fault


def test_a_slowly_growing_fault_is_not_learned():
    listener, sound = monitor(), idler("D1")
    for sound.snr_db in np.linspace(-30, -6, 500):
        [last] = hear(listener, [sound.window()])
    assert last.condition == "watch"


def test_baseline_and_alarm_survive_a_restart_until_the_roller_is_replaced():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 20))
    sound.fail("A32", -3)
    hear(listener, seconds(sound, 35))
    restarted = monitor()
    restarted.restore(json.loads(json.dumps(listener.snapshot())))
    verdicts = hear(restarted, seconds(sound, 6))
    assert conditions(verdicts) == {"alarm"} and verdicts[-1].baseline.deviates
    restarted.roller_replaced()
    assert conditions(hear(restarted, seconds(idler(seed=2), 20))) == {"ok"}


def test_a_bad_snapshot_changes_nothing():
    listener, _ = alarmed()
    good = listener.snapshot()
    with pytest.raises(UserError, match="newer"):
        listener.restore({"format": 2})
    for damaged in ([], {}, good | {"examples": [{"speed_ratio": 1, "levels_db": [0]}]}):
        with pytest.raises(ValueError):
            listener.restore(damaged)
    assert listener.snapshot() == good
