"""Linear discriminants on a window's spectrum and on its rhythm by order, fitted in closed form.

With a few minutes of recordings, they carry over to another speed better than the deep expert does.
"""

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from idlerwatch.dsp.types import Array

SHRINKAGE = 0.85
"""How far the covariance is shrunk to its diagonal, as correlations differ by recording."""
SPECTRUM_SPREAD, ORDERS_SPREAD = 4.0, 1.2
"""Of each discriminant's logits. A machine's resonances stay put when its speed changes, whereas
a stated speed is often a few percent off, so the spectrum leads."""


def discriminant(x: Array, targets: Array, classes: int) -> tuple[Array, Array]:
    """Shrunk LDA of (n, features) `x`: the (features, classes) weights, and the biases.

    weights = inverse(within-class covariance) @ class means, scaled so that logits spread by 1.
    """
    members = np.eye(classes)[targets]
    means = members.T @ x / members.sum(axis=0).clip(1)[:, None]
    centre, within = means.mean(axis=0), x - means[targets]
    covariance, overall = within.T @ within / len(x), x.var(axis=0) + 1e-4
    independent = np.diag(overall * np.mean(covariance.diagonal() / overall) + 1e-4)
    shrunk = (1 - SHRINKAGE) * covariance + SHRINKAGE * independent
    weights = np.linalg.solve(shrunk, (means - centre).T)
    biases = -0.5 * np.vecdot(means + centre, weights.T)
    spread = (x @ weights + biases).std(axis=1).mean() + 1e-6
    return weights / spread, biases / spread


class LinearExpert(nn.Module):
    def __init__(self, bins: int, orders: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.zeros(bins + orders, classes))
        self.bias = nn.Buffer(torch.zeros(classes))

    def fit(self, spectra: Array, orders: Array, targets: Array) -> None:
        """In cepstra, the level and slope that a microphone adds are apart from the fine peaks."""
        to_cepstra = scipy.fft.dct(np.eye(spectra.shape[1]), norm="ortho")[:, 1:]
        by_cepstrum, first = discriminant(spectra @ to_cepstra, targets, len(self.bias))
        by_order, second = discriminant(orders.astype(float), targets, len(self.bias))
        weights = np.vstack([SPECTRUM_SPREAD * to_cepstra @ by_cepstrum, ORDERS_SPREAD * by_order])
        self.weight.copy_(torch.from_numpy(weights))
        self.bias.copy_(torch.from_numpy(SPECTRUM_SPREAD * first + ORDERS_SPREAD * second))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([inputs["spectrum"], inputs["orders"]], dim=1) @ self.weight + self.bias
