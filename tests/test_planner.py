"""The work list and the planner's list: one row per fault, and what became of it."""

import io
import zipfile
from datetime import UTC, date, datetime, timedelta
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_site import FakeSite, finding, hearing, verdict
from idlerwatch.reports.planner import Period, planners_list
from idlerwatch.reports.work_list import work_list

MONDAY = datetime(2027, 1, 4, tzinfo=UTC)
WEEK = Period(date(2027, 1, 4), date(2027, 1, 10), UTC)


def at(microphone_m, *findings, **fields):
    heard = hearing(*findings) if findings else {}
    return verdict(f"m{microphone_m}", microphone_m=microphone_m, **heard | fields)


def rows_of(*verdicts):
    return [(v.idler, v.fault, v.standing, also) for v, also in work_list(verdicts)]


def test_each_finding_is_a_row_and_an_overheard_one_is_not():
    overheard = finding(condition="watch", source="m6")
    cage = finding("cage", condition="watch", severity=20, reason="It rattles.")
    verdicts = [at(0, overheard), at(6, finding(), cage), at(12, finding("jammed"), overheard)]
    assert rows_of(*verdicts) == [
        ("m6", "outer_race", "alarm", ("m0", "m12")),
        ("m12", "jammed", "alarm", ()),
        ("m6", "cage", "watch", ()),
    ]
    assert work_list(verdicts)[2].verdict.reason == "It rattles."


def test_an_overheard_fault_is_listed_once_its_source_says_nothing():
    assert rows_of(at(0, finding(source="m6")), at(6)) == [("m0", "outer_race", "alarm", ())]
    assert len(rows_of(at(0, finding(source="m6")), at(6, finding(source="m0")))) == 1
    chain = at(0, finding(source="m6")), at(6, finding(source="m12")), at(12, finding())
    assert rows_of(*chain) == [("m12", "outer_race", "alarm", ("m0", "m6"))]


def test_a_dead_microphone_is_listed_even_if_its_fault_is_another_row():
    dead = at(0, finding(source="m6")).unheard(MONDAY, "No sound.")
    assert rows_of(dead, at(6, finding()))[1] == ("m0", None, None, ())


@pytest.mark.parametrize(
    ("other", "rows"),
    [
        (finding(position_m=46.5), 1),
        (finding("unidentified", position_m=45, per_metre=6.45), 1),
        (finding(), 1),
        (finding(position_m=51), 2),
        (finding("cage", position_m=45, per_metre=0.8), 2),
        (finding(position_m=45, roller="centre", per_metre=5.5), 2),
    ],
)
def test_one_fault_reported_by_two_pcs_is_one_row(other, rows):
    own = finding(position_m=45, position_error_m=1.5, roller="wing", per_metre=6.4, severity=90)
    assert len(rows_of(at(42, own), at(48, other))) == rows
    assert len(rows_of(at(42, own), at(48, other, conveyor="cv02"))) == 2


FINDINGS = st.builds(
    finding,
    st.sampled_from(["cage", "outer_race"]),
    condition=st.sampled_from(["watch", "alarm"]),
    position_m=st.none() | st.integers(0, 30),
)


@given(st.lists(st.lists(FINDINGS, max_size=1), max_size=6))
def test_merging_never_hides_a_microphone_or_lowers_its_alarm(heard):
    verdicts = [at(6 * number, *findings) for number, findings in enumerate(heard)]
    items = work_list(verdicts)
    for each in (v for v in verdicts if v.standing):
        (item,) = [
            item for item in items if each.idler in (item.verdict.idler, *item.also_heard_by)
        ]
        assert item.verdict.alarm >= each.alarm


@pytest.fixture
def site(tmp_path):
    return FakeSite(tmp_path, is_hub=True)


def tell(site, hours, microphone_m, *findings, name=None, **fields):
    fields = (hearing(*findings) if findings else {}) | fields
    time = MONDAY + timedelta(hours=hours)
    site.tell(name or f"m{microphone_m}", time=time, microphone_m=microphone_m, **fields)


def planned(site, period=WEEK, order="severity", now_hours=1000):
    now = MONDAY + timedelta(hours=now_hours)
    records = site.history.faults(period.start_s, min(period.end_s, now.timestamp()))
    return planners_list(site.name, period, order, records, list(site.latest.values()), now)


