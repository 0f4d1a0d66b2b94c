"""The cost of a window, beside the paper's method in one run. Run it on a quiet machine."""

import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

from benchmarks.reference import paper_preset_model, paper_reference
from idlerwatch.audio.encode import write_sound
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.preparation import BATCH
from idlerwatch.dsp.bands import split_bands
from idlerwatch.recordings.replay import RecordedConveyor, Replay
from idlerwatch.service import heap
from idlerwatch.simulation.belt import SimulatedBelt
from idlerwatch.simulation.idler import SimulatedIdler, Site

ROLLERS = [
    {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
    {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
]
TWO_TYPES = Geometry(belt_speed_m_s=4, rollers=ROLLERS)
MICROPHONES = 16
LAYOUT = Layout(
    "cv",
    tuple(Microphone(f"m{n}", TWO_TYPES, 12.0 + 6 * n, "file") for n in range(MICROPHONES)),
    frame_spacing_m=1.5,
)
LONE = Layout("cv", (Microphone("m0", PAPER_IDLER),))
LONE_REPLAY = "One microphone through `replay`, healthy"
FAST_IDLER = Geometry(bearing="6308", belt_speed_m_s=6.5, roller_diameter_mm=159)
TURNS, TURN_S = 12, 20
"""The methods take turns, so that a busy moment is shared. The first seconds count too."""


def idler_sound(label, geometry=PAPER_IDLER, seed=7):
    idler = SimulatedIdler(geometry, Site.draw(seed), seed)
    idler.fail(label)
    return idler.window


def belt_sound(faulty, seed=7):
    belt = SimulatedBelt(LAYOUT, seed)
    if faulty:
        belt.fail("A22", 43.5, "centre", 3)
    return belt.second


def replaying(path, sound, layout=LAYOUT):
    """Decoding, the diagnosis and the events, from one WAV file with a channel a microphone."""
    write_sound(path, (sound() for _ in range(TURNS * TURN_S)))
    channels = tuple((path, number + 1) for number in range(len(layout.microphones)))
    seconds = Replay([RecordedConveyor(layout, channels)]).events()
    return lambda _: next(seconds), lambda: None, len(channels)


def labelling(classifier, geometry, sound, count):
    labeller = classifier.labeller([geometry] * count)

    def label(windows):
        for rows in np.split(np.arange(count), range(BATCH, count, BATCH)):
            some = windows.reshape(count, -1)[rows[0] : rows[-1] + 1]
            labeller.label(rows, some, split_bands(some), 1.0)

    return label, sound, count


def diagnosing(label, geometry, heard=PAPER_IDLER):
    monitor, now = Monitor("", "", geometry, Classifier()), datetime.now(UTC)
    return lambda window: monitor.process(window, now), idler_sound(label, heard), 1


def main():
    heap.tune()  # as the commands do; the reference gains from it too
    with tempfile.TemporaryDirectory() as folder:
        methods = {
            "The reference": (paper_reference(), idler_sound("A22"), 1),
            "16 microphones through `replay`, healthy": replaying(
                Path(folder, "a.wav"), belt_sound(False)
            ),
            "The same with a loud fault": replaying(Path(folder, "b.wav"), belt_sound(True)),
            "Samples to label, 16 microphones": labelling(
                Classifier(), TWO_TYPES, belt_sound(True), MICROPHONES
            ),
            "Samples to label, one microphone": labelling(
                Classifier(), PAPER_IDLER, idler_sound("A22"), 1
            ),
            LONE_REPLAY: replaying(Path(folder, "c.wav"), idler_sound("A0"), LONE),
            "One microphone, healthy": diagnosing("A0", PAPER_IDLER),
            "One microphone, failing": diagnosing("A32", PAPER_IDLER),
            "One microphone, 6308 at 6.5 m/s": diagnosing("A0", FAST_IDLER, FAST_IDLER),
            "One microphone, no geometry": diagnosing("A0", Geometry()),
            "The `paper` preset's label": labelling(
                Classifier(paper_preset_model()), PAPER_IDLER, idler_sound("A22"), 1
            ),
        }
        times_ms = {name: [] for name in methods}
        for _ in range(TURNS):
            for name, (method, sound, count) in methods.items():
                for second in [sound() for _ in range(TURN_S)]:
                    start = time.thread_time()
                    method(second)
                    times_ms[name].append(1000 * (time.thread_time() - start) / count)
    reference_ms = np.mean(times_ms["The reference"])
    print("| What | Times cheaper | ms a window | 99th percentile |\n|---|---|---|---|")
    for name, times in times_ms.items():
        mean, worst = np.mean(times), np.quantile(times, 0.99)
        # A lone microphone's replay works 16 seconds at a time, so a second has no time of its own.
        shown = "-" if name == LONE_REPLAY else f"{worst:.1f}"
        print(f"| {name} | {reference_ms / mean:.1f} | {mean:.2f} | {shown} |")


if __name__ == "__main__":
    main()
