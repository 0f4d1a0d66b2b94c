"""Walks along a simulated belt: faults placed, false findings, and the time that an hour takes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.detection.common import parser_for, share, start, table
from benchmarks.detection.scene import FRAME_M, NOISE_DB, random_rollers
from idlerwatch.audio.encode import write_sound
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.recordings.walk import Walk
from idlerwatch.simulation.defects import MECHANISMS
from idlerwatch.simulation.walk import SimulatedWalk

KILOMETRES, WALK_M, PACE_M_S = 20, 400, 0.8
TIMED_MINUTES = (6, 60)
FAULTS_PER_WALK, APART_M, LEVEL_DB = 8, 9, 0


class WalkScene:
    """Faults of every kind in turn, under real noise, with louder noises that come and go."""

    def __init__(self, run, seed, length_m=WALK_M):
        self._run, self._rng = run, np.random.default_rng(seed)
        self.geometry = Geometry(**random_rollers(self._rng))
        self._walk = SimulatedWalk(self.geometry, seed, PACE_M_S)
        self._seconds = round(length_m / PACE_M_S)
        count = FAULTS_PER_WALK * length_m // WALK_M
        gap = round(APART_M / FRAME_M)
        frames = np.sort(
            self._rng.integers(int(length_m / FRAME_M) - gap * (count - 1), size=count)
        )
        frames += gap * np.arange(count)
        labels = list(MECHANISMS)
        self.faults = []
        for index, frame in enumerate(frames, seed * count):
            label, roller = labels[index % len(labels)], ("wing", "centre")[self._rng.integers(2)]
            self.faults.append((label, self._walk.fail(label, frame * FRAME_M, roller, LEVEL_DB)))

    def sound(self):
        rng, rms = self._rng, self._walk.belt.background_rms
        steady, gain = self._run.noise(rng), rms * 10 ** (rng.uniform(*NOISE_DB) / 20)
        passing_s = 0
        for _ in range(self._seconds):
            if passing_s <= 0 and rng.random() < 1 / 100:
                passing, passing_s = self._run.noise(rng), rng.uniform(3, 20)
                passing_gain = rms * 10 ** (rng.uniform(-15, 6) / 20)
            window = self._walk.second() + float(gain) * next(steady)
            if passing_s > 0:
                window += float(passing_gain) * next(passing)
                passing_s -= 1
            yield window


def walked(run, seed):
    """Each fault's label, whether it is placed and rightly named, and its name; false findings."""
    scene = WalkScene(run, seed)
    with tempfile.TemporaryDirectory() as folder:
        write_sound(path := Path(folder, "walk.wav"), scene.sound())
        results = list(Walk(0, WALK_M, scene.geometry).analyze(path))
    left, faults = [result.verdict for result in results if result.verdict.standing], []
    for label, fault in scene.faults:
        near = [each for each in left if abs(each.position_m - fault.position_m) <= FRAME_M]
        found = near[0] if near else None
        left = [each for each in left if each is not found]
        named = found.fault if found else None
        faults.append((label, bool(found), named == fault_of(label), named))
        run.note(
            "  " if found else "XX",
            f"{seed} {label} {fault_of(label)} {fault.roller} at {fault.position_m} m ->",
            found and f"{found.condition} {named} {found.roller} at {found.position_m} m",
        )
    for each in left:
        run.note("XX", seed, f"false finding at {each.position_m} m: {each.reason}")
    return faults, len(left)


def placing(run, kilometres):
    seeds = run.seeds(1000 * kilometres / WALK_M, 36)
    results = run.map(walked, [(run, seed) for seed in seeds])
    faults = [fault for each, _ in results for fault in each]
    kinds = {
        "Faults that knock": [each for each in faults if MECHANISMS[each[0]].knocks],
        "Faults that hiss or crackle": [each for each in faults if not MECHANISMS[each[0]].knocks],
        "All": faults,
    }
    table(
        [f"At {LEVEL_DB} dB", "Placed within a frame", "Named", "Misnamed"],
        [
            [
                name,
                share(placed for _, placed, _, _ in kind),
                share(right for _, _, right, _ in kind),
                share(
                    not right and named not in (None, "unidentified") for *_, right, named in kind
                ),
            ]
            for name, kind in kinds.items()
        ],
    )
    false, walked_km = sum(count for _, count in results), len(seeds) * WALK_M / 1000
    print(f"False findings: {false} in {walked_km:g} km, or {false / walked_km:.2f} a km.\n")


def timing(run, minutes):
    """The whole command on a WAV file, in its own process."""
    length_m = round(60 * minutes * PACE_M_S)
    scene = WalkScene(run, run.seeds(1, 37)[0], length_m)
    options = ["--walk", f"0:{length_m}", "--belt-speed", str(scene.geometry.belt_speed_m_s)]
    for roller in scene.geometry.rollers:
        options += ["--roller", f"{roller.name}:{roller.diameter_mm}:{roller.bearing.designation}"]
    with tempfile.TemporaryDirectory() as folder:
        write_sound(path := Path(folder, "walk.wav"), scene.sound())
        began_s = time.perf_counter()
        command = [sys.executable, "-m", "idlerwatch", "analyze", path, *options, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            findings, peak_mb = 0, 0
            for _ in process.stdout:
                findings, peak_mb = findings + 1, max(peak_mb, _peak_mb(process.pid))
        assert process.returncode == 0
    return [f"{minutes} min", findings, f"{time.perf_counter() - began_s:.1f} s", f"{peak_mb} MB"]


def _peak_mb(pid):
    """Read while it runs, since a child's resource usage counts the memory of its parent too."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024 if "VmHWM" in status else 0


def main(run, kilometres=KILOMETRES, minutes=TIMED_MINUTES):
    print(f"## Walks at {PACE_M_S} m/s (simulated, with real noise)\n")
    if kilometres:
        placing(run, kilometres)
    if minutes:
        table(["Walk", "Findings", "Time", "Peak memory"], [timing(run, each) for each in minutes])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--km", type=float, default=KILOMETRES)
    parser.add_argument("--minutes", type=int, nargs="*", default=TIMED_MINUTES, help="to time")
    options = parser.parse_args()
    main(start(options), options.km, options.minutes)
