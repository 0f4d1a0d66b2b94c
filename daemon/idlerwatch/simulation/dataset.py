"""Labelled data sets of simulated idlers: all 18 conditions at each of several sites."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from idlerwatch.audio.encode import write_sound
from idlerwatch.core.cores import map_on_cores
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.idler import SimulatedIdler, Site

MANIFEST = "manifest.csv"


def site_seed(seed: int, number: int) -> int:
    """Data sets with different seeds share no site, and none uses a small seed such as a test's."""
    return int(np.random.default_rng([seed, number]).integers(2**32, 2**62))


def recording(
    label: str, geometry: Geometry, site: int, seconds: int, noise_db: float = 0
) -> Iterator[Array]:
    """One idler of the site with this seed, under a load of its own."""
    rng = np.random.default_rng([site, list(CONDITIONS).index(label)])
    idler = SimulatedIdler(geometry, Site.draw(site), int(rng.integers(2**62)))
    idler.fail(label)
    idler.background_rms *= 10 ** (noise_db / 20)
    idler.snr_db -= noise_db
    load = float(np.clip(rng.uniform(-0.25, 1.25), 0, 1))  # often quite empty or quite full
    for _ in range(seconds):
        yield idler.window(load=load)


def write_dataset(
    out: Path, geometry: Geometry, *, sites: int, seconds: int, seed: int, noise_db: float = 0
) -> Iterator[Path]:
    """Write OUT/<label>/<site>.wav and a manifest, yielding each recording as it is finished."""
    if not geometry.turn_hz:
        raise UserError("a simulation needs a speed: give belt speed and roller diameter, or rpm")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out}: already exists and is not an empty folder; choose another")
    for label in CONDITIONS:
        (out / label).mkdir(parents=True)

    def write(job: tuple[int, str]) -> tuple[str, str, str]:
        number, label = job
        group = f"site-{seed}-{number:03}"
        name = f"{label}/{group}.wav"
        write_sound(
            out / name, recording(label, geometry, site_seed(seed, number), seconds, noise_db)
        )
        return name, label, group

    jobs = list(itertools.product(range(1, sites + 1), CONDITIONS))
    with (out / MANIFEST).open("w", newline="", encoding="utf-8") as file:
        manifest = csv.writer(file)
        described = _columns_for(geometry)
        manifest.writerow(["path", "label", "group", *described])
        for name, label, group in map_on_cores(write, jobs):
            manifest.writerow([name, label, group, *described.values()])
            yield out / name


def _columns_for(geometry: Geometry) -> dict[str, str]:
    """The speed and bearing of the roller that is simulated, which is the first type."""
    assert geometry.turn_hz
    columns = {"rpm": f"{60 * geometry.turn_hz:.1f}"}
    bearing = (geometry.rollers[0] if geometry.rollers else geometry).bearing
    if bearing and bearing.designation:
        columns["bearing"] = bearing.designation
    elif orders := geometry.part_orders():
        columns["orders"] = ",".join(f"{part}={order:.4f}" for part, order in orders.items())
    return columns
