"""`train --healthy`: a site's model from healthy sound alone, beside the starter.

python -m benchmarks.site_model [DATA_DIR] [--only SITE]

With DATA_DIR, each real rig's model hears that rig's real faults.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.classifier import save
from benchmarks.classifier_rigs import ORDERS, by_kind, heading, report, rig_recordings, tally
from idlerwatch.audio.encode import write_sound
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.simulation.defects import MECHANISMS
from idlerwatch.simulation.idler import SimulatedIdler, Site
from idlerwatch_training.evaluate import opinions
from idlerwatch_training.labels import HEALTHY, part_of
from idlerwatch_training.train import TrainingJob, train

SITES = ("simulated", *ORDERS)
SITE_SEED, IDLERS, TEST_S = 41, 8, 8


def both_models(healthy, geometry, folder):
    with contextlib.redirect_stdout(sys.stderr):
        train(TrainingJob(folder / "site.onnx", healthy=healthy, geometry=geometry))
    return {"starter": Classifier(), "site's model": Classifier(folder / "site.onnx")}


def simulated_site(folder):
    """Eight idlers for a minute each to learn from, and others to be tested on."""

    def sound(number, seconds, label="A0"):
        idler = SimulatedIdler(PAPER_IDLER, Site.draw(SITE_SEED), number)
        idler.fail(label)
        return np.stack([idler.window(load=number % 3 / 2) for _ in range(seconds)])

    (folder / "healthy").mkdir()
    for number in range(IDLERS):
        write_sound(folder / "healthy" / f"{number}.wav", sound(number, 60))
    models = both_models(folder / "healthy", PAPER_IDLER, folder)
    for kind, labels in {
        "healthy": ["A0"] * 30,
        "pits": [code for code, how in MECHANISMS.items() if how.knocks == 1] * 3,
        "cage and eccentric": ["B3", "C1"] * 4,
        "faults without a rhythm": [code for code, how in MECHANISMS.items() if not how.part] * 3,
    }.items():
        clips = [(sound(IDLERS + n, TEST_S, label), label) for n, label in enumerate(labels)]
        for name, model in models.items():
            each = (tally(opinions(model, [c], PAPER_IDLER), part_of(k)) for c, k in clips)
            report(f"Simulated {kind}: {name}", sum(each, Counter()))


def real_rig(data, rig, folder):
    recordings = rig_recordings(data, rig)
    healthy = [each for each in recordings if each.label == HEALTHY]
    faulty = [each for each in recordings if each.label != HEALTHY]
    models = both_models(save(healthy, folder / "healthy.csv"), healthy[0].geometry, folder)
    for name, model in models.items():
        for kind, counts in by_kind(model, faulty).items():
            report(f"{rig}, {name}: {kind}", counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=SITES, action="append")
    arguments = parser.parse_args()
    heading("Sound and model")
    for site in arguments.only or (SITES if arguments.data else SITES[:1]):
        with tempfile.TemporaryDirectory() as folder:
            if site == "simulated":
                simulated_site(Path(folder))
            else:
                real_rig(arguments.data, site, Path(folder))


if __name__ == "__main__":
    main()
