"""`analyze --separate`: each rhythm's NMF component, written as a WAV file."""

import sys
from pathlib import Path

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.audio.sources import INT16_SCALE
from idlerwatch.recordings.analysis import Analysis

RANK = 6
"""Enough components for the fault to get one of its own, beside the belt's several noises."""
PEAK = 0.9
"""Of full scale, so that the file is loud and does not clip."""


def write_component(analysis: Analysis, folder: Path) -> None:
    rhythm = analysis.verdict.cross_check
    if not (rhythm and rhythm.frequency_hz and len(analysis.excerpt)):
        print(
            f"{analysis.file}: no rhythm to separate in channel {analysis.channel}", file=sys.stderr
        )
        return
    from idlerwatch.dsp.separation import separate  # SciPy's signal module is slow to import

    # Differencing weakens low frequencies, or the belt's rumble would take every component.
    sound = np.diff(analysis.excerpt / INT16_SCALE)
    component, _ = separate(sound, RATE_HZ, rhythm.frequency_hz, rank=RANK)
    folder.mkdir(parents=True, exist_ok=True)
    target = _unused_path(folder, f"{analysis.file.stem}-ch{analysis.channel}-{rhythm.fault}")
    write_sound(target, [PEAK * component / np.abs(component).max()])
    print(f"Wrote {target}", file=sys.stderr)


def _unused_path(folder: Path, stem: str) -> Path:
    path, copy = folder / f"{stem}.wav", 1
    while path.exists():
        copy += 1
        path = folder / f"{stem}-{copy}.wav"
    return path
