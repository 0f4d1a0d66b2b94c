"""The normal levels: what they follow, what they never learn, and what survives a restart."""

import json

import numpy as np
import pytest
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis import normal_levels
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.memory import SavedRhythms
from idlerwatch.diagnosis.normal_levels import CREEP_DB_PER_S, LEARNING_S, NormalLevels
from idlerwatch.dsp.levels import BRIGHT_BANDS, LEVEL_COUNT
from scenes import WARM_UP_S, Line, conditions, hear, idler, last, layout, monitor, seconds, starter

DAY_S, PACE = 86_400, 100


def brighter(window, gain_db=6):
    frequencies_hz = scipy.fft.rfftfreq(RATE_HZ, 1 / RATE_HZ)
    gains = 10 ** (gain_db / 20 * np.clip(np.log2(frequencies_hz / 1500 + 1e-9), 0, 1))
    return scipy.fft.irfft(scipy.fft.rfft(window) * gains).astype(np.float32)


@pytest.mark.parametrize(("first", "then"), [(0, 1), (1, 0)])
def test_load_is_normal_and_a_jam_is_not(first, then):
    listener, sound = monitor(), idler()
    windows = seconds(sound, 30, load=first) + seconds(sound, 50, load=then)
    assert conditions(hear(listener, windows)[WARM_UP_S:]) == {"ok"}
    sound.fail("D1", 0)
    found = hear(listener, seconds(sound, 35, load=then))[-1]
    assert found.fault == "jammed" and found.baseline.deviates


def test_more_treble_on_a_lone_microphone_is_followed():
    listener, sound = monitor(), idler()
    hear(listener, seconds(sound, 70))
    verdicts = hear(listener, [brighter(window) for window in seconds(sound, 60)])
    assert conditions(verdicts) == {"ok"} and not verdicts[-1].baseline.deviates


class Seasons:
    """Microphones' normal levels through days, at `pace` times the usual pace."""

    def __init__(self, monkeypatch, first_db, count=4, pace=PACE):
        for name in ("FALL_S", "SHARED_S"):
            monkeypatch.setattr(normal_levels, name, getattr(normal_levels, name) / pace)
        monkeypatch.setattr(normal_levels, "CREEP_DB_PER_S", CREEP_DB_PER_S * pace)
        self.normal, self._count = NormalLevels(count), count
        for _ in range(LEARNING_S):
            self.step(first_db)

    def step(self, bright_db):
        """Each microphone's largest rise, with its bright bands at `bright_db`."""
        levels_db, every = np.zeros((self._count, LEVEL_COUNT)), np.ones(self._count, bool)
        levels_db[:, BRIGHT_BANDS] = np.reshape(bright_db, (-1, 1))
        self.normal.learn(levels_db, 1, every, ~every)
        around = np.tile(np.arange(self._count), (self._count, 1))
        self.normal.follow_shared(levels_db, 1, self.normal.usable, around, ~every)
        return self.normal.rise_db(levels_db, 1).max(axis=1)


@pytest.mark.parametrize(("count", "season_db_per_week"), [(4, 1.0), (1, 0.2)])
@pytest.mark.parametrize(("fault_db_per_week", "flagged"), [(0, False), (1, True)])
def test_a_season_is_followed_and_a_decibel_a_week_is_not(
    monkeypatch, count, season_db_per_week, fault_db_per_week, flagged
):
    seasons = Seasons(monkeypatch, 0, count, pace := 5 * PACE)
    for weeks in np.arange(0, 6, pace / 7 / DAY_S):
        bright_db = np.full(count, season_db_per_week * weeks)
        bright_db[0] += fault_db_per_week * weeks
        rise_db = seasons.step(bright_db)
    assert (rise_db[0] > 4) == flagged and (rise_db[1:] < 1).all()


