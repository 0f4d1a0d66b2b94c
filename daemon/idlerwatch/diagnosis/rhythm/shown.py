"""What the rhythm detector shows of its work: `cross_check`, and the plots behind it."""

import numpy as np

from idlerwatch.core.messages import CrossCheckOpinion
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.measurements import Measurements
from idlerwatch.diagnosis.rhythm.listener import Listener
from idlerwatch.diagnosis.rhythm.naming import NO_NAME, RhythmName
from idlerwatch.diagnosis.rhythm.search import Rhythm
from idlerwatch.diagnosis.speed import SpeedTracker
from idlerwatch.dsp.bands import BAND_CENTRES_HZ
from idlerwatch.dsp.envelope import envsi
from idlerwatch.dsp.knocks import GROUP_WEIGHTS, GROUPS
from idlerwatch.dsp.modulation import Spectra

ENVSI_REACH = 3
"""Bins on either side of a harmonic that count as its own."""
SHOWN_HARMONICS, SHOWN_BLIND_HZ = 6.5, 260
ACTIVATION_S = 2
"""Long enough to see the knocks repeat, and short enough to see each one."""


def _foremost(listener: Listener) -> tuple[Rhythm, RhythmName] | None:
    """The rhythm that counts most, or else one that has a name, or else the deepest."""
    heard = [(track.counted, track.rhythm, track.name) for track in listener.tracks]
    if strongest := listener.strongest:
        heard.append((False, strongest.rhythm, strongest.name))
    if not heard:
        return None
    return max(heard, key=lambda each: (each[0], each[2] != NO_NAME, each[1].depth))[1:]


def opinion_of(listener: Listener, geometry: Geometry, speed: SpeedTracker) -> CrossCheckOpinion:
    turn_hz = geometry.turn_hz if speed.measured else None
    if not (foremost := _foremost(listener)) or not listener.recent:
        turn_hz = turn_hz and round(turn_hz * speed.ratio, 3)
        return CrossCheckOpinion(fault=None, frequency_hz=None, envsi=0, turn_hz=turn_hz)
    rhythm, name = foremost
    turn_hz = name.turn_hz or turn_hz  # a fault's harmonics give it more exactly than the sway
    return CrossCheckOpinion(
        fault=name.fault,
        frequency_hz=round(rhythm.rate_hz * speed.ratio, 2),
        envsi=round(envsi_over_chance(listener.recent, rhythm), 3),
        significance=round(rhythm.significance, 1),
        turn_hz=turn_hz and round(turn_hz * speed.ratio, 3),
        depth=round(rhythm.depth, 2),
    )


def envsi_over_chance(spectra: Spectra, rhythm: Rhythm) -> float:
    """ENVSI of the rhythm's own resonances, counting only what stands above the noise floor."""
    both = np.ones((2, spectra.ratio.shape[1]), np.float32)
    np.sqrt(rhythm.weights.astype(np.float32) @ spectra.ratio, out=both[0])
    share, chance = envsi(both, 1 / spectra.seconds, rhythm.rate_hz, rhythm.comb.last, ENVSI_REACH)
    return min(max(float((share - chance) / (1 - chance + 1e-9)), 0), 1)


def evidence_of(
    listener: Listener, geometry: Geometry, speed_ratio: float, measurements: Measurements, row: int
) -> Evidence | None:
    if not (spectra := listener.recent):
        return None
    weights = np.eye(len(GROUPS))[-2]  # the middle frequencies, where knocks usually ring
    lines_hz = geometry.fault_rates_hz()
    if foremost := _foremost(listener):
        rhythm, name = foremost
        weights = rhythm.weights
        lines_hz = geometry.fault_rates_hz(name.roller, name.turn_hz) | {name.fault: rhythm.rate_hz}
    top_hz = SHOWN_HARMONICS * max(lines_hz.values()) if lines_hz else SHOWN_BLIND_HZ
    shown = (weights @ spectra.ratio)[: int(top_hz * spectra.seconds)]
    component = weights @ GROUP_WEIGHTS
    activation = weights @ measurements.envelopes(row, ACTIVATION_S)
    return Evidence(
        frequencies_hz=speed_ratio * np.arange(len(shown)) / spectra.seconds,
        envelope_spectrum=np.sqrt(shown),
        fault_lines_hz={part: speed_ratio * rate_hz for part, rate_hz in lines_hz.items()},
        band_centres_hz=BAND_CENTRES_HZ,
        component=component / np.linalg.norm(component),
        activation=activation - activation.min(),
        activation_rate_hz=measurements.rate_hz,
    )
