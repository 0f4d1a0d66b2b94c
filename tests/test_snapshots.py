"""Baselines and alarms on disk."""

import gzip
import json
from datetime import UTC, datetime

import pytest

from full_disk import full_disk
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.storage.snapshots import Snapshots, pack
from mosquitto import wait_until
from rig import simulate

NOW = datetime(2027, 1, 2, tzinfo=UTC)


def conveyor(idler="a"):
    return Conveyor(Layout("cv", (Microphone(idler, PAPER_IDLER),)))


@pytest.fixture(scope="module")
def alarm():
    failing = conveyor()
    assert any(failing.process([each], NOW)[0].alarm for each in simulate(90, "A32"))
    return pack(failing, "a", None)


@pytest.fixture
def snapshots(tmp_path):
    snapshots = Snapshots(tmp_path)
    snapshots.start()
    yield snapshots
    snapshots.close(30)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cv.conveyor").mkdir()
    return tmp_path / "cv.conveyor/a.json.gz"


def held(snapshots, idler="a"):
    snapshots.restore(restored := conveyor(idler), idler)
    return restored.unjudged(NOW, "")[0].held


def save(snapshots, content):
    snapshots.save("cv", "a", content)
    wait_until(lambda: snapshots.is_settled("cv", "a"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-9],
        lambda good: good[:30] + bytes([good[30] ^ 4]) + good[31:],
        lambda good: gzip.compress(b'{"format": 1}'),
        lambda good: gzip.compress(b"[]"),
    ],
)
def test_a_damaged_snapshot_is_set_aside_and_reported(snapshots, path, alarm, damage):
    path.write_bytes(damaged := damage(alarm))
    assert held(snapshots) is None
    assert path.with_name(f"{path.name}.damaged-1").read_bytes() == damaged
    assert "a.json.gz.damaged-1" in snapshots.notices()[0]


def test_an_unreadable_snapshot_does_not_stop_the_next_alarm_being_saved(snapshots, path, alarm):
    path.mkdir()
    assert held(snapshots) is None
    assert "Is a directory" in snapshots.notices()[0]
    save(snapshots, alarm)
    assert path.read_bytes() == alarm


def test_a_newer_snapshot_is_reported_and_never_written_over(snapshots, path, alarm):
    path.write_bytes(newer := gzip.compress(json.dumps({"format": 99}).encode()))
    assert held(snapshots) is None
    save(snapshots, alarm)
    assert path.read_bytes() == newer
    assert "newer idlerwatch" in snapshots.notices()[0]
    assert held(snapshots) == "alarm"  # for a worker that restarts


def test_an_alarm_that_a_full_disk_refused_is_saved_when_there_is_room(snapshots, path, alarm):
    save(snapshots, before := pack(conveyor(), "a", None))
    with full_disk():
        save(snapshots, alarm)
        refusal, on_disk, restored = snapshots.refusal(), path.read_bytes(), held(snapshots)
    assert (refusal, on_disk, restored) == ("File too large", before, "alarm")
    wait_until(lambda: not snapshots.refusal())
    assert path.read_bytes() == alarm
    assert list(path.parent.iterdir()) == [path]


def test_a_rename_takes_the_newest_snapshot_even_if_it_is_not_yet_written(tmp_path, path, alarm):
    path.write_bytes(pack(conveyor(), "a", None))
    snapshots = Snapshots(tmp_path)
    snapshots.save("cv", "a", alarm)
    snapshots.rename("cv", "a", "b")
    snapshots.start()
    snapshots.close(30)
    assert (held(Snapshots(tmp_path), "a"), held(Snapshots(tmp_path), "b")) == (None, "alarm")
