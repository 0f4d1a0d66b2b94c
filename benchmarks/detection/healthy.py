"""Conveyors through their days: false alarms on healthy ones, and the time to a true alarm."""

from collections import Counter

import numpy as np

from benchmarks.detection.common import parser_for, start, table
from benchmarks.detection.scene import Scene, hunting, main_finding
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.simulation.defects import MECHANISMS

HOURS, SITE_MINUTES = 1000, 60
MICROPHONES = (1, 4, 8, 2, 1, 8, 16)
"""At each site in turn."""
TRIALS_PER_FAULT, HEALTHY_FIRST_S, DEADLINE_S = 10, 60, 60
AUDIBLE_DB = -3
RAMP_S = 12


def microphones_at(seed):
    return MICROPHONES[seed % len(MICROPHONES)]


def healthy_site(run, seed, seconds):
    """Load changes, stops, speed changes, weather, and passing noises at single microphones."""
    scene, plc = Scene(run, seed, microphones_at(seed)), seed % 2 == 0
    rng, wanted_load = scene.rng, scene.load
    swings = hunting(rng, seconds) if seed % 3 == 0 else np.ones(seconds)
    speed, wanted_speed, until = 1.0, 1.0, 0
    counts, before = Counter(), [None] * microphones_at(seed)
    for second, swing in enumerate(swings):
        if rng.random() < 1 / 200:
            wanted_load = rng.choice([0, 1, rng.random()])
        if second >= until:
            wanted_speed = 1.0
            if rng.random() < 1 / 700:
                wanted_speed, until = rng.choice([0, 0.7, 1.15]), second + rng.uniform(40, 200)
        if scene.noise_s <= 0 and rng.random() < 1 / 100:
            local = rng.random() < 0.4
            scene.start_noise(
                rng.uniform(3, 20) if local else rng.uniform(20, 240), (-15, 6), local
            )
        scene.load += float(np.clip(wanted_load - scene.load, -0.1, 0.1))
        speed += float(np.clip(wanted_speed - speed, -1 / RAMP_S, 1 / RAMP_S))
        for index, verdict in enumerate(scene.judge(speed * swing, plc)):
            counts["seconds"] += 1
            counts[verdict.standing or verdict.condition] += 1
            if verdict.standing not in (None, before[index]) and before[index] != "alarm":
                counts[f"new {verdict.standing}"] += 1
                run.note(
                    f"{seed} at {second} s, microphone {index} of {len(before)}, PLC {plc}, speed",
                    f"{speed * swing:.2f}, load {scene.load:.1f}, noise {scene.noise_s > 0}:",
                    f"{verdict.standing} {verdict.fault}. {verdict.reason}",
                )
            before[index] = verdict.standing
    run.note(f"{seed} is done:", dict(counts))
    return counts


def healthy(run, hours, minutes):
    seeds = run.seeds(np.ceil(hours * 60 / minutes / np.mean(MICROPHONES)), 56)
    results = run.map(healthy_site, [(run, seed, 60 * minutes) for seed in seeds])
    totals = {"All": Counter(), "With neighbours": Counter(), "Alone": Counter()}
    for seed, counts in zip(seeds, results, strict=True):
        totals["All"] += counts
        totals["Alone" if microphones_at(seed) == 1 else "With neighbours"] += counts
    table(
        ["Healthy microphones", "Hours", "Alarms", "Watches", "In watch", "Unknown", "Stopped"],
        [
            [
                name,
                f"{total['seconds'] / 3600:.1f}",
                total["new alarm"],
                total["new watch"],
                *(f"{total[c] / total['seconds']:.3%}" for c in ("watch", "unknown", "stopped")),
            ]
            for name, total in totals.items()
            if total
        ],
    )


def injected(run, seed, label):
    """Seconds to the alarm, whether it names the fault, and whether a neighbour alarms too."""
    scene, plc = Scene(run, seed), seed % 2 == 0
    scene.start_noise(range_db=(-25, -10))
    for _ in range(HEALTHY_FIRST_S):
        scene.judge(plc=plc)
    scene.fail(label, scene.positions_m[1], "wing", AUDIBLE_DB)
    delay, neighbour = np.inf, False
    for second in range(1, DEADLINE_S + 1):
        verdicts = scene.judge(plc=plc)
        nearest = verdicts.pop(1)
        delay = min(delay, second) if nearest.alarm else delay
        neighbour |= any(verdict.alarm for verdict in verdicts)
    found = main_finding([nearest])
    run.note(seed, label, f"alarm in {delay} s, neighbour {neighbour}:", found and found.reason)
    return delay, nearest.fault == fault_of(label), neighbour


def faulty(run, trials):
    rows, everything = [], []
    for block, label in enumerate(MECHANISMS, 5):
        results = run.map(injected, [(run, seed, label) for seed in run.seeds(trials, block)])
        everything += results
        rows.append([f"{label} {CONDITIONS[label].description}", *summary(results)])
    headings = [f"Alarmed in {DEADLINE_S} s", "Median delay", "Named", "Neighbour alarmed"]
    table([f"Fault at {AUDIBLE_DB} dB", *headings], [*rows, ["All", *summary(everything)]])


def summary(results):
    delays, named, neighbours = np.transpose(results)
    alarmed = f"{np.isfinite(delays).sum()} of {len(delays)}"
    return alarmed, f"{np.median(delays):.0f} s", int(named.sum()), int(neighbours.sum())


def main(run, hours=HOURS, minutes=SITE_MINUTES, trials=TRIALS_PER_FAULT):
    print("## Whole conveyors (simulated, with real noise)\n")
    if hours:
        healthy(run, hours, minutes)
    if trials:
        faulty(run, trials)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--hours", type=float, default=HOURS, help="healthy microphone-hours")
    parser.add_argument("--minutes", type=int, default=SITE_MINUTES, help="at each site")
    parser.add_argument("--trials", type=int, default=TRIALS_PER_FAULT, help="of each fault")
    options = parser.parse_args()
    main(start(options), options.hours, options.minutes, options.trials)
