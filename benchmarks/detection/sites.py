"""Whole conveyors through their days: false alarms on healthy ones, and time to a true alarm."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np

from benchmarks.detection.common import random_idler, starter, table
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.peers import Peers as Conveyor
from idlerwatch.simulation.defects import MECHANISMS
from idlerwatch.simulation.idler import SimulatedIdler, Site

SITES, SITE_S = 85, 1200
MICROPHONES = (1, 2, 4, 4, 7)
"""In turn, so that 85 sites of 20 minutes make 102 microphone-hours."""
TRIALS_PER_FAULT, HEALTHY_FIRST_S, DEADLINE_S = 10, 45, 60
AUDIBLE_DB = -3
"""A fault's power over the belt's, loaded as it then is."""
OVERHEARD_DB = -15
"""What is left of it at the next microphone."""
RAMP_S = 12


class Line:
    """A simulated conveyor, its monitors, and real noise that comes and goes."""

    def __init__(self, run, seed, count):
        self.run, self.rng = run, np.random.default_rng(seed)
        geometry, self.site = random_idler(self.rng), Site.draw(seed)
        self.idlers = [SimulatedIdler(geometry, self.site, 100 * seed + i) for i in range(count)]
        self.conveyor = Conveyor([Monitor("", str(i), geometry, starter()) for i in range(count)])
        self.speed, self.load, self.has_plc = 1.0, float(self.rng.integers(2)), seed % 2 == 0
        self.noise_s = 0

    def start_noise(self, seconds, low_db, high_db, local):
        """The same sound reaches every microphone within 3 dB, or else only one."""
        rng, count = self.rng, len(self.idlers)
        level = np.mean([idler.background_rms for idler in self.idlers])
        gains_db = rng.uniform(low_db, high_db) + rng.uniform(-3, 3, count)
        heard = np.arange(count) == rng.integers(count) if local else 1
        self.gains = (heard * level * 10 ** (gains_db / 20)).astype(np.float32)
        self.noise, self.noise_s = self.run.noise(rng), seconds

    def second(self):
        windows = np.array([idler.window(self.speed, self.load) for idler in self.idlers])
        for source, idler in enumerate(self.idlers):
            for step in range(len(windows)) if idler.defect_sound.any() else ():
                if step != source:
                    windows[step] += (
                        idler.defect_sound * 10 ** (OVERHEARD_DB / 20) / abs(step - source)
                    )
        if self.noise_s > 0:
            self.noise_s -= 1
            windows += self.gains[:, None] * next(self.noise)
        belt = Belt(self.speed > 0, self.speed) if self.has_plc else Belt()
        now = datetime.now(UTC)
        return [self.conveyor.process(str(i), w, now, belt) for i, w in enumerate(windows)]


def healthy_site(run, seed):
    """Load changes, stops, speed changes, weather, and passing noises at single microphones."""
    line = Line(run, seed, MICROPHONES[seed % len(MICROPHONES)])
    rng, wanted_speed, wanted_load, until = line.rng, 1.0, line.load, 0
    counts, last = Counter(), None
    for second in range(SITE_S):
        if rng.random() < 1 / 200:
            wanted_load = rng.choice([0, 1, rng.random()])
        if second >= until:
            wanted_speed = 1.0
            if rng.random() < 1 / 700:
                wanted_speed, until = rng.choice([0, 0.7, 1.15]), second + rng.uniform(40, 200)
        if line.noise_s <= 0 and rng.random() < 1 / 100:
            local = rng.random() < 0.4
            line.start_noise(rng.uniform(3, 20) if local else rng.uniform(20, 240), -15, 6, local)
        line.load += float(np.clip(wanted_load - line.load, -0.1, 0.1))
        line.speed += float(np.clip(wanted_speed - line.speed, -1 / RAMP_S, 1 / RAMP_S))
        verdicts = line.second()
        for index, verdict in enumerate(verdicts):
            counts["seconds"] += 1
            counts[verdict.condition] += 1
            before = last and (last[index].held or last[index].condition)
            if verdict.condition in ("watch", "alarm") and verdict.condition != before:
                counts[f"new {verdict.condition}"] += 1
                if run.tuning:
                    print(
                        seed,
                        second,
                        len(verdicts),
                        round(line.speed, 2),
                        verdict.condition,
                        verdict.reason,
                    )
        last = verdicts
    return counts


def injected(run, seed, label):
    """Seconds to the alarm, whether it names the fault, and whether a neighbour alarms too."""
    line = Line(run, seed, 4)
    line.start_noise(HEALTHY_FIRST_S + DEADLINE_S, -25, -10, local=False)
    for _ in range(HEALTHY_FIRST_S):
        line.second()
    load_power = line.load * np.sum(line.site.load_shape**2) / np.sum(line.site.belt_shape**2)
    line.idlers[1].fail(label, AUDIBLE_DB + 10 * np.log10(1 + load_power))
    delay, neighbour = np.inf, False
    for second in range(1, DEADLINE_S + 1):
        verdicts = line.second()
        faulty = verdicts.pop(1)
        delay = min(delay, second) if faulty.condition == "alarm" else delay
        neighbour |= any(verdict.condition == "alarm" for verdict in verdicts)
    return delay, faulty.fault == fault_of(label), neighbour


def healthy(run):
    seeds = run.seeds(SITES, 4)
    results = run.map(healthy_site, [(run, seed) for seed in seeds])
    alone = [MICROPHONES[seed % len(MICROPHONES)] == 1 for seed in seeds]
    rows = []
    for name, wanted in (("All", (True, False)), ("With neighbours", (False,)), ("Alone", (True,))):
        total = sum((r for r, a in zip(results, alone, strict=True) if a in wanted), Counter())
        shares = [
            f"{total[c] / max(total['seconds'], 1):.1%}" for c in ("watch", "unknown", "stopped")
        ]
        rows.append(
            [
                name,
                f"{total['seconds'] / 3600:.1f}",
                total["new alarm"],
                total["new watch"],
                *shares,
            ]
        )
    table(
        ["Healthy microphones", "Hours", "Alarms", "Watches", "In watch", "Unknown", "Stopped"],
        rows,
    )


def faulty(run):
    rows, everything = [], []
    for block, label in enumerate(MECHANISMS):
        results = run.map(
            injected, [(run, s, label) for s in run.seeds(TRIALS_PER_FAULT, 5 + block)]
        )
        everything += results
        rows.append([f"{label} {CONDITIONS[label].description}", *summary(results)])
    headings = [f"Alarmed in {DEADLINE_S} s", "Median delay", "Named", "Neighbour alarmed"]
    table([f"Fault at {AUDIBLE_DB} dB", *headings], [*rows, ["All", *summary(everything)]])


def summary(results):
    delays, named, neighbours = np.transpose(results)
    alarmed = f"{np.isfinite(delays).sum()} of {len(delays)}"
    return alarmed, f"{np.median(delays):.0f} s", int(named.sum()), int(neighbours.sum())


def main(run):
    print("## Whole conveyors (simulated, with real noise)\n")
    healthy(run)
    faulty(run)
