"""`idlerwatch train`: from recordings to a model file."""

import hashlib
import os
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from idlerwatch.audio.decode import duration_s
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.classifier import UNFAMILIAR, Classifier
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch_training.calibration import DEEP_FIRST, LINEAR_FIRST, domain
from idlerwatch_training.examples import Examples, Variety, from_recordings
from idlerwatch_training.export import export, load_weights
from idlerwatch_training.fitting import Fitting, process_group, read_checkpoint
from idlerwatch_training.labels import HEALTHY, Spellings, names_a_fault, part_of
from idlerwatch_training.manifest import Recording
from idlerwatch_training.networks import Model, PaperNetwork
from idlerwatch_training.presets import DEFAULT, Preset
from idlerwatch_training.progress import is_leader, say, track
from idlerwatch_training.recordings import (
    find_recordings,
    held_out_groups,
    sound_files,
    tidy,
    usable_windows,
)

FOLD_IN_SHARE = 0.25
"""A held-out share above this is too much of the data to leave unlearned."""
SITE_MARGIN = 2.5
"""A site's real faults sound unlike its training data, and the model must still be heard then."""
SITE_CAUTION = 0.35
"""A faint simulated hiss is much like a healthy idler that was not recorded, which must win."""
MAX_NOISE_S = 600
SAMPLE_ROWS = 20_000
"""Enough examples to estimate a mean or a covariance."""


@dataclass(frozen=True)
class Job:
    out: Path
    data: Path | None = None
    healthy: Path | None = None
    geometry: Geometry | None = None
    """The faults to simulate, and the speed of recordings that have no rpm of their own."""
    noise: Path | None = None
    init: Classifier | None = None
    preset: Preset = DEFAULT
    seed: int = 0

    @property
    def checkpoint(self) -> Path:
        return self.out.with_name(self.out.name + ".checkpoint")


def train(job: Job) -> None:
    if job.out.is_dir() or not os.access(job.out.parent, os.W_OK):
        raise UserError(f"{job.out}: cannot be written; give a file name in a folder of yours")
    if job.out.exists() and job.out.suffix.lower() != ".onnx":
        raise UserError(f"{job.out}: exists and is not a model; give a name that ends in .onnx")
    read_checkpoint(job.checkpoint)
    geometry = _simulated_geometry(job)
    seconds = _gather(job, geometry)
    held_out = held_out_groups(seconds, job.seed)
    held_s = sum(length for recording, length in seconds.items() if recording.group in held_out)
    fold_in = held_s > FOLD_IN_SHARE * sum(seconds.values())
    _describe_split(list(seconds), held_out, fold_in)

    preset = job.preset
    speeds = [bool(recording.turn_hz) for recording in seconds]
    if any(speeds) and not all(speeds):
        say("Only some recordings have an rpm, so the model will not use the speed.")
    front_end = replace(preset.front_end, uses_speed=all(speeds) and preset.front_end.compact)
    caution = SITE_CAUTION if geometry else preset.caution
    job = replace(job, preset=replace(preset, front_end=front_end, caution=caution))

    trained_on = f"{sum(seconds.values()):.0f} s of sound in {len(seconds)} recordings"
    trained_on += ", with simulated faults laid over the healthy ones" if geometry else ""
    say(f"Preparing {trained_on}.")
    variety = Variety(preset.augment, fold_in, _noises(job.noise), geometry)
    made = from_recordings(seconds, held_out, variety, job.seed)
    stream = chain.from_iterable(track(made, "Preparing", sum(seconds.values())))
    examples = Examples(stream, front_end, job.out.parent)
    familiar = ~examples.labelled(UNFAMILIAR)
    build(job, examples, trained_on, familiar, SITE_MARGIN, fold_in=fold_in, geometry=geometry)


