"""Other ways the same sound could have been heard, and simulated faults laid over healthy sound."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import CONTROL_HZ, log_uniform, modulate
from idlerwatch.simulation.defects import MECHANISMS, Defect
from idlerwatch.simulation.idler import SPEED_ERROR
from idlerwatch_training.channels import any_colour, filtered, mix, spread, uneven
from idlerwatch_training.foreign import foreign_sound, pulses, white
from idlerwatch_training.labels import part_of
from idlerwatch_training.machines import HEALTHY_DEPTHS

MICROPHONE_DB = 2.0
"""How far microphones and their positions differ from one another, as a standard deviation."""
NOISE_DB = (-25, -3)
"""Added noise stays below the recording's own power, so that its label still holds."""
MAX_SWAY = 0.3
"""The deepest once-per-turn modulation that is given to a healthy roller."""
LAID_FAULT_DB = (-13, 4)
LAID_KNOCK_DB = (-18, 4)
"""Over the healthy sound's power. Knocks can be told from it at a lower level than hiss can."""
STRETCHES = (42_875, 43_200, 43_740, RATE_HZ, 44_550, 45_000, 45_360)
"""Samples played as one second: up to 3% either way, in lengths that transform quickly."""
SIMULATED_PARTS = sorted({part_of(code) for code in MECHANISMS})


def rerecord(sound: Array, seconds: int, rng: np.random.Generator) -> Array:
    """`seconds` from anywhere in `sound`, at another speed and through another microphone."""
    stretches = [samples for samples in STRETCHES if seconds * samples <= len(sound)]
    length = seconds * rng.choice(stretches)
    start = rng.integers(len(sound) - length + 1)
    bins = seconds * RATE_HZ // 2 + 1
    spectrum = scipy.fft.rfft(sound[start : start + length])
    # Slowing empties the top of the spectrum, which no microphone does; mirror it instead.
    spectrum = np.pad(spectrum, (0, bins // 25), mode="reflect")[:bins]
    return scipy.fft.irfft(spectrum * spread(uneven(rng, MICROPHONE_DB), bins))


def vary(sound: Array, seconds: int, noises: Sequence[Array], rng: np.random.Generator) -> Array:
    """`rerecord`, half the time with real noise. Gain is not varied: the features ignore it."""
    sound = rerecord(sound, seconds, rng)
    if noises and rng.random() < 0.5:
        first = int(rng.integers(len(noises)))
        noise = np.concatenate([noises[(first + n) % len(noises)] for n in range(seconds)])
        return mix(sound, noise, rng.uniform(*NOISE_DB))
    return sound


def _swayed(sound: Array, rate_hz: float, depth: float, rng: np.random.Generator) -> Array:
    """`sound` with its level modulated at `rate_hz`, from a random phase."""
    steps = np.arange(len(sound) // RATE_HZ * CONTROL_HZ)
    cycles_done = rate_hz * steps / CONTROL_HZ + rng.random()
    return modulate(sound, pulses(cycles_done, depth))


class FaultLayer:
    """Turns a site's healthy sound into that of other healthy rollers, and of failing ones.

    Real faults differ from the simulator's, so these vary far more widely than its own. Only
    the rhythm, which the geometry fixes, is the same from one to the next.
    """

    def __init__(self, geometry: Geometry, rng: np.random.Generator) -> None:
        self._geometry, self._rng = geometry, rng
        named = {*geometry.part_orders(), "eccentric", None}
        codes = [code for code, mechanism in MECHANISMS.items() if mechanism.part in named]
        self.parts = sorted(set(map(part_of, codes)))
        self._codes = {part: [c for c in codes if part_of(c) == part] for part in self.parts}

    def another_roller(self, sound: Array, turn_hz: float) -> Array:
        """Healthy sound that sways less or more, and has faint lines of its own.

        Otherwise a model takes an unusually steady roller for the hiss of a jam.
        """
        rng = self._rng
        if rng.random() < 0.4:  # the same spectrum with random phases has no rhythm at all
            spectrum = scipy.fft.rfft(sound)
            scramble = white(rng, 2 * len(spectrum)).view(np.complex64)
            sound = mix(sound, scipy.fft.irfft(spectrum * scramble), rng.uniform(-3, 12))
        if rng.random() < 0.3:
            sound = _swayed(sound, turn_hz, rng.uniform(0, MAX_SWAY), rng)
        if rng.random() < 0.3:
            order = rng.choice(list(self._geometry.part_orders().values()))
            sound = _swayed(sound, order * turn_hz, log_uniform(rng, *HEALTHY_DEPTHS), rng)
        return sound

    def disturb(self, sound: Array) -> Array:
        """With rain, an engine or the like over it, which is no fault."""
        other = filtered(foreign_sound(self._rng)[: len(sound)], any_colour(self._rng))
        return mix(sound, other, self._rng.uniform(*NOISE_DB))

    def lay(self, part: str, sound: Array, turn_hz: float) -> Array:
        """`sound` with a simulated fault of this part mixed in."""
        rng = self._rng
        mechanism = MECHANISMS[rng.choice(self._codes[part])]
        turn_hz *= 1 + rng.uniform(-SPEED_ERROR, SPEED_ERROR)
        if mechanism.knocks == 1:
            mechanism = replace(mechanism, pit_mm=rng.choice([0, rng.uniform(0.3, 3.3)]))
        mechanism = replace(mechanism, pitch=mechanism.pitch * log_uniform(rng, 0.6, 1.4))
        defect = Defect(mechanism, self._geometry, rng, echo=log_uniform(rng, 0.01, 0.6))
        own = np.concatenate([defect.second(turn_hz) for _ in range(len(sound) // RATE_HZ)])
        own = filtered(own, uneven(rng, 8 if mechanism.knocks else 3))
        return mix(
            sound, own, rng.uniform(*(LAID_KNOCK_DB if mechanism.knocks == 1 else LAID_FAULT_DB))
        )
