"""What the hub makes of the messages it hears, without a broker or a clock."""

import gzip
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch.core.events import REMOVED, new_event
from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.outputs.topics import NodeInfo, State
from idlerwatch.service.hub_log import AGREE_S, GONE_S, SILENT_S, HubLog
from idlerwatch.service.hub_memory import HubMemory
from idlerwatch.service.hub_site import HubSite
from idlerwatch.storage.history import History, HistorySettings

START = datetime.now(UTC) - timedelta(minutes=5)
STALE_S = 30


def state(idler, node="pc1", at_s=0, severity=0, source=None, fault="outer_race", **fields):
    """An idler named m6 stands at 6 m. With a severity, it is in alarm."""
    if severity:
        fields |= {"fault": fault, "condition": "alarm", "severity": severity, "source": source}
        fields.setdefault("findings", [Finding(**fields)])
    known = {"conveyor": "cv01", "condition": "ok", "microphone_m": float(idler[1:])}
    time = START + timedelta(seconds=at_s)
    return State(**known | fields, idler=idler, node=node, time=time, stale_after_s=STALE_S)


def info(node, *idlers, **fields):
    return NodeInfo(node=node, idlers=[("cv01", idler) for idler in idlers], **fields)


def site_with(*states):
    site = HubSite("pit")
    for each in states:
        site.hear_state(each, retained=False, now_s=0)
    return site


def shown(site, now_s=1, connected=True):
    site.refresh(now_s, connected)
    return {each.idler: (each.condition, each.held) for each in site.verdicts()}


def reporters(site):
    site.refresh(1, connected=True)
    return {each.idler: each.source for each in site.verdicts() if each.standing}


LIVE = {"m0": ("ok", None), "m6": ("alarm", None)}
UNHEARD = {"m0": ("unknown", None), "m6": ("unknown", "alarm")}


def test_however_word_stops_idlers_are_unknown_and_alarms_are_held():
    site = site_with(state("m0"), state("m6", severity=80))
    assert shown(site) == LIVE
    assert shown(site, connected=False) == UNHEARD
    assert shown(site, STALE_S + 1) == UNHEARD
    site.hear_status("pc1", online=False)
    assert shown(site) == UNHEARD
    assert site.problems() == ["pc1 is offline, so its 2 idler(s) are unknown."]
    site.hear_status("pc1", online=True)
    assert shown(site) == UNHEARD


def test_a_retained_state_counts_once_and_only_under_an_online_pc():
    site = HubSite("pit")
    site.hear_state(state("m0"), retained=True, now_s=0)
    assert shown(site) == {"m0": ("unknown", None)}
    site.hear_status("pc1", online=True)
    assert shown(site) == {"m0": ("ok", None)}
    site.hear_state(state("m0"), retained=True, now_s=STALE_S)
    assert shown(site, STALE_S + 1) == {"m0": ("unknown", None)}


def test_a_broker_that_the_pc_has_left_does_not_outweigh_the_one_it_is_on():
    site = site_with(state("m6", at_s=9))
    site.hear_status("pc1", online=False)
    site.hear_state(state("m6", at_s=10, severity=80), retained=False, now_s=0)
    site.hear_state(state("m6", at_s=5), retained=True, now_s=0)
    assert shown(site) == {"m6": ("alarm", None)}


def test_the_list_of_idlers_follows_the_pcs():
    site = site_with(state("m0"), state("m6"), state("m9"))
    site.hear_info(info("pc1", "m0", "m3", "m9"))
    assert shown(site) == {"m0": ("ok", None), "m9": ("ok", None), "m3": ("unknown", None)}
    site.hear_state(state("m6", severity=80), retained=True, now_s=0)
    site.hear_state(state("m9", condition="unknown", reason=REMOVED), retained=False, now_s=0)
    site.hear_state(state("m3", "pc2"), retained=False, now_s=0)
    site.hear_info(info("pc1", "m0"))
    assert shown(site) == {"m0": ("ok", None), "m3": ("ok", None)}
    site.hear_state(state("m3", "pc2", severity=80), retained=False, now_s=0)
    site.forget_node("pc2")
    site.hear_state(state("m3", "pc2", severity=80), retained=True, now_s=0)
    assert list(shown(site)) == ["m0"]


