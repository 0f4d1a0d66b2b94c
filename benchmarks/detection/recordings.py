"""Real recordings through `analyze`: bearings, noise without any bearing, and a gear rig."""

import csv
from collections import Counter

from benchmarks.detection.common import table
from idlerwatch.audio.decode import recordings_in
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.recordings.analysis import Analyzer

PARTS = ("outer_race", "inner_race", "rolling_element", "cage")
ORDERS = {
    "bearing-sound": (3.578, 5.422, 4.677, 0.398),
    "bearing-vibration": (3.585, 5.415, 4.713, 0.398),
}
RANK = ["ok", "stopped", "unknown", "watch", "alarm"]


def worst(path, geometry, baselines=()):
    analyses = Analyzer(geometry, baselines=baselines).analyze(path)
    return max(analyses, key=lambda analysis: RANK.index(analysis.verdict.condition))


def bearings(run):
    jobs = []
    for folder, orders in ORDERS.items():
        with open(run.data / folder / "manifest.csv") as manifest:
            for row in csv.DictReader(manifest):
                geometry = Geometry(rpm=row["rpm"], orders=dict(zip(PARTS, orders, strict=True)))
                jobs.append((run.data / folder / row["path"], geometry))
    table(
        ["File", "Seconds", "Condition", "Fault", "Cross-check", "Deviations", "ENVSI"],
        [
            [
                f"{a.file.parent.name}/{a.file.stem}",
                a.seconds,
                a.verdict.condition,
                a.verdict.fault or "",
                *(
                    [c.fault, c.significance, c.envsi]
                    if (c := a.verdict.cross_check).fault
                    else [""] * 3
                ),
            ]
            for a in run.map(worst, jobs)
        ],
    )


def noise(run):
    files = run.noise_files if run.tuning else recordings_in(run.data / "noise")
    rows = []
    for name, geometry in {"The paper's idler": PAPER_IDLER, "None (blind)": Geometry()}.items():
        analyses = run.map(worst, [(path, geometry) for path in files])
        counts = Counter(analysis.verdict.condition for analysis in analyses)
        flagged = [
            f"{a.file.stem} ({a.verdict.fault or a.verdict.sensor})"
            for a in analyses
            if a.verdict.condition != "ok"
        ]
        rows.append([name, *(counts[condition] for condition in RANK), ", ".join(flagged)])
    table([f"{len(files)} noise files, with geometry", *RANK, "Not ok"], rows)


def gear_rig(run):
    normal = sorted((run.data / "gear-rig").glob("normal-*"))
    faulty = sorted((run.data / "gear-rig").glob("fault-*"))
    rows = []
    for taught in (normal[:4], normal[4:], normal[::2], normal[1::2]):
        others = [path for path in normal if path not in taught]
        analyses = run.map(worst, [(path, Geometry(), taught) for path in others + faulty])
        said = [analysis.verdict.condition for analysis in analyses]
        rows.append(
            [", ".join(p.stem[-2:] for p in taught), ", ".join(said[:4]), ", ".join(said[4:])]
        )
    table(["Gear rig: minutes as baseline", "Other normal minutes", "Faulty minutes"], rows)


def main(run):
    print("## Real recordings\n")
    bearings(run)
    noise(run)
    gear_rig(run)
