"""`idlerwatch train`: from recordings to a model file."""

import hashlib
import math
import os
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from idlerwatch.audio.decode import duration_s
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.classifier import UNFAMILIAR, Classifier
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch_training.calibration import DEEP_FIRST, LINEAR_FIRST
from idlerwatch_training.examples import SAMPLE_ROWS, Augmentation, Examples, from_recordings
from idlerwatch_training.export import export, load_weights
from idlerwatch_training.fitting import FitProgress, Fitting, process_group, read_checkpoint
from idlerwatch_training.foreign import CLIP_S
from idlerwatch_training.labels import HEALTHY, Spellings, label_key, names_a_fault, part_of
from idlerwatch_training.manifest import Recording, completed
from idlerwatch_training.model import Calibrated, Model
from idlerwatch_training.networks import PaperNetwork
from idlerwatch_training.presets import DEFAULT, Preset, keeps_weights
from idlerwatch_training.progress import is_leader, tell_user, track
from idlerwatch_training.recordings import (
    find_recordings,
    held_out_groups,
    normalise,
    sound_files,
    usable_windows,
)
from idlerwatch_training.trust import mark_rhythms, mark_timbres

FOLD_IN_SHARE = 0.25
"""A held-out share above this is too much of the data to leave unlearned."""
SITE_HEALTHY_SHARE = 0.35
"""A faint simulated hiss sounds much like a healthy idler that was not recorded. Healthy sound is
drawn more often than usual, so that such an idler is labelled healthy."""
MAX_NOISE_S = 600
"""The noise is held in memory, and this much takes about 100 MB."""


@dataclass(frozen=True)
class TrainingJob:
    out: Path
    data: Path | None = None
    healthy: Path | None = None
    geometry: Geometry = field(default_factory=Geometry)
    """The bearing and the speed of recordings that have none of their own."""
    noise: Path | None = None
    init: Classifier | None = None
    preset: Preset = DEFAULT
    seed: int = 0

    @property
    def checkpoint(self) -> Path:
        return self.out.with_name(self.out.name + ".checkpoint")


def train(job: TrainingJob) -> None:
    if job.out.is_dir() or not os.access(job.out.parent, os.W_OK):
        raise UserError(f"{job.out}: cannot be written; give a file name in a folder of yours")
    if job.out.exists() and job.out.suffix.lower() != ".onnx":
        raise UserError(f"{job.out}: exists and is not a model; give a name that ends in .onnx")
    read_checkpoint(job.checkpoint)  # a damaged one is reported before the slow preparation
    simulating = bool(job.healthy or (job.init and job.init.card.geometry))
    seconds = _gather(job, simulating)
    facts = _geometry_facts(list(seconds), simulating)
    held_out = held_out_groups(seconds, job.seed)
    held_s = sum(length for recording, length in seconds.items() if recording.group in held_out)
    fold_in = held_s > FOLD_IN_SHARE * sum(seconds.values())
    _describe_split(list(seconds), held_out, fold_in)

    preset = job.preset
    speeds = [bool(recording.geometry.turn_hz) for recording in seconds]
    if any(speeds) and not all(speeds):
        tell_user(
            "Only some recordings have an rpm, so the model will not use the speed or bearing."
        )
    front_end = replace(preset.front_end, uses_speed=all(speeds) and preset.front_end.compact)
    healthy_share = SITE_HEALTHY_SHARE if simulating else preset.healthy_share
    job = replace(job, preset=replace(preset, front_end=front_end, healthy_share=healthy_share))

    trained_on = f"{sum(seconds.values()):.0f} s of sound in {len(seconds)} recordings"
    if simulating:
        trained_on += ", with simulated faults laid over the healthy ones"
    tell_user(f"Preparing {trained_on}.")
    augmentation = Augmentation(preset.augment, fold_in, _noises(job.noise), facts.get("geometry"))
    made = from_recordings(seconds, held_out, augmentation, job.seed)
    count = sum(math.ceil(int(length) / CLIP_S) for length in seconds.values())
    clips = chain.from_iterable(track(made, "Preparing", count))
    examples = Examples(clips, front_end, job.out.parent)
    model = untrained_model(examples, job)
    end = fit(model, examples, job, fold_in)
    score = "It has not been tested: run `idlerwatch evaluate` on other recordings."
    if end.accuracy is not None:
        when = ", measured before they were trained on" if fold_in else ""
        score = f"Balanced accuracy on the recordings set aside{when}: {end.accuracy:.1%}."
        if simulating and not job.data:
            score += " Their faults were simulated."
    if is_leader():
        publish(model, examples, job, trained_on, **facts)
        print(f"Wrote {job.out}. {score}")


