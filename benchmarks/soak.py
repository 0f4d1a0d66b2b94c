"""One daemon, fed faster than real time, while its surroundings keep changing.

python -m benchmarks.soak [--hours 1000] [--speed 15]

Two simulated belts fail, stop and recover, and their microphones fall silent.
A stream keeps ending, a device is missing, the broker restarts, the configuration is changed and
reloaded, and the dashboard is polled. It exits 1 unless memory, threads and file descriptors stay
flat after the first tenth.
"""

import argparse
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from idlerwatch.audio.encode import write_sound
from idlerwatch.service.streaming import SoundServer
from live_belt import FIRST_M, channels, conveyor, simulated_belt, write_plant
from mosquitto import Mosquitto
from rig import Daemon, accelerated, simulate
from virtual_microphone import SoundSystem

MICROPHONES = 28
"""On each of two conveyors: just enough for two workers."""
SAMPLE_S, UPSET_EVERY = 2, 30
STAGES = 10
MAX_GROWTH = (5, 0, 0)
"""Megabytes, threads and descriptors, from the second stage to the last. The first warms up."""


def recording(seed):
    """Five minutes: healthy, then with a fault, then with a silent microphone, then stopped."""
    belt = simulated_belt(MICROPHONES, seed)
    for second in range(300):
        if second == 200:
            belt.fail("A32", FIRST_M + 19.5, "centre", level_db=3)
        sound = belt.second(speed=second < 295)
        sound[seed] *= second < 280
        yield sound


def totals(daemon):
    """Hours of sound judged, and events, from /metrics. Shed windows do not count."""
    dashboard = daemon.status()["dashboard"]
    for page in ("site", "idler?conveyor=cv0&idler=m03"):
        urllib.request.urlopen(f"{dashboard}/api/{page}").read()
    lines = urllib.request.urlopen(f"{dashboard}/metrics").read().decode().splitlines()

    def total(name):
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    return total("idlerwatch_diagnosis_seconds_count") / 3600, total("idlerwatch_events_total")


def usage(daemon):
    """Megabytes, threads and descriptors, over the daemon and its workers."""
    processes = [psutil.Process(daemon.process.pid), *daemon.workers()]
    # Unlike PSS, private memory does not move when other programs share a library.
    rows = [
        (
            (each.memory_info().rss - each.memory_info().shared) / 1e6,
            each.num_threads(),
            each.num_fds(),
        )
        for each in processes
    ]
    return np.sum(rows, axis=0)


def soak(hours, speed, folder):
    """Rows of hours, events, megabytes, threads and descriptors."""
    brief = simulate(3)
    with (
        Mosquitto() as broker,
        SoundSystem() as system,
        SoundServer({"mic": lambda: brief}) as server,
    ):
        belts = []
        for seed in range(2):
            write_sound(path := folder / f"{seed}.wav", recording(seed))
            belts.append(conveyor(f"cv{seed}", channels(MICROPHONES, file=path)))

        def write(asset):
            """Only the third conveyor changes, so a reload hides no growth in the other two."""
            sources = [{"url": f"{server.url}/mic", "asset": asset}, {"device": "mic0"}]
            return write_plant(folder, [*belts, conveyor("troubled", sources)], broker)

        with Daemon(write("first"), system.environment, accelerated(speed)) as daemon:
            rows, workers = [], daemon.workers()
            while not rows or rows[-1][0] < hours:
                time.sleep(SAMPLE_S)
                rows.append((*totals(daemon), *usage(daemon)))
                if len(rows) % UPSET_EVERY == 0:
                    broker.restart()
                    write(str(len(rows)))
                    assert daemon.reload(), daemon.log()
                    print(f"{rows[-1][0]:.0f} of {hours:g} hours", file=sys.stderr)
            assert daemon.workers() == workers, "a worker was restarted"
            assert "Traceback" not in daemon.log(), daemon.log()
    return np.array(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hours", type=float, default=1000, help="microphone-hours")
    parser.add_argument("--speed", type=float, default=15, help="times real time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = soak(options.hours, options.speed, Path(folder))
    print("| Microphone-hours | Events | Private memory (MB) | Threads | File descriptors |")
    print("|---|---|---|---|---|")
    stages = []
    for stage in np.array_split(rows, STAGES):
        # A descriptor that a retry holds for a moment is no leak, so the counts are the lowest.
        stages.append((np.median(stage[:, 2]), *stage[:, 3:].min(axis=0)))
        figures = (*stage[-1, :2], *stages[-1])
        print("| {:.1f} | {:.0f} | {:.1f} | {:.0f} | {:.0f} |".format(*figures))
    flat = all(np.subtract(stages[-1], stages[1]) <= MAX_GROWTH)
    print(
        f"{'flat' if flat else 'GROWING'}; {len(rows) // UPSET_EVERY} reloads and broker restarts"
    )
    sys.exit(not flat)


if __name__ == "__main__":
    main()
