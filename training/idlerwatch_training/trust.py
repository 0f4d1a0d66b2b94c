"""Marking out the grounds on which a model's labels are trusted."""

import numpy as np
import torch

from idlerwatch.dsp.features_rhythm import COMBS
from idlerwatch.dsp.types import Array
from idlerwatch_training.examples import Examples
from idlerwatch_training.labels import HEALTHY, comb_of, part_of
from idlerwatch_training.model import Model

PROVING_COMBS = ("outer_race", "inner_race", "rolling_element")
"""The combs that prove a fault on any machine. Clocks, chains and tumbling balls knock as slowly as
a cage or an eccentric roller does, and engines knock at any rate."""
TIMBRE_TOLERANCE = 0.1
"""A difference of about 0.4 dB in a band is always familiar, however uniform the training sound."""
DOMAIN_QUANTILE = 0.995
"""The edge of the training sound's timbres leaves out the few that are furthest from the rest."""
RECORDED_REACH, SIMULATED_REACH = 2.5, 1.0
"""In units of the training sound's edge. A label with real recordings must still be heard at
another speed, whereas a simulated fault is only a guess."""
SITE_HEALTHY_QUANTILE = 0.85
"""A site's real faults may be unlike every simulated one. They must not pass for healthy, so that
label is trusted only as far out as most variations of the healthy recordings lie."""
HEARD_AT_COMB = 0.02
"""A label whose recordings knock at a comb this often may be what is behind that comb."""
BATCH_ROWS = 1024


def domain(timbres: Array) -> tuple[Array, Array]:
    """The mean and whitening that put the edge of (n, bands) timbres at a distance of 1."""
    mean = timbres.mean(axis=0)
    centred = timbres - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(timbres))
    whitening = axes / np.sqrt(variances + TIMBRE_TOLERANCE**2)
    edge = np.quantile(np.linalg.norm(centred @ whitening, axis=1), DOMAIN_QUANTILE)
    return mean, whitening / max(edge, 1)


def mark_timbres(model: Model, examples: Examples, sample: Array, recorded: Array) -> None:
    """Set how far from the timbre of the `sample` rows each label is trusted without a rhythm."""
    timbres = examples.column("timbre", sample)
    mean, whitening = domain(timbres)
    model.usual_timbre[:] = torch.tensor(mean)
    model.whitening[:] = torch.tensor(whitening)
    distances = np.linalg.norm((timbres - mean) @ whitening, axis=1)
    for index, label in enumerate(examples.labels):
        if label == HEALTHY and examples.simulated.any():
            own = distances[examples.targets[sample] == index]
            model.reach[index] = float(np.quantile(own, SITE_HEALTHY_QUANTILE))
        elif index in examples.targets[recorded]:
            model.reach[index] = RECORDED_REACH
        elif (
            label not in PROVING_COMBS
        ):  # those need depth, since healthy bearings have faint lines
            model.reach[index] = SIMULATED_REACH


@torch.no_grad()
def mark_rhythms(model: Model, examples: Examples, recorded: Array) -> None:
    """Set which labels each comb allows: its own part's, and those of `recorded` rows at it."""
    labels = examples.labels
    model.proven[:] = torch.tensor(
        [[comb in PROVING_COMBS and part_of(label) == comb for label in labels] for comb in COMBS]
    )
    # Only timbre tells a worn raceway from a pit in it, and a site's simulated timbre is a guess.
    cause = part_of if examples.simulated.any() else comb_of
    possible = torch.tensor([[cause(label) == comb for label in labels] for comb in COMBS])
    heard = _heard_at_combs(model, examples, recorded) >= HEARD_AT_COMB
    unexplained = ~possible.any(1, keepdim=True)
    model.possible[:] = possible | heard | unexplained


def _heard_at_combs(model: Model, examples: Examples, rows: Array) -> torch.Tensor:
    """(len(COMBS), labels) mean probability that each comb knocks, in each label's `rows`."""
    totals = torch.zeros(len(examples.labels), len(COMBS))
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        inputs = {"combs": torch.from_numpy(examples.column("combs", batch))}
        rhythms = model.get_submodule("network.rhythm")(inputs).logits[:, 0]
        targets = torch.from_numpy(examples.targets[batch])
        totals.index_add_(0, targets, model.knocking(inputs, rhythms))
    counts = np.bincount(examples.targets[rows], minlength=len(totals))
    return totals.T / torch.from_numpy(counts).clamp(min=1)
