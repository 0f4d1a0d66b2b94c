"""The live daemon with many microphones, a real mosquitto, the history and an open dashboard.

python -m benchmarks.live [--microphones 500] [--seconds 600] [--kind file|channels|stream|device]
"""

import argparse
import contextlib
import gc
import itertools
import os
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from idlerwatch.audio.encode import write_sound
from idlerwatch.service.streaming import SoundServer
from live_belt import FIRST_M, channels, conveyor, record, simulated_belt, write_plant
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import Daemon
from virtual_microphone import SoundSystem

KINDS = ("file", "channels", "stream", "device")
"""A file or stream for each microphone, or a file or sound card for each conveyor."""
PER_CONVEYOR, BELTS, RECORDING_S = 16, 4, 60
ALONE_S = 60
"""Long enough for one microphone's sound history and recent sound to fill."""
MEMORY_EVERY_S = 10


@dataclass(frozen=True)
class Run:
    microphones: int
    seconds: int
    windows: int
    """Verdicts on sound that reached the subscriber."""
    dropped: int
    """As the daemon counts them."""
    missing: int
    """As the subscriber counts them: seconds for which no verdict on sound came."""
    median_ms: float
    p99_ms: float
    """From the end of a window to its verdict's arrival at the subscriber."""
    pss_mb: float
    """The peak, over the daemon and its workers and capture processes."""
    rss_mb: float
    """The same with no library shared, as on a PC that runs nothing else."""
    cores: float


@dataclass(frozen=True)
class Live:
    one: Run
    many: Run

    @property
    def mb_per_further_microphone(self) -> float:
        return (self.many.pss_mb - self.one.pss_mb) / (self.many.microphones - 1)


def measure(microphones: int = 500, seconds: int = 600, kind: str = "file") -> Live:
    """One microphone, then many. Conveyors have two roller types, and one in four has a fault."""
    belts = [simulated_belt(PER_CONVEYOR, seed) for seed in range(BELTS)]
    belts[1].fail("A32", FIRST_M + 19.5, "centre")
    recordings = [record(belt, RECORDING_S) for belt in belts]
    one = _run(1, min(seconds, ALONE_S), kind, recordings)
    return Live(one, _run(microphones, seconds, kind, recordings))


def _run(count, seconds, kind, recordings):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sounds = [
            recordings[n % BELTS][:, : count - first]
            for n, first in enumerate(range(0, count, PER_CONVEYOR))
        ]
        sources, environment = _sources(kind, sounds, seconds, folder, stack)
        conveyors = [conveyor(f"cv{n:02}", each) for n, each in enumerate(sources)]
        broker = stack.enter_context(Mosquitto())
        seen = stack.enter_context(Subscriber(broker, "idlerwatch/pit/+/+/window"))
        daemon = stack.enter_context(Daemon(write_plant(folder, conveyors, broker), environment))
        wait_until(lambda: len({m.topic for m in seen.messages[-2 * count :]}) == count, 120)
        gc.disable()  # a collection here would count as the daemon's delay
        stack.callback(gc.enable)
        main, dashboard = psutil.Process(daemon.process.pid), daemon.status()["dashboard"]
        began, cpu_s, megabytes = time.time(), _cpu_s(main), []
        for second in range(1, seconds + 1):
            time.sleep(max(0, began + second - time.time()))
            for page in ("site", "idler?conveyor=cv00&idler=m00"):  # as two open browsers do
                urllib.request.urlopen(f"{dashboard}/api/{page}").read()
            if second % MEMORY_EVERY_S == 0 or second == seconds:
                usage = [each.memory_full_info() for each in _family(main)]
                megabytes.append(np.sum([(each.pss, each.rss) for each in usage], axis=0) / 1e6)
        cores = (_cpu_s(main) - cpu_s) / (time.time() - began)
        time.sleep(1)  # for the last verdicts
        idlers = daemon.status()["idlers"]
        dropped = sum(each["dropped"] for each in idlers)
    ends, delays_ms = {(each["conveyor"], each["idler"]): [] for each in idlers}, []
    for message in seen.messages:
        verdict = message.json
        ended = datetime.fromisoformat(verdict["time"]).timestamp()
        if began <= ended < began + seconds and verdict["sensor"] != "no_audio":
            ends[verdict["conveyor"], verdict["idler"]].append(ended)
            delays_ms.append(1000 * (message.time - ended))
    gaps_s = np.concatenate([np.diff([began, *each, began + seconds]) for each in ends.values()])
    missing = int((gaps_s.round() - 1).clip(0).sum())
    median_ms, p99_ms = np.percentile(delays_ms, [50, 99])
    pss_mb, rss_mb = np.max(megabytes, axis=0)
    return Run(
        count, seconds, len(delays_ms), dropped, missing, median_ms, p99_ms, pss_mb, rss_mb, cores
    )


def _sources(kind, sounds, seconds, folder, stack):
    """Each conveyor's sources, and the daemon's environment. No two conveyors share one."""

    def linked(name, number, sound, *channel):
        """A file of its own, which takes no room on the disk if its sound is there already."""
        original = folder / f"belt-{number % BELTS}-{sound.shape[1]}-{channel}.wav"
        if not original.exists():
            write_sound(original, sound[(slice(None), *channel)])
        os.link(original, path := folder / f"{name}.wav")
        return path

    numbered = [(n, sound, range(sound.shape[1])) for n, sound in enumerate(sounds)]
    if kind == "file":
        return [[{"file": linked(f"{n}-{c}", n, s, c)} for c in cs] for n, s, cs in numbered], {}
    if kind == "channels":
        return [channels(len(cs), file=linked(n, n, s)) for n, s, cs in numbered], {}
    if kind == "stream":
        players = {
            f"{n}-{c}": lambda sound=s[:, c]: itertools.cycle(sound)
            for n, s, cs in numbered
            for c in cs
        }
        url = stack.enter_context(SoundServer(players)).url
        return [[{"url": f"{url}/{n}-{c}"} for c in cs] for n, _, cs in numbered], {}
    system = stack.enter_context(SoundSystem([f"mic{n}" for n in range(len(sounds))]))
    for n, sound, _ in numbered:
        system.plug(f"mic{n}", np.hstack(sound), repeats=2 + seconds // RECORDING_S)
    return [channels(len(cs), device=f"mic{n}") for n, _, cs in numbered], system.environment


def _family(main):
    return main, *main.children(recursive=True)


def _cpu_s(main):
    return sum(sum(each.cpu_times()[:2]) for each in _family(main))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--microphones", type=int, default=500)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--kind", choices=KINDS, default="file")
    options = parser.parse_args()
    live = measure(options.microphones, options.seconds, options.kind)
    many = live.many
    figures = {
        "Windows received": f"{many.windows:,}",
        "Windows dropped": f"{many.dropped} by the daemon's count, {many.missing} missing",
        "Window to subscriber": f"{many.median_ms:.0f} ms median, {many.p99_ms:.0f} ms at p99",
        "Processor": f"{many.cores:.2f} cores",
        "Memory (PSS), one microphone": f"{live.one.pss_mb:.0f} MB (RSS {live.one.rss_mb:.0f} MB)",
        "Memory (PSS), all": f"{many.pss_mb:.0f} MB (RSS {many.rss_mb:.0f} MB)",
        "Memory (PSS), each further microphone": f"{live.mb_per_further_microphone:.2f} MB",
    }
    print(f"{many.microphones} microphones ({options.kind}), {many.seconds} s, simulated sound\n")
    print("| Figure | Result |\n|---|---|")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