def untrained_model(examples: Examples, job: TrainingJob) -> Model:
    """A model with the weights that training starts from, and its grounds for trust."""
    preset, labels = job.preset, examples.labels
    torch.manual_seed(job.seed)
    model = Model(preset.front_end, preset.shape, len(labels))
    familiar = np.flatnonzero(~examples.labelled(UNFAMILIAR))
    sample = np.random.default_rng(job.seed).permutation(familiar)[:SAMPLE_ROWS]
    if preset.front_end.compact:
        model.belief[:] = torch.tensor(DEEP_FIRST if examples.simulated.any() else LINEAR_FIRST)
        same_hop = preset.front_end.hop == DEFAULT.front_end.hop
        same_network = same_hop and preset.shape == DEFAULT.shape
        part = "network." if same_network and preset.pretrained else "network.rhythm."
        load_weights(model, labels, Classifier(), part)
    if job.init and keeps_weights(job.init.card):
        load_weights(model, labels, job.init)
    elif job.init:
        tell_user(f"{job.init.path} is from an older idlerwatch, so its weights cannot be used.")
    elif isinstance(model.network, PaperNetwork):
        peaks = examples.column("spectrogram", sample[:100]).max(axis=(1, 2))
        model.network.unit.fill_(float(np.mean(peaks)) / PaperNetwork.USUAL_PEAK)
    if job.init and (lost := [label for label in job.init.labels if label not in labels]):
        tell_user(f"The data has no {', '.join(lost)}, so the new model will not know these.")

    recorded = np.flatnonzero(~examples.varied & ~examples.simulated)
    mark_timbres(model, examples, sample, recorded)
    if preset.front_end.compact:
        mark_rhythms(model, examples, recorded)
    return model


def fit(
    model: Calibrated, examples: Examples, job: TrainingJob, fold_in: bool = False
) -> FitProgress:
    """Train and calibrate, from the checkpoint if it is of the same data, options and start."""
    preset = job.preset
    options = (examples.labels, preset.front_end, preset.shape, preset.epochs, job.seed, fold_in)
    fingerprint = hashlib.sha256(f"{options}{job.init and job.init.card.sha256}".encode())
    spaced = np.linspace(0, len(examples.targets) - 1, 50).astype(int)
    start = [value.numpy() for value in model.state_dict().values()]
    for values in (examples.targets, examples.held_out, *examples.inputs(spaced).values(), *start):
        fingerprint.update(values.tobytes())
    with process_group() as device:
        fitting = Fitting(model, examples, preset, device, job.seed, fold_in)
        end = fitting.run(job.checkpoint, fingerprint.hexdigest())
    model.cpu()
    return end


def publish(
    model: Model, examples: Examples, job: TrainingJob, trained_on: str, **facts: Any
) -> None:
    export(model, examples.labels, job.out, trained_on, **facts)
    job.checkpoint.unlink(missing_ok=True)


def _geometry_facts(recordings: list[Recording], simulating: bool) -> dict[str, Any]:
    """What the model's card says of the bearing and the speeds that it is for."""
    geometries = [r.geometry for r in recordings if r.label == HEALTHY or not simulating]
    known = [each for each in geometries if each.turn_hz and each.part_orders()]
    if simulating and len(known) < len(geometries):
        raise UserError(
            "--healthy needs the geometry, such as --bearing 6204 --belt-speed 1.6 "
            "--roller-diameter 89"
        )
    if len({str(each.part_orders()) for each in geometries}) > 1 or not known:
        if simulating:
            raise UserError("--healthy takes recordings of one bearing; train a model for each")
        return {"uses_bearing": bool(known)}
    slowest = min(known, key=lambda each: each.turn_hz or 0)
    try:
        slowest = Geometry.model_validate(slowest.model_dump())
    except ValidationError as error:
        raise UserError("this bearing would knock too fast to follow; check the rpm") from error
    if not simulating:
        return {"bearing_heard": slowest}
    fastest_hz = max(each.turn_hz or 0 for each in known)
    return {"geometry": slowest, "turns_hz": (slowest.turn_hz, fastest_hz)}


def _gather(job: TrainingJob, simulating: bool) -> dict[Recording, float]:
    """Every recording with its length. All are opened now, so a bad one stops the run early."""
    found = find_recordings(job.data) if job.data else []
    if job.healthy and job.healthy.suffix.lower() in (".csv", ".xlsx"):
        found += [r for r in find_recordings(job.healthy) if not fault_of(label_key(r.label))]
    elif job.healthy:
        found += [Recording(path, HEALTHY) for path in _healthy_files(job.healthy)]
    spell, geometry = Spellings(job.init.labels if job.init else None), job.geometry
    if simulating:
        found = [replace(recording, label=part_of(spell(recording.label))) for recording in found]
    if job.init and job.init.card.geometry:
        geometry = completed(geometry, job.init.card.geometry)
    recordings = normalise(found, geometry, spell)
    labels = {recording.label for recording in recordings} - {UNFAMILIAR}
    if simulating and HEALTHY not in labels:
        raise UserError("there is no healthy recording to lay faults over; add --healthy DIR")
    if not simulating and len(labels) < 2:
        raise UserError(
            f"{job.data}: {''.join(labels) or UNFAMILIAR} is the only label, and a model needs "
            "two; with healthy sound alone, use --healthy"
        )
    if all(map(fault_of, labels)):
        tell_user("No label is `healthy`, so the model will hear a fault in every idler.")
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
        tell_user(
            "No recordings can be set aside for testing, since that would leave a label with "
            "nothing to learn from. Training uses everything, with no accuracy figure, early "
            "stopping or calibration. Add recordings of other idlers or days."
        )
        return
    groups = len({recording.group for recording in recordings})
    later = " The last epochs train on them too." if fold_in else ""
    tell_user(
        f"Holding out {len(held_out)} of {groups} groups of recordings for validation.{later}"
    )
    tested = {recording.label for recording in recordings if recording.group in held_out}
    if untested := sorted({recording.label for recording in recordings} - tested):
        tell_user(f"Too few recordings to test {', '.join(untested)}, which the figures leave out.")
