"""Finding labelled recordings, reading them, and holding some out for validation."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import IncompleteRecording, read_windows, recordings_in
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.dataset import MANIFEST
from idlerwatch_training.labels import Spellings
from idlerwatch_training.manifest import Recording, completed, read_manifest
from idlerwatch_training.progress import tell_user

HELD_OUT_SHARE = 0.15
"""Enough to calibrate and to stop early on, while most of the data is still learned from."""


def sound_files(folder: Path) -> list[Path]:
    """The recordings under a folder, of which there must be some, or the one file given."""
    if not folder.exists():
        raise UserError(f"{folder}: no such file or folder")
    files = [folder] if folder.is_file() else recordings_in(folder)
    if not files:
        raise UserError(f"{folder}: holds no recordings; add some, or remove the folder")
    return files


def find_recordings(data: Path) -> list[Recording]:
    """A manifest's rows, or a folder's files. A manifest inside the folder adds group and rpm."""
    if not data.exists():
        raise UserError(f"{data}: no such file or folder")
    if data.is_file():
        return read_manifest(data)
    listed = read_manifest(data / MANIFEST) if (data / MANIFEST).is_file() else []
    folders = sorted(path for path in data.glob("[!.]*/") if path.name != "__MACOSX")
    labels = {row.label for row in listed}
    if listed and not any(folder.name in labels for folder in folders):
        return listed
    if not folders:
        raise UserError(f"{data}: needs one subfolder of recordings per label, or a {MANIFEST}")
    rows = {row.path: row for row in listed}
    return [
        replace(rows.get(path, Recording(path, "")), label=folder.name)
        for folder in folders
        for path in sound_files(folder)
    ]


def normalise(recordings: list[Recording], geometry: Geometry, spell: Spellings) -> list[Recording]:
    """One spelling per label, a group for each, and no copies, which would leak across a split.

    `geometry` fills in the speed and the bearing of recordings that have none of their own.
    """
    unique: dict[bytes | Path, Recording] = {}
    for given in recordings:
        group, own = given.group or str(given.path), completed(given.geometry, geometry)
        recording = Recording(given.path, spell(given.label), group, own)
        first = unique.setdefault(_identity(recording.path), recording)
        if first.label != recording.label:
            copy = "" if first.path == recording.path else f" (as {recording.path})"
            raise UserError(
                f"{first.path}: one recording is labelled both {first.label} and "
                f"{recording.label}{copy}; remove the wrong one"
            )
    return list(unique.values())


def _identity(path: Path) -> bytes | Path:
    if not path.is_file() or not path.stat().st_size:
        return path  # reading it will say what is wrong
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def usable_windows(path: Path) -> Iterator[Array]:
    """The first channel's seconds, without those that are constant or not numbers."""
    count = 0
    try:
        for window in read_windows(path):
            if np.isfinite(window[0]).all() and np.ptp(window[0]) > 0:
                count += 1
                yield window[0]
    except IncompleteRecording as error:
        if not count:
            raise
        tell_user(f"{error}. Its first {count} s are used.")
    if not count:
        raise UserError(f"{path}: the first channel is silent")


def usable_clips(path: Path, seconds: int) -> Iterator[Array]:
    """`usable_windows`, stacked `seconds` at a time. The last clip may be shorter."""
    windows = usable_windows(path)
    while clip := list(islice(windows, seconds)):
        yield np.stack(clip)


def held_out_groups(seconds: dict[Recording, float], seed: int) -> set[str]:
    """Whole groups that hold about `HELD_OUT_SHARE` of each label, and leave some of each."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for recording, length in seconds.items():
        groups[recording.group][recording.label] += max(1, int(length))
    total = sum(groups.values(), Counter())
    left, held = total.copy(), set()
    names = list(groups)
    for index in np.random.default_rng(seed).permutation(len(names)):
        group = groups[names[index]]
        wanted = any(left[label] > (1 - HELD_OUT_SHARE) * total[label] for label in group)
        if wanted and all(left[label] > count for label, count in group.items()):
            left -= group
            held.add(names[index])
    return held
