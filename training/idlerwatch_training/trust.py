"""Marking out the grounds on which a model's labels are trusted."""

from collections.abc import Mapping

import numpy as np
import torch

from idlerwatch.dsp.features_rhythm import COMBS
from idlerwatch.dsp.types import Array
from idlerwatch_training.examples import Examples
from idlerwatch_training.labels import comb_of, part_of
from idlerwatch_training.model import Model

CARRY_OVER = ("outer_race", "inner_race", "rolling_element")
"""The combs that prove a fault on any machine. Clocks, chains and tumbling balls knock as slowly as
a cage or an eccentric roller does, and engines knock at any rate."""
TIMBRE_TOLERANCE = 0.1
"""About 0.4 dB in each band that is never strange, however alike the training sound was."""
DOMAIN_QUANTILE = 0.995
HEARD_AT_COMB = 0.02
"""A label whose recordings knock at a comb this often may be what is behind that comb."""
BATCH = 1024


def domain(timbres: Array) -> tuple[Array, Array]:
    """The mean and whitening that put the edge of (n, bands) timbres at a distance of 1."""
    mean = timbres.mean(axis=0)
    centred = timbres - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(timbres))
    whitening = axes / np.sqrt(variances + TIMBRE_TOLERANCE**2)
    edge = np.quantile(np.linalg.norm(centred @ whitening, axis=1), DOMAIN_QUANTILE)
    return mean, whitening / max(edge, 1)


@torch.no_grad()
def mark_out(
    model: Model, examples: Examples, sample: Array, reach: Mapping[str, float], recorded: Array
) -> None:
    """Fill the model's buffers. `sample` are rows of familiar sound, and `recorded` of real sound.

    A part's rhythm proves that part. Recordings may show that it can mean another label too.
    """
    labels = examples.labels
    timbres = examples.column("timbre", sample)
    model.usual_timbre[:], model.whitening[:] = map(torch.tensor, domain(timbres))
    model.reach[:] = torch.tensor([reach.get(label, 0) for label in labels])
    if not model.front_end.compact:
        return
    model.proven[:] = torch.tensor(
        [[comb in CARRY_OVER and part_of(label) == comb for label in labels] for comb in COMBS]
    )
    possible = torch.tensor([[comb_of(label) == comb for label in labels] for comb in COMBS])
    heard = _heard_at_combs(model, examples, recorded) >= HEARD_AT_COMB
    unexplained = ~possible.any(1, keepdim=True)
    model.possible[:] = possible | heard | unexplained


def _heard_at_combs(model: Model, examples: Examples, rows: Array) -> torch.Tensor:
    """(len(COMBS), labels) mean probability that each comb knocks, in each label's `rows`."""
    totals = torch.zeros(len(examples.labels), len(COMBS))
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        inputs = {"combs": torch.from_numpy(examples.column("combs", batch))}
        rhythms = model.get_submodule("network.rhythm")(inputs).logits[:, 0]
        targets = torch.from_numpy(examples.targets[batch])
        totals.index_add_(0, targets, model.knocking(inputs, rhythms))
    counts = np.bincount(examples.targets[rows], minlength=len(totals))
    return totals.T / torch.from_numpy(counts).clamp(min=1)
