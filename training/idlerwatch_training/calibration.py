"""Calibration, so that a model is right about as often as its confidence says.

An expert's `belief` is the factor by which its logits are multiplied before all are summed.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

BELIEFS = (0, *np.geomspace(0.05, 2.5, 28))
"""A few easy held-out windows would ask for boundless confidence, so the range has an end."""
LINEAR_FIRST, DEEP_FIRST = (0.1, 1.2), (1.1, 0.1)
"""Beliefs before any evidence: for labelled recordings, and for plenty of simulated faults."""
PRIOR_WINDOWS = 150
"""How many held-out windows the prior is worth, where they test only part of the model."""


def best_belief(logits: Tensor, targets: Tensor, prior: Tensor | None) -> tuple[Tensor, float]:
    """The factor for each expert's logits that makes held-out labels likeliest, and the loss.

    `logits` is (windows, experts, classes). For one expert and no prior, this is temperature
    scaling.
    """
    _, experts, classes = logits.shape
    weight = 1 / torch.bincount(targets, minlength=classes).clamp(min=1)
    combinations = [beliefs for beliefs in product(BELIEFS, repeat=experts) if any(beliefs)]
    choices = torch.tensor(combinations, dtype=torch.float32)
    losses = torch.stack([cross_entropy(belief @ logits, targets, weight) for belief in choices])
    penalties = torch.zeros(len(choices))
    if prior is not None:
        penalties = (choices - prior).square().sum(1) * PRIOR_WINDOWS / len(targets)
    best = (losses + penalties).argmin()
    return choices[best], float(losses[best])