def build(
    job: Job,
    examples: Examples,
    trained_on: str,
    familiar: Array,
    margin: float,
    *,
    fold_in: bool = False,
    geometry: Geometry | None = None,
) -> None:
    """Fit, calibrate and export. The model trusts itself `margin` times as far as `familiar`."""
    preset, labels = job.preset, examples.labels
    torch.manual_seed(job.seed)
    model = Model(preset.front_end, preset.shape, len(labels))
    sample = np.random.default_rng(job.seed).permutation(np.flatnonzero(familiar))[:SAMPLE_ROWS]
    timbres = examples.column("timbre", sample)
    model.usual_timbre[:], model.whitening[:] = map(torch.tensor, domain(timbres, margin))
    if preset.front_end.compact:
        model.belief[:] = torch.tensor(DEEP_FIRST if geometry else LINEAR_FIRST)
    if job.init:
        load_weights(model, labels, job.init)
        if lost := [label for label in job.init.labels if label not in labels]:
            say(f"The data has no {', '.join(lost)}, so the new model will not know these.")
    elif isinstance(model.network, PaperNetwork):
        peaks = examples.column("spectrogram", sample[:100]).max(axis=(1, 2))
        model.network.unit.fill_(float(np.mean(peaks)) / PaperNetwork.USUAL_PEAK)

    options = (labels, preset.front_end, preset.shape, preset.epochs, job.seed, fold_in)
    start = job.init.card.sha256 if job.init else ""
    content = timbres.tobytes() + examples.targets.tobytes() + examples.held_out.tobytes()
    content += b"".join(value.tobytes() for value in examples.inputs(sample[:20]).values())
    fingerprint = hashlib.sha256(f"{options}{start}".encode() + content).hexdigest()
    with process_group() as device:
        end = Fitting(model, examples, preset, device, job.seed, fold_in).run(
            job.checkpoint, fingerprint
        )
    if is_leader():
        export(model, labels, job.out, trained_on, geometry)
        job.checkpoint.unlink(missing_ok=True)
        score = "It has not been tested: run `idlerwatch evaluate` on other recordings."
        if end.accuracy is not None:
            when = ", before they joined" if fold_in else ""
            score = f"Balanced accuracy on the held-out groups{when}: {end.accuracy:.1%}."
            score += " Their faults were simulated." if geometry and not job.data else ""
        print(f"Wrote {job.out}. {score}")


def _simulated_geometry(job: Job) -> Geometry | None:
    """A site's model goes on learning its simulated faults when tuned, or it would forget them."""
    earlier = job.init.card.geometry if job.init else None
    if not (job.healthy or earlier):
        return None
    geometry = job.geometry if job.geometry and job.geometry.part_orders() else earlier
    if not geometry:
        raise UserError(
            "--healthy needs the geometry, such as --bearing 6204 --belt-speed 1.6 "
            "--roller-diameter 89"
        )
    return geometry


def _gather(job: Job, simulated: Geometry | None) -> dict[Recording, float]:
    """Every recording with its length. All are opened now, so a bad one stops the run early."""
    found = find_recordings(job.data) if job.data else []
    if job.healthy and job.healthy.suffix.lower() == ".csv":
        found += [r for r in find_recordings(job.healthy) if not fault_of(r.label.strip())]
    elif job.healthy:
        found += [Recording(path, HEALTHY) for path in _healthy_files(job.healthy)]
    spell = Spellings(job.init.labels if job.init else None)
    if simulated:
        found = [replace(recording, label=part_of(spell(recording.label))) for recording in found]
    speeds = [geometry.turn_hz for geometry in (job.geometry, simulated) if geometry]
    recordings = tidy(found, next(filter(None, speeds), None), spell)
    labels = {recording.label for recording in recordings} - {UNFAMILIAR}
    if simulated and HEALTHY not in labels:
        raise UserError("there is no healthy recording to lay faults over; add --healthy DIR")
    if not simulated and len(labels) < 2:
        raise UserError(
            f"{job.data}: {''.join(labels) or UNFAMILIAR} is the only label, and a model needs "
            "two; with healthy sound alone, use --healthy"
        )
    if all(map(fault_of, labels)):
        say("No label is `healthy`, so the model will hear a fault in every idler.")
    return {recording: duration_s(recording.path) or 1.0 for recording in recordings}


def _healthy_files(folder: Path) -> list[Path]:
    """Refuses a whole data set, whose faults would otherwise be learned as health."""
    files = sound_files(folder)
    for path in files:
        for name in path.relative_to(folder).parts[:-1]:
            if names_a_fault(name):
                raise UserError(
                    f"{path}: is filed under {name}; --healthy takes healthy sound only"
                )
    return files


def _noises(folder: Path | None) -> list[Array]:
    files = sound_files(folder)[:MAX_NOISE_S] if folder else []
    return [
        window
        for path in files
        for window in islice(usable_windows(path), MAX_NOISE_S // len(files))
    ]


def _describe_split(recordings: list[Recording], held_out: set[str], fold_in: bool) -> None:
    if not held_out:
        say(
            "No honest split is possible: holding out any group or recording would leave a label "
            "with nothing to learn from. Training uses everything, with no accuracy figure, "
            "early stopping or calibration. Add recordings of other idlers or days."
        )
        return
    groups = len({recording.group for recording in recordings})
    later = " They join the training for the last epochs." if fold_in else ""
    say(f"Holding out {len(held_out)} of {groups} groups of recordings for validation.{later}")
    tested = {recording.label for recording in recordings if recording.group in held_out}
    if untested := sorted({recording.label for recording in recordings} - tested):
        say(f"No honest split is possible for {', '.join(untested)}, which the figures leave out.")
