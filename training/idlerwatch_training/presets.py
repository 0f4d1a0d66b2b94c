"""The two recipes: the paper's, and ours."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from idlerwatch.diagnosis.classifier import ModelCard
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.spectrogram import FRAME, PAPER_HOP
from idlerwatch_training.networks import Shape


@dataclass(frozen=True)
class Preset:
    front_end: FrontEnd
    loss: Callable[[Tensor, Tensor], Tensor]
    optimiser: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    schedule: Callable[[float], float]
    """The learning rate's multiplier, from the share of training done."""
    epochs: int
    batch: int
    augment: bool
    max_gradient: float | None = None
    patience: int = 3
    """Epochs without improvement after which training skips to its closing ones."""
    pretrained: bool = False
    """The deep expert starts from the starter's weights, if it has the same shape."""
    balanced: bool = True
    """Labels are drawn equally often, however many examples each has."""
    healthy_share: float = 0
    """Healthy is then drawn as often as this share of the labels together, if that is more."""
    shape: Shape = field(default_factory=Shape)


def paper_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Equation 14: binary cross-entropy over softmax outputs, summed over the classes."""
    itself = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
    log_p = logits.log_softmax(1)
    # log(1 - p) as the log of the others' sum, which stays finite when p rounds to 1.
    log_not_p = log_p[:, None].masked_fill(itself, -math.inf).logsumexp(2)
    return -torch.where(itself[targets], log_p, log_not_p).sum(1).mean()


PAPER = Preset(
    FrontEnd("A", PAPER_HOP, compact=False),
    loss=paper_loss,
    optimiser=lambda weights: torch.optim.SGD(weights, 1e-3, momentum=0.9, weight_decay=5e-4),
    schedule=lambda done: 0.5 ** int(4 * done),
    epochs=8000,
    batch=8,
    augment=False,
    max_gradient=30,  # not in the paper; its products of bands can blow up on one loud window
)

DEFAULT = Preset(
    FrontEnd("A", 4 * FRAME, compact=True),
    loss=nn.CrossEntropyLoss(label_smoothing=0.02),
    optimiser=lambda weights: torch.optim.AdamW(weights, 3e-3, weight_decay=0.05, fused=True),
    schedule=lambda done: min(0.1 + 30 * done, 1, 2.5 * (1 - done)),
    epochs=12,
    batch=64,
    augment=True,
    pretrained=True,
    healthy_share=1 / 6,
)

PRESETS = {"default": DEFAULT, "paper": PAPER}


def keeps_weights(card: ModelCard) -> bool:
    """False for a default model of format 1, whose network had other inputs."""
    return card.format > 1 or not card.front_end.compact


def preset_of(card: ModelCard) -> Preset:
    """The recipe that made a model, to go on training it."""
    if not keeps_weights(card):
        return DEFAULT
    preset = DEFAULT if card.front_end.compact else PAPER
    return replace(preset, front_end=card.front_end, shape=Shape(**card.network))
