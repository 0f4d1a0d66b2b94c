"""The paper's method written out literally, which every speed is measured against."""

import atexit
import logging
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import scipy.signal
import torch

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.classifier import open_session
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.dsp.spectrogram import BIN_HZ, FRAME, PAPER_HOP
from idlerwatch.dsp.weighting import weighting_gain
from idlerwatch_training.export import export
from idlerwatch_training.model import Model
from idlerwatch_training.presets import PAPER


def dsa(x, block, index):
    """Equations 4 to 7, then 9 or 12, for a (time, bins) map and one block's weights."""
    for w_qk, w_v in zip(block.w_qk[:, index], block.w_v[:, index], strict=True):
        q = (x @ w_qk).unflatten(1, (block.heads, -1)).permute(1, 2, 0)
        v = (x @ w_v).unflatten(1, (block.heads, -1)).permute(1, 2, 0)
        f = v @ torch.softmax(q.transpose(1, 2) @ q / q.shape[1] ** 0.5, dim=-1)
        x = f.flatten(0, 1).T
    return (x.T @ block.w_time[index, 0])[:, 0]


class Literal(torch.nn.Module):
    """Figure 4 in the paper's own order of operations, on the weights of a `PaperNetwork`."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, spectrogram):
        network = self.network
        x = spectrogram / network.unit
        theta = torch.stack(
            [dsa(x[:, 16 * i : 16 * i + 32], network.bands.dsa, i) for i in range(31)]
        )
        rows, columns = np.tril_indices(31, -1)
        h_mf = (theta @ theta.T)[rows.tolist(), columns.tolist()]
        return network.head(torch.cat([h_mf, dsa(x, network.whole, 0)]))


def literal_spectrogram(window):
    _, _, stft = scipy.signal.stft(
        window, RATE_HZ, nperseg=FRAME, noverlap=FRAME - PAPER_HOP, boundary=None, padded=False
    )
    return np.abs(stft[1:].T) * (weighting_gain(BIN_HZ, "A") * FRAME / 2).astype(np.float32)


@cache
def _untrained():
    """Speed does not depend on what the weights have learned."""
    torch.manual_seed(0)
    return Model(PAPER.front_end, PAPER.shape, len(CONDITIONS)).eval()


@cache
def paper_reference():
    """A function from one window to logits: scipy's STFT, then ONNX Runtime on one thread."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.tensor(literal_spectrogram(np.zeros(RATE_HZ, np.float32)))
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Literal(_untrained().network).eval(), (example,), optimize=False, verbose=False
        )
    session = open_session(program.model_proto.SerializeToString())
    return lambda window: session.run(None, {"spectrogram": literal_spectrogram(window)})[0]


@cache
def paper_preset_model():
    """The same weights as a model file, which lasts until this process ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    export(_untrained(), list(CONDITIONS), Path(folder, "paper.onnx"), "nothing")
    return Path(folder, "paper.onnx")
