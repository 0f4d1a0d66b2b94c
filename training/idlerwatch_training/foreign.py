"""Synthetic sound that is no bearing's, from which the starter model learns what to ignore.

Each function gives `CLIP_S` seconds at any level. Colour is left to `channels`.
"""

from functools import cache

import numpy as np
import scipy.signal

from idlerwatch import RATE_HZ
from idlerwatch.dsp.features_lines import LOOK_BACK_S
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import CONTROL_HZ, log_uniform, modulate

CLIP_S = LOOK_BACK_S
SAMPLES = CLIP_S * RATE_HZ
TIMES_S = np.arange(CLIP_S * CONTROL_HZ) / CONTROL_HZ
"""The times at which gains and angles are given."""


@cache
def _pool() -> Array:
    return np.random.default_rng(0).standard_normal(2**23, np.float32)


def white(rng: np.random.Generator, samples: int = SAMPLES) -> Array:
    """Read-only Gaussian noise. Drawing it afresh would be a quarter of a clip's cost."""
    start = rng.integers(len(_pool()) - samples)
    return _pool()[start : start + samples]


def wander(rng: np.random.Generator, rate_hz: float) -> Array:
    """A random curve over `TIMES_S`, of about unit spread, that bends `rate_hz` times a second."""
    knots = rng.normal(size=2 + int(CLIP_S * rate_hz))
    return np.interp(TIMES_S, np.linspace(0, CLIP_S, len(knots)), knots)


def cycles(rng: np.random.Generator, rate_hz: float, unsteady: float) -> Array:
    """Cycles done at each of `TIMES_S`, at a rate that wanders by the share `unsteady`."""
    rates_hz = rate_hz * np.exp(unsteady * wander(rng, log_uniform(rng, 0.2, 2)))
    return rng.random() + np.cumsum(rates_hz) / CONTROL_HZ


def whole_cycles_s(cycles_done: Array) -> Array:
    """The times at which `cycles_done`, as from `cycles`, passes each whole number."""
    return np.interp(np.arange(np.ceil(cycles_done[0]), cycles_done[-1]), cycles_done, TIMES_S)


def pulses(cycles_done: Array, sharpness: float) -> Array:
    """One pulse from 0 to 1 in each cycle: exp(sharpness (cos(phase) - 1))."""
    return np.exp(sharpness * (np.cos(2 * np.pi * cycles_done) - 1))


def resonant(rng: np.random.Generator, decay_s: float, echo: float = 0) -> Array:
    """The unit-energy sound of one blow on a random structure, with `echo` times that in echoes."""
    time_s = np.arange(min(int(6 * decay_s * RATE_HZ) + 8, 4000), dtype=np.float32) / RATE_HZ
    count = rng.choice([1, 2, 3, 6, 15])
    modes_hz = np.exp(rng.uniform(np.log(600), np.log(rng.choice([5e3, 1e4, 1.6e4])), (count, 1)))
    decays_s = decay_s * rng.uniform(0.4, 1.3, (count, 1))
    direct = rng.uniform(0.2, 1, count) @ np.exp(time_s * (2j * np.pi * modes_hz - 1 / decays_s))
    response = direct.imag.astype(np.float32)
    if echo:
        room = white(rng, 6000) * np.exp(-np.arange(6000) / RATE_HZ / log_uniform(rng, 0.005, 0.06))
        room *= np.sqrt(echo) / np.linalg.norm(room)
        room[0] = 1
        response = scipy.signal.fftconvolve(response, room.astype(np.float32))
    return response / np.linalg.norm(response)


def blows(times_s: Array, sizes: Array | float, response: Array) -> Array:
    """`response` at each of `times_s`, scaled by `sizes`."""
    train = np.zeros(SAMPLES, np.float32)
    np.add.at(train, (times_s * RATE_HZ).astype(int) % SAMPLES, sizes)
    return scipy.signal.oaconvolve(train, response)[:SAMPLES]


def drops(rng: np.random.Generator) -> Array:
    """Blows at random, of very unequal size: rain, sparks, or falling rock."""
    count = 1 + int(CLIP_S * log_uniform(rng, 0.3, 500))
    sizes = rng.standard_t(rng.uniform(1.5, 6), count)
    return blows(rng.uniform(0, CLIP_S, count), sizes, resonant(rng, log_uniform(rng, 5e-5, 1e-2)))


def ticks(rng: np.random.Generator) -> Array:
    """A clock, a chain or a power supply: slow, regular, and often unequal by turns."""
    times_s = whole_cycles_s(cycles(rng, log_uniform(rng, 0.8, 12), log_uniform(rng, 1e-5, 0.05)))
    sizes = 1 + rng.uniform(0, 0.6) * (-1) ** np.arange(len(times_s))
    response = resonant(rng, log_uniform(rng, 1e-4, 1e-2), log_uniform(rng, 0.01, 1))
    for _ in range(rng.integers(3)):  # an escapement rattles
        times_s = np.append(times_s, times_s + rng.uniform(0.003, 0.05))
        sizes = np.append(sizes, sizes * rng.uniform(0.2, 1))
    return blows(times_s, sizes, response)


def engine(rng: np.random.Generator) -> Array:
    """Firing pulses of wandering rate, as of an engine or a voice, with noise that follows them."""
    cycles_done = cycles(rng, log_uniform(rng, 30, 400), log_uniform(rng, 0.01, 0.3))
    response = resonant(rng, log_uniform(rng, 1e-4, 2e-3), log_uniform(rng, 0.01, 1))
    firing = blows(whole_cycles_s(cycles_done), 1, response)
    rush = modulate(white(rng), pulses(cycles_done, rng.uniform(0.3, 3)))
    return firing / firing.std() + np.float32(log_uniform(rng, 0.1, 3)) * rush


def rotor(rng: np.random.Generator) -> Array:
    """Noise that swells smoothly with each blade of a fan or a helicopter, or with the mains."""
    rate_hz = rng.choice([100, 120]) if rng.random() < 0.15 else log_uniform(rng, 4, 80)
    cycles_done = cycles(rng, rate_hz, log_uniform(rng, 1e-4, 0.01))
    swell = pulses(cycles_done, log_uniform(rng, 0.3, 6)) * np.exp(0.3 * wander(rng, 2))
    return modulate(white(rng), swell)


def trill(rng: np.random.Generator) -> Array:
    """A bird or an insect: a narrow tone that is pulsed, in bursts."""
    glide = log_uniform(rng, 0.002, 0.2) * wander(rng, log_uniform(rng, 1, 30))
    pitch_hz = np.repeat(log_uniform(rng, 1500, 9000) * np.exp(glide), RATE_HZ // CONTROL_HZ)
    tone = np.sin(2 * np.pi * (np.cumsum(pitch_hz / RATE_HZ) % 1).astype(np.float32))
    pulsed = pulses(cycles(rng, log_uniform(rng, 3, 120), log_uniform(rng, 0.003, 0.1)), 2)
    bursts = wander(rng, log_uniform(rng, 1, 8)) > rng.uniform(-1.5, 0.5)
    return modulate(tone, pulsed * bursts + 1e-3)


def gusts(rng: np.random.Generator) -> Array:
    """Wind, waves or traffic."""
    swell = log_uniform(rng, 0.1, 1.2) * wander(rng, log_uniform(rng, 0.3, 40))
    return modulate(white(rng), np.exp(swell))


def foreign_sound(rng: np.random.Generator) -> Array:
    """Any one of the above."""
    kinds = (drops, drops, ticks, engine, rotor, rotor, trill, gusts)
    return kinds[rng.integers(len(kinds))](rng)
