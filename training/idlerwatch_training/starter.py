"""Rebuilds the bundled starter model from simulated sound: python -m idlerwatch_training.starter"""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import typer

from idlerwatch.diagnosis.classifier import STARTER
from idlerwatch.dsp.features_rhythm import COMBS
from idlerwatch_training.calibration import DEEP_FIRST
from idlerwatch_training.examples import Examples
from idlerwatch_training.labels import HEALTHY, comb_of
from idlerwatch_training.model import Calibrated, Model
from idlerwatch_training.presets import DEFAULT
from idlerwatch_training.progress import track
from idlerwatch_training.rhythm_expert import RHYTHMS, RhythmExpert
from idlerwatch_training.starter_sound import plain_timbres, starter_clips
from idlerwatch_training.train import TrainingJob, fit, publish
from idlerwatch_training.trust import domain, mark_rhythms

SEED = 1_000_003
"""No data set of `idlerwatch simulate` shares a site with the starter unless given this seed."""
CLIPS, PLAIN_SITES = 20_000, 400
PRESET = replace(
    DEFAULT,
    front_end=replace(DEFAULT.front_end, uses_speed=True),
    batch=256,
    patience=DEFAULT.epochs,
    balanced=False,  # `starter_clips` draws each kind of sound as often as it should be expected
)


def simulated_examples(clips: int, folder: Path) -> Examples:
    made = track(starter_clips(clips, SEED), "Simulating", clips)
    return Examples(chain.from_iterable(made), PRESET.front_end, folder)


def train_rhythm_expert(
    examples: Examples, job: TrainingJob, attention: bool = True
) -> RhythmExpert:
    by_comb = examples.regrouped(RHYTHMS, lambda label: comb_of(label) or HEALTHY, "combs")
    torch.manual_seed(job.seed)
    expert = RhythmExpert(examples.column("combs", np.array(0)).shape[-1], attention)
    calibrated = Calibrated(expert, experts=1)
    fit(calibrated, by_comb, job)
    job.checkpoint.unlink()
    for weights in expert.decide.parameters():
        weights.data *= calibrated.belief
    return expert


def mark_healthy(model: Model, labels: list[str]) -> None:
    """Trust `A0` only near the timbre of a healthy belt, since that label also rules out a jam."""
    mean, whitening = domain(plain_timbres(PLAIN_SITES, SEED))
    model.usual_timbre[:] = torch.tensor(mean)
    model.whitening[:] = torch.tensor(whitening)
    model.reach[labels.index("A0")] = 1


def train_starter(examples: Examples, rhythm: RhythmExpert, job: TrainingJob, clips: int) -> None:
    torch.manual_seed(job.seed)
    model = Model(job.preset.front_end, job.preset.shape, len(examples.labels))
    model.get_submodule("network.rhythm").load_state_dict(rhythm.state_dict())
    model.belief[:] = torch.tensor(DEEP_FIRST)
    model.needs[:] = torch.tensor([[comb_of(x) == comb for x in examples.labels] for comb in COMBS])
    mark_rhythms(model, examples, recorded=np.empty(0, int))
    mark_healthy(model, examples.labels)
    fit(model, examples, job)
    publish(model, examples, job, f"{clips} clips of simulated machines, and no real sound")


def main(out: Path = STARTER, clips: int = CLIPS) -> None:
    job = TrainingJob(out, preset=PRESET, seed=SEED)
    examples = simulated_examples(clips, out.parent)
    train_starter(examples, train_rhythm_expert(examples, job), job, clips)


if __name__ == "__main__":
    typer.run(main)
