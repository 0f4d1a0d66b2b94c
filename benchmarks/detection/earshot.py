"""How far along the belt one microphone hears a new pit or jam, for advice on their spacing."""

from benchmarks.detection.common import parser_for, start, table
from benchmarks.detection.scene import KNOCKING, Scene, flagged

TRIALS = 18
HEALTHY_S, DEADLINE_S = 60, 120
DISTANCES_M = (0, 1.5, 3, 6, 9)
FAULTS = (("Pit", -20), ("Pit", -14), ("Pit", -8), ("Pit", 3), ("Jam", -8), ("Jam", 3))
"""With their power at 1 m over the belt's, in dB."""


def is_heard(run, seed, kind, level_db, distance_m):
    """The fault lies before the first microphone. The others are there to hear the belt."""
    scene = Scene(run, seed, count=3)
    scene.start_noise()
    for _ in range(HEALTHY_S):
        verdicts = scene.judge()
    label = KNOCKING[seed % len(KNOCKING)] if kind == "Pit" else "D1"
    roller = ("wing", "centre")[seed % 2]
    scene.fail(label, scene.positions_m[0] - distance_m, roller, level_db)
    heard = not flagged(verdicts) and any(flagged(scene.judge()[:1]) for _ in range(DEADLINE_S))
    run.note(seed, label, roller, f"{level_db:+} dB at {distance_m} m: {heard}")
    return heard


def main(run, trials=TRIALS):
    print(f"## Earshot: flagged within {DEADLINE_S} s (simulated, with real noise)\n")
    seeds, rows = run.seeds(trials, 35), []
    for kind, level_db in FAULTS:
        rows.append([f"{kind}, {level_db:+} dB"])
        for distance_m in DISTANCES_M:
            heard = run.map(is_heard, [(run, seed, kind, level_db, distance_m) for seed in seeds])
            rows[-1].append(f"{sum(heard)} of {len(heard)}")
    table(["Fault, and its level at 1 m", *(f"{each} m along" for each in DISTANCES_M)], rows)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--trials", type=int, default=TRIALS, help="at each level and distance")
    options = parser.parse_args()
    main(start(options), options.trials)
