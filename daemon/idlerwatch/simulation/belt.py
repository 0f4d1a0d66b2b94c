"""What a conveyor's microphones hear: every roller within earshot, splices, rocks and faults.

belt = SimulatedBelt(layout, seed=1)
fault = belt.fail("A22", position_m=13.5, roller="centre", level_db=-8)
windows = belt.second(speed=1.0, load=0.5)  # (microphones, RATE_HZ)
fault.level_db += 3
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.geometry import Geometry, RollerType
from idlerwatch.diagnosis.layout import Layout
from idlerwatch.diagnosis.placing import SOUND_M_S
from idlerwatch.dsp.types import Array
from idlerwatch.simulation.acoustics import (
    CONTROL_HZ,
    CONTROL_TIMES_S,
    RESPONSE_SAMPLES,
    PooledNoise,
    log_uniform,
    ringing,
)
from idlerwatch.simulation.bearing_lines import draw_resonances, modulate_resonances
from idlerwatch.simulation.defects import Defect, Mechanism
from idlerwatch.simulation.frames import MICROPHONE_SPACING_M, Frames
from idlerwatch.simulation.idler import (
    FLOOR_SHAPE,
    SPEED_DRIFT,
    STOPPED_DB,
    Site,
    draw_colouring,
    draw_rock_sizes,
)

ECHO_SHARE = 1 / 3
"""Of the power that reaches a microphone."""
BLOW_REACH_M, FAULT_REACH_M = 15.0, 80.0
"""Beyond these, a blow is lost in the belt's noise, and a fault has lost 38 dB."""
SENSITIVITY_DB, LOUDNESS_DB = 1.5, 1.0
"""Microphones differ by up to the first, and stretches of belt by up to the second."""
BELT_SPEED_M_S = 2.0
"""For splices, where the geometry gives only rpm."""

_FAULT_FFT = scipy.fft.next_fast_len(RATE_HZ + 2 * RESPONSE_SAMPLES, real=True)


@dataclass
class SimulatedFault:
    position_m: float
    """Of its frame."""
    roller: str | None
    level_db: float
    """Its power at 1 m over the empty belt's noise. It may be changed at any time."""
    turn_hz: float
    """Of its worn roller, at the configured speed."""


