from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis import testimony
from idlerwatch.diagnosis.decision import ALARM_AFTER_S, ALARM_CLEARS_S, Decision
from idlerwatch.diagnosis.neighbours import ALONE
from idlerwatch.diagnosis.rhythms import Rhythm

Said = testimony.Testimony
FAINT = Rhythm("outer_race", 17.6, 8, 0.02, 30, 0)
CLEAR = Rhythm("outer_race", 17.6, 20, 0.05, 30, 0)
OVERWHELMING = Rhythm("outer_race", 17.6, 80, 0.4, 30, 0)


def after(said, seconds=100, decision=None):
    decision = decision or Decision()
    return [decision.update(said) for _ in range(seconds)][-1]


def test_one_witness_gives_watch():
    for said in (Said(rhythm=CLEAR), Said(label="A22"), Said(rise_db=20)):
        assert after(said).condition == "watch"


def test_two_that_agree_give_alarm_after_the_delay():
    for said in (
        Said(rhythm=FAINT, label="A22"),
        Said(rhythm=CLEAR, rise_db=5),
        Said(label="D1", rise_db=5),
        Said(rise_db=8, lone_hiss=True),
        Said(rhythm=OVERWHELMING),
    ):
        assert after(said, ALARM_AFTER_S - 1).condition == "watch"
        assert after(said, ALARM_AFTER_S).condition == "alarm"


def test_disagreement_or_a_faint_line_in_rain_does_not_alarm():
    disagreeing = after(Said(rhythm=CLEAR, label="A21"))
    assert (disagreeing.condition, disagreeing.fault) == ("watch", "outer_race")
    assert after(Said(rhythm=FAINT, rise_db=10)).condition == "watch"


def test_one_firm_witness_keeps_an_alarm_and_so_does_masking_noise():
    decision = Decision()
    after(Said(label="D1", rise_db=9), decision=decision)
    assert after(Said(rise_db=4), decision=decision).fault == "jammed"
    assert after(Said(masked=True), decision=decision).condition == "alarm"
    assert after(Said(), ALARM_CLEARS_S - 1, decision).condition == "alarm"
    assert after(Said(), 1, decision).condition == "ok"


def test_a_settled_name_does_not_flicker_but_can_change():
    decision, other = Decision(), Said(rhythm=Rhythm("cage", 3.5, 20, 0.05, 30, 0))
    after(Said(rhythm=CLEAR), 30, decision)
    for said in (other, Said(rhythm=CLEAR)) * 3:
        assert after(said, 10, decision).fault == "outer_race"
    assert after(other, 25, decision).fault == "cage"


def test_severity_ranks_by_condition_stage_and_size():
    ranked = [
        Said(label="D1", rise_db=5),
        Said(rhythm=OVERWHELMING),
        Said(rhythm=CLEAR, rise_db=5),
        Said(rhythm=CLEAR),
        Said(rhythm=OVERWHELMING, source="next"),
        Said(),
    ]
    severities = [after(said).severity for said in ranked]
    assert severities == sorted(set(severities), reverse=True)


def test_an_untrusted_classifier_is_no_witness():
    for trusted, label in ((True, "A22"), (False, None)):
        witnesses = testimony.Witnesses({})
        opinion = ModelOpinion(label="A22", confidence=0.99, trusted=trusted)
        assert [witnesses.hear(opinion, None, None, ALONE) for _ in range(10)][-1][0].label == label


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.builds(
                Said,
                rhythm=st.sampled_from([None, FAINT, CLEAR, OVERWHELMING]),
                label=st.sampled_from([None, "A22", "D1", "own label"]),
                rise_db=st.none() | st.floats(3, 80),
            ),
            st.integers(1, 70),
        ),
        max_size=8,
    )
)
def test_alarms_never_chatter_and_always_say_why(spells):
    decision = Decision()
    findings = [decision.update(said) for said, seconds in spells for _ in range(seconds)]
    letters = "".join(finding.condition[0] for finding in findings)
    assert "a" not in letters[: ALARM_AFTER_S - 1]
    ended = letters.rstrip("a").replace("w", "o").split("o")
    assert all(len(run) >= ALARM_CLEARS_S for run in ended if run)
    assert all(f.fault and f.reason.endswith(".") for f in findings if f.condition != "ok")
