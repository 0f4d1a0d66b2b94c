"""Real recordings: bearings as live microphones, noise without any bearing, and a gear rig."""

import csv
from collections import Counter, defaultdict
from datetime import UTC, datetime

from benchmarks.detection.belt import DO_NOT_KNOCK, PARTS, REAL_ORDERS
from benchmarks.detection.common import parser_for, start, starter, table
from idlerwatch.audio.decode import read_windows, recordings_in
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.recordings.analysis import Analyzer

TUNING_RIGS = ("bearing-sound", "pillow-block", "gear-rig")
"""Thresholds are chosen on these, and the other rigs show whether they carry over."""
RANK = ["ok", "stopped", "unknown", "watch", "alarm"]
ALARM_NEEDS_S = 30


def worst(path, geometry, baselines=()):
    analyses = Analyzer(geometry, baselines=baselines).analyze(path)
    return max(analyses, key=lambda analysis: RANK.index(analysis.verdict.condition))


def bearing_files(run):
    """Rig, file, label and true geometry."""
    files = [
        ("gear-rig", p, "healthy", Geometry()) for p in sorted(run.data.glob("gear-rig/normal-*"))
    ]
    for rig, orders in REAL_ORDERS.items():
        with open(run.data / rig / "manifest.csv") as manifest:
            for row in csv.DictReader(manifest):
                geometry = Geometry(rpm=row["rpm"], orders=dict(zip(PARTS, orders, strict=True)))
                files.append((rig, run.data / rig / row["path"], row["label"], geometry))
    return [each for each in files if each[0] in TUNING_RIGS or not run.tuning]


def live(paths, geometry):
    """Each second's verdict, as if the files came one after another from a microphone."""
    monitor = Monitor("", "", geometry, starter())
    windows = (window[0] for path in paths for window in read_windows(path))
    return [monitor.process(window, datetime.now(UTC)) for window in windows]


def kind_of(rig, path, label):
    if label.endswith("_race"):
        knocks = not f"{rig}/{path.name}".startswith(DO_NOT_KNOCK)
        return "Race faults that knock" if knocks else "Race faults with no clear line"
    return {"healthy": "Healthy", "rolling_element": "Ball faults"}.get(label, "Other faults")


def bearings(run):
    files, tallies = bearing_files(run), defaultdict(Counter)
    told = run.map(live, [([path], geometry) for _, path, _, geometry in files])
    blind = run.map(live, [([path], Geometry()) for _, path, _, _ in files])
    for (rig, path, label, _), verdicts, unaided in zip(files, told, blind, strict=True):
        last, long = verdicts[-1], len(verdicts) >= ALARM_NEEDS_S
        run.note(
            rig, path.stem, last.condition, last.fault, unaided[-1].condition, last.cross_check
        )
        tallies[kind_of(rig, path, label), rig].update(
            {
                "Files": 1,
                "Flagged": any(verdict.standing for verdict in verdicts),
                "Named": last.fault == label,
                "Alarmed": last.alarm,
                f"Of {ALARM_NEEDS_S} s or more": long,
                "ok": last.condition == "ok",
                "Flagged without geometry": any(verdict.standing for verdict in unaided),
            }
        )
    headings = list(next(iter(tallies.values())))
    rows = [[*key, *(int(tally[name]) for name in headings)] for key, tally in tallies.items()]
    table(["Recordings", "Rig", *headings], sorted(rows))
    minutes = live(sorted(run.data.glob("gear-rig/normal-*")), Geometry())
    counts = Counter(verdict.condition for verdict in minutes)
    print(f"The gear rig's normal minutes as one microphone, in seconds: {dict(counts)}\n")


def misjudged(run):
    paths = sorted(run.data.glob("misjudged/*"))
    verdicts = [each.verdict for each in run.map(worst, [(path, PAPER_IDLER) for path in paths])]
    table(
        ["Spoilt by its equipment (simulated)", "Condition", "Fault", "Notice"],
        [
            [p.stem, v.condition, v.fault or "", v.notice or ""]
            for p, v in zip(paths, verdicts, strict=True)
        ],
    )


def noise(run):
    files = run.noise_files if run.tuning else recordings_in(run.data / "noise")
    rows = []
    for name, geometry in {"The paper's idler": PAPER_IDLER, "None (blind)": Geometry()}.items():
        analyses = run.map(worst, [(path, geometry) for path in files])
        counts = Counter(analysis.verdict.condition for analysis in analyses)
        flagged = [f"{a.file.stem} ({a.verdict.fault})" for a in analyses if a.verdict.fault]
        rows.append([name, *(counts[condition] for condition in RANK), ", ".join(flagged)])
    table([f"{len(files)} noise files, with geometry", *RANK, "Flagged"], rows)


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
    misjudged(run)
    noise(run)
    gear_rig(run)


if __name__ == "__main__":
    main(start(parser_for(__doc__).parse_args()))
