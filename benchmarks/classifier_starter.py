"""The starter model: how often it is trusted and right, and how often trusted and wrong.

python -m benchmarks.classifier_starter [DATA_DIR] [--model FILE] [--rig NAME]
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from itertools import cycle
from pathlib import Path

import av
import numpy as np

from benchmarks.classifier_rigs import (
    KINDS,
    ORDERS,
    by_kind,
    heading,
    kind_of,
    report,
    rig_recordings,
    tally,
)
from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import recordings_in
from idlerwatch.diagnosis.catalogue import CATALOGUE
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.simulation.dataset import recording, site_seed
from idlerwatch_training.channels import mix
from idlerwatch_training.evaluate import BATCH_S, opinions
from idlerwatch_training.labels import HEALTHY, part_of
from idlerwatch_training.recordings import usable_clips

SEED = 11
TWO_ROLLERS = Geometry(
    belt_speed_m_s=4,
    rollers=[
        {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
        {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
    ],
)
GEOMETRIES = {
    "the paper's idler": PAPER_IDLER,
    "two roller types": TWO_ROLLERS,
    "nothing": Geometry(),
}
FAR_OFF = (0.5, 0.7, 0.85, 1.2, 1.5, 2)


def idlers(labels, sites, seconds, geometry=None):
    """Clips of simulated idlers, each with its geometry and its label."""
    rng = np.random.default_rng(SEED)
    for number in range(sites):
        bearing, rpm = str(rng.choice(list(CATALOGUE))), rng.uniform(200, 800)
        own = geometry or Geometry(bearing=bearing, rpm=rpm)
        for label in labels:
            yield (
                np.stack(list(recording(label, own, site_seed(SEED, number), seconds))),
                own,
                label,
            )


def as_m4a(clip, path):
    """The clip after a phone's codec: AAC at 64 kbit/s."""
    with av.open(path, "w") as file:
        stream = file.add_stream("aac", rate=RATE_HZ, layout="mono", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(clip.reshape(1, -1), format="fltp", layout="mono")
        frame.sample_rate = RATE_HZ
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return next(usable_clips(path, len(clip)))


def simulated_row(model, title, cases):
    counts = Counter()
    for clip, geometry, label in cases:
        heard = list(opinions(model, [clip], geometry))
        counts += tally(heard, part_of(label))
        counts["labelled"] += sum(opinion.label == label for opinion in heard)
    report(f"{title} | {counts['labelled'] / counts['windows']:.1%}", counts)


def simulated(model, sites, noises):
    print("| Simulated sound | Right label | Windows | Trusted and right | Trusted and wrong |")
    print("|---|---|---|---|---|")
    paper = list(idlers(CONDITIONS, sites, 2, PAPER_IDLER))
    simulated_row(model, "18 conditions, the paper's idler", paper)
    simulated_row(model, "The same with no geometry", ((c, Geometry(), k) for c, _, k in paper))
    with tempfile.TemporaryDirectory() as folder:
        coded = ((as_m4a(c, Path(folder, "a.m4a")), g, k) for c, g, k in paper[: len(paper) // 4])
        simulated_row(model, "A quarter of them saved as m4a", coded)
    simulated_row(model, "18 conditions, any bearing and speed", idlers(CONDITIONS, sites, 2))
    simulated_row(model, "Healthy, any bearing and speed", idlers(["A0"], 8 * sites, 5))
    if noises:
        clips = [clip for path in noises for clip in usable_clips(path, 5) if len(clip) == 5]
        pairs = zip(idlers(["A0"], len(clips), 5), cycle(clips))
        noisy = ((mix(c, noise, 0), g, k) for (c, g, k), noise in pairs)
        simulated_row(model, "Healthy, under real noise as loud as the belt", noisy)


def real_rigs(model, data, rigs):
    heading("Real bearings")
    totals, far_off = defaultdict(Counter), Counter()
    for rig in rigs:
        recordings = rig_recordings(data, rig)
        for kind, counts in by_kind(model, recordings).items():
            report(f"{rig}: {kind}", counts)
            totals[kind] += counts
        for each in recordings:
            for ratio in FAR_OFF if kind_of(each) == KINDS[0] else ():
                first = next(usable_clips(each.path, 5))
                far_off += tally(opinions(model, [first], each.geometry, ratio), each.label)
    for kind, counts in totals.items():
        report(f"All: {kind}", counts)
    report("Race fault that knocks, with the speed 15% to 100% off", far_off)


def no_bearing_fault(model, title, paths):
    for name, geometry in GEOMETRIES.items():
        heard = (opinions(model, usable_clips(path, BATCH_S), geometry) for path in paths)
        report(f"{title}, told {name}", sum((tally(each, HEALTHY) for each in heard), Counter()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rig", choices=ORDERS, action="append", help="only these real rigs")
    parser.add_argument("--sites", type=int, default=40)
    arguments = parser.parse_args()
    data, model = arguments.data, Classifier(arguments.model)
    if data:
        real_rigs(model, data, arguments.rig or ORDERS)
    if arguments.rig:
        return
    noises = recordings_in(data / "noise") if data else []
    if data:
        no_bearing_fault(model, "Noise", noises)
        no_bearing_fault(model, "Healthy gear rig", sorted((data / "gear-rig").glob("normal-*")))
        print()
    simulated(model, arguments.sites, noises)


if __name__ == "__main__":
    main()
