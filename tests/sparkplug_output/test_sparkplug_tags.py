"""What the tags say, as an independent reader decodes them."""

import time
from pathlib import Path
from typing import get_args

import pytest

from idlerwatch.core import tags
from idlerwatch.core.messages import (
    BaselineOpinion,
    Condition,
    CrossCheckOpinion,
    Finding,
    ModelOpinion,
    Speed,
)
from idlerwatch.diagnosis.faults import CONDITIONS
from mosquitto import wait_until
from scada import ALARM, HELD, change, verdict


def test_a_birth_carries_the_standing_alarm_and_its_evidence(host, start):
    check = CrossCheckOpinion(fault="outer_race", frequency_hz=17.6, envsi=0.41)
    model = ModelOpinion(label="A22", confidence=0.93, trusted=False)
    place = {"roller": "wing", "position_m": 43.5}
    findings = [
        Finding(fault="outer_race", condition="alarm", **place),
        Finding(fault="cage", condition="watch", roller="centre", position_m=45),
    ]
    story = {"since": "2027-01-02T09:15:04Z", "trend": "growing", "reason": "Schäden"}
    setting = {"asset": "A-1", "microphone_m": 42, "plc": "stale", "notice": "Too slow."}
    evidence = {"cross_check": check, "model": model, "findings": findings, "position_error_m": 1}
    speed = Speed(source="heard", ratio=0.5, belt_speed_m_s=2)
    start(ALARM | place | story | setting | evidence | {"speed": speed, "learning": True})
    assert host.await_message("DBIRTH").values == {
        "Condition": "alarm",
        "Condition Code": 4,
        "Alarm": True,
        "Watch": False,
        "Held": False,
        "Fault": "outer_race",
        "Fault Code": 1,
        "Stage": "incipient",
        "Source": "",
        "Not Judged": False,
        "Roller": "wing",
        "Position m": 43.5,
        "Position Error m": 1,
        "Since": "2027-01-02T09:15:04.000Z",
        "Trend": "growing",
        "Findings/Count": 2,
        "Findings/Further": "watch cage in centre at 45 m",
        "Learning": True,
        "Speed/Source": "heard",
        "Speed/Ratio": 0.5,
        "Speed/Belt m_s": 2,
        "Speed/RPM": None,
        "PLC/Status": "stale",
        "PLC/Trouble": True,
        "Notice": "Too slow.",
        "Asset": "A-1",
        "Microphone m": 42,
        "Sensor/Status": "ok",
        "Sensor/NE107": 0,
        "Reason": "Schäden",
        "Severity": 70,
        "Cross Check/ENVSI": 0.41,
        "Cross Check/Frequency Hz": 17.6,
        "Baseline/Score": None,
        "Model/Label": "A22",
        "Model/Confidence": 0.93,
        "Model/Trusted": False,
    }
    assert host.await_message("NBIRTH").values["Idlers/Alarm List"] == "cv01_042"


def test_reports_by_exception_and_holds_back_drifting_figures(host, start):
    output = start(interval_s=3600)
    host.await_message("DBIRTH", 2)
    change(output, "043", condition="watch")
    assert host.await_message("NDATA").values == {"Idlers/Watch Count": 1}
    output.publish(verdict(severity=3), None)
    change(output, "043")
    host.await_message("NDATA", 2)
    output.publish(verdict(severity=4), None)
    time.sleep(0.1)
    change(output, condition="stopped", severity=4)
    stopped = wait_until(lambda: [s for s in host.heard("DDATA") if s.values.get("Severity") == 4])
    assert stopped[0].values["Condition Code"] == 1
    assert stopped[0].quality("Severity") == 500
    assert "Fault" not in stopped[0].values


def test_figures_are_sent_at_their_interval(host, start):
    output = start(interval_s=1)
    host.await_message("DBIRTH", 2)
    output.publish(verdict(severity=9), None)
    wait_until(lambda: output.publish(verdict(severity=9), None) or host.heard("DDATA"))
    assert host.await_message("DDATA").values == {"Severity": 9}


def test_every_change_is_sent_in_order_as_seq_wraps(host, start):
    output = start()
    host.await_message("DBIRTH", 2)
    sent = [change(output, condition=c).condition for c in ["stopped", "ok"] * 150]
    host.await_message("DDATA", 300)
    assert [decoded.values["Condition"] for decoded in host.heard("DDATA")] == sent


def test_an_event_with_a_nan_in_it_still_raises_the_alarm(host, start):
    output = start({"baseline": BaselineOpinion(score=1, deviates=False)})
    host.await_message("DBIRTH", 2)
    change(output, **ALARM, baseline=BaselineOpinion(score=float("nan"), deviates=True))
    assert host.await_message("DDATA").values["Alarm"] is True
    assert output.status()["connections"] == 1


def test_a_lost_microphone_is_a_death_that_leaves_the_alarm_standing(host, start):
    output = start(ALARM)
    host.await_message("DBIRTH", 2)
    change(output, **HELD)
    assert host.await_message("DDEATH").device == "cv01_042"  # [operational-behavior-device-ddeath]
    last = host.await_message("DDATA").values
    assert (last["Held"], last["Sensor/NE107"], "Alarm" in last) == (True, 1, False)
    assert host.await_message("NDATA").values == {"Idlers/Unknown Count": 1}

    host.command()
    host.await_message("DDEATH", 2)
    assert host.kinds()[-5:] == ["NBIRTH", "DBIRTH", "DBIRTH", "DDATA", "DDEATH"]
    again = host.await_message("DBIRTH", 3)
    assert (again.values["Alarm"], again.quality("Alarm")) == (True, 192)
    assert host.await_message("NBIRTH", 2).values["Idlers/Alarm Count"] == 1

    change(output, **ALARM)
    assert host.await_message("DBIRTH", 5).values["Held"] is False


def test_a_held_alarm_can_be_cleared_while_the_microphone_is_away(host, start):
    output = start(HELD)
    host.await_message("DDEATH")
    change(output, condition="unknown", sensor="no_audio")
    host.await_message("DDEATH", 2)
    birth = host.await_message("DBIRTH", 3)
    assert (birth.values["Alarm"], birth.quality("Alarm")) == (False, 0)
    assert host.await_message("NDATA").values["Idlers/Alarm Count"] == 0


@pytest.mark.parametrize(
    ("sensor", "code"), [("silent", 1), ("ok", 2), ("clipping", 3), ("muffled", 4)]
)
def test_an_idler_that_is_not_judged_is_never_a_good_no_alarm(host, start, sensor, code):
    start({"condition": "unknown", "sensor": sensor})
    birth = host.await_message("DBIRTH")
    assert (birth.values["Sensor/NE107"], birth.values["Condition Code"]) == (code, 0)
    assert birth.values["Not Judged"]
    assert (birth.quality("Alarm"), birth.quality("Sensor/NE107")) == (0, 192)


def test_every_condition_and_fault_has_a_code_and_the_guide_lists_every_tag():
    assert set(tags.CONDITION_CODES) == set(get_args(Condition))
    assert {meaning.fault for meaning in CONDITIONS.values()} <= set(tags.FAULT_CODES)
    guide = (Path(__file__).parents[2] / "docs/scada.md").read_text()
    for name in [tag.name for tag in tags.TAGS] + list(tags.node_tags({})):
        assert f"`{name}`" in guide
    for name, code in (tags.CONDITION_CODES | tags.FAULT_CODES).items():
        assert name is None or f"{code} `{name}`" in guide
