"""Rhythms: found at any rate, named when they fit, and judged by size and growth."""

import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.rhythm.merging import is_explained
from idlerwatch.diagnosis.rhythm.naming import RhythmName
from idlerwatch.diagnosis.rhythm.search import Rhythm
from idlerwatch.diagnosis.rhythm.track import Track
from idlerwatch.dsp.comb import Comb
from scenes import WARM_UP_S, conditions, hear, hiss, idler, monitor, seconds

PARTS = {
    "A21": "inner_race",
    "A22": "outer_race",
    "A23": "rolling_element",
    "C1": "cage",
    "B3": "eccentric",
}
FAST = Geometry(bearing="6308", belt_speed_m_s=6.5, roller_diameter_mm=159)


def told(**changes):
    return Geometry(
        **{"bearing": "6204", "belt_speed_m_s": 1.6, "roller_diameter_mm": 89} | changes
    )


@pytest.mark.parametrize("geometry", [PAPER_IDLER, FAST])
@pytest.mark.parametrize(("label", "fault"), PARTS.items())
def test_a_weak_fault_is_named_and_the_true_speed_found(label, fault, geometry):
    sound = idler(label, -18, geometry=geometry)
    sound.lines.depths[:] = 0  # the strongest rhythm is the one that is named
    found = hear(monitor(geometry), seconds(sound, 30))[-1].cross_check
    assert found.fault == fault
    assert found.turn_hz == pytest.approx(sound.turn_hz, rel=0.01)


