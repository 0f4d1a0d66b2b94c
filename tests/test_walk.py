import json

import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import IncompleteRecording
from idlerwatch.audio.encode import write_sound
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.rhythm.naming import NO_NAME
from idlerwatch.recordings.passes import find_passes
from idlerwatch.recordings.walk import Walk
from idlerwatch.recordings.walk_track import Knock
from idlerwatch.simulation.walk import SimulatedWalk
from rig import idlerwatch
from scenes import hiss, idler, seconds

GEOMETRY = ["--belt-speed", "4", "--roller", "wing:152:6308", "--roller", "centre:178:6310"]
ROLLERS = [
    {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
    {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
]
BELT = Geometry(belt_speed_m_s=4, rollers=ROLLERS)


def walked(count, *faults):
    walk = SimulatedWalk(BELT, seed=1)
    for fault in faults:
        walk.fail(*fault)
    return [walk.second() for _ in range(count)]


def saved(folder, windows):
    write_sound(path := folder / "walk.wav", windows)
    return path


def analyze(*arguments):
    return idlerwatch("analyze", *arguments)


def test_each_fault_is_listed_once_with_its_time_and_place(tmp_path):
    faults = [("A21", 12, "wing", 3), ("D1", 33, "wing", 3), ("A21", 51, "wing", 3)]
    path = saved(tmp_path, walked(80, *faults))
    found = list(
        map(json.loads, analyze(path, "--walk=100:36", *GEOMETRY, "--json").stdout.splitlines())
    )
    assert [each["position_m"] for each in found] == pytest.approx([88, 67, 49], abs=1.5)
    for each, (_, position_m, *_) in zip(found, faults, strict=True):
        assert each["start_s"] < position_m / 0.8 < each["end_s"] < each["start_s"] + 10
        assert each["condition"] in ("watch", "alarm")
    assert (found[0]["fault"], found[0]["roller"]) == ("inner_race", "wing")


def test_without_walk_one_line_lists_both_faults_with_their_times(tmp_path):
    roller, sound = idler(), []
    for label, count in (("A0", 45), ("A21", 15), ("A0", 75), ("A22", 15), ("A0", 20)):
        roller.fail(label, -3)
        sound += seconds(roller, count)
    geometry = ["--bearing", "6204", "--belt-speed", "1.6", "--roller-diameter", "89"]
    line = json.loads(analyze(saved(tmp_path, sound), *geometry, "--json").stdout)
    found = sorted((each["start_s"], each["end_s"], each["fault"]) for each in line["findings"])
    assert [each[2] for each in found] == ["inner_race", "outer_race"]
    assert np.allclose([each[:2] for each in found], [(45, 60), (135, 150)], atol=8)


def test_the_excerpt_is_the_fault_itself(tmp_path):
    sound = walked(40, ("A22", 24, "wing", 10))
    [found] = Walk(0, 32, BELT).analyze(saved(tmp_path, sound))
    assert (found.excerpt / 32768).std() > 1.5 * np.std(sound[:10])


def test_a_healthy_belt_is_ok_whatever_bangs_or_hisses_beside_it(tmp_path):
    sound = np.array(walked(50))
    sound[10:16] += [hiss(0.03, seed) for seed in range(6)]
    sound[30:34, :: RATE_HZ // 13] += 0.8
    [result] = Walk(0, 40, BELT).analyze(path := saved(tmp_path, sound))
    assert result.verdict.condition == "ok"
    printed = analyze(path, "--walk", "0:40", *GEOMETRY, "--json")
    assert (printed.returncode, printed.stdout) == (0, "")
    assert "No faulty roller" in printed.stderr


@pytest.mark.parametrize(("gain", "sensor"), [(0, "silent"), (0.04, "ok")])
def test_a_stretch_that_was_not_heard_is_named(tmp_path, gain, sensor):
    sound = np.array(walked(30))
    sound[10:20] *= gain
    [gap] = Walk(0, 24, BELT).analyze(saved(tmp_path, sound))
    assert (gap.verdict.condition, gap.verdict.sensor) == ("unknown", sensor)
    assert (gap.start_s, gap.end_s, gap.verdict.position_m) == (10, 20, 12)


def test_a_walk_that_breaks_off_or_passes_a_standing_belt_is_not_ok(tmp_path):
    standing = saved(tmp_path, seconds(idler(), 15, speed=0))
    [result] = Walk(0, 12, BELT).analyze(standing)
    assert result.verdict.condition in ("stopped", "unknown")
    path = saved(tmp_path, walked(20))
    path.write_bytes(path.read_bytes()[: 30 * RATE_HZ])
    results = Walk(0, 16, BELT).analyze(path)
    assert next(results).verdict.condition == "unknown"
    with pytest.raises(IncompleteRecording):
        next(results)


def test_standing_beside_a_bad_roller_is_one_finding(tmp_path):
    path = saved(tmp_path, seconds(idler("A21", 0), 45))
    [found] = Walk(0, 36, PAPER_IDLER).analyze(path)
    assert found.verdict.fault == "inner_race" and found.verdict.position_error_m > 5


def test_the_recorders_own_ticking_is_no_finding(tmp_path):
    sound = np.array(walked(45))
    sound[:, :: RATE_HZ // 10] += 0.6
    [result] = Walk(0, 36, BELT).analyze(saved(tmp_path, sound))
    assert not result.verdict.standing


@pytest.mark.parametrize("walk", ["12", "5:5", "0:1,200", "a:b"])
def test_a_wrong_walk_gets_one_line(walk):
    result = analyze("a.wav", "--walk", walk)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "0:1200" in result.stderr


@pytest.mark.parametrize(
    ("rate_hz", "power", "listed"), [(30.8, 0.03, 1), (30.8, 0.5, 2), (41.0, 0.03, 2)]
)
def test_a_loud_rollers_knock_heard_fifteen_metres_on_is_not_listed_again(rate_hz, power, listed):
    offsets_s = np.arange(-10, 11)
    levels, deviations = 1 / (1 + offsets_s**2), np.full(21, 10)
    knocks = [
        Knock(time_s, hz, NO_NAME, loudness, time_s + offsets_s, levels, deviations)
        for time_s, hz, loudness in ((20, 30.9, 1), (39, rate_hz, power))
    ]
    assert len(find_passes(knocks, np.ones((60, 13)), pace_m_s=0.8)) == listed
