"""Agreement, delays and severity, without any sound."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch.diagnosis.agreement import symptoms_of
from idlerwatch.diagnosis.decision import ALARM_AFTER_S, ALARM_CLEARS_S, Decision
from idlerwatch.diagnosis.detector import Suspicion, Weight
from scenes import NOW, hear, idler, monitor, seconds

FAINT = Suspicion("rhythm", Weight.PLAIN, "it ticks", "outer_race", power_db=-25, rate_hz=17.6)
LOUD = replace(FAINT, weight=Weight.OVERWHELMING, power_db=-8, large=True)
RISE = Suspicion("baseline", Weight.PLAIN, "it is louder", power_db=-8)
JAM = replace(RISE, weight=Weight.OVERWHELMING, fault="jammed")
WEATHER = replace(RISE, weight=Weight.SUPPORTING)
HEARD = {"rhythm": True, "baseline": True}


def label(fault, weight=Weight.PLAIN):
    return Suspicion("classifier", weight, "it sounds so", fault)


def after(suspicions, count=100, decision=None, can_tell=HEARD, speed_ratio=1):
    """The worst finding, or None."""
    decision = decision or Decision()
    for _ in range(count):
        decision.update(symptoms_of(suspicions), can_tell, 0, speed_ratio, NOW)
    findings = [case.finding(1, None) for case in decision.cases]
    return max(findings, key=lambda finding: finding.severity, default=None)


def test_one_detector_gives_watch_and_mere_support_nothing():
    for suspicion in (FAINT, label("corrosion"), RISE):
        assert after([suspicion]).condition == "watch"
    assert not after([WEATHER]) and not after([label("outer_race", Weight.SUPPORTING)])


def test_two_that_agree_or_one_that_is_overwhelming_give_alarm_after_the_delay():
    for suspicions in ([FAINT, label("outer_race")], [label("jammed"), WEATHER], [JAM], [LOUD]):
        assert after(suspicions, ALARM_AFTER_S - 1).condition == "watch"
        assert after(suspicions, ALARM_AFTER_S).condition == "alarm"


def test_disagreement_or_a_faint_line_in_rain_does_not_alarm():
    assert after([FAINT, label("inner_race")]).condition == "watch"
    assert after([FAINT, RISE]).condition == "watch"


def test_only_detectors_that_can_tell_clear_an_alarm_and_not_on_a_slower_belt():
    for cause, deaf in ((LOUD, "rhythm"), (JAM, "baseline")):
        decision = Decision()
        after([cause], decision=decision)
        assert after([], 500, decision, HEARD | {deaf: False}).condition == "alarm"
        assert after([], 500, decision, speed_ratio=0.8).condition == "alarm"
        assert after([], ALARM_CLEARS_S - 1, decision).condition == "alarm"
        assert not after([], 1, decision)


def test_a_knock_that_moves_to_another_rate_is_the_same_alarm():
    decision = Decision()
    after([LOUD], decision=decision)
    assert after([replace(FAINT, rate_hz=14)], 200, decision).condition == "alarm"
    assert len(decision.cases) == 1


def test_a_settled_name_does_not_flicker_but_can_change():
    decision, other = Decision(), replace(FAINT, fault="inner_race")
    after([FAINT], 30, decision)
    for suspicion in (other, FAINT) * 3:
        assert after([suspicion], 10, decision).fault == "outer_race"
    assert after([other], 25, decision).fault == "inner_race"


def test_severity_ranks_by_condition_then_damage_then_size():
    ranked = [
        [replace(JAM, power_db=-15)],
        [replace(LOUD, fault="cage", power_db=-12)],
        [replace(LOUD, power_db=3)],
        [LOUD],
        [replace(LOUD, power_db=-18)],
        [FAINT],
        [replace(LOUD, source="next")],
    ]
    findings = [after(suspicions) for suspicions in ranked]
    severities = [finding.severity for finding in findings]
    assert severities == sorted(set(severities), reverse=True)
    assert [each.stage for each in findings[:4]] == ["catastrophic", "final", "final", "incipient"]


def test_a_fault_is_called_steady_and_then_growing():
    decision = Decision()
    assert after([FAINT], 60, decision).trend is None
    assert after([FAINT], 300, decision).trend == "steady"
    assert after([replace(FAINT, power_db=-20)], 120, decision).trend == "growing"


def test_an_unchanged_roller_keeps_its_severity_and_a_broken_cage_outranks_a_small_pit():
    pit, cage = (hear(monitor(), seconds(idler(each), 120))[40:] for each in ("A12", "C1"))
    for verdicts in (pit, cage):
        severities = [verdict.severity for verdict in verdicts]
        assert min(severities) >= 50 and max(severities) - min(severities) <= 2
    assert cage[-1].severity > pit[-1].severity


CHOICES = [FAINT, LOUD, RISE, JAM, WEATHER, label("outer_race"), label("own label")]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from(CHOICES), unique_by=lambda each: each.detector),
            st.integers(1, 70),
        ),
        max_size=8,
    )
)
def test_alarms_never_chatter_and_always_say_why(spells):
    decision = Decision()
    findings = [after(each, 1, decision) for each, count in spells for _ in range(count)]
    letters = "".join("a" if f and f.condition == "alarm" else "o" for f in findings)
    assert "a" not in letters[: ALARM_AFTER_S - 1]
    assert all(len(run) >= ALARM_CLEARS_S for run in letters.rstrip("a").split("o") if run)
    assert all(f.fault and f.reason.endswith(".") for f in findings if f)
