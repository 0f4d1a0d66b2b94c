import numpy as np
import pytest
import scipy.signal

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.simulation.acoustics import CONTROL_TIMES_S, NOISE_HZ, PooledNoise, unit_power
from idlerwatch.simulation.bearing_lines import BearingLines, modulate_resonances
from idlerwatch.simulation.belt import SimulatedBelt

WING = {"name": "wing", "diameter_mm": 152, "bearing": "6308"}
CENTRE = {"name": "centre", "diameter_mm": 178, "bearing": "6310"}
GEOMETRY = Geometry(belt_speed_m_s=4, rollers=[WING, CENTRE])
WHITE = unit_power(np.ones_like(NOISE_HZ))


def belt(seed=1, count=3, geometry=GEOMETRY):
    microphones = tuple(Microphone(f"m{i}", geometry, 12 + 6 * i) for i in range(count))
    return SimulatedBelt(Layout("cv", microphones, 1.5), seed)


def record(sound, speeds):
    return np.concatenate([sound.second(speed) for speed in speeds], axis=1)


def test_a_seed_repeats_and_another_differs():
    first, again, other = (record(belt(seed), [1, 1]) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.shape == (3, 2 * RATE_HZ) and first.dtype == np.float32


def test_a_fault_arrives_later_and_weaker_with_distance():
    sound = belt()
    fault = sound.fail("D1", 13.4, "wing", level_db=22)
    near, far, _ = record(sound, [1, 1])
    near_m, far_m = np.hypot([1.5, 4.5], 1)
    assert fault.position_m == 13.5
    for heard, distance_m in ((near, near_m), (far, far_m)):
        level_db = 20 * np.log10(heard.std() / sound.background_rms * distance_m)
        assert level_db == pytest.approx(22, abs=2)
    lag = scipy.signal.correlate(far, near).argmax() - (len(near) - 1)
    assert lag == pytest.approx((far_m - near_m) / 343 * RATE_HZ, abs=1.5)


def test_knocks_keep_to_belt_travel_through_a_ramp():
    sound = belt(count=1)
    sound.second(0.6)
    fault = sound.fail("B3", 12, "centre", level_db=15)
    speeds, travel, envelope = np.linspace(0.7, 1.4, 8), [0], []
    for before, after in zip([0.6, *speeds], speeds, strict=False):
        envelope.append(split_bands(sound.second(after)[0]).power[:6].mean(axis=0))
        steps = np.linspace(before, after, FRAME_RATE_HZ)
        travel += list(travel[-1] + np.cumsum(steps) / steps.sum() * sound.true_speed)
    envelope = np.concatenate(envelope)
    turns = fault.turn_hz * np.array(travel[1:])
    assert abs(np.mean((envelope - envelope.mean()) * np.exp(2j * np.pi * turns))) > 0.25


def test_a_standing_belt_is_quiet_and_a_repaired_one_is_as_before():
    sound = belt()
    running = np.median([sound.second().std() for _ in range(5)])
    sound.fail(np.random.default_rng(0).random(30_000), 18, level_db=20)
    assert sound.second()[1].std() > 5 * running
    assert record(sound, [0, 0])[:, RATE_HZ:].std() < running / 15
    sound.repair()
    assert np.median([sound.second().std() for _ in range(6)]) == pytest.approx(running, rel=0.2)


def test_a_fault_needs_a_roller_that_is_there():
    with pytest.raises(ValueError, match="no return roller"):
        belt().fail("A11", 12, "return")
    with pytest.raises(ValueError, match="earshot"):
        belt().fail("A11", 500)


def test_pooled_noise_has_no_rhythm_and_its_rows_are_unrelated():
    noise = PooledNoise(np.random.default_rng(0))
    sound = np.array([noise.second(np.tile(WHITE, (2, 1))) for _ in range(100)])
    assert sound.var() == pytest.approx(1, rel=0.02)
    assert abs(np.mean(sound[:, 0] * sound[:, 1])) < 0.003
    envelopes = split_bands(sound[:, 0]).power.mean(axis=1)
    spectrum = np.mean(np.abs(np.fft.rfft(envelopes)) ** 2, axis=0)[30:130]
    assert spectrum.max() < 1.5 * np.median(spectrum)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_healthy_bearing_has_a_line_of_its_stated_depth(seed):
    rng = np.random.default_rng(seed)
    lines = BearingLines([PAPER_IDLER.part_orders()], rng)
    lines.depths[0] = 0.2
    sound = rng.standard_normal((4, RATE_HZ), dtype=np.float32)
    turns = np.array([20 / lines.orders[0]])
    pulses = np.concatenate([lines.second(turns, CONTROL_TIMES_S) for _ in sound])
    modulate_resonances(sound, pulses, [4] * 4)
    band = scipy.signal.sosfilt(
        scipy.signal.butter(4, [4500, 6500], "band", fs=RATE_HZ, output="sos"), sound
    )
    envelope = np.abs(scipy.signal.hilbert(band))
    amplitudes = 2 * np.abs(np.fft.rfft(envelope / envelope.mean(), norm="forward"))
    assert np.linalg.norm(amplitudes[:, 20:81:20], axis=1).mean() == pytest.approx(0.2, rel=0.2)