def test_a_week_lists_what_stood_in_it_as_it_was_then(site):
    tell(site, -100, 0, finding())
    tell(site, -50, 0)
    tell(site, -48, 6, finding("unidentified", condition="watch"))
    tell(site, -24, 6, finding(trend="growing", roller="wing", position_m=7.5), asset="IDL-5")
    tell(site, 10, 30, finding("cage"))
    tell(site, 12, 30, finding("cage"), condition="stopped", held="alarm")
    tell(site, 15, 30, replaced=True, note="WO 17")
    tell(site, 20, 18, finding("jammed", condition="watch"))
    tell(site, 21, 18)
    tell(site, 200, 6, replaced=True)
    tell(site, 201, 60, finding())

    standing, replaced, cleared = planned(site).rows
    assert (standing.state, standing.asset, standing.roller) == ("Alarm", "IDL-5", "wing")
    assert (standing.fault, standing.trend, standing.ended) == ("outer race", "growing", None)
    assert standing.first_seen == MONDAY - timedelta(hours=48)
    assert standing.hours_in_alarm == 24 + 168
    assert (replaced.state, replaced.note, replaced.hours_in_alarm) == ("Replaced", "WO 17", 5)
    assert (cleared.state, cleared.ended) == ("Cleared", MONDAY + timedelta(hours=21))
    assert [row.idler for row in planned(site, order="walk").rows] == ["m6", "m18", "m30"]


def test_a_roller_is_one_row_until_it_is_replaced(site):
    wing = {"roller": "wing", "position_m": 3}
    for hours in (0, 4):
        tell(site, hours, 0, finding(**wing))
        tell(site, hours + 1, 0)
    tell(site, 6, 0, replaced=True)
    tell(site, 10, 0, finding("cage", **wing), finding(**wing))
    tell(site, 10, 6, finding(**wing))
    tell(site, 12, 6, finding(**wing, condition="watch", source="m0"))
    new, old = planned(site).rows
    assert (new.state, new.fault, new.also_heard_by) == ("Alarm", "cage, outer race", "m6")
    assert (old.state, old.hours_in_alarm, old.first_seen) == ("Replaced", 2, MONDAY)


def test_this_week_follows_the_live_verdicts_and_never_calls_the_unheard_cleared(site):
    for microphone_m in (0, 30, 60):
        tell(site, 0, microphone_m, finding())
    site.set("m0", microphone_m=0, **hearing(finding(severity=95, trend="growing")))
    tell(site, 1, 30, condition="unknown", sensor="no_audio")
    del site.latest["cv01", "m60"]
    site.set("unlogged", **hearing(finding("cage", condition="watch")))
    made = planned(site, now_hours=10)
    assert [(row.idler, row.state) for row in made.rows] == [
        *(("m0", "Alarm"), ("unlogged", "Watch")),
        *(("m30", "No longer watched"), ("m60", "No longer watched")),
    ]
    assert (made.rows[0].severity, made.rows[0].trend) == (95, "growing")
    assert made.rows[0].hours_in_alarm == 10
    assert [each.idler for each in made.unheard] == ["m30"]


def test_a_day_is_the_planners_own(site):
    tell(site, -2, 0, replaced=True)
    monday = Period(MONDAY.date(), MONDAY.date(), ZoneInfo("Australia/Perth"))
    assert [row.ended.hour for row in planned(site, monday).rows] == [6]
    assert planned(site, monday._replace(zone=UTC)).rows == []


def test_names_are_text_cells_in_the_spreadsheet(site):
    """Read from the file's own XML, and not by the library that wrote it."""
    names = ["005", "1-2", "=1+1", "1E3"]
    for number, name in enumerate(names):
        tell(site, 1, 50 * number, finding(), name=name, asset="0042")
    tell(site, 2, 500, replaced=True, note="bell\a")
    with zipfile.ZipFile(io.BytesIO(planned(site, order="walk").spreadsheet())) as book:
        sheet = ElementTree.fromstring(book.read("xl/worksheets/sheet1.xml"))
    cells = {c.get("r"): (c.get("t"), "".join(c.itertext())) for c in sheet.iterfind(".//{*}c")}
    assert [cells[f"D{row}"] for row in range(1, 6)] == [
        ("inlineStr", n) for n in ["idler", *names]
    ]
    assert cells["B2"] == ("inlineStr", "0042")
    assert cells["N2"] == ("n", "167")
    assert sheet.find(".//{*}f") is None