def test_two_pcs_with_one_name_are_reported_and_do_not_hide_an_alarm():
    site = site_with(state("m6", severity=80), state("m6", "pc2"))
    assert shown(site) == {"m6": ("alarm", None)}
    assert "pc1 and pc2 both report cv01/m6" in site.problems()[0]


@pytest.mark.parametrize(
    ("url", "linked"),
    [("https://pc1:8080", True), ("http://127.0.0.1:8080", False), ("javascript:x", False)],
)
def test_only_an_address_that_the_viewer_can_open_is_linked(url, linked):
    site = site_with(state("m0"))
    site.hear_info(info("pc1", "m0", dashboard=url))
    assert site.dashboard_of("cv01", "m0") == (url if linked else None)


def test_older_pcs_without_positions_or_findings_are_ordered_and_joined():
    old = {"microphone_m": None, "findings": []}
    site = site_with(
        state("m11", "a", **old),
        state("m10", "a", severity=60, **old),
        state("m9", "b", severity=80, **old),
        state("m8", "b", **old),
    )
    assert list(shown(site)) == ["m8", "m9", "m10", "m11"]
    assert reporters(site) == {"m9": None, "m10": "m9"}


def test_a_fault_across_the_boundary_has_one_reporter_who_keeps_it():
    site = site_with(
        state("m0", severity=40, source="m6"),
        state("m6", severity=70),
        state("m12", "pc2", severity=72),
    )
    assert reporters(site) == {"m0": "m12", "m6": "m12", "m12": None}
    site.hear_state(state("m6", severity=75), retained=False, now_s=0)
    assert reporters(site)["m12"] is None
    site.hear_state(state("m6", severity=95), retained=False, now_s=0)
    assert reporters(site) == {"m0": "m6", "m6": None, "m12": "m6"}


def test_a_fault_inside_one_stretch_is_not_reported_again_by_the_next():
    site = site_with(
        state("m0", severity=80),
        state("m6", severity=5, source="m0"),
        state("m12", "pc2", severity=60, position_m=12, position_error_m=3),
    )
    assert reporters(site) == {"m0": None, "m6": "m0", "m12": "m0"}


@pytest.mark.parametrize(
    "far",
    [
        [state("m12", "pc2", severity=80, fault="cage")],
        [state("m12", "pc2", severity=80, roller="centre")],
        [state("m90", "pc2", severity=80)],
        [state("m12", "pc2"), state("m18", "pc2", severity=80)],
        [state("m12", "pc2", severity=5, source="m18"), state("m18", "pc2", severity=60)],
        [state("m12", "pc2", severity=60, position_m=15), state("m18", "pc2")],
    ],
    ids=["another fault", "another roller", "out of earshot", "a quiet gap", "fainter", "placed"],
)
def test_two_faults_near_the_boundary_stay_two(far):
    site = site_with(state("m6", severity=70, roller="wing"), *far)
    assert list(reporters(site).values()).count(None) == 2


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0, 50, 55, 90])), max_size=8))
def test_joining_never_leaves_a_fault_without_a_reporter(belt):
    site = site_with(*(state(f"m{at}", node, severity=s) for at, (node, s) in enumerate(belt)))
    for sources in (reporters(site), reporters(site)):
        assert all(sources[source] is None for source in sources.values() if source)
        assert len(sources) == sum(bool(severity) for _, severity in belt)


def test_a_restart_forgets_no_idler_and_trusts_none(tmp_path):
    HubMemory(site_with(state("m0"), state("m6", severity=80)), tmp_path).save()
    HubMemory(site := HubSite("pit"), tmp_path).load()
    site.hear_status("pc1", online=True)
    assert shown(site) == UNHEARD


@pytest.mark.parametrize(("content", "kept"), [(b"\x1f\x8bx", False), (b'{"format": 2}', True)])
def test_a_damaged_list_is_set_aside_and_a_newer_one_left_alone(tmp_path, content, kept):
    (path := tmp_path / "state/hub.json.gz").parent.mkdir()
    path.write_bytes(content := gzip.compress(content) if kept else content)
    memory = HubMemory(site_with(state("m0")), tmp_path)
    memory.load()
    memory.save()
    assert (path.read_bytes() == content, bool(memory.problem)) == (kept, kept)
    assert len(list(path.parent.iterdir())) == (1 if kept else 2)


