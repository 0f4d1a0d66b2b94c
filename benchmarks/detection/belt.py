"""A whole belt through `replay`: many rollers, a changing speed, and a wrong configuration."""

import csv
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.detection.common import parser_for, share, start, table
from benchmarks.detection.naming import best_group
from benchmarks.detection.scene import (
    FRAME_M,
    KNOCKING,
    Scene,
    alarms_raised,
    flagged,
    hunting,
    main_finding,
    replay,
)
from idlerwatch.audio.decode import read_windows
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.rhythm import search

SCENES = 180
HEALTHY_S, DEADLINE_S = 60, 120
WEAK_DB, FAINT_DB, LOUD_DB = -17, -8, 3
DRIVES = ("Steady", "Hunting, jittery PLC", "Hunting, no PLC")

CHANGES = (0.85, 0.6, 1.3)
CHANGE_AT_S, CHANGED_FOR_S, RAMP_S, AFTERWARDS_S = 150, 330, 10, 40

PARTS = ("outer_race", "inner_race", "rolling_element", "cage")
ORDERS_6205 = (3.585, 5.415, 4.713, 0.398)
REAL_ORDERS = {
    "bearing-sound": (3.578, 5.422, 4.677, 0.398),
    "bearing-vibration": ORDERS_6205,
    "pillow-block": (3.05, 4.95, 3.98, 0.381),
    "slow-6205": ORDERS_6205,
}
DO_NOT_KNOCK = ("bearing-sound/outer_race", "bearing-vibration/outer_race-14mil")
"""The data's own notes say that these have no clear line."""
TRANSPLANT_DB = (3, 10, 16)
"""Of the whole recording, 94% of whose power is its rig's noise under 3 kHz."""
WRONG_SPEEDS = (0.6, 0.7, 0.85, 0.95, 1.05, 1.2, 1.5, 1.6)
WRONG_BEARINGS = ("6204", "6305", "6310")
WRONG_DIAMETERS = (89 / 108, 127 / 108)
"""The next size down and up, as a ratio."""


class Outcome(NamedTuple):
    drive: str
    delay_s: float
    """Infinite if nothing was flagged in time, or if something was before the fault began."""
    part: bool
    roller: bool
    frame: bool
    alarms: int


