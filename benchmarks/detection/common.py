"""Seeds, real noise and plumbing that the detection benchmarks share."""

import argparse
import itertools
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import read_windows, recordings_in
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.service import heap


@dataclass(frozen=True)
class Run:
    data: Path
    figures: Path
    tuning: bool
    """Settings are chosen on the tuning seeds and noise files, and reported on the others."""
    scale: float
    workers: int
    verbose: bool = False

    def seeds(self, count, block):
        first = (0 if self.tuning else 1_000_000) + 10_000 * block
        return range(first, first + max(1, round(count * self.scale)))

    def map(self, function, jobs):
        if self.workers == 1:
            return list(itertools.starmap(function, jobs))
        with ProcessPoolExecutor(self.workers) as pool:
            return list(pool.map(function, *zip(*jobs, strict=True)))

    def note(self, *words):
        if self.verbose:
            print(*words, flush=True)

    @cached_property
    def noise_files(self):
        """Half of the noise recordings. Takes of one recording stay on one side."""

        def for_tuning(path):
            source = path.stem.split("-")[1] if "esc10" in path.parts else path.stem
            return zlib.crc32(source.encode()) % 2 == 0

        return [p for p in recordings_in(self.data / "noise") if for_tuning(p) == self.tuning]

    def noise(self, rng):
        """Endless seconds of one kind of noise, recording after recording, each at unit power."""
        files = self.noise_files
        kinds = sorted({path.parent for path in files})
        kind = kinds[rng.integers(len(kinds))]
        files = [path for path in files if path.parent == kind]
        for index in itertools.count(rng.integers(len(files))):
            windows = _unit_noise(files[index % len(files)])
            # Each pass starts anywhere, so that coming round again adds no rhythm.
            yield from np.roll(windows, rng.integers(windows.size))


def parser_for(description):
    """The options that every detection benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of public recordings")
    parser.add_argument("--figures", type=Path, default=Path("docs"))
    parser.add_argument("--tuning", action="store_true", help="use the tuning seeds and noise")
    parser.add_argument("--scale", type=float, default=1, help="share of the runs to make")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--verbose", action="store_true", help="print a line for each scene")
    return parser


def start(options):
    heap.tune()
    return Run(
        options.data, options.figures, options.tuning, options.scale, options.jobs, options.verbose
    )


@cache
def _unit_noise(path):
    windows = np.array([window[0] for window in read_windows(path)])
    return windows / windows.std()


@cache
def starter():
    return Classifier()


def random_idler(rng):
    """Bearings, rollers and speeds as they are paired on real conveyors."""
    bearing, diameter_mm = [
        ("6204", 89), ("6204", 108), ("6205", 108), ("6206", 127),
        ("6305", 133), ("6306", 152), ("6308", 159), ("6310", 194),
    ][rng.integers(8)]  # fmt: skip
    speed = diameter_mm / 89 * rng.uniform(1.3, 3.0)
    return Geometry(bearing=bearing, roller_diameter_mm=diameter_mm, belt_speed_m_s=speed)


def share(results):
    """Such as "19 of 20 (95%)"."""
    results = list(results)
    return f"{sum(results)} of {len(results)} ({sum(results) / max(len(results), 1):.0%})"


def table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
