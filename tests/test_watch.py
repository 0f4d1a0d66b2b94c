"""The daemon's decisions, without processes or clocks: reports, events, turns and placement."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby

import numpy as np
import pytest

from idlerwatch.audio.device import Device
from idlerwatch.audio.sources import LoopedFile, to_int16
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.service.announcer import DISK_S, WARMING_S, Announcer
from idlerwatch.service.orders import Plan
from idlerwatch.service.placement import place
from idlerwatch.service.rota import TURN_S, Rota
from idlerwatch.service.watch import LOST_S, OPENING_S, RECENT_S, Watch
from idlerwatch.storage.snapshots import unpack
from rig import simulate

NOW = datetime(2027, 1, 2, tzinfo=UTC)


def layout(count=1, name="cv"):
    return Layout(name, tuple(Microphone(f"m{n}", PAPER_IDLER) for n in range(count)))


def new_watch():
    return Watch(Conveyor(layout()), {}, NOW)


def judge(watch, sound, problem=None):
    return watch.judge({} if sound is None else {"m0": sound}, NOW, lambda _: problem)


@pytest.fixture(scope="module")
def faulty():
    return simulate(120, "A32")


def until_alarm(watch, sounds):
    reports = (judge(watch, sound) for sound in sounds)
    return next(each for each in reports if any(verdict.alarm for verdict in each.verdicts))


def test_a_microphone_is_lost_only_after_some_seconds_and_then_with_its_cause(faulty):
    def lost(seconds):
        reports = [judge(watch, None, "Unplugged.") for _ in range(seconds)]
        return [v.reason for each in reports for v in each.verdicts if v.sensor == "no_audio"]

    watch = new_watch()
    assert lost(OPENING_S) == ["Unplugged."]
    judge(watch, faulty[0])
    assert lost(LOST_S + 1) == ["Unplugged."] * 2


def test_recent_sound_is_the_last_seconds_and_is_never_stale(faulty):
    watch = new_watch()
    for sound in faulty[:10]:
        judge(watch, sound)
    assert np.array_equal(watch.recent_sound("m0"), to_int16(faulty[10 - RECENT_S : 10].ravel()))
    dropped = [judge(watch, None).dropped for _ in range(LOST_S)]
    assert len(watch.recent_sound("m0")) == 0
    assert dropped[0] == {"m0": 1}


def test_a_failure_in_the_diagnosis_is_unknown_and_logged_once(faulty, caplog):
    watch = new_watch()
    for _ in range(2):
        (verdict,) = judge(watch, faulty[0, :7]).verdicts
        assert (verdict.condition, verdict.reason[:20]) == ("unknown", "The diagnosis failed")
    assert len(caplog.records) == 1
    assert judge(watch, faulty[0]).verdicts[0].sensor == "ok"


def test_an_alarm_is_saved_before_it_goes_out_and_again_after(faulty):
    watch, restored = new_watch(), Conveyor(layout())
    report = until_alarm(watch, faulty)
    assert report.urgent == {"m0"}
    assert unpack(restored, "m0", report.snapshots["m0"]) is None
    assert restored.unjudged(NOW, "")[0].alarm
    report = judge(watch, faulty[-1])
    assert unpack(restored, "m0", report.snapshots["m0"])["condition"] == "alarm"
    unpack(restored, "m0", watch.roller_replaced("m0", "").snapshots["m0"])
    assert not restored.unjudged(NOW, "")[0].alarm


def test_a_stream_that_drops_out_every_20_s_still_reaches_alarm(faulty):
    sounds = [None if second % 20 >= 17 else sound for second, sound in enumerate(faulty)]
    assert until_alarm(new_watch(), sounds)


def test_with_three_seconds_in_four_shed_nothing_is_ok_and_no_alarm_clears(faulty):
    def overloaded(watch, sounds):
        return [(watch.shed(3, NOW), judge(watch, sound))[1].verdicts[0] for sound in sounds]

    assert "ok" not in {each.condition for each in overloaded(new_watch(), faulty)[5:]}
    until_alarm(watch := new_watch(), faulty)
    assert all(each.alarm for each in overloaded(watch, faulty))
    (resting,) = watch.shed(1, NOW, "Overloaded.").verdicts
    assert (resting.condition, resting.held) == ("unknown", "alarm")


def verdict(condition, held=None, sensor="ok"):
    fault = "cage" if "alarm" in (condition, held) else None
    fields = {"condition": condition, "held": held, "sensor": sensor, "fault": fault}
    return Verdict(conveyor="cv", idler="m0", time=NOW, **fields)


def events(announcer, *verdicts, now_s=0):
    for each in verdicts:
        announcer.add(each, NOW)
    return [event for _, event in announcer.release(now_s) if event]


RESTORED = verdict("unknown", "alarm", "no_audio")
ALARM, WARMING = verdict("alarm"), verdict("unknown", "alarm")
PUBLISHED = {"condition": "alarm", "sensor": "ok"}


@pytest.mark.parametrize("published", [PUBLISHED, {}])
def test_a_standing_alarm_is_no_new_event_after_a_restart(published):
    announcer = Announcer(RESTORED, published, 0)
    assert announcer.latest.alarm
    assert not events(announcer, WARMING, ALARM, ALARM)
    assert [each.previous for each in events(announcer, WARMING)] == ["alarm"]


def test_what_has_changed_or_may_never_have_gone_out_is_an_event_after_a_restart():
    assert events(Announcer(RESTORED, None, 0), ALARM)
    assert events(Announcer(RESTORED, PUBLISHED, 0), RESTORED)
    assert events(Announcer(RESTORED, PUBLISHED, 0), WARMING, now_s=WARMING_S)
    assert events(Announcer(RESTORED, {"condition": "stopped", "sensor": "ok"}, 0), ALARM)


def test_a_replacement_is_an_event_even_if_nothing_else_changes():
    announcer = Announcer(verdict("unknown"), None, 0)
    (first,) = events(announcer, stopped := verdict("stopped"), stopped)
    announcer.roller_replaced("seized")
    (replaced,) = events(announcer, stopped, stopped)
    assert (first.previous, replaced.replaced, replaced.note) == (None, True, "seized")


def test_dates_go_back_only_with_the_clock():
    announcer = Announcer(RESTORED, None, 0)
    for dated_s, clock_s in [(5, 5), (3, 5.1), (4, 5.2), (6, 6.1), (-60, -59.9), (-59, -58.9)]:
        dated, clock = (NOW + timedelta(seconds=each) for each in (dated_s, clock_s))
        announcer.add(ALARM.model_copy(update={"time": dated}), clock)
    dates_s = [(each.time - NOW).total_seconds() for each, _ in announcer.release(0)]
    assert dates_s == [5, 5.001, 5.002, 6, -60, -59]


def test_a_stalled_disk_is_waited_for_only_so_long():
    announcer = Announcer(RESTORED, None, 0)
    for now_s in (0, DISK_S / 2):
        announcer.wait_for_disk(now_s)
        announcer.add(ALARM, NOW)
    assert announcer.wants_disk(DISK_S / 2)
    assert not announcer.wants_disk(DISK_S)


def test_overloaded_conveyors_take_long_and_equal_turns_until_all_fit():
    rota, names = Rota(), list("abcd")
    rota.keep(names)

    def run(seconds, cost):
        for now_s in seconds:
            rota.advance(now_s)
            judged = [name for name in names if name not in rota.resting]
            for name in judged:
                rota.spent(name, cost)
            if len(judged) * cost > 1:
                rota.fell_behind(now_s)
            yield judged

    seconds = list(run(range(4 * TURN_S), 0.35))[1:]
    assert {len(judged) for judged in seconds} == {2}
    assert min(len(list(turn)) for _, turn in groupby(seconds)) >= TURN_S - 1
    assert min(Counter(name for judged in seconds for name in judged).values()) >= 2 * TURN_S - 1
    assert len(list(run(range(4 * TURN_S, 6 * TURN_S + 1), 0.1))[-1]) == 4


def test_one_stall_rests_nobody():
    rota = Rota()
    rota.keep("ab")
    for cost in (0.1, 0.1, 9):
        rota.spent("a", cost)
    rota.fell_behind(0)
    assert not rota.resting


def plans(**conveyors):
    """Each is a number of microphones, and the cards that it uses. All share one file."""
    return {
        name: Plan(layout(count, name), {LoopedFile("x"): {}} | {Device(c): {} for c in cards}, b"")
        for name, (count, cards) in conveyors.items()
    }


def test_a_small_site_has_one_worker_and_a_large_one_every_core():
    assert set(place(plans(a=(16, ""), b=(16, "")), 8, {}).values()) == {0}
    large = plans(**{f"cv{n}": (20, "") for n in range(24)})
    assert Counter(place(large, 4, {}).values()) == dict.fromkeys(range(4), 6)


def test_conveyors_that_share_a_card_share_a_worker():
    placed = place(plans(a=(50, "x"), b=(50, "y"), c=(50, "xy"), d=(50, "z")), 4, {})
    assert placed["a"] == placed["b"] == placed["c"] != placed["d"]


def test_a_reload_moves_a_conveyor_only_to_mend_an_uneven_load():
    site = plans(a=(50, ""), b=(50, ""), c=(60, ""), d=(50, ""))
    assert place(site, 2, {"a": 1, "b": 0, "d": 0}) == {"a": 1, "b": 0, "c": 1, "d": 0}
    assert Counter(place(site, 2, dict.fromkeys(site, 0)).values()) == {0: 2, 1: 2}


def test_warming_up_after_a_belt_start_is_never_unknown():
    watch, conditions = new_watch(), []
    for second, sound in enumerate(simulate(60)):
        watch.belt = Belt(running=not 20 <= second < 35)
        conditions += [each.condition for each in judge(watch, sound).verdicts]
    assert [condition for condition, _ in groupby(conditions[19:])] == ["ok", "stopped", "ok"]


def test_an_alarm_goes_out_even_if_no_snapshot_can_be_made(faulty, caplog):
    class Unsaveable(Conveyor):
        def snapshot(self, idler):
            raise ValueError("not a finite number")

    assert not until_alarm(Watch(Unsaveable(layout()), {}, NOW), faulty).snapshots
    assert len(caplog.records) == 1
