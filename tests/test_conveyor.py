"""A whole belt: several roller types, a changing speed, and the frame to walk to."""

from dataclasses import replace

import numpy as np
import pytest

from idlerwatch.diagnosis.layout import Layout
from scenes import WARM_UP_S, Line, conditions, hiss, idler, last, layout


def hunting(count):
    return 1 + 0.08 * np.sin(2 * np.pi * np.arange(count) / 35)


def alarms(verdicts):
    return [(f.fault, f.roller, f.position_m) for v in verdicts for f in v.findings if v.alarm]


@pytest.mark.parametrize(
    ("label", "fault", "roller", "position_m", "speeds", "jitter"),
    [
        ("A21", "inner_race", "centre", 21, [1] * 40, None),
        ("A22", "outer_race", "wing", 16.5, hunting(40), 0.01),
        ("A23", "rolling_element", "wing", 24, hunting(40), None),
        ("A22", "outer_race", "centre", 25.5, np.linspace(0.5, 0.8, 40), None),
    ],
)
def test_one_fault_is_one_alarm_with_its_type_and_frame(
    label, fault, roller, position_m, speeds, jitter
):
    line = Line()
    line.belt.fail(label, position_m, roller, 3)
    verdicts = last(line.play(speeds, jitter))
    assert alarms(verdicts) == [(fault, roller, position_m)]
    [alarmed] = [verdict for verdict in verdicts if verdict.alarm]
    assert f"{roller} roller" in alarmed.reason and f"{position_m} m" in alarmed.reason
    assert {v.source for v in verdicts if v.condition == "watch"} <= {alarmed.idler}
    assert alarmed.speed.ratio == pytest.approx(line.belt.true_speed, rel=0.02)


def test_a_faint_fault_that_appears_on_a_hunting_belt_is_flagged_and_placed():
    line, speeds = Line(), hunting(160)
    assert all(conditions(each[WARM_UP_S:]) == {"ok"} for each in line.play(speeds[:60]))
    line.belt.fail("A21", 19.5, "centre", -8)
    verdicts = [each for each in last(line.play(speeds[60:])) if each.fault and not each.source]
    assert [(v.fault, v.roller, v.position_m) for v in verdicts] == [("inner_race", "centre", 19.5)]


@pytest.mark.parametrize("position_m", [18, 19.5, 21])
def test_without_a_shared_clock_levels_place_it_within_the_stated_error(position_m):
    line = Line(layout(clock=None))
    line.belt.fail("A21", position_m, "wing", 0)
    [found] = [verdict for verdict in last(line.play(35)) if verdict.alarm]
    assert abs(found.position_m - position_m) <= found.position_error_m <= 3


def test_two_faults_at_one_microphone_are_two_findings():
    line = Line()
    line.belt.fail("A21", 18, "wing", -3)
    line.belt.fail("A22", 19.5, "centre", 1)
    found = alarms(last(line.play(45)))
    assert sorted(found) == [("inner_race", "wing", 18), ("outer_race", "centre", 19.5)]


def test_two_like_faults_two_microphones_apart_are_two_alarms():
    line = Line()
    for position_m in (12, 24):
        line.belt.fail("A21", position_m, "wing", 0)
    assert [verdict.alarm for verdict in last(line.play(35))] == [True, False, True, False]


def test_neighbours_without_positions_point_to_the_source():
    plain = [replace(each, position_m=None, clock=None) for each in layout(3).microphones]
    line = Line(layout(3), Layout("cv", tuple(plain)))
    fault = idler("A31", 0, geometry=plain[0].geometry)

    def mix(windows):
        fault.window()
        return windows + np.outer([0.35, 1, 0.35], fault.defect_sound).astype(np.float32)

    assert [(v.condition, v.source, v.position_m) for v in last(line.play(35, alter=mix))] == [
        ("watch", "m1", None),
        ("alarm", None, None),
        ("watch", "m1", None),
    ]


def test_a_lost_microphones_alarm_is_not_raised_again_by_its_neighbour():
    line = Line()
    line.belt.fail("A21", 19.5, "wing", 3)
    line.play(30)
    verdicts = last(line.play(30, alter=lambda w: [w[0], None, w[2], w[3]]))
    assert [verdict.alarm for verdict in verdicts] == [False, True, False, False]


@pytest.fixture
def learned():
    line = Line()
    line.play(65)
    return line


def test_rain_on_every_microphone_is_no_fault(learned):
    seeds = iter(range(1000))
    for verdicts in learned.play(50, alter=lambda w: w + [hiss(0.02, next(seeds)) for _ in w]):
        assert conditions(verdicts) == {"ok"} and "neighbours hear it" in verdicts[-1].reason


def test_a_rhythm_that_reaches_every_microphone_alike_raises_no_alarm(learned):
    machine = idler("A21", 5, seed=9)

    def overhear(windows):
        machine.window()
        return windows + machine.defect_sound

    heard = learned.play(70, alter=overhear)
    assert not any(verdict.alarm for verdicts in heard for verdict in verdicts)
    assert all(any("neighbours hear it" in v.reason for v in verdicts) for verdicts in heard)


def test_a_faint_rhythm_that_reaches_every_microphone_unequally_is_no_fault(learned):
    machine, gains = idler("A22", -20, seed=9), np.float32([1.4, 0.8, 1, 0.8])

    def overhear(windows):
        machine.window()
        return windows + np.outer(gains, machine.defect_sound).astype(np.float32)

    assert all(conditions(each) == {"ok"} for each in learned.play(120, alter=overhear))


@pytest.mark.parametrize("jitter", [None, 0.01])
def test_a_jam_alarms_once_and_outlasts_a_slower_belt(learned, jitter):
    learned.belt.fail("D1", 24, "wing", 0)
    assert alarms(last(learned.play(55, jitter))) == [("jammed", None, 24)]
    slower = learned.play([0.85] * 80 + [0.6] * 80, jitter)
    assert [conditions(each) == {"alarm"} for each in slower] == [False, False, True, False]


def test_one_quiet_microphone_is_deaf_and_all_are_a_stop(learned):
    heard = learned.play(8, alter=lambda w: w * np.float32([[0.05], [1], [1], [1]]))
    assert [verdict.sensor for verdict in last(heard)] == ["muffled", "ok", "ok", "ok"]
    learned.play(10)
    assert all(conditions(verdicts[1:]) == {"stopped"} for verdicts in learned.play([0] * 12))
