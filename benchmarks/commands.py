"""Each command at its usual size and at ten times that: its time, CPU time and peak memory.

    python -m benchmarks.commands [--scale 0.1] [NAME...]

Commands run as a user runs them, so each time includes starting Python. All sound is simulated, on
a geometry that no default uses. `--scale` shrinks every size, for a quick trial.
"""

import argparse
import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import wave
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import psutil

from idlerwatch import RATE_HZ
from idlerwatch.audio.sources import to_int16
from idlerwatch.core.events import new_event
from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.service.hub_site import HubSite
from idlerwatch.simulation.belt import SimulatedBelt
from idlerwatch.storage.history import History, HistorySettings
from idlerwatch.storage.history_records import LogEntry

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mosquitto import wait_until
from rig import IDLERWATCH, Daemon, write_site

GEOMETRY = Geometry(belt_speed_m_s=3.1, roller_diameter_mm=133, bearing="6306")
KEYS = 'belt_speed_m_s = 3.1\nroller_diameter_mm = 133\nbearing = "6306"'
OPTIONS = ("--belt-speed", 3.1, "--roller-diameter", 133, "--bearing", 6306)
CHANNELS, SOUND_S = 8, 30
EVENTS_PER_CLIP = 100
GROWTH = 10
SAMPLE_S = 0.1


class Cost(NamedTuple):
    time_s: float
    cpu_s: float
    """Of every process of the command."""
    peak_mb: float

    def cells(self):
        return f"{self.time_s:.2f} s | {self.cpu_s:.2f} s | {self.peak_mb:.0f} MB"


@cache
def sound():
    """(CHANNELS, samples) of a belt with one damaged roller."""
    microphones = tuple(Microphone(str(n), GEOMETRY, 6.0 * n) for n in range(CHANNELS))
    belt = SimulatedBelt(Layout("cv01", microphones), seed=77)
    belt.fail("A22", position_m=7.5, level_db=6)
    return np.concatenate([belt.second() for _ in range(SOUND_S)], axis=1)


@cache
def shared_folder():
    """For inputs that several commands take, and that are slow to make."""
    path = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, path)
    return path


def recording(path, seconds, channels):
    """The belt's sound, repeated for this long. The first channel is next to the fault."""
    frames = to_int16(sound()[1 : channels + 1].T)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, RATE_HZ, 0, "NONE", ""))
        for start_s in range(0, seconds, SOUND_S):
            file.writeframes(frames[: (seconds - start_s) * RATE_HZ].tobytes())
    return path


