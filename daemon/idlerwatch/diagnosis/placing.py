"""Where along the belt a fault is: from when its knocks arrive, and from how loud it is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from idlerwatch.diagnosis.layout import Layout
from idlerwatch.dsp.comb import Comb
from idlerwatch.dsp.types import Array

SOUND_M_S = 343.0
ACROSS_M = np.array([0.4, 0.8, 1.2, 1.6, 2.2])
"""How far the roller may be from the line of microphones. Each is tried."""
STEP_M = 0.25
"""Between the places that are tried where the frame spacing is not given."""
REACH_M, NEIGHBOURS_WITHIN_M = 6.0, 14.0
"""A fault is looked for this far from its microphone, with the help of others this close."""
NEIGHBOURS = 2
"""On either side."""

DELAYS_S = np.arange(-0.045, 0.045, 0.0002)
"""What sound needs for `NEIGHBOURS_WITHIN_M`, in steps well under an envelope's resolution."""
HARMONICS = (2, 12)
"""Echoes delay the first, and healthy bearings share it."""
HARMONIC_CAP = 4.0
"""Deviations beyond which a harmonic counts no more, so that the high, sharp ones decide."""
DELAY_MEMORY = 0.8
"""The share of the earlier looks that is kept."""
DELAY_DOUBT = 0.15
"""A place whose delays fit within this share of the best one's is as likely, since echoes shift
the delays a little."""

LEVEL_ERROR_DB = 3.0
"""In the difference between two microphones, from their gains, echoes and the belt between."""
TOO_FAINT_DB = 14.0
"""A microphone that hears the fault this much less is taken to hear mostly something else."""
LEVEL_WORTH = 0.5
"""Of a squared level error, beside the delays' deviations."""
LEAST_DOUBT = 1.5
"""Places that score within this of the best are not ruled out."""


@dataclass(frozen=True)
class Place:
    position_m: float
    error_m: float


def neighbours_of(layout: Layout, row: int) -> list[int]:
    """The microphones that can help to place a fault at this one."""
    microphones, here_m = layout.microphones, layout.microphones[row].position_m
    rows = range(max(row - NEIGHBOURS, 0), min(row + NEIGHBOURS + 1, len(microphones)))
    return [
        other
        for other in rows
        if other != row
        and here_m is not None
        and (there_m := microphones[other].position_m) is not None
        and abs(there_m - here_m) <= NEIGHBOURS_WITHIN_M
    ]


def delay_scores(own: Array, other: Array, comb: Comb, rate_hz: int, speed_ratio: float) -> Array:
    """Deviations for each of `DELAYS_S` by which the knocks reach `other` later than `own`.

    Both are (frames,) envelopes in travel. With X and Y their spectra, each harmonic's line gives
    z = sum(Y X*) / sqrt(sum(|X|^2) floor(Y)), and a delay t scores Re sum(z exp(j 2 pi f t)).
    """
    seconds = len(own) / rate_hz
    last = min(max(HARMONICS[1], comb.last), int(0.49 * rate_hz / comb.rate_hz))
    comb = replace(comb, first=min(max(HARMONICS[0], comb.first), last), last=last)
    taper = np.sin(np.linspace(0, np.pi, len(own), dtype=np.float32))
    x, y = scipy.fft.rfft(np.array([own, other]) * taper)
    starts, counts = comb.spans(seconds)
    ends = np.minimum(starts + counts, len(x) - 1)
    cross, power = (np.append(0, np.cumsum(each)) for each in (y * x.conj(), np.abs(x) ** 2))
    floor = np.median(np.abs(y[starts[0] : ends[-1]]) ** 2) / np.log(2)
    z = (cross[ends] - cross[starts]) / np.sqrt((power[ends] - power[starts]) * floor + 1e-12)
    z /= np.sqrt(1 + np.abs(z / HARMONIC_CAP) ** 2)
    phases = 2 * np.pi * np.outer(DELAYS_S, comb.harmonics * comb.rate_hz * speed_ratio)
    return (np.exp(1j * phases) @ z).real / np.sqrt(len(z) / 2)


def locate(
    layout: Layout,
    row: int,
    levels_db: Mapping[int, float],
    delays: Mapping[int, Array],
    last: Place | None,
) -> Place:
    """The likeliest place of a fault that microphone `row` answers for.

    By neighbour, `levels_db` holds how much louder the fault is there, and `delays` its
    `delay_scores`. Sound falls off as 1/r. The `last` place is kept while it is not ruled out.
    """
    here_m = layout.microphones[row].position_m or 0.0
    step_m = layout.frame_spacing_m or STEP_M
    reach_m = max(REACH_M, step_m)
    places_m = step_m * np.arange(
        np.ceil((here_m - reach_m) / step_m), (here_m + reach_m) // step_m + 1
    )

    def distances_m(other: int) -> Array:
        return np.hypot((layout.microphones[other].position_m or 0) - places_m[:, None], ACROSS_M)

    by_level, by_delay = np.zeros((2, len(places_m), len(ACROSS_M)))
    for other, heard_db in levels_db.items():
        expected_db = 20 * np.log10(distances_m(row) / distances_m(other))
        error_db = np.maximum(expected_db, -TOO_FAINT_DB) - max(heard_db, -TOO_FAINT_DB)
        by_level -= LEVEL_WORTH * (error_db / LEVEL_ERROR_DB) ** 2
    for other, scores in delays.items():
        by_delay += np.interp((distances_m(other) - distances_m(row)) / SOUND_M_S, DELAYS_S, scores)
    # Other things equal, a fault that is heard at all is near.
    scores = (by_level + by_delay).max(axis=1) - 0.1 * np.abs(places_m - here_m)
    doubt = max(LEAST_DOUBT, DELAY_DOUBT * by_delay.max())
    best_m = float(places_m[scores.argmax()])
    if last and scores[np.abs(places_m - last.position_m).argmin()] > scores.max() - doubt / 3:
        best_m = last.position_m
    error_m = float(np.abs(places_m[scores > scores.max() - doubt] - best_m).max())
    return Place(
        round(best_m, 3), round(error_m + (0 if layout.frame_spacing_m else 2 * STEP_M), 2)
    )
