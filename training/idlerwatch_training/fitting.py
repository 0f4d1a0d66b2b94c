"""The training loop: balanced batches, early stopping, checkpoints, and one process or many."""

import math
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.dsp.types import Array
from idlerwatch_training.calibration import best_belief
from idlerwatch_training.examples import SAMPLE_ROWS, Examples
from idlerwatch_training.model import Calibrated
from idlerwatch_training.networks import DefaultNetwork, TensorInputs
from idlerwatch_training.presets import Preset
from idlerwatch_training.progress import tell_user, track

CHECKPOINT_FORMAT = 1
FINISH_FROM = 0.6
"""The share of training after which the learning rate is low. Stopping early skips to here."""
PATIENCE_SHARE = 0.05
"""A long schedule waits for this share of its epochs, if that is more than its own patience."""
MAX_FINISHING_EPOCHS = 50
"""After an early stop, however many epochs were allowed."""
SMALLEST_BATCH = 4
"""For each process, since batch normalisation needs several examples."""


@dataclass
class FitProgress:
    """How far training has come. With the weights and the optimiser, it is the checkpoint."""

    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf
    accuracy: float | None = None
    """Balanced, on the held-out groups, when they were last unseen."""
    stride: int = 1
    """How many epochs of the schedule each real epoch covers. Above 1 only after an early stop."""


@contextmanager
def process_group() -> Iterator[torch.device]:
    """This process's device, joined with the others if torchrun started it."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.set_flush_denormal(True)  # sharp attention makes many, and each costs a hundred cycles
    try:
        yield device
    finally:
        torch.set_flush_denormal(False)
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _from_leader(value: Any) -> Any:
    """The first process's `value`, so that all take the same decisions."""
    box = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(box)
    return box[0]


