"""`train` on labelled recordings beside its peers, on simulated and on real sound.

python -m benchmarks.classifier [DATA_DIR] [--only SET] [--seeds 1] [--paper-epochs 0]

One recipe serves for all. Models are told each recording's speed, but not the real rigs' bearings.
"""

import argparse
import contextlib
import csv
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from benchmarks.classifier_peers import mfcc, peers
from benchmarks.classifier_rigs import ORDERS
from idlerwatch.audio.encode import write_sound
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.simulation.dataset import MANIFEST, write_dataset
from idlerwatch_training.evaluate import evaluate
from idlerwatch_training.presets import DEFAULT, PAPER
from idlerwatch_training.recordings import find_recordings, usable_windows
from idlerwatch_training.train import TrainingJob, train

SETS = ("simulated", *ORDERS)
DATA_SEED = 7
LEVEL = 0.03


def save(recordings, path):
    rows = [
        (r.path, r.label, r.group, r.geometry.rpm, getattr(r.geometry.bearing, "designation", ""))
        for r in recordings
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group", "rpm", "bearing"), *rows])
    return path


def levelled(recordings, folder):
    """Copies in which every second has the same power, so that loudness gives nothing away."""
    folder.mkdir()
    copies = [replace(r, path=folder / f"{n}.wav") for n, r in enumerate(recordings)]
    for recording, copy in zip(recordings, copies, strict=True):
        write_sound(copy.path, (LEVEL * w / w.std() for w in usable_windows(recording.path)))
    return copies


def folds_of(name, data, folder):
    """Pairs of recordings to learn from and recordings to be tested on.

    The simulated set has 100 windows of each condition, from 35 sites and 15 others. A real rig
    leaves out each group in turn, unless that is all there is of some label.
    """
    if name == "simulated":
        list(write_dataset(folder / "raw", PAPER_IDLER, sites=50, seconds=2, seed=DATA_SEED))
        recordings = levelled(find_recordings(folder / "raw" / MANIFEST), folder / "level")
        return [(recordings[: 35 * 18], recordings[35 * 18 :])]
    recordings = levelled(find_recordings(data.absolute() / name / MANIFEST), folder / "level")
    folds = [
        ([r for r in recordings if r.group != group], [r for r in recordings if r.group == group])
        for group in sorted({r.group for r in recordings})
    ]
    labels = {r.label for r in recordings}
    return [(learn, test) for learn, test in folds if {r.label for r in learn} == labels]


def score_peers(folds, seeds):
    def table(recordings):
        rows = [(mfcc(w), r.label) for r in recordings for w in usable_windows(r.path)]
        return [np.array(column) for column in zip(*rows, strict=True)]

    tables = [(table(learn), table(test)) for learn, test in folds]
    truth = np.concatenate([labels for _, (_, labels) in tables])
    scores = {}
    for seed in seeds:
        for name, peer in peers(seed).items():
            predicted = np.concatenate(
                [peer.fit(*learn).predict(test[0]) for learn, test in tables]
            )
            scores.setdefault(name, []).append(balanced_accuracy_score(truth, predicted))
    return scores


def score(folds, folder, preset, seed):
    """What `train` and `evaluate` make of the folds, with their windows pooled."""
    results = []
    for learn, test in folds:
        learned = save(learn, folder / "learn.csv")
        job = TrainingJob(folder / "model.onnx", learned, preset=preset, seed=seed)
        with contextlib.redirect_stdout(sys.stderr):
            train(job)
        results.append(evaluate(Classifier(job.out), save(test, folder / "test.csv")))
    pooled = {
        name: sum(getattr(result, name) for result in results)
        for name in ("confusion", "trusted_confusion", "overconfidence")
    }
    return replace(results[0], **pooled).summary()


def row(name, scores, note=""):
    each = ", ".join(f"{value:.1%}" for value in scores)
    print(f"| {name} | {np.mean(scores):.1%} | {each} | {note} |", flush=True)


def compare(name, folds, folder, seeds, paper_epochs):
    print(f"\n| {name} | Balanced accuracy | By seed | Notes |\n|---|---|---|---|")
    for peer, scores in score_peers(folds, seeds).items():
        row(peer, scores)
    start = time.process_time()
    runs = [score(folds, folder, DEFAULT, seed) for seed in seeds]
    cpu_s = (time.process_time() - start) / len(seeds) / len(folds)
    keys = ("trusted_right", "trusted_wrong", "calibration_error")
    notes = [f"{key.replace('_', ' ')} {np.mean([run[key] for run in runs]):.1%}" for key in keys]
    note = ", ".join([*notes, f"{cpu_s:.0f} s of CPU a model"])
    row("Default preset", [run["balanced_accuracy"] for run in runs], note)
    if paper_epochs:
        run = score(folds, folder, replace(PAPER, epochs=paper_epochs), 0)
        row("Paper preset", [run["balanced_accuracy"]], f"{paper_epochs} epochs, not 8000")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=SETS, action="append")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--paper-epochs", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.only or (SETS if arguments.data else SETS[:1]):
        with tempfile.TemporaryDirectory() as folder:
            folds = folds_of(name, arguments.data, Path(folder))
            compare(name, folds, Path(folder), range(arguments.seeds), arguments.paper_epochs)


if __name__ == "__main__":
    main()