class Logging:
    def __init__(self, site, folder):
        self.site, self.history = site, History(HistorySettings(), folder, site)
        self.log, self.now_s = HubLog(site, self.history), 0

    def hear(self, *states):
        events = [new_event(Verdict(**dict(each)), None) for each in states]
        assert self.log.add_events(events, self.now_s)

    def wait(self, seconds=2 * AGREE_S + 2):
        """The outcome of each fault in the planner's records, by idler."""
        for _ in range(seconds):
            self.now_s += 1
            self.site.refresh(self.now_s, connected=True)
            self.log.each_second(self.now_s, connected=True)
        self.history.save()
        return {each.idler: each.outcome for each in self.history.faults(0, 1e11)}


def test_the_log_gains_an_alarm_that_is_older_than_the_hub_once(tmp_path):
    for _ in range(2):
        hub = Logging(site_with(state("m0"), state("m6", severity=80)), tmp_path)
        assert hub.wait() == {"m6": "standing"}
        assert len(hub.history.entries()) == 1


def test_the_log_gains_nothing_when_the_pcs_events_come(tmp_path):
    hub = Logging(site_with(alarm := state("m6", severity=80)), tmp_path)
    hub.wait(1)
    hub.hear(alarm)
    hub.site.hear_status("pc1", online=False)
    assert hub.wait() == {"m6": "standing"}
    assert len(hub.history.entries()) == 1


def test_the_log_says_once_that_a_pc_fell_silent_and_that_it_is_back(tmp_path):
    states = state("m0"), state("m6", severity=80)
    hub = Logging(site_with(*states), tmp_path)
    hub.hear(*states)
    hub.wait()
    hub.site.hear_status("pc1", online=False)
    hub.wait(3 * SILENT_S)
    for each in states:
        hub.site.hear_state(each, retained=False, now_s=hub.now_s)
    assert hub.wait() == {"m6": "standing"}
    events = [row.entry.event for row in reversed(hub.history.entries())][len(states) :]
    assert sorted((e.idler, e.previous, e.condition, e.alarm) for e in events) == [
        ("m0", "ok", "unknown", False),
        ("m0", "unknown", "ok", False),
        ("m6", "alarm", "unknown", True),
        ("m6", "unknown", "alarm", True),
    ]
    assert events[0].reason.startswith("Its PC, pc1, is offline.")


def test_the_log_has_a_fault_across_the_boundary_once(tmp_path):
    states = state("m6", severity=70), state("m12", "pc2", severity=80)
    hub = Logging(site_with(*states), tmp_path)
    hub.hear(*states)
    assert hub.wait() == {"m6": "overheard", "m12": "standing"}
    hub.hear(states[0])
    assert hub.wait(0) == {"m6": "overheard", "m12": "standing"}


def test_an_idler_not_yet_heard_clears_nothing_but_a_forgotten_one_is_closed(tmp_path):
    hub = Logging(HubSite("pit"), tmp_path)
    hub.hear(state("m6", severity=80))
    hub.site.hear_info(info("pc1", "m6"))
    assert hub.wait(2 * GONE_S) == {"m6": "standing"}
    hub.site.forget_node("pc1")
    assert hub.wait(GONE_S + 2) == {"m6": "unwatched"}


def test_a_renamed_idler_keeps_its_log_even_for_events_that_come_late(tmp_path):
    hub = Logging(site_with(state("m6", severity=80)), tmp_path)
    hub.hear(state("m6", severity=80))
    hub.wait(1)
    renamed = info("pc1", "m7", renamed_from={"cv01/m7": "m6"})
    hub.site.hear_info(renamed)
    hub.log.follow_renames(renamed)
    hub.hear(state("m6", at_s=1, severity=85))
    assert hub.wait() == {"m7": "standing"}
    assert [row.entry.event.idler for row in hub.history.entries()] == ["m7", "m7"]