class Fitting:
    """Trains `model` in place. With `fold_in`, the held-out groups join the finishing epochs."""

    def __init__(
        self,
        model: Calibrated,
        examples: Examples,
        preset: Preset,
        device: torch.device,
        seed: int,
        fold_in: bool,
    ) -> None:
        self._model, self._examples, self._preset = model.to(device), examples, preset
        self._device, self._seed, self._fold_in = device, seed, fold_in
        tested = set(examples.targets[examples.held_out])
        tests_only_part = fold_in or len(tested) < len(examples.labels)
        self._prior = model.belief.cpu().clone() if tests_only_part else None
        self._optimiser = preset.optimiser([w for w in model.parameters() if w.requires_grad])
        self._network: torch.nn.Module = model.network
        self._rank, self._processes = 0, 1
        if distributed.is_initialized():
            self._rank, self._processes = distributed.get_rank(), distributed.get_world_size()
            self._network = DistributedDataParallel(model.network)

    def run(self, checkpoint: Path, fingerprint: str) -> FitProgress:
        """Train to the end, from the checkpoint if it is of the same data and options."""
        epochs, held_out = self._preset.epochs, self._examples.held_out
        finish = math.ceil(FINISH_FROM * epochs)
        if self._fold_in:
            finish = min(finish, epochs - 1)
        progress = self._resume(checkpoint, fingerprint)
        while progress.epoch < epochs:
            folded = self._fold_in and progress.epoch >= finish
            rows = np.flatnonzero(~held_out | folded)
            if progress.epoch in (0, finish):
                self._fit_linear_expert(rows)
            loss = self._epoch(progress, rows)
            progress.epoch += progress.stride
            report = f"Epoch {min(progress.epoch, epochs)} of {epochs}: loss {loss:.3f}"
            if held_out.any() and not folded:
                held_loss, progress.accuracy = _from_leader(self._validate())
                report += f", held-out balanced accuracy {progress.accuracy:.1%}"
                if held_loss < progress.best_loss:
                    progress.best_loss, progress.best_epoch = held_loss, progress.epoch
                patience = max(self._preset.patience, PATIENCE_SHARE * epochs)
                if progress.best_epoch + patience <= progress.epoch < finish:
                    report += "; no longer improving, so stopping early after a few slow epochs"
                    progress.epoch = finish
                    progress.stride = math.ceil((epochs - finish) / MAX_FINISHING_EPOCHS)
            self._save(checkpoint, fingerprint, progress)
            tell_user(report)
        return progress

    def _fit_linear_expert(self, rows: Array) -> None:
        if isinstance(network := self._model.network, DefaultNetwork):
            rows = np.random.default_rng(self._seed).permutation(rows)[:SAMPLE_ROWS]
            spectra, orders = (self._examples.column(name, rows) for name in ("spectrum", "orders"))
            network.linear.fit(spectra, orders, self._examples.targets[rows])

    def _batch(self, rows: Array) -> TensorInputs:
        inputs = self._examples.inputs(rows)
        return {name: torch.from_numpy(value).to(self._device) for name, value in inputs.items()}

    def _odds(self, rows: Array) -> Array:
        """How often each of `rows` is to be drawn, relative to the others."""
        if not self._preset.balanced:
            return np.ones(len(rows))
        labels, targets = self._examples.labels, self._examples.targets[rows]
        healthy = max(1, self._preset.healthy_share * len(labels))
        by_label = np.array([1 if fault_of(label) else healthy for label in labels])
        return by_label[targets] / np.bincount(targets)[targets]

    def _epoch(self, progress: FitProgress, rows: Array) -> float:
        """Each epoch has its own seed, so a resumed run ends where an unbroken one would."""
        rng = np.random.default_rng([self._seed, progress.epoch])
        torch.manual_seed(int(rng.integers(2**62)) + self._rank)
        preset, targets = self._preset, self._examples.targets
        odds = self._odds(rows)
        size = max(preset.batch // self._processes, SMALLEST_BATCH)
        steps = math.ceil(len(rows) / size / self._processes)
        draws = rng.choice(rows, (steps, self._processes, size), p=odds / odds.sum())
        self._network.train()
        total = 0.0
        for step, batch in enumerate(track(draws[:, self._rank], "Training", steps)):
            done = min(1, (progress.epoch + progress.stride * step / steps) / preset.epochs)
            for group in self._optimiser.param_groups:
                group["lr"] = self._optimiser.defaults["lr"] * preset.schedule(done)
            logits = self._network(self._batch(batch)).logits
            truth = torch.from_numpy(targets[batch]).to(self._device)
            loss = preset.loss(logits[:, 0], truth)
            self._optimiser.zero_grad()
            loss.backward()
            if preset.max_gradient:
                torch.nn.utils.clip_grad_norm_(self._model.parameters(), preset.max_gradient)
            self._optimiser.step()
            total += loss.item()
            if not math.isfinite(total):
                raise UserError("training diverged; try another --seed, or the default preset")
        return total / steps

    @torch.no_grad()
    def _validate(self) -> tuple[float, float]:
        """Calibrate on the held-out groups, and give the loss and balanced accuracy there."""
        examples, network = self._examples, self._model.network.eval()
        rows = np.flatnonzero(examples.held_out & ~examples.varied)
        batches = np.array_split(rows, math.ceil(len(rows) / self._preset.batch))
        logits = torch.cat([network(self._batch(batch)).logits for batch in batches]).cpu()
        targets = torch.from_numpy(examples.targets[rows])
        belief, loss = best_belief(logits, targets, self._prior)
        self._model.belief.copy_(belief)
        right = ((belief @ logits).argmax(1) == targets).float()
        return loss, float(np.mean([right[targets == t].mean() for t in targets.unique()]))

    def _save(self, checkpoint: Path, fingerprint: str, progress: FitProgress) -> None:
        if self._rank == 0:
            state = {
                "format": CHECKPOINT_FORMAT,
                "fingerprint": fingerprint,
                "position": asdict(progress),
                "model": self._model.state_dict(),
                "optimiser": self._optimiser.state_dict(),
            }
            with replacing(checkpoint) as partial, partial.open("wb") as file:
                torch.save(state, file)

    def _resume(self, checkpoint: Path, fingerprint: str) -> FitProgress:
        state = _from_leader(read_checkpoint(checkpoint) if self._rank == 0 else None)
        if not state:
            return FitProgress()
        if state["fingerprint"] != fingerprint:
            tell_user(f"{checkpoint} is from other data or options, so training starts afresh.")
            return FitProgress()
        self._model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])
        tell_user(f"Resuming after epoch {state['position']['epoch']}.")
        return FitProgress(**state["position"])


def read_checkpoint(checkpoint: Path) -> dict[str, Any] | None:
    if not checkpoint.exists():
        return None
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        newer = state["format"] > CHECKPOINT_FORMAT
    except (RuntimeError, pickle.UnpicklingError, EOFError, LookupError, OSError) as error:
        raise UserError(f"{checkpoint}: damaged; delete it to train from the start") from error
    if newer:
        raise UserError(f"{checkpoint}: made by a newer idlerwatch; upgrade, or delete it")
    return state
