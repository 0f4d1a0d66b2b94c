"""How soon a rhythm may count as a fault: at once, after a few looks, or after minutes."""

from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.rhythm import equipment
from idlerwatch.diagnosis.rhythm.averages import RECENT_LOOKS, Averages
from idlerwatch.diagnosis.rhythm.learner import Learner
from idlerwatch.diagnosis.rhythm.naming import NO_NAME
from idlerwatch.diagnosis.rhythm.search import RATE_STEP
from idlerwatch.diagnosis.rhythm.segment import Look
from idlerwatch.diagnosis.rhythm.track import CERTAIN, Track, Trust
from idlerwatch.dsp.comb import Lines

PLAIN = 12.0
"""Deviations at which a large rhythm needs no second look."""
SLOW_NEEDS_S = 8
"""Before a slow knock that is no bearing's counts on first hearing."""
SILENCED_DB = 5.0
"""With its lines gone and its sound down by this, the belt may be standing. Any machine nearby
then sounds large."""


def counts_at_once(track: Track, look: Look, *, taught: bool, neighboured: bool) -> bool:
    """Whether a rhythm that was there when listening began is plainly a fault."""
    # Clocks, rotors and the equipment's clicks take longer to tell from a roller.
    unsure = track.name.fault not in KNOCKING_PARTS and track.name.fault != "periodic"
    needed_s = SLOW_NEEDS_S if track.rhythm.comb.first > 1 else equipment.LEAST_S
    if look.heard_s < needed_s and (unsure or _may_be_clicks(track, look)):
        return False
    if unsure and neighboured and (track.looks < 2 or track.shared_look is not None):
        return False  # the neighbours look in turn, so they need time to hear it too
    return track.present and (track.large or taught) and track.rhythm.significance >= PLAIN


def trust_in(
    track: Track, look: Look, learner: Learner, averages: Averages | None, *, neighboured: bool
) -> Trust:
    """What the latest look can show of a rhythm.

    A faint one counts soon only where nothing else has changed, or where neighbouring microphones
    show it to be local.
    """
    normal = learner.normal
    if track.counted:
        return Trust.FULL
    if track.shared_look is not None and track.looks - track.shared_look <= RECENT_LOOKS:
        return Trust.IN_TIME
    if not (normal and averages) or normal.taught:
        return Trust.FULL
    if track.large:
        silenced = normal.louder_db(averages.power, track.rhythm.weights) < -SILENCED_DB
        standing = not learner.recognises(look) and (silenced or not look.belt_runs)
        return Trust.IN_TIME if standing else Trust.FULL
    if not (learner.in_place or look.speed_confirmed):  # or the fault itself buries the lines
        return Trust.IN_TIME if track.plainly_new and look.speed_measured else Trust.NONE
    if track.plainly_new and neighboured:
        return Trust.FULL
    certain = track.name != NO_NAME and track.rhythm.significance >= CERTAIN
    calm = certain and normal.is_as_calm(averages.recent, averages.power)
    return Trust.FULL if calm else Trust.IN_TIME


def _may_be_clicks(track: Track, look: Look) -> bool:
    """Clicks, and knocks at an equipment's rate, wait until their exactness can be measured."""
    amplitudes = track.rhythm.weights @ Lines.of(look.spectra, track.rhythm.comb).amplitudes()
    sharp = len(amplitudes) > 7 and amplitudes[7] > equipment.FLAT_EIGHTH * amplitudes[2]
    clocked = equipment.is_clock_rate(track.rhythm.rate_hz * look.speed_ratio, 2 * RATE_STEP)
    return look.heard_s < equipment.LEAST_S and bool(sharp or clocked)
