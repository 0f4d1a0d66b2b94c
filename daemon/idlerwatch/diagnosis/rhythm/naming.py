"""Which part of which roller makes a rhythm, if the evidence fits any."""

from dataclasses import dataclass

import numpy as np

from idlerwatch.diagnosis.geometry import RollerType
from idlerwatch.diagnosis.rhythm.search import NEAR_EXPECTED, ROW_CORRELATION, Rhythm
from idlerwatch.dsp.comb import line_means, significance
from idlerwatch.dsp.modulation import Spectra, independent_bins
from idlerwatch.dsp.types import Array

MEASURED_ERROR, ASSUMED_ERROR = 0.012, 0.022
"""How far a part's rate lies from its nominal one: by wear, slip and its maker when the turn
rate is heard, and by the drive's error as well when it is not."""
MOST_ERRORS = 2.7
"""Further off than this, a part is named only by its sidebands."""
MOST_SLIP = 0.045
"""With sidebands at the heard turn rate, a race may be this far off. One real rig's is 3.8%."""
PLAUSIBLE_SPEEDS = (0.35, 2.8)
"""Sidebands name a part only if the configured speed would be out by no more than this."""
SIDEBAND_LINES = 3
SIDEBANDS_HEARD = 3.0
"""Deviations that most of the first lines' sidebands must reach."""
SIDEBAND_WORTH = 8.0
"""In squared errors. Sidebands at the spacing that a part implies outweigh a close rate."""
BALL_SHOWS_SIDEBANDS = 30.0
"""A damaged ball passes through the load zone, so from this significance it must have them."""
CLEAR_LEAD = 1.5
"""Squared errors by which the best part must lead another."""
RELATED = 0.008
"""Rates this close to a simple relation have it. A ball and an inner race less one turn, the
closest of two true faults, lie 1.4% apart."""


@dataclass(frozen=True)
class RhythmName:
    fault: str = "unidentified"
    roller: str | None = None
    turn_hz: float | None = None
    """The turn rate that the part implies, at the configured speed."""
    speed_error: float | None = None
    """That over the roller's nominal one, where the two are too far apart for wear to explain."""


NO_NAME = RhythmName()


def name_rhythm(
    rhythm: Rhythm,
    spectra: Spectra,
    rollers: list[RollerType],
    given_hz: float | None,
    *,
    speed_measured: bool,
) -> RhythmName:
    name = _name_part(rhythm, spectra, rollers, speed_measured)
    if name == NO_NAME and given_hz and abs(rhythm.rate_hz / given_hz - 1) < NEAR_EXPECTED:
        return RhythmName("periodic")
    return name


def _name_part(
    rhythm: Rhythm, spectra: Spectra, rollers: list[RollerType], speed_measured: bool
) -> RhythmName:
    error = MEASURED_ERROR if speed_measured else ASSUMED_ERROR
    row = rhythm.weights @ spectra.ratio
    ranked: list[tuple[float, RhythmName]] = []
    for roller in rollers:
        for part, order, cage in _parts(roller):
            turn_hz = rhythm.rate_hz / order
            ratio = turn_hz / roller.turn_hz
            if not PLAUSIBLE_SPEEDS[0] < ratio < PLAUSIBLE_SPEEDS[1]:
                continue
            errors = abs(ratio - 1) / error
            fits = errors < MOST_ERRORS
            spacings = _spacings(part, cage) if fits or part != "rolling_element" else []
            sidebands = any(_has_sidebands(rhythm, spectra, row, s / order) for s in spacings)
            if speed_measured and part.endswith("race") and not fits:
                slipping = abs(ratio - 1) < MOST_SLIP
                heard_spacing = roller.turn_hz / rhythm.rate_hz
                fits = slipping and _has_sidebands(rhythm, spectra, row, heard_spacing)
            if spacings and part == "rolling_element" and not sidebands:
                fits = fits and rhythm.significance < BALL_SHOWS_SIDEBANDS
            if fits or sidebands:
                score = SIDEBAND_WORTH * sidebands - min(errors, MOST_ERRORS + 0.2) ** 2
                ranked.append(
                    (score, RhythmName(part, roller.name, turn_hz, None if fits else ratio))
                )
    if not ranked:
        return NO_NAME
    top, best = max(ranked, key=lambda each: each[0])
    rivals = [name for score, name in ranked if score > top - CLEAR_LEAD]
    if any(rival.fault != best.fault for rival in rivals):
        return NO_NAME
    if any(rival.roller != best.roller for rival in rivals):
        return RhythmName(best.fault, None, best.turn_hz)
    return best


def _parts(roller: RollerType) -> list[tuple[str, float, float | None]]:
    """Each part's name and order, with the order of its bearing's cage."""
    parts = [
        (str(part), order, design.get("cage"))
        for design in roller.designs
        for part, order in design.items()
    ]
    return [*parts, ("eccentric", 1.0, None)]


def _spacings(part: str, cage: float | None) -> list[float]:
    """In turns, how often this part's damage may pass through the load zone.

    Either ring may be the one that turns, since bearings are tried on motors too.
    """
    if part == "rolling_element":
        return [cage, 1 - cage] if cage else []
    return [1.0] if part.endswith("race") else []


def _has_sidebands(rhythm: Rhythm, spectra: Spectra, row: Array, spacing: float) -> bool:
    """`spacing` is a share of the rhythm's rate, and `row` its weighted spectrum."""
    starts, counts = rhythm.comb.spans(spectra.seconds, np.array([[spacing], [-spacing]]))
    starts, counts = starts[:, :SIDEBAND_LINES], counts[:SIDEBAND_LINES]
    pooled = rhythm.weights @ ROW_CORRELATION @ rhythm.weights
    freedom = independent_bins(counts) * spectra.looks / pooled
    deviations = np.sort(significance(line_means(row, starts, counts) - 1, freedom[:, None]), None)
    return bool(deviations[len(deviations) // 3] > SIDEBANDS_HEARD)


def explains(first_hz: float, second_hz: float, rollers: list[RollerType]) -> bool:
    """Whether a second rhythm is only a harmonic, subharmonic or sideband of the first."""
    multiples = np.array([1, 2, 3, 4, 1 / 2, 1 / 3, 1 / 4, 3 / 2, 2 / 3])
    turns_hz = np.array([roller.turn_hz for roller in rollers])
    orders = [order for roller in rollers for d in roller.designs for order in d.values()]
    spacings_hz = np.outer(turns_hz, [1, 2, *(order for order in orders if order < 1)]).ravel()
    related_hz = np.concatenate(
        [first_hz * multiples, first_hz + spacings_hz, first_hz - spacings_hz]
    )
    return bool(np.abs(related_hz / second_hz - 1).min() < RELATED)
