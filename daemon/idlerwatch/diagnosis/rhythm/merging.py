"""Keeping one track for each fault, although one fault makes many families of lines."""

import numpy as np

from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.geometry import RollerType
from idlerwatch.diagnosis.rhythm.naming import NO_NAME, RELATED, explains
from idlerwatch.diagnosis.rhythm.track import LARGE_WANDER, Track

MOST_RHYTHMS = 3
"""More faults than this at one microphone cannot be told apart."""
SAME_RHYTHM = 0.025
"""A rhythm found this close to a tracked one is that one."""
SECOND_SHARE = 0.2
"""A further rhythm needs this share of the first one's depth. Loud knocks leave weaker debris."""
FAR_CLEARER = 2.0
"""A rhythm with this many times another's significance is no mere harmonic of it."""
SAME_RESONANCES = 0.7
"""Two rhythms whose weights have this cosine may come from one roller."""


def is_same_rhythm(one_hz: float, other_hz: float) -> bool:
    return abs(one_hz / other_hz - 1) < SAME_RHYTHM


def is_explained(new: Track, tracks: list[Track], rollers: list[RollerType]) -> bool:
    """Whether it is only a by-product of a rhythm that has a track."""
    return any(
        _is_part(new, old) or (old.depth >= new.depth and _is_debris(new, old, rollers))
        for old in tracks
    )


def merged(new: Track, tracks: list[Track], rollers: list[RollerType]) -> list[Track]:
    """The tracks with a new one, which takes over from its own by-products.

    If that makes too many, the shallowest one that does not count is left out.
    """
    kept = []
    for old in tracks:
        if _is_part(old, new) or (old.depth < new.depth and _is_debris(old, new, rollers)):
            new.take_over(old)
        else:
            kept.append(old)
    ranked = sorted([*kept, new], key=lambda track: (not track.counted, -track.depth))
    return ranked[:MOST_RHYTHMS]


def _is_part(track: Track, of: Track) -> bool:
    return _is_sideband(track, of) or _borrows_lines(track, of)


def _borrows_lines(track: Track, of: Track) -> bool:
    """A slow rhythm with a harmonic on a far clearer one would be measured by that one's lines."""
    times = of.rhythm.rate_hz / track.rhythm.rate_hz
    on_it = times > 1.5 and abs(times / round(times) - 1) < LARGE_WANDER
    in_comb = round(times) <= track.rhythm.comb.last
    return on_it and in_comb and FAR_CLEARER * track.rhythm.significance < of.rhythm.significance


def _is_sideband(track: Track, of: Track) -> bool:
    """An inner race's knocks swell once a turn. That gives lines at the turn rate and beside the
    knocks' own, which may be deeper than those, but are less significant."""
    turn_hz = of.name.turn_hz
    if of.name.fault != "inner_race" or not turn_hz:
        return False
    rates_hz = [turn_hz, *(of.rhythm.rate_hz + turn_hz * turns for turns in (-2, -1, 1, 2))]
    related = any(abs(rate_hz / track.rhythm.rate_hz - 1) < RELATED for rate_hz in rates_hz)
    return related and track.rhythm.significance < of.rhythm.significance


def _is_debris(weaker: Track, stronger: Track, rollers: list[RollerType]) -> bool:
    """A loud knock leaves lines all over the spectrum, which must not pass for a second fault.

    A second fault rings in resonances of its own, or else is clearly a bearing's.
    """
    if explains(stronger.rhythm.rate_hz, weaker.rhythm.rate_hz, rollers):
        return True
    one, other = weaker.rhythm.weights, stronger.rhythm.weights
    if one @ other < SAME_RESONANCES * np.linalg.norm(one) * np.linalg.norm(other):
        return not (weaker.large or weaker.name != NO_NAME)
    bearing = weaker.name.fault in KNOCKING_PARTS and not weaker.name.speed_error
    return not (bearing and weaker.depth > SECOND_SHARE * stronger.depth)
