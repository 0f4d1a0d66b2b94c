"""Has the release that stored everything as version 1 write the site beside this file.

    mkdir /tmp/old && git archive e2d22fe | tar -x -C /tmp/old
    PYTHONPATH=/tmp/old/daemon:/tmp/old/tests python tests/version_1/write.py

Its daemon hears two simulated idlers, at ten times real speed, until one is in alarm. Its broker is
down, so the events stay in the outbox. `expected.json` is what that release itself reported.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
import urllib.request
from contextlib import closing
from pathlib import Path

import numpy as np

import idlerwatch
from mosquitto import free_port, wait_until
from rig import Daemon, simulate, write_wav

HERE = Path(__file__).parent
SITE = """\
site = "pit"
node = "pc"
data_dir = "data"
model = "site.onnx"

[mqtt]
url = "mqtt://127.0.0.1:{port}"

[web]
listen = "127.0.0.1:0"

[[conveyor]]
name = "cv01"
belt_speed_m_s = 1.6
roller_diameter_mm = 89
bearing = "6204"

[[conveyor.idler]]
name = "005"
file = "failing.wav"

[[conveyor.idler]]
name = "006"
file = "healthy.wav"
"""
HURRIED = """
import functools
from idlerwatch import cli
from idlerwatch.service import config
config.LoopedFile = functools.partial(config.LoopedFile, period_s=0.1)
cli.main()
"""


def fetch(url, change=None):
    body = change and json.dumps(change).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as answer:
        return answer.read()


def run_until_alarm(folder):
    write_wav(folder / "failing.wav", np.concatenate([simulate(120), simulate(200, "A32")]))
    write_wav(folder / "healthy.wav", simulate(320, seed=1))
    (folder / "site.toml").write_text(SITE.format(port=free_port()))
    shutil.copy(Path(idlerwatch.__file__).parent / "diagnosis/starter.onnx", folder / "site.onnx")
    with Daemon(folder / "site.toml", command=[sys.executable, "-c", HURRIED]) as daemon:
        alarm = daemon.wait_for("005", 120, condition="alarm")
        url = daemon.status()["dashboard"]
        wait_until(lambda: list(folder.glob("data/clips/*.flac")))
        for clip in folder.glob("data/clips/*.json"):
            event = json.loads(clip.read_text())["entry"]["event"]
            fetch(f"{url}/api/label", {"id": event["id"], "label": alarm["fault"]})
        del alarm["microphone"]
        expected = {"alarm": alarm, "events_csv": fetch(f"{url}/export/events.csv").decode()}
        assert daemon.stop() == 0
    with closing(sqlite3.connect(folder / "data/outbox.sqlite")) as outbox:
        waiting = outbox.execute("SELECT payload FROM message ORDER BY id").fetchall()
    return expected | {"outbox": [json.loads(payload) for (payload,) in waiting]}


with tempfile.TemporaryDirectory() as scratch:
    site = Path(scratch)
    (HERE / "expected.json").write_text(json.dumps(run_until_alarm(site), indent=1) + "\n")
    shutil.rmtree(HERE / "site", ignore_errors=True)
    shutil.copytree(site, HERE / "site", ignore=shutil.ignore_patterns("*.wav", "*.log"))