def test_rain_at_the_first_start_does_not_hide_a_later_jam(monkeypatch):
    seasons = Seasons(monkeypatch, first_db=15, count=1)
    for _ in range(3600 // PACE):
        seasons.step(0)
    assert seasons.step(10)[0] > 7


def test_a_jam_that_begins_in_long_rain_shows_when_it_ends(monkeypatch):
    seasons = Seasons(monkeypatch, first_db=0)
    for _ in range(DAY_S // 4 // PACE):
        rise_db = seasons.step(12)
    assert rise_db.max() < 1
    for _ in range(3600 // PACE):
        rise_db = seasons.step([10, 0, 0, 0])
    assert rise_db[0] > 5 and rise_db[1:].max() < 1


def restarted(line, told):
    snapshots = {m.name: line.conveyor.snapshot(m.name) for m in told.microphones}
    line.conveyor = Conveyor(told, starter())
    for name, snapshot in json.loads(json.dumps(snapshots)).items():
        line.conveyor.restore(name, snapshot)


def test_normal_rhythms_and_findings_survive_a_restart():
    line = Line(layout(2))
    line.play(70)
    line.belt.fail("A21", 12, "wing", 0)
    before = last(line.play(40))[0]
    restarted(line, layout(2))
    first, other = line.play(15)
    assert all(verdict.alarm for verdict in first) and first[-1].condition == "alarm"
    assert (first[-1].since, first[-1].position_m) == (before.since, 12)
    assert not other[-1].learning


def test_quieter_sound_replaces_the_normal_rhythms_only_if_it_shows_them_better():
    listener = monitor()
    hear(listener, seconds(idler("A22", -24), 70))
    saved = listener.snapshot()
    normal = SavedRhythms(**saved["rhythms"]).normal(envelope_hz=int(saved["scale"][0]))
    excess, quieter = normal.full.ratio - 1, normal.power / 2
    after_a_stop, after_rain = (normal.full.with_ratio(1 + k * excess) for k in (0.5, 2))
    assert normal.learn(after_a_stop, quieter, 1).power is normal.power
    assert normal.learn(after_rain, quieter, 1).power is quieter


def test_another_microphone_is_learned_anew_and_keeps_the_alarm():
    line = Line(layout(identity="old"))
    line.play(65)
    line.belt.fail("D1", 12, "wing", 0)
    assert last(line.play(55))[0].alarm
    restarted(line, layout(identity="new"))
    restarted(line, layout(identity="new"))
    jammed, *_, sound = line.play(140, alter=lambda w: np.array([0.1 * brighter(x) for x in w]))
    assert all(verdict.alarm for verdict in jammed)
    assert sound[20].learning and conditions(sound[WARM_UP_S:]) == {"ok"}


def test_a_bad_snapshot_changes_nothing():
    listener = monitor()
    hear(listener, seconds(idler(), 70))
    good = listener.snapshot()
    with pytest.raises(UserError, match="newer"):
        listener.restore({"format": 3})
    cut = good | {"rhythms": good["rhythms"] | {"ratio": good["rhythms"]["ratio"][:400]}}
    for damaged in ([], {}, {"format": 1}, good | {"levels": {"levels_db": [0]}}, cut):
        with pytest.raises(ValueError):
            listener.restore(damaged)
    assert listener.snapshot() == good


def test_a_first_format_jam_keeps_its_alarm_and_its_baseline():
    healthy, sound = monitor(), idler()
    hear(healthy, seconds(sound, 70))
    example = {"speed_ratio": 1.0, "levels_db": healthy.snapshot()["levels"]["levels_db"]}
    standing = {"condition": "alarm", "fault": "jammed", "stage": "catastrophic", "severity": 93}
    old = {
        "format": 1,
        "standing": standing | {"reason": "A new noise.", "source": None},
        "confirmed": True,
        "examples": [example] * 100,
    }
    listener = monitor()
    listener.restore(old)
    [held] = hear(listener, [None])
    assert (held.held, held.fault, held.severity) == ("alarm", "jammed", 93)
    sound.fail("D1", 0)
    assert all(verdict.alarm for verdict in hear(listener, seconds(sound, 90)))
    sound.fail("A0")
    assert hear(listener, seconds(sound, 90))[-1].condition == "ok"
