import contextlib
import sqlite3
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fake_site import ALARM, FakeSite, evidence, sound, verdict
from full_disk import full_disk
from idlerwatch.audio.decode import read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.events import new_event
from idlerwatch.core.messages import Event
from idlerwatch.storage import history_tables
from idlerwatch.storage.history_records import LogFilter
from idlerwatch.storage.history_tables import DAY_S, ROLL_UPS

START = datetime(2027, 1, 2, tzinfo=UTC)
NOTABLE = LogFilter(routine=False)


def play(site, seconds, start=START, **fields):
    """Publish a verdict a second, and return the time after the last."""
    for second in range(seconds):
        site.history.publish(verdict(time=start + timedelta(seconds=second), **fields), None)
    return start + timedelta(seconds=seconds)


def trend(site, span, end):
    return site.history.trend("cv01", "001", span, end.timestamp())


def ids(site):
    return [row.entry.event.id for row in site.history.entries()][::-1]


def kept(site):
    return [clip.entry.event.id for clip in site.history.clips.all()]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 100)), min_size=1, max_size=6))
def test_every_roll_up_holds_the_same_seconds_and_peak(tmp_path_factory, runs):
    site, time = FakeSite(tmp_path_factory.mktemp("history")), START
    for seconds, severity in runs:
        time = play(site, seconds, time, severity=severity)
    site.history.close()
    site.history.save()
    total_s = sum(seconds for seconds, _ in runs)
    for span in ROLL_UPS:
        steps = trend(site, span, time)
        assert sum(step["ok_s"] for step in steps) == total_s
        assert max(step["severity_peak"] for step in steps) == max(s for _, s in runs)
    (year,) = trend(site, "year", time)
    assert year["severity"] == pytest.approx(sum(n * s for n, s in runs) / total_s, abs=0.051)


def test_time_without_sound_has_no_level_and_is_not_counted_as_healthy(tmp_path):
    site = FakeSite(tmp_path)
    time = play(site, 10, **ALARM)
    time = play(site, 11, time, condition="unknown", held="alarm", severity=70)
    site.history.save()
    heard, unheard = trend(site, "hour", time)
    assert (heard["alarm_s"], heard["envsi"], heard["baseline"]) == (10, 0.4, 6.2)
    assert (unheard["unknown_s"], unheard["ok_s"]) == (10, 0)
    assert unheard["severity"] is unheard["severity_peak"] is None


def test_an_alarm_keeps_its_sound_and_spectrum_privately_through_a_restart(tmp_path):
    site = FakeSite(tmp_path)
    site.tell(condition="watch")
    alarm = site.tell(**ALARM)
    site.history.clips.label(alarm, "outer_race")
    site.stop()

    history = FakeSite(tmp_path).history
    (clip,) = history.clips.all()
    assert (clip.entry.event.id, clip.label, clip.rpm) == (alarm, "outer_race", 342)
    decoded = np.concatenate([window[0] for window in read_windows(history.clips.path(clip))])
    np.testing.assert_allclose(decoded, sound(), atol=1e-4)
    spectrum, _ = history.spectrum(alarm)
    assert max(spectrum.amplitudes) == evidence().envelope_spectrum.max()
    peak_hz = spectrum.start_hz + spectrum.step_hz * np.argmax(spectrum.amplitudes)
    assert peak_hz == pytest.approx(spectrum.fault_lines_hz["outer_race"], abs=0.2)
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]


def test_a_held_alarm_that_is_heard_again_takes_no_second_clip(tmp_path):
    site = FakeSite(tmp_path)
    alarm = site.tell(**ALARM)
    site.tell(**ALARM | {"condition": "stopped", "held": "alarm"})
    site.tell(**ALARM)
    worse = site.tell(**ALARM | {"fault": "jammed"})
    assert kept(site) == [alarm, worse]
    assert len(site.history.entries(NOTABLE)) == 2


def test_a_standing_alarm_is_not_new_after_a_restart_but_one_that_had_cleared_is(tmp_path):
    with FakeSite(tmp_path) as site:
        stands, clears = site.tell(**ALARM), site.tell("002", **ALARM)
        cleared = site.tell("002")
    site = FakeSite(tmp_path)
    site.tell(**ALARM)
    again = site.tell("002", **ALARM)
    notable = [row.entry.event.id for row in site.history.entries(NOTABLE)]
    assert notable == [again, cleared, clears, stands]
    assert kept(site) == [stands, clears, again]