def test_ten_seconds_name_a_clear_fault_and_show_its_lines():
    listener = monitor()
    last = hear(listener, seconds(idler("A21", -10), 10))[-1]
    assert (last.condition, last.fault, last.stage) == ("watch", "inner_race", "incipient")
    assert "inner bearing race" in last.reason
    evidence = listener.evidence()
    strongest_hz = evidence.frequencies_hz[evidence.envelope_spectrum.argmax()]
    harmonic = strongest_hz / evidence.fault_lines_hz["inner_race"]
    assert harmonic == pytest.approx(round(harmonic), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_sway_with_many_harmonics_is_no_fault(seed):
    angle = 2 * np.pi * 5.75 * np.arange(30 * RATE_HZ).reshape(30, -1) / RATE_HZ
    sway = 1 + 0.3 * sum(np.cos(k * angle) / k for k in range(1, 6))
    windows = [(hiss(0.02, 100 * seed + s) * sway[s]).astype(np.float32) for s in range(30)]
    assert conditions(hear(monitor(), windows)[WARM_UP_S:]) == {"ok"}


def test_a_loud_knock_alarms_without_geometry_and_names_no_part():
    last = hear(monitor(Geometry()), seconds(idler("A21", -8), 30))[-1]
    assert (last.condition, last.fault) == ("alarm", "unidentified")
    assert last.cross_check.frequency_hz == pytest.approx(28.2, rel=0.04)
    assert conditions(hear(monitor(Geometry()), seconds(idler(), 35))[WARM_UP_S:]) == {"ok"}


def test_a_knock_as_slow_as_a_sway_is_as_deep_without_geometry_as_with_it():
    windows = seconds(idler("A32", -8), 20)
    told, blind = (hear(monitor(each), windows)[-1] for each in (PAPER_IDLER, Geometry()))
    assert blind.cross_check.depth == pytest.approx(told.cross_check.depth, rel=0.2)
    assert blind.standing


@pytest.mark.parametrize("stated_m_s", [1.05, 1.7, 2.5, 3.6])
@pytest.mark.parametrize("label", ["A21", "A22"])
def test_a_wrong_speed_is_heard_said_and_no_hindrance(label, stated_m_s):
    sound = idler(label, -8)
    last = hear(monitor(told(belt_speed_m_s=stated_m_s)), seconds(sound, 15))[-1]
    assert (last.condition, last.fault, last.speed.source) == ("watch", PARTS[label], "heard")
    assert last.speed.belt_speed_m_s == pytest.approx(sound.turn_hz * np.pi * 0.089, rel=0.02)
    said = f"turn as at 1.6 m/s, not {stated_m_s:.1f}" in last.reason
    assert said == (stated_m_s != 1.7)


def test_a_healthy_idler_at_a_wrong_speed_is_ok():
    verdicts = hear(monitor(told(belt_speed_m_s=2.5)), seconds(idler(), 70))
    assert conditions(verdicts[WARM_UP_S:]) == {"ok"} and "not 2.5" in verdicts[-1].notice


@pytest.mark.parametrize("label", ["A21", "A22"])
def test_another_bearing_gives_a_finding_without_a_name(label):
    last = hear(monitor(told(bearing="6205")), seconds(idler(label, -8), 15))[-1]
    assert (last.condition, last.fault) == ("watch", "unidentified")


@pytest.mark.parametrize("balls", [7, 8])
def test_each_makers_design_is_tried(balls):
    geometry = told(bearing="6305", roller_diameter_mm=133, belt_speed_m_s=2.5)
    [design] = [each for each in geometry.bearing.designs() if each.balls == balls]
    true = told(bearing=design, roller_diameter_mm=133, belt_speed_m_s=2.5)
    assert hear(monitor(geometry), seconds(idler("A22", -8, geometry=true), 12))[-1].fault == (
        "outer_race"
    )


def test_a_plc_that_alternates_does_not_hide_a_fault():
    listener, sound = monitor(), idler("A22", -8)
    for second in range(30):
        [last] = hear(listener, [sound.window()], Belt(True, (1.58, 1.62)[second % 2] / 1.6))
    assert (last.condition, last.fault, last.speed.source) == ("alarm", "outer_race", "plc")


def test_a_plc_that_the_sound_contradicts_is_called_implausible():
    last = hear(monitor(), seconds(idler("A21", -8), 15), Belt(True, 1.3, "ok"))[-1]
    assert (last.fault, last.plc, last.speed.source) == ("inner_race", "implausible", "heard")


def test_a_faint_rhythm_is_noted_at_first_and_counts_once_it_has_doubled():
    listener, sound = monitor(), idler("A21", -25)
    verdicts = hear(listener, seconds(sound, 150))
    assert conditions(verdicts[WARM_UP_S:]) == {"ok"}
    assert verdicts[29].cross_check.fault == "inner_race"
    sound.snr_db += 3.5
    assert hear(listener, seconds(sound, 120))[-1].fault == "inner_race"


def test_a_line_that_is_only_deeper_against_an_empty_belt_has_not_grown():
    listener, sound = monitor(), idler("A21", -22)
    windows = seconds(sound, 70, load=1) + seconds(sound, 130, load=0)
    assert conditions(hear(listener, windows)[WARM_UP_S:]) == {"ok"}


def clicks(rate_hz, count):
    sound = np.zeros(count * RATE_HZ, np.float32)
    sound[(np.arange(int(count * rate_hz)) * RATE_HZ / rate_hz).astype(int)] = 1
    return sound


def gaps(sound):
    return sound * (np.arange(len(sound)) % 1024 >= 64)


def buzz(sound):
    ring = np.sin(0.5 * np.arange(60)) * np.exp(-np.arange(60) / 15)
    return sound + 0.1 * np.convolve(clicks(99.9, 30), ring)[: len(sound)]


@pytest.mark.parametrize(
    "spoil",
    [lambda s: s + 0.3 * clicks(10, 30), lambda s: s + 0.1 * clicks(17.6, 30), buzz, gaps],
    ids=["supply", "at the outer race's rate", "dimmer", "buffers"],
)
def test_the_equipments_rhythms_are_blamed_on_it_and_hide_no_fault(spoil):
    def verdicts(sound):
        spoilt = spoil(np.concatenate(seconds(sound, 30))).astype(np.float32)
        return hear(monitor(), spoilt.reshape(30, -1))

    healthy = verdicts(idler())
    assert conditions(healthy) <= {"unknown", "ok"} and "equipment" in healthy[-1].notice
    assert verdicts(idler("A21", -8))[-1].fault == "inner_race"


def test_a_given_rate_is_heard_in_two_seconds_and_from_then_on():
    sound = idler("A21", -10)
    verdicts = hear(monitor(Geometry(frequency_hz=4.933 * sound.turn_hz)), seconds(sound, 20))
    assert {v.fault for v in verdicts[1:]} == {"periodic"}


def track(rate_hz, significance, name):
    rhythm = Rhythm(Comb(rate_hz, 1, 10, 0.01, 0.002), significance, 0, np.ones(1))
    return Track(rhythm, weights=np.ones(1), power=1, name=name)


@pytest.mark.parametrize(
    ("rate_hz", "significance", "is_sideband"),
    [(10.75, 50, True), (36.7, 50, True), (69.0, 50, True), (38.5, 50, False), (36.7, 90, False)],
)
def test_the_swell_of_an_inner_races_knocks_is_no_second_fault(rate_hz, significance, is_sideband):
    inner = track(58.25, 70, RhythmName("inner_race", turn_hz=10.75))
    other = track(rate_hz, significance, RhythmName("outer_race"))
    other.depth = 1  # deeper than the inner race's own lines
    assert is_explained(other, [inner], rollers=[]) == is_sideband


@pytest.mark.parametrize(
    ("turn_hz", "significance", "borrowed"),
    [(13.12, 18, True), (13.12, 90, False), (12.5, 18, False)],
)
def test_a_faint_turn_whose_harmonic_lies_on_a_races_line_is_no_second_fault(
    turn_hz, significance, borrowed
):
    outer = track(39.03, 120, RhythmName("outer_race"))
    turn = track(turn_hz, significance, RhythmName("eccentric"))
    turn.depth = 1
    assert is_explained(turn, [outer], rollers=[]) == borrowed


def rig(race_order, swell, cage_depth=0.0):
    """15 s of a bearing at 800 rpm whose knocks swell once a turn, and whose cage may sway it."""
    turns = 800 / 60 * np.arange(15 * RATE_HZ) / RATE_HZ
    rng = np.random.default_rng(0)
    knock_turns = np.cumsum(rng.normal(1, 0.003, int(195 * race_order)) / race_order)
    knocks = np.zeros(len(turns))
    knocks[np.searchsorted(turns, knock_turns)] = 1 + swell * np.cos(2 * np.pi * knock_turns)
    ring = np.sin(0.6 * np.arange(200)) * np.exp(-np.arange(200) / 40)
    sway = swell / 2 * np.cos(2 * np.pi * turns) + cage_depth * np.cos(2 * np.pi * 0.762 * turns)
    sound = 0.01 * rng.standard_normal(len(turns)) * (1 + sway)
    sound += 0.05 * np.convolve(knocks, ring)[: len(turns)]
    return sound.astype(np.float32).reshape(15, -1)


RIG = Geometry(rpm=800, orders={"outer_race": 3.05, "inner_race": 4.95, "cage": 0.381})


def test_a_race_that_slips_by_four_percent_is_named_by_its_sidebands():
    last = hear(monitor(RIG), rig(2.935, swell=0.6))[-1]
    assert [finding.fault for finding in last.findings] == ["outer_race"]


def test_a_cages_harmonic_is_not_taken_for_the_turn_beside_a_race_that_fits():
    last = hear(monitor(RIG), rig(3.05, swell=0, cage_depth=0.012))[-1]
    assert last.fault == "outer_race" and last.speed.ratio == pytest.approx(1, abs=0.02)
