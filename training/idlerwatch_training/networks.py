"""The paper's network and ours. Each takes a batch of an `InputMaker`'s inputs."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from idlerwatch.diagnosis.classifier import probe
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.features_rhythm import TURN
from idlerwatch_training.attention import DSA, MultiFrequency
from idlerwatch_training.linear_expert import LinearExpert
from idlerwatch_training.rhythm_expert import NetworkOutputs, RhythmExpert

TensorInputs = dict[str, Tensor]


@dataclass(frozen=True)
class Shape:
    """The choices of the paper's ablations."""

    heads: int = 2
    iterations: int = 1
    multi_frequency: bool = True


class PaperNetwork(nn.Module):
    """Figure 4 of the paper: both branches, joined by one linear map (equation 13)."""

    EXPERTS, BAND_BINS = 1, 32
    USUAL_PEAK = 10
    """In the spectrogram's unit. Much larger values diverge, and much smaller ones never learn."""

    def __init__(self, front_end: FrontEnd, shape: Shape, classes: int) -> None:
        super().__init__()
        _, frames, bins = probe(front_end)["spectrogram"].shape
        options = shape.heads, shape.iterations, frames
        self.bands = (
            MultiFrequency(bins, self.BAND_BINS, *options) if shape.multi_frequency else None
        )
        self.whole = DSA(1, bins, *options)
        self.head = nn.Linear(bins + (self.bands.outputs if self.bands else 0), classes, bias=False)
        # The paper gives no unit for its spectrogram. Training sets one, the same for all sound.
        self.unit = nn.Buffer(torch.ones(()))

    def forward(self, inputs: TensorInputs) -> NetworkOutputs:
        x = inputs["spectrogram"] / self.unit
        h_g, scores = self.whole(x.unsqueeze(1))
        parts = [self.bands(x), h_g[:, 0]] if self.bands else [h_g[:, 0]]
        return NetworkOutputs(self.head(torch.cat(parts, dim=1))[:, None], scores)


class DefaultNetwork(nn.Module):
    """The starter's rhythm expert, which never changes, and two experts that learn the data.

    The deep one is DSA on a compact spectrogram, beside the texture and rhythm that it cannot see.
    The linear one reads the window's averages, and needs far fewer recordings.
    """

    EXPERTS, BAND_BINS, CEPSTRA, WIDTH = 2, 16, 32, 64
    BRANCH_DROPOUT = 0.1
    """Whole branches are dropped in training, or the network would rely on the easiest alone."""

    def __init__(self, front_end: FrontEnd, shape: Shape, classes: int) -> None:
        super().__init__()
        size = {name: value.shape[-1] for name, value in probe(front_end).items()}
        bins, options = size["spectrogram"], (shape.heads, shape.iterations, None)
        self.rhythm = RhythmExpert(size["combs"]).requires_grad_(False)
        self.to_cepstra = nn.Buffer(_cosines(bins, self.CEPSTRA), persistent=False)
        self.to_mean_cepstra = nn.Buffer(_cosines(size["spectrum"], self.CEPSTRA), persistent=False)
        self.bin_norm = nn.BatchNorm1d(bins, affine=False)
        self.cepstrum_norm = nn.BatchNorm1d(self.CEPSTRA, affine=False)
        self.whole = DSA(1, self.CEPSTRA, *options)
        self.bands = None
        if shape.multi_frequency:
            self.bands = MultiFrequency(bins, self.BAND_BINS, *options)
        spectral = 3 * self.CEPSTRA + (self.bands.outputs if self.bands else 0)
        rhythmic = RhythmExpert.OUTPUTS + size["orders"] + size["pit"]
        self.branches = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(count), nn.Dropout(0.1), nn.Linear(count, self.WIDTH))
            for count in (spectral, size["texture"] + size["combs"], rhythmic)
        )
        self.join = nn.Sequential(
            nn.ReLU(),
            nn.Dropout1d(self.BRANCH_DROPOUT),
            nn.Flatten(),
            nn.Linear(3 * self.WIDTH, 2 * self.WIDTH),
            nn.ReLU(),
        )
        self.head = nn.Linear(2 * self.WIDTH, classes)
        self.linear = LinearExpert(size["spectrum"], size["orders"], classes)

    def forward(self, inputs: TensorInputs) -> NetworkOutputs:
        x, combs = inputs["spectrogram"], inputs["combs"]
        cepstra = _per_frame(self.cepstrum_norm, x @ self.to_cepstra)
        h_g, scores = self.whole(cepstra.unsqueeze(1))
        spread = ((cepstra - cepstra.mean(1, keepdim=True)).square().mean(1) + 1e-3).log()
        spectral = [h_g[:, 0], spread, inputs["spectrum"] @ self.to_mean_cepstra]
        if self.bands:
            spectral.append(self.bands(_per_frame(self.bin_norm, x)))

        # A hiss that does not sway with the roller dilutes the belt's noise, which does.
        texture = torch.cat([inputs["texture"], combs[:, TURN]], dim=1)
        summary = self.rhythm.summary(combs)
        rhythmic = torch.cat([summary, inputs["orders"], inputs["pit"]], dim=1)
        branch_inputs = torch.cat(spectral, dim=1), texture, rhythmic
        branches = [branch(x) for branch, x in zip(self.branches, branch_inputs, strict=True)]
        deep = self.head(self.join(torch.stack(branches, dim=1)))
        logits = torch.stack([deep, self.linear(inputs)], dim=1)
        return NetworkOutputs(logits, scores, self.rhythm.decide(summary))


def _cosines(bins: int, count: int) -> Tensor:
    """The (bins, count) matrix that takes a log spectrum to its first cepstral coefficients."""
    return torch.tensor(scipy.fft.dct(np.eye(bins, dtype=np.float32), norm="ortho")[:, :count])


def _per_frame(norm: nn.Module, x: Tensor) -> Tensor:
    return norm(x.flatten(0, 1)).reshape(x.shape)