def test_the_first_seconds_after_a_start_are_routine_but_a_dead_microphone_is_not(tmp_path):
    site = FakeSite(tmp_path)
    site.tell(condition="unknown")
    site.tell()
    site.tell("002", condition="unknown")
    notable = [site.tell("002", condition="unknown", sensor="silent"), site.tell("002")]
    assert [row.entry.event.id for row in site.history.entries(NOTABLE)] == notable[::-1]


def test_a_hub_stores_each_event_once_and_is_told_when_it_is_safe(tmp_path):
    alarm = new_event(verdict(time=START, **ALARM), None)
    cleared = new_event(verdict(time=START + timedelta(hours=1)), alarm)
    with FakeSite(tmp_path, is_hub=True) as site:
        site.history.add_event(alarm)
        with full_disk(1000):
            assert not site.history.save()
        for event in (alarm, cleared, alarm):
            site.history.add_event(event)
        assert site.history.save()
        site.history.add_verdict(alarm, seconds=60)
    site = FakeSite(tmp_path, is_hub=True)
    site.history.add_event(alarm)
    assert site.history.save()
    assert ids(site) == [alarm.id, cleared.id]
    (fault,) = site.history.faults(0, START.timestamp() + DAY_S)
    assert (fault.outcome, fault.alarm_s) == ("cleared", 3600)
    assert [(step["alarm_s"], step["severity"]) for step in trend(site, "day", START)] == [(60, 70)]
    assert not (tmp_path / "clips").exists()


def test_with_clips_off_the_spectrum_is_kept_but_no_sound(tmp_path):
    site = FakeSite(tmp_path, clips=False)
    assert site.history.spectrum(site.tell(**ALARM))
    assert not (tmp_path / "clips").exists()


def test_the_quota_takes_the_oldest_clips_and_spares_labelled_ones(tmp_path):
    site = FakeSite(tmp_path, clip_quota_mb=1)
    first = site.tell(**ALARM)
    site.history.clips.label(first, "healthy")
    later = [site.tell(f"m{number}", **ALARM) for number in range(8)]
    assert 2 < len(kept(site)) < 9
    assert kept(site) == [first, *later[1 - len(kept(site)) :]]
    assert sum(path.stat().st_size for path in (tmp_path / "clips").iterdir()) <= 1e6

    for event_id in (labelled := kept(site)):
        site.history.clips.label(event_id, "healthy")
    last = site.tell("last", **ALARM)
    assert kept(site) == labelled
    assert site.history.spectrum(last)
    assert "clip_quota_mb" in site.history.problems["clips"]


def test_retention_counts_running_time_across_restarts(tmp_path):
    site = FakeSite(tmp_path, clip_retention_days=2)
    old = site.tell("a", time=datetime.now(UTC) - timedelta(days=3), **ALARM)
    labelled = site.tell("b", time=datetime.now(UTC) - timedelta(days=2), **ALARM)
    site.history.clips.label(labelled, "cage")
    site.history.tidy(1.5 * DAY_S)
    young = site.tell(**ALARM)
    site.stop()

    site = FakeSite(tmp_path, clip_retention_days=2)
    assert kept(site) == [old, labelled, young]
    site.history.tidy(DAY_S)
    assert kept(site) == [labelled, young]
    assert len(list(tmp_path.glob("clips/*.flac"))) == 2


@pytest.mark.parametrize("step_years", [-50, 50])
def test_a_clock_step_wipes_nothing(tmp_path, step_years):
    site = FakeSite(tmp_path)
    end = play(site, 60)
    before = site.tell(time=end, **ALARM)
    wrong = START + timedelta(days=365 * step_years)
    wrong_end = play(site, 60, wrong)
    after = site.tell(time=wrong_end, **ALARM | {"fault": "cage"})
    site.stop()
    assert ids(site) == kept(site) == [before, after]
    assert len(trend(site, "hour", end)) == len(trend(site, "hour", wrong_end)) == 7