class SimulatedBelt:
    """An endless recording of a conveyor, healthy until `fail` is called.

    Microphones without a position stand 6 m apart, and frames 1.5 m unless the layout says.
    """

    def __init__(self, layout: Layout, seed: int) -> None:
        self.layout = layout
        self.site = site = Site.draw(seed)
        self._rng = rng = np.random.default_rng([seed, 3])
        self.frames = Frames(layout, rng)
        count = len(layout.microphones)
        self.background_rms = log_uniform(rng, 0.008, 0.025)
        """Of the empty belt at its configured speed."""
        self._gains = (self.background_rms * _scatter(rng, SENSITIVITY_DB, count)).astype("f")
        colouring = [draw_colouring(rng) * gain for gain in _scatter(rng, LOUDNESS_DB, count)]
        self._colouring = np.square(colouring, dtype=np.float32)
        self._resonances = draw_resonances(rng, count)
        self._noise = PooledNoise(rng)
        self._blows = _Blows(self.frames, site, layout.microphones[0].geometry, rng)
        self._faults: list[tuple[SimulatedFault, FaultSource]] = []
        self._drift_phase = rng.uniform(0, 2 * np.pi)
        self._last_speed: float | None = None
        self.true_speed = 0.0
        """The latest second's mean, over the configured speed. A drive is a few percent off."""

    def fail(
        self,
        label: str | Mechanism | Array,
        position_m: float,
        roller: str | None = None,
        level_db: float = 0.0,
        *,
        far_side: bool = False,
    ) -> SimulatedFault:
        """Damage a roller of the nearest frame: the nearest of its type, or else the furthest.

        `label` is a key of `MECHANISMS`, a mechanism, or recorded samples at RATE_HZ. Those are
        played round and round at their own pace, whatever the belt's speed.
        """
        frames = self.frames
        index = frames.find(position_m, roller, far_side)
        kind, turn_hz = frames.types[index], float(frames.turn_hz[index])
        sound = fault_sound(label, kind, self._rng)
        fault = SimulatedFault(float(frames.along_m[index]), kind.name, level_db, turn_hz)
        source = FaultSource(sound, frames.distances_m[:, index], self.site.reverb_s, self._rng)
        self._faults.append((fault, source))
        return fault

    def repair(self, fault: SimulatedFault | None = None) -> None:
        """Mend one fault, or all."""
        self._faults = [pair for pair in self._faults if fault and pair[0] is not fault]

    def second(self, speed: float = 1.0, load: float = 0.0) -> Array:
        """The next second, as (microphones, RATE_HZ) float32. `load` is from 0 to 1.

        The belt moves evenly from its last speed to `speed`, a fraction of the configured one.
        """
        site = self.site
        self._drift_phase += 2 * np.pi / site.drift_period_s
        end = float(speed * (1 + site.speed_error) * (1 + SPEED_DRIFT * np.sin(self._drift_phase)))
        start = end if self._last_speed is None else self._last_speed
        self._last_speed, self.true_speed = end, (start + end) / 2
        mean = self.true_speed

        power = np.float32(mean**2) * (site.belt_shape**2 + np.float32(load) * site.load_shape**2)
        shape = power * self._colouring
        shape += FLOOR_SHAPE**2
        sound = self._noise.second(np.sqrt(shape, out=shape))
        if mean == 0:
            return sound * self._gains[:, None]

        speeds = start + (end - start) * CONTROL_TIMES_S
        progress = (start + speeds) / 2 * CONTROL_TIMES_S / mean
        sway, lines = self.frames.turn(mean, progress)
        floor = 10 ** (STOPPED_DB / 20)
        sway *= (np.hypot(speeds, floor) / np.hypot(mean, floor)).astype(np.float32)
        windows = np.repeat(sway, RATE_HZ // CONTROL_HZ, axis=1)
        windows *= sound
        modulate_resonances(windows, lines, self._resonances)
        self._blows.add(windows, mean, progress, load)
        for fault, source in self._faults:
            source.add(windows, mean * 10 ** (fault.level_db / 20), mean * fault.turn_hz, progress)
        windows *= self._gains[:, None]
        return np.clip(windows, -1, 1, out=windows)


def _scatter(rng: np.random.Generator, most_db: float, count: int) -> Array:
    return 10 ** (rng.uniform(-most_db, most_db, count) / 20)


def fault_sound(
    label: str | Mechanism | Array, roller: RollerType, rng: np.random.Generator
) -> Callable[[float, Array], Array]:
    """Something like `Defect.second`: unit power at the roller itself, with no echoes."""
    if not isinstance(label, np.ndarray):
        geometry = Geometry(rpm=60 * roller.turn_hz, orders=next(iter(roller.designs), None))
        return Defect(label, geometry, rng, echo=0).second
    looped = ((label - label.mean()) / label.std()).astype(np.float32).ravel()
    starts = itertools.count(0, RATE_HZ)
    return lambda turn_hz, progress: looped[(next(starts) + np.arange(RATE_HZ)) % len(looped)]


def _path_response(rng: np.random.Generator, reverb_s: float) -> Array:
    """Unit energy: the direct sound, then three reflections and a tail that share the echoes."""
    time_s = np.arange(RESPONSE_SAMPLES) / RATE_HZ
    tail = rng.standard_normal(RESPONSE_SAMPLES) * 10 ** (-3 * time_s / reverb_s) * (time_s > 0.004)
    response = tail * np.sqrt(ECHO_SHARE / 2) / np.linalg.norm(tail)
    reflections = (rng.uniform(0.001, 0.015, 3) * RATE_HZ).astype(int)
    response[reflections] += np.sqrt(ECHO_SHARE / 2 / len(reflections))
    response[0] = np.sqrt(1 - ECHO_SHARE)
    return response.astype(np.float32)


class FaultSource:
    """Carries a fault's sound to each microphone: later, 1/r weaker, and with its own echoes."""

    def __init__(
        self,
        sound: Callable[[float, Array], Array],
        distances_m: Array,
        reverb_s: float,
        rng: np.random.Generator,
    ) -> None:
        self._sound = sound
        self._hearers = np.flatnonzero(distances_m < FAULT_REACH_M)
        paths = np.zeros((len(self._hearers), _FAULT_FFT), np.float32)
        for path, distance_m in zip(paths, distances_m[self._hearers], strict=True):
            delay = round(distance_m / SOUND_M_S * RATE_HZ)
            path[delay : delay + RESPONSE_SAMPLES] = _path_response(rng, reverb_s) / distance_m
        self._paths = scipy.fft.rfft(paths)
        self._tails = np.zeros_like(paths[:, RATE_HZ:])

    def add(self, windows: Array, gain: float, turn_hz: float, progress: Array) -> None:
        emitted = np.float32(gain) * self._sound(turn_hz, progress)
        heard = scipy.fft.irfft(self._paths * scipy.fft.rfft(emitted, _FAULT_FFT), _FAULT_FFT)
        heard[:, : self._tails.shape[1]] += self._tails
        self._tails = heard[:, RATE_HZ:]
        windows[self._hearers] += heard[:, :RATE_HZ]


class _Blows:
    """Splices, which strike each frame in turn, and rocks, which fall anywhere."""

    def __init__(
        self, frames: Frames, site: Site, geometry: Geometry, rng: np.random.Generator
    ) -> None:
        self._frames, self._site, self._rng = frames, site, rng
        self._speed_m_s = geometry.belt_speed_m_s or BELT_SPEED_M_S
        self._splices_apart_m = site.splice_period_s * self._speed_m_s
        self._travel_m = rng.uniform(0, self._splices_apart_m)
        self._splice_sizes = log_uniform(rng, 0.1, 0.5) * rng.uniform(0.6, 1, len(frames.frames_m))
        echo = ECHO_SHARE / (1 - ECHO_SHARE)
        splice_hz, rock_hz = [*rng.uniform(400, 7000, 6)], [*rng.uniform(150, 4000, 6)]
        self._splice = [ringing(rng, splice_hz, 0.004, echo, site.reverb_s) for _ in range(5)]
        self._rock = [ringing(rng, rock_hz, 0.003, echo, site.reverb_s) for _ in range(5)]
        self._ringing_on: list[tuple[int, int, Array]] = []

    def add(self, windows: Array, speed: float, progress: Array, load: float) -> None:
        """Add this second's blows, and what rings on from the last, to (microphones, RATE_HZ)."""
        rng, frames_m = self._rng, self._frames.frames_m
        travel_m = speed * self._speed_m_s
        sounds = self._ringing_on
        to_go_m = (frames_m - self._travel_m) % self._splices_apart_m
        self._travel_m += travel_m
        for frame in np.flatnonzero(to_go_m < travel_m).tolist():
            time_s = np.interp(to_go_m[frame] / travel_m, progress, CONTROL_TIMES_S)
            for edge_s in (0, 0.04):  # its leading and trailing edges
                size = speed * self._splice_sizes[frame] * rng.uniform(0.7, 1.3)
                sounds += self._heard(self._splice, frame, time_s + edge_s, size)
        stretches = len(frames_m) * self._frames.spacing_m / MICROPHONE_SPACING_M
        count = rng.poisson(self._site.rocks_per_s * stretches * (0.2 + load) * speed)
        for size in draw_rock_sizes(rng, count):
            sounds += self._heard(self._rock, int(rng.integers(len(frames_m))), rng.random(), size)

        self._ringing_on = []
        for microphone, start, sound in sounds:
            room = max(RATE_HZ - start, 0)
            windows[microphone, start : start + len(sound)] += sound[:room]
            if len(sound) > room:
                self._ringing_on.append((microphone, max(start - RATE_HZ, 0), sound[room:]))

    def _heard(
        self, responses: list[Array], frame: int, time_s: float, size: float
    ) -> list[tuple[int, int, Array]]:
        """Microphone, first sample and sound, for each that hears a blow on a centre roller."""
        distances_m = self._frames.distances_m[:, 3 * frame + 1]
        return [
            (
                microphone,
                int((time_s + distances_m[microphone] / SOUND_M_S) * RATE_HZ),
                responses[(frame + microphone) % len(responses)]
                * float(size * np.sqrt(RATE_HZ) / distances_m[microphone]),
            )
            for microphone in np.flatnonzero(distances_m < BLOW_REACH_M).tolist()
        ]
