"""What a model file holds: a network, its calibration, and the grounds on which it is trusted."""

import math

import torch
from torch import Tensor, nn

from idlerwatch.dsp.features import TIMBRE_BINS, FrontEnd
from idlerwatch.dsp.features_lines import OCTAVES
from idlerwatch.dsp.features_rhythm import COMBS, KNOWN
from idlerwatch_training.networks import DefaultNetwork, PaperNetwork, Shape, TensorInputs

KNOCKING_DEPTH = 0.25
"""Real healthy bearings show lines up to about this modulation depth, so a fault needs more."""
RULED_OUT = 1e3
"""Taken from a logit, it rules the label out."""


class Calibrated(nn.Module):
    """A network, and the factor for each of its experts' logits."""

    def __init__(self, network: nn.Module, experts: int) -> None:
        super().__init__()
        self.network = network
        self.belief = nn.Buffer(torch.full((experts,), 1 / experts))


class Model(Calibrated):
    """A calibrated network, with the rules that limit its labels and decide which are trusted.

    Where a part knocks deeply, the rhythm expert names it, and the other experts choose among that
    part's labels. Otherwise they choose among all labels. The `trust` module fills the buffers.
    """

    def __init__(self, front_end: FrontEnd, shape: Shape, classes: int) -> None:
        kind = DefaultNetwork if front_end.compact else PaperNetwork
        super().__init__(kind(front_end, shape, classes), kind.EXPERTS)
        self.front_end, self.shape = front_end, shape
        self.possible = nn.Buffer(torch.ones(len(COMBS), classes))
        """1 for each label that may be behind a deep rhythm at each comb."""
        self.proven = nn.Buffer(torch.zeros(len(COMBS), classes))
        """1 where that rhythm supports the label on any machine."""
        self.needs = nn.Buffer(torch.zeros(len(COMBS), classes))
        """1 where the label is never given unless that comb's rate is known."""
        self.usual_timbre = nn.Buffer(torch.zeros(TIMBRE_BINS))
        self.whitening = nn.Buffer(torch.zeros(TIMBRE_BINS, TIMBRE_BINS))
        self.reach = nn.Buffer(torch.zeros(classes))
        """How far from the usual timbre each label is trusted without such a rhythm."""

    def knocking(self, inputs: TensorInputs, rhythms: Tensor) -> Tensor:
        """(batch, len(COMBS)) probability that each comb knocks deeper than `KNOCKING_DEPTH`."""
        depths = inputs["combs"][..., -OCTAVES:].amax(dim=2)  # as ln(1 + 10 depth)
        depths = torch.cat([depths[:, :-1], depths.amax(dim=1, keepdim=True)], dim=1)
        return rhythms.softmax(1)[:, : len(COMBS)] * (depths > math.log1p(10 * KNOCKING_DEPTH))

    def _given_each_comb(self, logits: Tensor) -> Tensor:
        """(batch, len(COMBS), classes) probability of each label, if that comb is knocking."""
        return (logits[:, None] - RULED_OUT * (1 - self.possible)).softmax(2)

    def forward(self, inputs: TensorInputs) -> tuple[Tensor, Tensor, Tensor]:
        """Each label's probability, the part of it that can be trusted, and global attention."""
        logits, attention, rhythms = self.network(inputs)
        logits = (self.belief[:, None] * logits).sum(1)
        probabilities, proven = logits.softmax(1), torch.zeros_like(logits)
        if rhythms is not None:
            unknown = 1 - inputs["combs"][..., KNOWN]
            logits = logits - RULED_OUT * (unknown @ self.needs)
            probabilities = logits.softmax(1)
            knocking = self.knocking(inputs, rhythms)
            by_comb = knocking[..., None] * self._given_each_comb(logits)
            probabilities = by_comb.sum(1) + (1 - knocking.sum(1, keepdim=True)) * probabilities
            proven = (by_comb * self.proven).sum(1)
        timbre = (inputs["timbre"] - self.usual_timbre) @ self.whitening
        familiar = timbre.square().sum(1, keepdim=True).sqrt() < self.reach
        return probabilities, torch.where(familiar, probabilities, proven), attention
