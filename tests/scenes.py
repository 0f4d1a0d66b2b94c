"""Simulated sound, and short ways to put it through the whole diagnosis, classifier included."""

import itertools
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.simulation.belt import SimulatedBelt
from idlerwatch.simulation.idler import SimulatedIdler, Site

NOW = datetime(2027, 1, 2, tzinfo=UTC)
WARM_UP_S = 10
TWO_TYPES = Geometry(
    belt_speed_m_s=4,
    rollers=[
        {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
        {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
    ],
)

starter = cache(Classifier)


def idler(label="A0", snr_db=None, seed=5, geometry=PAPER_IDLER):
    sound = SimulatedIdler(geometry, Site.draw(1), seed)
    sound.fail(label, snr_db)
    return sound


def seconds(sound, count, **how):
    return [sound.window(**how) for _ in range(count)]


def hiss(rms, seed=0):
    return rms * np.random.default_rng(seed).standard_normal(RATE_HZ, dtype=np.float32)


def monitor(geometry=PAPER_IDLER, name="1"):
    return Monitor("cv", name, geometry, starter())


def hear(listener, windows, belt=UNREPORTED):
    return [listener.process(window, NOW, belt) for window in windows]


def conditions(verdicts):
    return {verdict.condition for verdict in verdicts}


def layout(count=4, geometry=TWO_TYPES, clock="card", identity=""):
    """Microphones m0, m1 ... at 12, 18 ... m."""
    microphones = (
        Microphone(f"m{index}", geometry, 12.0 + 6 * index, clock, identity)
        for index in range(count)
    )
    return Layout("cv", tuple(microphones), 1.5)


class Line:
    """A simulated belt and its diagnosis, which may have been told other things about it."""

    def __init__(self, true=None, told=None, seed=1):
        true = true or layout()
        self.belt = SimulatedBelt(true, seed)
        self.conveyor = Conveyor(told or true, starter())
        self._times = (NOW + timedelta(seconds=second) for second in itertools.count(1))
        self._rng = np.random.default_rng(seed)

    def play(self, speeds, plc_jitter=None, alter=lambda windows: windows, load=0):
        """Each microphone's verdicts. `speeds` is one for each second, or a number of seconds."""
        history = []
        for speed in [1] * speeds if isinstance(speeds, int) else speeds:
            belt = UNREPORTED
            if plc_jitter is not None:
                belt = Belt(speed > 0, speed * self._rng.normal(1, plc_jitter))
            windows = alter(self.belt.second(speed, load))
            history.append(self.conveyor.process(windows, next(self._times), belt))
        return list(zip(*history, strict=True))


def last(heard):
    return [verdicts[-1] for verdicts in heard]