def command(*arguments):
    """Run a command to its end, and return its cost."""
    began_s, before_s, peak_mb = time.monotonic(), children_cpu_s(), 0
    with tempfile.TemporaryFile() as errors:
        line = [*IDLERWATCH, *map(str, arguments)]
        process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_mb = max(peak_mb, memory_mb(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_S)
        errors.seek(0)
        assert process.returncode == 0, errors.read().decode()
    return Cost(time.monotonic() - began_s, children_cpu_s() - before_s, peak_mb)


def children_cpu_s():
    times = os.times()
    return times.children_user + times.children_system


def memory_mb(process):
    """The process's own peak so far, or what it and its workers hold now if that is more."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    own_peak = 1024 * int(status.partition("VmHWM:")[2].partition("kB")[0] or 0)
    workers = process.children()
    together = sum(each.memory_full_info().pss for each in [process, *workers]) if workers else 0
    return max(own_peak, together) / 1e6


def analyze(folder, seconds):
    return command("analyze", recording(folder / "a.wav", seconds, 1), *OPTIONS)


def survey(folder, files):
    (folder / "in").mkdir()
    for number in range(files):
        recording(folder / f"in/{number}.wav", 10, 1)
    return command("analyze", folder / "in", *OPTIONS, "--report", folder / "survey.html")


def replay(folder, seconds):
    file = recording(folder / "a.wav", seconds, CHANNELS - 1)
    idlers = {n: {"file": file, "channel": n, "position_m": 6 * n} for n in range(1, CHANNELS)}
    return command("replay", "--config", write_site(folder, idlers, conveyor=KEYS))


def file_site(folder, microphones):
    file = recording(folder / "a.wav", SOUND_S, 1)
    return write_site(folder, {n: {"file": file} for n in range(microphones)}, conveyor=KEYS)


def check(folder, microphones):
    return command("check", "--config", file_site(folder, microphones))


def register(folder, rows):
    book = openpyxl.Workbook()
    book.active.append(["conveyor", "name", "position_m", "asset", "url"])
    for number in range(rows):
        book.active.append(["cv01", number, 6 * number, f"A-{number}", f"rtsp://m{number}.invalid"])
    book.save(folder / "idlers.xlsx")
    site = write_site(folder, {}, top='register = "idlers.xlsx"', conveyor=KEYS)
    return command("check", "--offline", "--config", site)


def status(folder, microphones):
    with Daemon(file_site(folder, microphones)) as daemon:
        daemon.wait_for("0", sensor="ok")
        return command("status", "--config", daemon.config)


@cache
def simulated(sites):
    """A data set, and the cost of making it."""
    path = shared_folder() / f"{sites}-sites"
    return path, command("simulate", path, "--sites", sites, *OPTIONS)


def simulate(folder, sites):
    _, cost = simulated(sites)
    return cost


def train(folder, sites):
    data, _ = simulated(sites)
    return command("train", data, "--out", folder / "model.onnx", "--epochs", 2)


def evaluate(folder, sites):
    data, _ = simulated(sites)
    return command("evaluate", "starter", data, "--report", folder / "report.html")


@cache
def data_dir_with(events):
    """Alarms that come and go on 64 idlers over 90 days, some with a labelled clip."""
    path = shared_folder() / f"{events}-events"
    history = History(HistorySettings(), path, HubSite("pit"))
    alarm = {
        "condition": "alarm",
        "fault": "inner_race",
        "severity": 70,
        "reason": "Knocking. " * 9,
    }
    alarm["findings"] = [Finding(**alarm)]
    for number in range(events):
        when = datetime.now(UTC) - timedelta(days=90 * (1 - number / events))
        turn, idler = divmod(number, 64)
        fields = {"condition": "ok"} if turn % 2 else alarm
        event = new_event(Verdict(conveyor="cv01", idler=str(idler), time=when, **fields), None)
        history.add_event(event)
        if number % EVENTS_PER_CLIP == 0:
            history.clips.add(LogEntry(event=event), sound()[1, : 8 * RATE_HZ], None)
            history.clips.label(event.id, "inner_race")
            history.save()
    history.start()
    history.save()
    history.close()
    return path


def site_with_history(folder, events):
    shutil.copytree(data_dir_with(events), folder / "data")
    return file_site(folder, 4)


def backup(folder, events):
    return command("backup", folder / "b.zip", "--config", site_with_history(folder, events))


def restore(folder, events):
    backup(folder, events)
    return command("restore", folder / "b.zip", "--config", folder / "site.toml", "--force")


def export(path, folder, events):
    """The time to fetch it, with the daemon's CPU time meanwhile and its memory."""
    with Daemon(site_with_history(folder, events)) as daemon:
        url = wait_until(lambda: daemon.status()["dashboard"])
        process = psutil.Process(daemon.process.pid)
        began_s, before_s = time.monotonic(), sum(process.cpu_times()[:2])
        with urllib.request.urlopen(url + path) as answer:
            while answer.read(1 << 20):
                pass
        cpu_s = sum(process.cpu_times()[:2]) - before_s
        return Cost(time.monotonic() - began_s, cpu_s, memory_mb(process))


WHOLE_PERIOD = f"?from={datetime.now() - timedelta(days=91):%Y-%m-%d}"
CASES = {
    "analyze": (analyze, 360, "s of sound"),
    "survey": (survey, 20, "files"),
    "replay": (replay, 120, f"s of {CHANNELS - 1} microphones"),
    "check": (check, 16, "microphones"),
    "register": (register, 500, "rows"),
    "status": (status, 16, "microphones"),
    "simulate": (simulate, 10, "sites"),
    "train": (train, 10, "sites, 2 epochs"),
    "evaluate": (evaluate, 10, "sites"),
    "backup": (backup, 5000, "events"),
    "restore": (restore, 5000, "events"),
    "work-list.csv": (partial(export, "/export/work-list.csv"), 5000, "events"),
    "events.csv": (partial(export, "/export/events.csv"), 5000, "events"),
    "planner.xlsx": (partial(export, f"/export/planner.xlsx{WHOLE_PERIOD}"), 5000, "events"),
    "training.zip": (partial(export, "/export/training.zip"), 5000, "events"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1)
    chosen = parser.parse_args()
    if unknown := set(chosen.names) - set(CASES):
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(CASES)}")
    print("| Command | Usual size | Time | CPU | Memory | Ten times: time | CPU | Memory |")
    print("|---|---|---|---|---|---|---|---|")
    for name in chosen.names or CASES:
        measure, usual, unit = CASES[name]
        size, costs = max(1, round(usual * chosen.scale)), []
        for factor in (1, GROWTH):
            with tempfile.TemporaryDirectory() as scratch:
                costs.append(measure(Path(scratch), factor * size))
        print(f"| {name} | {size} {unit} | {costs[0].cells()} | {costs[1].cells()} |", flush=True)
    print(f"Load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