def new_fault(run, seed, level_db):
    scene, seconds = Scene(run, seed), HEALTHY_S + DEADLINE_S
    drive, label = DRIVES[seed % 3], KNOCKING[seed // 3 % len(KNOCKING)]
    speeds = np.ones(seconds) if drive == "Steady" else hunting(scene.rng, seconds)
    faults = []

    def sound():
        scene.start_noise()
        for second, speed in enumerate(speeds):
            if second == HEALTHY_S:
                faults.append(scene.fail_anywhere(label, level_db))
            yield scene.second(speed)

    history = scene.replay(sound(), speeds if drive == "Hunting, jittery PLC" else None)
    flags = [flagged(verdicts) for verdicts in history[HEALTHY_S - 1 :]]
    [fault], found = faults, main_finding(history[-1])
    outcome = Outcome(
        drive,
        delay_s=flags.index(True) if any(flags) and not flags[0] else np.inf,
        part=bool(found) and found.fault == fault_of(label),
        roller=bool(found) and found.roller == fault.roller,
        frame=_in_frame(found, fault),
        alarms=alarms_raised(history),
    )
    right = outcome.delay_s < np.inf and outcome.part and outcome.roller and outcome.frame
    run.note(
        "  " if right and (level_db < 0 or outcome.alarms == 1) else "XX",
        f"{seed} {level_db:+} dB, {drive}: {label} {fault_of(label)} {fault.roller} at",
        f"{fault.position_m} m ->",
        "flagged early" if flags[0] else f"{outcome.delay_s} s",
        found and f"{found.condition} {found.fault} {found.roller} at {found.position_m} m",
        f"alarms {outcome.alarms}, speed {scene.belt.true_speed:.3f} taken as",
        history[-1][0].speed and f"{history[-1][0].speed.ratio:.3f}",
    )
    return outcome


def _in_frame(found, fault):
    placed = found and found.position_m is not None
    return bool(placed) and abs(found.position_m - fault.position_m) < FRAME_M / 2


def new_faults(run, scenes, level_db):
    seeds = run.seeds(scenes, 30 if level_db < 0 else 31)
    outcomes = run.map(new_fault, [(run, seed, level_db) for seed in seeds])
    groups = {drive: [each for each in outcomes if each.drive == drive] for drive in DRIVES}
    headings = ["Median delay", "Right part", "Right type", "Right frame", "Exactly one alarm"]
    table(
        [f"Fault at {level_db:+} dB", f"Flagged in {DEADLINE_S} s", *headings],
        [
            [
                name,
                share(each.delay_s < np.inf for each in group),
                f"{np.median([each.delay_s for each in group]):.0f} s",
                share(each.part for each in group),
                share(each.roller for each in group),
                share(each.frame for each in group),
                share(each.alarms == 1 for each in group),
            ]
            for name, group in (groups | {"All": outcomes}).items()
            if group
        ],
    )


def speed_change(run, seed, with_the_change):
    """A loud jam or pit that begins before the speed changes, or while it does."""
    scene = Scene(run, seed, count=3)
    label, plc, changed = ("D1", "A22")[seed % 2], seed // 2 % 2 == 0, CHANGES[seed % len(CHANGES)]
    back_s = CHANGE_AT_S + CHANGED_FOR_S
    corners_s = [CHANGE_AT_S, CHANGE_AT_S + RAMP_S, back_s, back_s + RAMP_S]
    speeds = np.interp(np.arange(back_s + AFTERWARDS_S), corners_s, [1, changed, changed, 1])

    def sound():
        scene.start_noise()
        for second, speed in enumerate(speeds):
            if second == (CHANGE_AT_S + RAMP_S // 2 if with_the_change else HEALTHY_S):
                scene.fail(label, scene.positions_m[1], "wing", LOUD_DB)
            yield scene.second(speed)

    history = scene.replay(sound(), speeds if plc else None)
    alarms = [any(verdict.alarm for verdict in verdicts) for verdicts in history]
    cleared = bool((np.diff(np.array(alarms[CHANGE_AT_S:], int)) < 0).any())
    learned = not (flagged(history[back_s - 1]) and flagged(history[-1]))
    run.note(
        "XX" if cleared or learned or not any(alarms) else "  ",
        f"{seed} {label} {'with' if with_the_change else 'before'} speed {changed}, PLC {plc}:",
        f"alarm changes at {(np.flatnonzero(np.diff(alarms)) + 2).tolist()} s, learned {learned}",
    )
    return any(alarms), cleared, learned


def speed_changes(run, scenes):
    rows = []
    for block, name in ((32, "Before the change"), (33, "During the change")):
        jobs = [(run, seed, block == 33) for seed in run.seeds(max(scenes // 15, 1), block)]
        rows.append([name, *map(share, zip(*run.map(speed_change, jobs), strict=True))])
    table(["A fault that begins", "Alarmed", "Alarm cleared", "Ended unflagged"], rows)


def real_race_faults(run):
    """File, part and true geometry. Tuning takes every other file."""
    found = []
    for folder, orders in REAL_ORDERS.items():
        with open(run.data / folder / "manifest.csv") as manifest:
            for row in csv.DictReader(manifest):
                name = f"{folder}/{row['path']}"
                if row["label"].endswith("_race") and not name.startswith(DO_NOT_KNOCK):
                    true = {
                        "rpm": float(row["rpm"]),
                        "orders": dict(zip(PARTS, orders, strict=True)),
                    }
                    found.append(((run.data / name).absolute(), row["label"], true))
    return found[::2] if run.tuning else found


def misconfigured(run, path, part, conveyor):
    history = replay(conveyor | {"idler": [{"name": "m", "file": str(path)}]})
    [last] = history[-1]
    wrong = last.fault not in (None, part, "unidentified")
    run.note(
        "XX" if wrong or not last.standing else "  ",
        f"{path.parent.name}/{path.stem} rpm {conveyor['rpm']:.0f} {conveyor.get('bearing', '')}:",
        last.condition,
        last.fault,
    )
    return last.condition == "ok", bool(last.standing), last.fault == part, wrong


def misconfigurations(run):
    kinds = {
        "Right": lambda true: [true],
        "Wrong speed": lambda true: [true | {"rpm": true["rpm"] * s} for s in WRONG_SPEEDS],
        "Wrong diameter": lambda true: [true | {"rpm": true["rpm"] / d} for d in WRONG_DIAMETERS],
        "Wrong bearing": lambda true: [{"rpm": true["rpm"], "bearing": b} for b in WRONG_BEARINGS],
    }
    rows, faults = [], real_race_faults(run)
    for name, variants in kinds.items():
        jobs = [(run, path, part, each) for path, part, true in faults for each in variants(true)]
        rows.append([name, *map(share, zip(*run.map(misconfigured, jobs), strict=True))])
    table([f"{len(faults)} real race faults", "ok", "Flagged", "Right part", "Wrong part"], rows)


def transplanted(run, seed, level_db):
    """A real bearing between the microphones of a belt whose configured speed is 20% wrong."""
    windows = read_windows(run.data / "bearing-sound" / "inner_race-600.flac")
    samples, speed_m_s = np.concatenate([window[0] for window in windows]), np.pi * 0.089 * 645 / 60
    orders = dict(zip(PARTS, REAL_ORDERS["bearing-sound"], strict=True))
    described = {"belt_speed_m_s": speed_m_s, "roller_diameter_mm": 89, "orders": orders}
    scene = Scene(run, seed, described=described)
    scene.start_noise()
    faults, position_m = [], scene.positions_m[1] + FRAME_M * (1 + seed % 3)

    def sound():
        for second in range(HEALTHY_S + DEADLINE_S):
            if second == HEALTHY_S:
                faults.append(scene.fail(samples, position_m, None, level_db))
            yield scene.second()

    history = scene.replay(sound(), belt_speed_m_s=speed_m_s * (0.8, 1.2)[seed % 2])
    [fault] = faults
    found, alarms = main_finding(history[-1]), alarms_raised(history)
    run.note(seed, f"real bearing at {fault.position_m} m: {alarms} alarms,", found)
    return alarms == 1, _in_frame(found, fault), bool(found) and found.fault == "inner_race"


def transplants(run, scenes):
    rows = []
    for level_db in TRANSPLANT_DB:
        jobs = [(run, seed, level_db) for seed in run.seeds(max(scenes // 15, 1), 34)]
        columns = map(share, zip(*run.map(transplanted, jobs), strict=True))
        rows.append([f"{level_db} dB over the belt at 1 m", *columns])
    headings = ["Exactly one alarm", "Right frame", "Right part"]
    table(["A real inner race, speed 20% wrong", *headings], rows)


def ablated(run, seed, nmf):
    with patch.object(search, "resonances", search.resonances if nmf else best_group):
        return new_fault(run, seed, WEAK_DB), two_faults(run, seed)


def two_faults(run, seed):
    """Whether two faulty rollers at one microphone are both named, and nothing else is."""
    scene, labels = Scene(run, seed, count=2), ("A21", "A22")
    scene.start_noise()
    for second in range(HEALTHY_S + DEADLINE_S // 2):
        if second == HEALTHY_S:
            for label, offset_m, roller in zip(
                labels, (0, FRAME_M), ("wing", "centre"), strict=True
            ):
                scene.fail(label, scene.positions_m[0] + offset_m, roller, 0)
        verdicts = scene.judge()
    found = [each.fault for verdict in verdicts for each in verdict.findings if not each.source]
    return sorted(found) == sorted(map(fault_of, labels))


def nmf_ablation(run, scenes):
    rows = []
    for name, nmf in (("Resonances by NMF", True), ("The best single band", False)):
        results = run.map(ablated, [(run, seed, nmf) for seed in run.seeds(scenes // 3, 35)])
        outcomes, parted = zip(*results, strict=True)
        found = (
            [o.delay_s < np.inf for o in outcomes],
            [o.part for o in outcomes],
            [o.frame for o in outcomes],
        )
        rows.append([name, *map(share, (*found, parted))])
    table(["", f"Flagged at {WEAK_DB} dB", "Right part", "Right frame", "Two faults at once"], rows)


SECTIONS = {
    "faint": lambda run, scenes: new_faults(run, scenes, FAINT_DB),
    "loud": lambda run, scenes: new_faults(run, scenes, LOUD_DB),
    "speed": speed_changes,
    "real": lambda run, scenes: misconfigurations(run),
    "transplant": transplants,
    "nmf": nmf_ablation,
}


def main(run, scenes=SCENES, only=SECTIONS):
    print("## A whole belt (simulated, with real noise, unless it says real)\n")
    for name in only:
        SECTIONS[name](run, scenes)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--scenes", type=int, default=SCENES, help="at each level")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=list(SECTIONS))
    options = parser.parse_args()
    main(start(options), options.scenes, options.only)