def test_pruning_bounds_each_table_and_belt_stops_never_push_out_alarms(tmp_path, monkeypatch):
    monkeypatch.setitem(ROLL_UPS, "hour", ROLL_UPS["hour"]._replace(kept_s=50))
    monkeypatch.setitem(history_tables.ENTRIES_KEPT, True, 3)
    site = FakeSite(tmp_path)
    alarm = site.tell(time=START, **ALARM)
    stops = [site.tell("002", time=START, condition=c) for c in ("stopped", "ok") * 4]
    end = play(site, 200)
    site.stop()
    assert ids(site) == [alarm, *stops[-3:]]
    assert [row.entry.event.id for row in site.history.entries(NOTABLE)] == [alarm]
    assert len(trend(site, "hour", end)) == 5
    assert sum(step["ok_s"] for step in trend(site, "day", end)) == 200


def test_events_wait_out_a_full_disk(tmp_path):
    site = FakeSite(tmp_path)
    first = site.tell(**ALARM)
    with full_disk(1000):
        second = site.tell("002", **ALARM)
        site.history.tidy(1)
        problems = set(site.history.problems)
    assert problems == {"history", "clips"}
    assert kept(site) == [first]
    assert len(list(tmp_path.glob("clips/*.*"))) == 2
    third = site.tell("003", **ALARM)
    assert ids(site) == [first, second, third]
    assert not site.history.problems


def test_it_starts_on_a_full_disk(tmp_path):
    with full_disk(1000):
        site = FakeSite(tmp_path)
        first = site.tell()
    assert [first, site.tell(condition="watch")] == ids(site)


def test_publishing_does_not_wait_for_a_stalled_writer(tmp_path):
    site, stalled, release = FakeSite(tmp_path), threading.Event(), threading.Event()

    def slow_sound(conveyor, idler):
        stalled.set()
        release.wait(60)
        return sound()

    site.recent_sound = slow_sound
    site.history.save()
    site.history.start()
    alarm = verdict(**ALARM)
    site.history.publish(alarm, Event(**dict(alarm), id="first", previous="ok"))
    assert stalled.wait(60)
    site.history.publish(alarm, Event(**dict(alarm), id="second", previous="ok"))
    assert ids(site) == []
    release.set()
    site.history.save()
    assert ids(site) == ["first", "second"]
    site.history.close()


def test_a_ruined_database_is_set_aside_and_costs_no_clip(tmp_path):
    site = FakeSite(tmp_path)
    alarm = site.tell(**ALARM)
    site.stop()
    (tmp_path / "history.sqlite").write_bytes(b"ruin" * 5000)
    site = FakeSite(tmp_path)
    assert ids(site) == kept(site) == [alarm]
    assert (tmp_path / "history.sqlite.damaged-1").read_bytes() == b"ruin" * 5000


def test_damage_met_while_running_costs_only_the_damaged_table(tmp_path):
    site, path = FakeSite(tmp_path), tmp_path / "history.sqlite"
    watch = site.tell(condition="watch")
    end = play(site, 60)
    site.stop()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'trend'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)

    site = FakeSite(tmp_path)
    with pytest.raises(UserError, match="cannot be read"):
        trend(site, "hour", end)
    alarm = site.tell(**ALARM)
    assert ids(site) == [watch, alarm]
    assert trend(site, "hour", end) == []
    assert (tmp_path / "history.sqlite.damaged-1").exists()


def test_the_rows_on_both_sides_of_a_bad_page_are_rescued(tmp_path):
    site, path = FakeSite(tmp_path), tmp_path / "history.sqlite"
    for number in range(1000):
        watch = verdict(condition="watch")
        site.history.publish(watch, Event(**dict(watch), id=f"n{number:03}", previous="ok"))
    site.stop()
    content = bytearray(path.read_bytes())
    page = content.index(b'"id":"n550"') // 4096 * 4096
    content[page : page + 4096] = bytes(4096)
    path.write_bytes(content)

    site = FakeSite(tmp_path)
    with pytest.raises(UserError):
        ids(site)
    site.history.save()
    assert {f"n{number:03}" for number in (*range(500), *range(600, 1000))} == set(ids(site))
    assert path.with_suffix(".sqlite.damaged-1").read_bytes() == content
