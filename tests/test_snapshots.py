"""The running site without threads of sound: events, recent sound, reloads and snapshots."""

import gzip
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.service.config import load_config
from idlerwatch.service.inbox import Second
from idlerwatch.service.site import RECENT_S, Site
from idlerwatch.storage.snapshots import Snapshots
from rig import simulate, write_site

KEY = ("cv01", "a")
FAULTY = simulate(60, "A32")


def configure(site, folder, **idlers):
    config = load_config(write_site(folder, idlers or {"a": {"file": "x"}}))
    return site.adopt(config.site, site.prepare(config, None))


def started(folder):
    site = Site(snapshots := Snapshots(folder / "state"))
    configure(site, folder)
    return site, snapshots


def judge(site, sound, problem=None):
    return site.judge(Second(KEY, sound, 0), datetime.now(UTC), Belt(), lambda _: problem)[0]


@pytest.fixture
def alarmed(tmp_path):
    site, snapshots = started(tmp_path)
    assert any(judge(site, sound)[0].condition == "alarm" for sound in FAULTY)
    snapshots.wait(30)
    return site, snapshots


def test_only_a_change_is_an_event(tmp_path):
    site, _ = started(tmp_path)
    assert site.verdicts()[0].condition == "unknown"
    events = [judge(site, sound, "cut")[1] for sound in (*simulate(2), None, None)]
    changes = [event and (event.previous, event.condition) for event in events]
    assert changes == [(None, "ok"), None, ("ok", "unknown"), None]
    assert events[0].id != events[2].id
    assert events[2].reason.endswith("(cut).")


def test_recent_sound_is_the_last_seconds_and_is_never_stale(tmp_path):
    site, _ = started(tmp_path)
    for sound in FAULTY[:10]:
        judge(site, sound)
    np.testing.assert_allclose(site.recent_sound(*KEY), FAULTY[:10][-RECENT_S:].ravel(), atol=2e-5)
    judge(site, None)
    assert len(site.recent_sound(*KEY)) == 0


def test_an_alarm_is_on_disk_until_the_roller_is_replaced(tmp_path, alarmed):
    site, snapshots = alarmed
    assert judge(started(tmp_path)[0], None)[0].held == "alarm"
    site.roller_replaced(*KEY)
    snapshots.wait(30)
    assert judge(started(tmp_path)[0], None)[0].held is None


def test_a_baseline_survives_a_restart(tmp_path):
    site, snapshots = started(tmp_path)
    healthy = simulate(100)
    for sound in healthy:
        learned = judge(site, sound)[0].baseline
    assert learned
    site.save()
    snapshots.wait(30)
    restarted, _ = started(tmp_path)
    assert any(judge(restarted, sound)[0].baseline for sound in healthy[:12])


def test_a_reload_keeps_an_alarm_and_retires_a_removed_idler(tmp_path, alarmed):
    site, _ = alarmed
    configure(site, tmp_path, a={"file": "x"}, b={"file": "x"})
    configure(site, tmp_path, a={"file": "x", "roller_diameter_mm": 108})
    assert judge(site, None)[0].held == "alarm"
    ((verdict, event),) = configure(site, tmp_path, b={"file": "x"})
    assert (verdict.idler, verdict.condition, event.previous) == ("a", "unknown", "unknown")


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-9],
        lambda good: good[:30] + bytes([good[30] ^ 4]) + good[31:],
        lambda good: gzip.compress(b'{"format": 1}'),
    ],
)
def test_a_damaged_snapshot_is_set_aside(tmp_path, alarmed, damage):
    (path,) = tmp_path.glob("state/*/*")
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert judge(started(tmp_path)[0], None)[0].held is None
    assert path.with_name(f"{path.name}.damaged-1").read_bytes() == damaged


def test_a_newer_snapshot_is_refused_untouched(tmp_path, alarmed):
    (path,) = tmp_path.glob("state/*/*")
    path.write_bytes(newer := gzip.compress(json.dumps({"format": 99}).encode()))
    with pytest.raises(UserError, match=r"a\.json\.gz.*newer"):
        started(tmp_path)
    assert path.read_bytes() == newer


def test_a_full_disk_keeps_the_old_snapshot_and_is_reported(tmp_path, alarmed):
    site, snapshots = alarmed
    (path,) = tmp_path.glob("state/*/*")
    path.with_suffix(".partial").symlink_to("/dev/full")
    site.roller_replaced(*KEY)
    snapshots.wait(30)
    assert snapshots.problem == "No space left on device"
    assert judge(started(tmp_path)[0], None)[0].held == "alarm"
