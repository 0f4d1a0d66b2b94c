"""The real daemon on a data folder, configuration and model that release 0.1 wrote."""

import csv
import io
import json
import re
import shutil
import sqlite3
import urllib.request
import zipfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from idlerwatch.storage.history_tables import ROLL_UPS, read_trend
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import Daemon, idlerwatch, simulate, write_wav

OLD = Path(__file__).parent / "version_1"
EXPECTED = json.loads((OLD / "expected.json").read_text())
ALARM = EXPECTED["alarm"]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """The data has been through `backup` and `restore`. 005 has gone silent, and 006 has failed."""
    folder = shutil.copytree(OLD / "site", tmp_path_factory.mktemp("upgrade") / "site")
    config = folder / "site.toml"
    write_wav(folder / "healthy.wav", simulate(30, "A32", seed=1))
    write_wav(folder / "failing.wav", 0 * simulate(2))
    assert idlerwatch("backup", folder / "old.zip", "--config", config).returncode == 0
    shutil.rmtree(folder / "data")
    assert idlerwatch("restore", folder / "old.zip", "--config", config).returncode == 0
    with Mosquitto() as broker, Subscriber(broker) as scada:
        config.write_text(re.sub(r"mqtt://[\d.:]+", broker.url, config.read_text()))
        with Daemon(config) as daemon:
            yield daemon, scada
    assert not list(folder.rglob("*.damaged-*"))


def fetch(daemon, path):
    with urllib.request.urlopen(daemon.status()["dashboard"] + path) as answer:
        return answer.read()


def rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def test_the_alarm_still_stands(upgraded):
    daemon, scada = upgraded
    now = daemon.wait_for("005", sensor="silent")
    assert (now["condition"], now["held"]) == ("unknown", "alarm")
    assert all(now[key] == ALARM[key] for key in ("fault", "stage", "severity"))
    assert all(state.json["alarm"] for state in scada.on("+/+/+/005/state"))


def test_the_old_baseline_and_model_know_a_fault_that_began_during_the_upgrade(upgraded):
    """A baseline that was learned afresh would take this sound for normal."""
    _, scada = upgraded
    scada.wait_for("+/+/+/006/window", lambda m: (m.json["baseline"] or {}).get("deviates"), 60)
    scada.wait_for("+/+/+/006/window", lambda m: (m.json["model"] or {}).get("label") == "A32", 60)


def test_the_waiting_events_are_delivered_first_and_unchanged(upgraded):
    _, scada = upgraded
    count = len(EXPECTED["outbox"])
    wait_until(lambda: len(scada.on("+/+/+/+/event")) >= count)
    assert [message.json for message in scada.on("+/+/+/+/event")[:count]] == EXPECTED["outbox"]


def test_the_log_and_the_trend_are_whole(upgraded):
    daemon, _ = upgraded
    log = {row["id"]: row for row in rows(fetch(daemon, "/export/events.csv").decode())}
    for old in rows(EXPECTED["events_csv"]):
        assert old.items() <= log[old["id"]].items()
    then_s = datetime.fromisoformat(ALARM["time"]).timestamp()  # the pages show only up to today
    with closing(sqlite3.connect(daemon.data_dir / "history.sqlite")) as history:
        steps = read_trend(history, "cv01", "005", ROLL_UPS["hour"], then_s + 10)
    assert sum(step["ok_s"] for step in steps) >= 120


def test_the_clip_keeps_its_sound_and_its_label(upgraded):
    daemon, _ = upgraded
    (sound,) = OLD.glob("site/data/clips/*.flac")
    with zipfile.ZipFile(io.BytesIO(fetch(daemon, "/export/training.zip"))) as archive:
        (listed,) = rows(archive.read("manifest.csv").decode())
        assert listed["label"] == ALARM["fault"]
        assert archive.read(listed["path"]) == sound.read_bytes()
