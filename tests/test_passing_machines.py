"""Another machine's rhythm must not move the heard speed, nor pass for a roller's."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.memory import SavedRhythms
from idlerwatch.diagnosis.pattern import shifted
from scenes import WARM_UP_S, Line, conditions, hear, hiss, idler, last, layout, monitor, seconds


def rotor(rate_hz, rms, sharpness):
    """Endless seconds of noise that swells `rate_hz` times a second, a little unevenly."""
    rng, turns = np.random.default_rng(3), 0.0
    for second in itertools.count():
        phases = turns + rate_hz * rng.normal(1, 0.002) * np.arange(1, RATE_HZ + 1) / RATE_HZ
        turns = phases[-1]
        swell = np.exp(sharpness * np.cos(2 * np.pi * phases))
        yield hiss(rms, second) * (swell / np.sqrt(np.mean(swell**2))).astype(np.float32)


@pytest.mark.parametrize("plc_jitter", [None, 0.01])
def test_a_rotor_that_could_be_the_rollers_turn_does_not_move_the_speed(plc_jitter):
    line = Line(layout(3))
    line.play(50, plc_jitter)
    wing_hz = line.belt.layout.microphones[0].geometry.roller_types()[0].turn_hz
    noise = rotor(1.4 * wing_hz, 2 * line.belt.background_rms, sharpness=1)
    heard = line.play(50, plc_jitter, alter=lambda windows: windows + next(noise))
    ratios = [verdict.speed.ratio for verdict in heard[0]]
    assert ratios == pytest.approx([line.belt.true_speed] * 50, rel=0.04)
    assert not any(verdict.standing for verdicts in heard for verdict in verdicts)


def test_a_loud_machine_beside_a_standing_belt_is_neither_ok_nor_a_fault():
    line = Line(layout(2))
    line.play([1] * 70 + [0] * 20)
    noise = rotor(13.5, line.belt.background_rms, sharpness=3)
    for verdicts in line.play([0] * 90, alter=lambda windows: windows + next(noise)):
        assert conditions(verdicts) <= {"stopped", "unknown"}
        assert not any(verdict.standing for verdict in verdicts)
    assert conditions(last(line.play(25))) == {"ok"}


def test_two_faint_faults_that_might_be_one_machine_count_after_five_minutes():
    line = Line(layout(3))
    line.play(70)
    rate_hz = line.belt.layout.microphones[0].geometry.fault_rates_hz()["outer_race"]
    noise = rotor(0.98 * rate_hz, 0.15 * line.belt.background_rms, sharpness=2)
    ends = np.array([[1], [0], [1]], np.float32)
    first, *_ = line.play(340, alter=lambda windows: windows + ends * next(noise))
    assert conditions(first[:280]) == {"ok"} and first[-1].standing


def test_a_loud_fault_that_begins_with_a_start_alarms():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 70) + seconds(sound, 20, speed=0))
    sound.fail("A32", 6)
    assert hear(listener, seconds(sound, 60))[-1].condition == "alarm"


def test_a_faint_rhythm_that_comes_with_new_noise_must_last_five_minutes():
    listener, sound = monitor(), idler()
    sound.lines.depths[:] = 0
    hear(listener, seconds(sound, 70))
    noise = rotor(3.05 * sound.turn_hz, 0.12 * sound.background_rms, sharpness=0.5)
    verdicts = hear(listener, (sound.window() + next(noise) for _ in range(400)))
    assert conditions(verdicts[:280]) == {"ok"}
    assert (verdicts[-1].condition, verdicts[-1].fault) == ("watch", "outer_race")


def test_normal_lines_that_move_by_one_percent_have_not_grown():
    listener, sound = monitor(), idler("A22", -24)
    assert conditions(hear(listener, seconds(sound, 70), Belt(True, 1))[WARM_UP_S:]) == {"ok"}
    saved = listener.snapshot()
    normal = SavedRhythms(**saved["rhythms"]).normal(envelope_hz=int(saved["scale"][0]))
    ratio = normal.full.ratio
    moved = ratio[:, np.rint(0.99 * np.arange(ratio.shape[1])).astype(int)]
    normal = replace(normal, spectra=normal.spectra.with_ratio(moved))
    listener.restore(saved | {"rhythms": SavedRhythms.of(normal).model_dump()})
    assert conditions(hear(listener, seconds(sound, 110), Belt(True, 1))[WARM_UP_S:]) == {"ok"}


@pytest.mark.parametrize("shift", [-7.25, -1, 0, 0.5, 3, 30])
def test_a_shifted_row_is_its_interpolation(shift):
    row = np.random.default_rng(0).random(20, np.float32)
    expected = np.interp(np.arange(20) + shift, np.arange(-1, 21), [0, *row, 0])
    assert shifted(row[None], shift)[0] == pytest.approx(expected, abs=1e-6)
