"""The labelled clips that the starter model learns from. No real recording is among them."""

from collections.abc import Iterator

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.classifier import UNFAMILIAR, UNIDENTIFIED
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.features import timbre
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import log_uniform
from idlerwatch.simulation.dataset import recording, site_seed
from idlerwatch.simulation.defects import MECHANISMS, Defect
from idlerwatch_training.augment import MICROPHONE_DB
from idlerwatch_training.channels import any_colour, filtered, mix, recorded, uneven
from idlerwatch_training.examples import TrainingClip
from idlerwatch_training.foreign import CLIP_S, foreign_sound, white
from idlerwatch_training.labels import comb_of
from idlerwatch_training.machines import Machine, MachineSound, any_bearing, speed_error

HELD_OUT_EVERY = 15
"""One clip in this many is kept for validation."""
FAR_OFF = (0.12, 0.8)
"""ln of the factor by which a speed is wrong, where no part should be named."""
TIMBRE_ONLY = [code for code, mechanism in MECHANISMS.items() if not mechanism.part]
PITS = {"inner_race": 1, "outer_race": 2, "rolling_element": 3}
"""The last digit of a pit's code."""

LabelledSound = tuple[Array, Machine, str]


def _idler(rng: np.random.Generator) -> LabelledSound:
    """The product's own simulator, in any of the 18 conditions."""
    bearing = PAPER_IDLER.bearing if rng.random() < 0.4 else any_bearing(rng)
    assert bearing
    machine = Machine(bearing, log_uniform(rng, 2.8, 13), outer_ring_turns=True)
    label = "A0" if rng.random() < 0.15 else str(rng.choice(list(MECHANISMS)))
    geometry = Geometry(bearing=bearing, rpm=60 * machine.turn_hz)
    site, noise_db = int(rng.integers(2**32, 2**62)), rng.uniform(-7, 3)
    sound = np.concatenate(list(recording(label, geometry, site, CLIP_S, noise_db)))
    if rng.random() < (0.45 if label == "A0" else 0.08):
        sound = mix(sound, filtered(foreign_sound(rng), any_colour(rng)), rng.uniform(-25, 0))
    if rng.random() < 0.35:
        sound = recorded(sound, uneven(rng, rng.uniform(0, 5)), rng)
    return sound, machine, label


def _machine(rng: np.random.Generator) -> LabelledSound:
    """Any machine: healthy, knocking, or with a fault that has no rhythm."""
    machine, chance = Machine.draw(rng), rng.random()
    run = MachineSound(machine, rng)
    if chance < 0.6:
        part = str(rng.choice(list(PITS), p=[0.39, 0.39, 0.22]))
        pit_mm = rng.uniform(0.3, 4)
        sound = run.damaged(part, pit_mm)
        label = f"A{np.clip(round(pit_mm), 1, 3)}{PITS[part]}"
    elif chance < 0.66:
        label = str(rng.choice(["B3", "C1"]))
        sound = run.damaged(str(MECHANISMS[label].part), 0)
    elif chance < 0.72:
        label = str(rng.choice(TIMBRE_ONLY))
        defect = Defect(label, PAPER_IDLER, rng)
        own = np.concatenate([defect.second(machine.turn_hz) for _ in range(CLIP_S)])
        sound = mix(run.healthy(), own, rng.uniform(-5, 10))
    else:
        sound, label = run.healthy(), "A0"
    if rng.random() < (0.4 if label == "A0" else 0.1):
        other = filtered(foreign_sound(rng), uneven(rng, 10))
        sound = mix(sound, other, rng.uniform(-12, 6 if label == "A0" else -3))
    return recorded(sound, any_colour(rng), rng), machine, label


def _no_machine(rng: np.random.Generator) -> LabelledSound:
    """Wind, rain, engines and the like, with no bearing in them."""
    sound = white(rng)
    for _ in range(rng.choice(3, p=[0.12, 0.68, 0.2])):
        sound = mix(sound, filtered(foreign_sound(rng), uneven(rng, 8)), rng.uniform(-6, 22))
    return recorded(sound, any_colour(rng), rng), Machine.draw(rng), UNFAMILIAR


def _wrongly_described(
    machine: Machine, label: str, rng: np.random.Generator
) -> tuple[Geometry, str]:
    """No geometry, only the speed, or a speed that is far off; and the right label then."""
    chance, comb = rng.random(), comb_of(label)
    if chance < 0.27:
        geometry = Geometry()
    elif chance < 0.47:
        geometry = Geometry(rpm=60 * machine.turn_hz * np.exp(speed_error(rng)))
        if comb == "eccentric":  # the speed alone gives that rate, so the label stands
            comb = None
    else:
        error = rng.uniform(*FAR_OFF) * rng.choice([-1, 1])
        if comb in PITS and rng.random() < 0.65:  # the worst case: it falls on another part's rate
            orders = {str(part): order for part, order in machine.orders().items()}
            ratio = orders[comb] / orders[rng.choice([part for part in PITS if part != comb])]
            if FAR_OFF[0] < abs(np.log(ratio)) < FAR_OFF[1]:
                error = np.log(ratio)
        geometry = machine.described(error, rng)
    return geometry, UNIDENTIFIED if comb else label


def starter_clips(count: int, seed: int) -> Iterator[list[TrainingClip]]:
    """`count` sounds, each with a fair description of its machine and at times a bad one too."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        held_out = number % HELD_OUT_EVERY == 0
        source = (_idler, _machine, _no_machine)[rng.choice(3, p=[0.47, 0.41, 0.12])]
        sound, machine, label = source(rng)
        windows = sound.reshape(CLIP_S, RATE_HZ)
        error = 0 if source is _idler else speed_error(rng)  # the simulator has its own
        descriptions = [(machine.described(error, rng), label)]
        if rng.random() < 0.4:
            descriptions.append(_wrongly_described(machine, label, rng))
        yield [TrainingClip(windows, geometry, name, held_out) for geometry, name in descriptions]


def plain_timbres(sites: int, seed: int) -> Array:
    """(sites, bands) timbres of healthy simulated idlers, through good microphones."""
    rng, timbres = np.random.default_rng(seed), []
    for number in range(sites):
        (window,) = recording("A0", PAPER_IDLER, site_seed(seed, number), 1)
        heard = filtered(window, uneven(rng, MICROPHONE_DB))
        timbres.append(timbre(split_bands(heard[None]).density))
    return np.concatenate(timbres)
