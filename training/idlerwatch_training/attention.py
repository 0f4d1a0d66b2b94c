"""The paper's dynamic self-attention (DSA) and its two branches. Tensors are (..., time, bins)."""

import torch
from torch import Tensor, nn

CACHED_SCORES = 2**18
"""Blocks are taken a few at a time, so that their scores (1 MB) stay in the processor's cache."""


def _uniform(*shape: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * fan_in**-0.5)


class DSA(nn.Module):
    """Independent DSA blocks (equations 4 to 7), each collapsed over time (equations 9 and 12).

    With `frames`, time is collapsed by the paper's learned vector. Without, each frame counts by
    the attention that it receives, so it does not matter where the window starts.
    """

    def __init__(
        self, blocks: int, width: int, heads: int, iterations: int, frames: int | None
    ) -> None:
        super().__init__()
        self.heads = heads
        self.w_qk = _uniform(iterations, blocks, width, width, fan_in=width)
        self.w_v = _uniform(iterations, blocks, width, width, fan_in=width)
        self.w_time = _uniform(blocks, 1, frames, 1, fan_in=frames) if frames else None

    def _by_head(self, weights: Tensor) -> Tensor:
        return weights.unflatten(-1, (self.heads, -1)).transpose(-2, -3)

    def scores(self, x: Tensor, w_qk: Tensor) -> Tensor:
        """softmax(Q'K / sqrt(d)) of equation 5. Query and key are one projection."""
        scale = (x.shape[-1] // self.heads) ** -0.25  # on the weights, not on the large product
        qk = x.unsqueeze(-3) @ self._by_head(w_qk * scale)
        return torch.softmax(qk @ qk.transpose(-1, -2), dim=-1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, blocks, time, width) to (batch, blocks, width), and the last block's scores."""
        step = max(1, CACHED_SCORES // (self.heads * x.shape[2] ** 2))
        outputs = []
        for start in range(0, x.shape[1], step):
            blocks = slice(start, start + step)
            output, scores = self._attend(x[:, blocks], blocks)
            outputs.append(output)
        return torch.cat(outputs, dim=1), scores[:, -1]

    def _attend(self, x: Tensor, blocks: slice) -> tuple[Tensor, Tensor]:
        w_qk, w_v = self.w_qk[:, blocks], self._by_head(self.w_v[:, blocks])
        for iteration in range(len(w_v) - 1):
            f = self.scores(x, w_qk[iteration]).mT @ (x.unsqueeze(-3) @ w_v[iteration])
            x = f.transpose(-2, -3).flatten(-2)
        # (V P) w = V (P w), and V = X W can wait until time is gone: the same result, exactly,
        # without the two largest products.
        scores = self.scores(x, w_qk[-1])
        if self.w_time is None:
            weights = scores.mean(-2)
        else:
            weights = (scores @ self.w_time[blocks]).squeeze(-1)
        return ((weights @ x).unsqueeze(-2) @ w_v[-1]).flatten(-3), scores


class MultiFrequency(nn.Module):
    """MF-Cov DSA (equations 8 to 10): how half-overlapping bands vary with one another."""

    def __init__(
        self, bins: int, width: int, heads: int, iterations: int, frames: int | None
    ) -> None:
        super().__init__()
        self.bands, self.width = 2 * bins // width - 1, width
        self.dsa = DSA(self.bands, width, heads, iterations, frames)
        rows, columns = torch.tril_indices(self.bands, self.bands, offset=-1)
        self.register_buffer("mask", rows * self.bands + columns, persistent=False)
        self.outputs = len(rows)

    def forward(self, x: Tensor) -> Tensor:
        halves = x.unflatten(-1, (-1, self.width // 2)).transpose(1, 2)
        theta, _ = self.dsa(torch.cat([halves[:, :-1], halves[:, 1:]], dim=-1))
        return (theta @ theta.transpose(1, 2)).flatten(1).index_select(1, self.get_buffer("mask"))


class ResidualDSA(nn.Module):
    """One DSA block that keeps its (batch, tokens, width) input and adds what it attends to.

    A comb must look at those unlike itself, so here query and key are separate projections.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.w_qkv = nn.Linear(width, 3 * width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.w_qkv(x).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        scores = torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, dim=-1)
        return x + (scores @ v).transpose(1, 2).flatten(2)
