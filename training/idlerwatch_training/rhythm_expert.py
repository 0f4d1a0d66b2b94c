"""The part of the default network that names a knocking part on machines it has never heard.

It is trained once, on the wide simulation, and every later model takes it from the starter.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from idlerwatch.dsp.features_rhythm import COMBS
from idlerwatch_training.attention import ResidualDSA
from idlerwatch_training.labels import HEALTHY

RHYTHMS = (*COMBS, HEALTHY)
"""What it can answer. `healthy` means only that no part is knocking."""


class NetworkOutputs(NamedTuple):
    """What any network gives for a batch."""

    logits: Tensor
    """(batch, experts, classes). Held-out data decides how much each expert is believed."""
    attention: Tensor | None = None
    """(batch, heads, frames, frames) of the global branch."""
    rhythms: Tensor | None = None
    """(batch, len(RHYTHMS)) logits of the rhythm expert."""


class RhythmExpert(nn.Module):
    """Self-attention among the combs, so that one can explain another away.

    An inner race's sidebands fall on the other parts' rates, and a knock at each turn on all.
    """

    WIDTH, HEADS, SUMMARY = 48, 2, 12
    OUTPUTS = len(COMBS) * SUMMARY

    def __init__(self, features: int, attention: bool = True) -> None:
        super().__init__()
        width = self.WIDTH
        self.describe = nn.Linear(features, 2 * width)
        self.which_comb = nn.Parameter(0.3 * torch.randn(len(COMBS), 2 * width))
        self.embed = nn.Linear(2 * width, width)
        self.attend = ResidualDSA(width, self.HEADS) if attention else nn.Identity()
        self.summarise = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, self.SUMMARY), nn.Flatten()
        )
        self.decide = nn.Linear(self.OUTPUTS, len(RHYTHMS))

    def summary(self, combs: Tensor) -> Tensor:
        """(batch, len(COMBS), features) to (batch, OUTPUTS)."""
        tokens = self.embed(torch.relu(self.describe(combs) + self.which_comb))
        return self.summarise(self.attend(tokens))

    def forward(self, inputs: dict[str, Tensor]) -> NetworkOutputs:
        return NetworkOutputs(self.decide(self.summary(inputs["combs"]))[:, None])
