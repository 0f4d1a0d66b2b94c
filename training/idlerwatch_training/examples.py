"""Training examples: features computed once and kept on disk, so that memory sets no limit."""

import copy
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from idlerwatch.diagnosis.classifier_inputs import InputMaker, Inputs
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.types import Array
from idlerwatch_training.augment import FaultLayer, vary
from idlerwatch_training.foreign import CLIP_S
from idlerwatch_training.labels import HEALTHY
from idlerwatch_training.machines import USUAL_SPEED_ERROR
from idlerwatch_training.manifest import Recording, at_speed
from idlerwatch_training.recordings import usable_clips

WANTED_EXAMPLES = 14_000
"""Variations fill each label's share of this, which evens out unequal classes as well."""
MAX_VARIATIONS = 24
"""Further variations of one second lengthen training without improving the model."""
BEARING_HIDDEN, SPEED_HIDDEN = 0.2, 0.1
"""The share of variations shown without them, so that the model also works without geometry."""
SAMPLE_ROWS = 20_000
"""Enough examples to estimate a mean or a covariance."""
DISTURBED = 0.3
"""The share of a site's healthy variations that get foreign sound laid over them."""


class TrainingClip(NamedTuple):
    windows: Array
    """(seconds, RATE_HZ) consecutive seconds. Each is an example that looks back on the rest."""
    geometry: Geometry
    label: str
    held_out: bool
    varied: bool = False
    """Whether it was augmented. Such clips are learned from, and never used for validation."""
    simulated: bool = False
    """A simulated fault laid over a recording."""


class Examples:
    """The features of a stream of clips, in an unlinked file, which no crash leaves behind."""

    def __init__(self, clips: Iterable[TrainingClip], front_end: FrontEnd, folder: Path) -> None:
        labels, flags = [], []
        with tempfile.TemporaryFile(dir=folder) as file:
            for clip in clips:
                count = len(clip.windows)
                maker = InputMaker(front_end, [clip.geometry])
                inputs = maker.inputs(np.zeros(count, int), clip.windows, split_bands(clip.windows))
                file.write(np.hstack([v.reshape(count, -1) for v in inputs.values()]).tobytes())
                labels += [clip.label] * count
                flags += [(clip.held_out, clip.varied, clip.simulated)] * count
            file.flush()
            row = np.dtype([(name, np.float32, value.shape[1:]) for name, value in inputs.items()])
            self._rows = np.memmap(file, row, mode="r")
        self._names = list(inputs)
        names, self.targets = np.unique(labels, return_inverse=True)
        self.labels: list[str] = names.tolist()
        self.held_out, self.varied, self.simulated = np.array(flags).T

    def labelled(self, label: str) -> Array:
        return np.array(self.labels)[self.targets] == label

    def column(self, name: str, rows: Array) -> Array:
        return self._rows[name][rows]

    def inputs(self, rows: Array) -> Inputs:
        return {name: self.column(name, rows) for name in self._names}

    def regrouped(
        self, labels: Sequence[str], rename: Callable[[str], str], *inputs: str
    ) -> "Examples":
        """The same examples under other labels, with only some of their inputs."""
        other = copy.copy(self)
        other.labels, other._names = list(labels), list(inputs)
        other.targets = np.array([labels.index(rename(old)) for old in self.labels])[self.targets]
        return other


@dataclass(frozen=True)
class Augmentation:
    """What is made of each clip, beyond the clip itself."""

    augment: bool
    vary_held_out: bool
    """Needed only if the held-out groups join the last epochs."""
    noises: Sequence[Array] = ()
    geometry: Geometry | None = None
    """If given, its faults are laid over the healthy recordings."""


def from_recordings(
    seconds: dict[Recording, float], held_out: set[str], augmentation: Augmentation, seed: int
) -> Iterator[list[TrainingClip]]:
    """The clips made from each few seconds of each recording."""
    rng = np.random.default_rng(seed)
    layer = FaultLayer(augmentation.geometry, rng) if augmentation.geometry else None
    lengths: Counter[str] = Counter()
    for recording, length in seconds.items():
        lengths[recording.label] += max(1, int(length))
    share = WANTED_EXAMPLES / len({*lengths, *(layer.parts if layer else [])})
    for recording in seconds:
        held = recording.group in held_out
        wanted = share / lengths[recording.label]
        earlier: list[Array] = []
        for windows in usable_clips(recording.path, CLIP_S):
            clip = TrainingClip(windows, recording.geometry, recording.label, held)
            around = np.concatenate([*earlier, *windows])
            earlier = [windows[-1]]
            faults = layer if clip.label == HEALTHY else None
            made = [clip]
            if faults and held:
                made += [_faulty(clip, str(rng.choice(faults.parts)), faults)]
            if augmentation.vary_held_out or not held:
                made += _variations(clip, around, wanted, augmentation, faults, rng)
            yield made


def _variations(
    clip: TrainingClip,
    around: Array,
    wanted: float,
    augmentation: Augmentation,
    faults: FaultLayer | None,
    rng: np.random.Generator,
) -> Iterator[TrainingClip]:
    """About `wanted` variations of a clip, and as many with each fault laid over it.

    `around` is the clip's sound after the second before it, which leaves room to stretch it.
    """
    own_count = min(math.ceil(wanted), MAX_VARIATIONS) if augmentation.augment else 0
    labels = [clip.label] * own_count
    if faults:  # hours of sound need not carry every fault in every clip
        copies = min(math.ceil(wanted), MAX_VARIATIONS // 2)
        labels *= 2  # healthy sound is drawn more often than any one fault, so it needs more
        labels += [part for part in faults.parts * copies if rng.random() < wanted]
    for label in labels:
        sound = clip.windows.ravel()
        if augmentation.augment:
            sound = vary(around, len(clip.windows), augmentation.noises, rng)
        if faults:
            sound = faults.another_roller(sound, clip.geometry.turn_hz or 0)
            if label == HEALTHY and rng.random() < DISTURBED:
                sound = faults.disturb(sound)
        varied = clip._replace(windows=sound.reshape(clip.windows.shape), varied=True)
        if faults and label != HEALTHY:
            varied = _faulty(varied, label, faults)
        yield varied._replace(geometry=_described_otherwise(clip.geometry, rng))


def _faulty(clip: TrainingClip, part: str, faults: FaultLayer) -> TrainingClip:
    sound = faults.lay(part, clip.windows.ravel(), clip.geometry.turn_hz or 0)
    return clip._replace(windows=sound.reshape(clip.windows.shape), label=part, simulated=True)


def _described_otherwise(geometry: Geometry, rng: np.random.Generator) -> Geometry:
    """Another way in which the machine might have been described: a little off, or in part."""
    chance = rng.random()
    if chance < SPEED_HIDDEN or not geometry.turn_hz:
        return Geometry()
    turn_hz = geometry.turn_hz * np.exp(rng.normal(0, USUAL_SPEED_ERROR))
    return at_speed(Geometry() if chance < BEARING_HIDDEN else geometry, turn_hz)
