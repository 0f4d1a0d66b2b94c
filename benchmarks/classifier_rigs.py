"""The real rigs that stand in for idlers, and the rule for which of their faults knock."""

from collections import Counter
from dataclasses import replace

import numpy as np
import scipy.fft
import scipy.ndimage

from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch_training.evaluate import BATCH_S, opinions
from idlerwatch_training.labels import HEALTHY, part_of
from idlerwatch_training.recordings import find_recordings, usable_clips

PARTS = ("outer_race", "inner_race", "rolling_element", "cage")
ORDERS = {
    "bearing-sound": (3.578, 5.422, 4.677, 0.398),
    "bearing-vibration": (3.585, 5.415, 4.713, 0.398),
    "pillow-block": (3.05, 4.95, 3.98, 0.381),
    "slow-6205": (3.585, 5.415, 4.713, 0.398),
}
"""No setting of the starter or of the labelled recipe was chosen with slow-6205 in view."""
KNOCKING_DEPTH = 0.4
"""Between the deepest lines reported for healthy bearings (0.24) and the faintest knocks (0.6)."""
KINDS = ("Race fault that knocks", "Race fault that does not", "Ball fault", "Healthy")


def rig_recordings(data, rig):
    """A rig's recordings, each with its speed and the bearing's orders."""
    orders = dict(zip(PARTS, ORDERS[rig], strict=True))
    return [
        replace(each, geometry=Geometry(rpm=each.geometry.rpm, orders=orders))
        for each in find_recordings(data.absolute() / rig / "manifest.csv")
    ]


def modulation_depth(recording):
    """Of the labelled part, over the whole recording, by other code than the classifier's.

    It is the root of the summed squares of four harmonics above the floor, in the best of five
    band envelopes that were divided by their mean, at the best rate within 7% of the nominal one.
    """
    amplitudes = np.sqrt(split_bands(next(usable_clips(recording.path, 60))).power)
    bands = np.stack([each.mean(1) for each in np.array_split(amplitudes, 5, axis=1)], axis=1)
    lines = 2 * abs(scipy.fft.rfft(bands / bands.mean(-1, keepdims=True) - 1, norm="forward"))
    power = np.mean(lines**2, axis=0)
    excess = power - scipy.ndimage.median_filter(power, (1, 31))
    excess = 3 * scipy.ndimage.uniform_filter1d(excess, 3)
    rates_hz = recording.geometry.fault_rates_hz()[recording.label] * np.linspace(0.93, 1.07, 141)
    harmonics = np.rint(np.outer(rates_hz, [1, 2, 3, 4])).astype(int).clip(max=power.shape[1] - 1)
    return float(np.sqrt(excess[:, harmonics].sum(-1).max()))


def kind_of(recording):
    """One of `KINDS`, or None for a recording of several faults or of looseness."""
    if recording.label.endswith("race"):
        return KINDS[0] if modulation_depth(recording) >= KNOCKING_DEPTH else KINDS[1]
    return {"rolling_element": KINDS[2], HEALTHY: KINDS[3]}.get(recording.label)


def tally(heard, truth):
    """Windows in all, trusted and right, and trusted and wrong."""
    counts = Counter()
    for opinion in heard:
        right = part_of(opinion.label) == truth
        counts["windows"] += 1
        if opinion.trusted:
            counts["right" if right else "wrong"] += 1
    return counts


def by_kind(classifier, recordings):
    """The `tally` of each kind of recording. Every window counts, the first ones too."""
    totals = {kind: Counter() for kind in KINDS}
    for recording in recordings:
        if kind := kind_of(recording):
            clips = usable_clips(recording.path, BATCH_S)
            totals[kind] += tally(opinions(classifier, clips, recording.geometry), recording.label)
    return {kind: counts for kind, counts in totals.items() if counts}


def heading(title):
    print(f"\n| {title} | Windows | Trusted and right | Trusted and wrong |\n|---|---|---|---|")


def report(title, counts):
    right, wrong = (counts[key] / counts["windows"] for key in ("right", "wrong"))
    print(f"| {title} | {counts['windows']} | {right:.1%} | {wrong:.1%} |", flush=True)
