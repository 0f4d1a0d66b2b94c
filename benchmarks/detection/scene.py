"""A simulated belt with real noise around it, and ways to put it through the diagnosis."""

import json
import tempfile
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.detection.common import starter
from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.cli.replay import load_replay
from idlerwatch.diagnosis.belt import UNREPORTED
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.recordings.speed_log import SpeedLog
from idlerwatch.simulation.belt import SOUND_M_S, SimulatedBelt

FIRST_M, FRAME_M, SPACING_M = 12.0, 1.5, 6.0
ROLLERS = [
    ((89, "6204"), (108, "6205")),
    ((108, "6205"), (127, "6206")),
    ((133, "6305"), (152, "6306")),
    ((152, "6308"), (178, "6310")),
    ((159, "6306"), (194, "6308")),
]
"""Wing and centre rollers, by diameter and bearing."""
KNOCKING = [f"A{size}{part}" for size in (1, 2, 3) for part in (1, 2, 3)]
"""Pits of three sizes, in either race or a ball."""
NOISE_DB = (-20, -5)
"""Real noise over the empty belt's, in scenes with a fault."""
PLC_JITTER = 0.01


def random_rollers(rng):
    """Two types of roller, at a speed that suits their size."""
    pair = ROLLERS[rng.integers(len(ROLLERS))]
    rollers = [
        {"name": name, "diameter_mm": diameter_mm, "bearing": bearing}
        for name, (diameter_mm, bearing) in zip(("wing", "centre"), pair, strict=True)
    ]
    speed = round(pair[0][0] / 89 * rng.uniform(1.3, 3.0), 2)
    return {"belt_speed_m_s": speed, "rollers": rollers}


def hunting(rng, seconds):
    """Speeds that swing by 8%, every 20 to 60 s."""
    cycles = np.arange(seconds) / rng.uniform(20, 60) + rng.random()
    return 1 + 0.08 * np.sin(2 * np.pi * cycles)


class Scene:
    """`described` holds the conveyor's keys as a site would write them."""

    def __init__(self, run, seed, count=4, described=None):
        self.run, self.rng = run, np.random.default_rng(seed)
        self.described = described or random_rollers(self.rng)
        self.positions_m = FIRST_M + SPACING_M * np.arange(count)
        geometry = Geometry(**self.described)
        microphones = [
            Microphone(f"m{index}", geometry, float(position_m), clock="card")
            for index, position_m in enumerate(self.positions_m)
        ]
        self.belt = SimulatedBelt(Layout("cv", tuple(microphones), FRAME_M), seed)
        self.load = float(self.rng.integers(2))
        self.noise_s = 0
        self._elapsed_s = 0

    def start_noise(self, seconds=np.inf, range_db=NOISE_DB, local=False):
        """From some direction it reaches every microphone within 3 dB, or else only one."""
        rng, count = self.rng, len(self.positions_m)
        gains_db = rng.uniform(*range_db) + rng.uniform(-3, 3, count)
        heard = np.arange(count) == rng.integers(count) if local else 1
        self._gains = (heard * self.belt.background_rms * 10 ** (gains_db / 20)).astype(np.float32)
        delays = self.positions_m * np.cos(rng.uniform(0, np.pi)) / SOUND_M_S * RATE_HZ
        self._delays = (delays - delays.min()).astype(int)
        self._noise, self.noise_s = self.run.noise(rng), seconds
        self._last_noise = next(self._noise)

    def fail(self, label, position_m, roller, level_db, far_side=False):
        """`level_db` is the fault's power at 1 m over the belt's, loaded as it now is."""
        site = self.belt.site
        added = self.load * np.sum(site.load_shape**2) / np.sum(site.belt_shape**2)
        level_db += 10 * np.log10(1 + added)
        return self.belt.fail(label, position_m, roller, level_db, far_side=far_side)

    def fail_anywhere(self, label, level_db):
        """Any of the three rollers, in any frame from the first microphone to the last."""
        rng = self.rng
        frames = round(np.ptp(self.positions_m) / FRAME_M) + 1
        position_m = self.positions_m[0] + FRAME_M * rng.integers(frames)
        roller = ("wing", "centre")[rng.integers(2)]
        return self.fail(label, position_m, roller, level_db, far_side=rng.random() < 0.5)

    def second(self, speed=1.0):
        windows = self.belt.second(speed, self.load)
        if self.noise_s > 0:
            self.noise_s -= 1
            noise = np.concatenate([self._last_noise, next(self._noise)])
            self._last_noise = noise[RATE_HZ:]
            for window, gain, delay in zip(windows, self._gains, self._delays, strict=True):
                window += gain * noise[RATE_HZ - delay : 2 * RATE_HZ - delay]
        return windows

    def reported(self, speed):
        """What a PLC says of a speed."""
        return speed * (1 + PLC_JITTER * self.rng.standard_normal())

    @cached_property
    def _conveyor(self):
        return Conveyor(self.belt.layout, starter())

    def judge(self, speed=1.0, plc=False):
        """The next second's verdicts, straight from the diagnosis."""
        self._elapsed_s += 1
        belt = SpeedLog({0: self.reported(speed)}).belt(1) if plc else UNREPORTED
        time = datetime.fromtimestamp(self._elapsed_s, UTC)
        return self._conveyor.process(self.second(speed), time, belt)

    def replay(self, seconds, speeds=None, **changes):
        """Each second's verdicts, by way of a WAV file, a site file and a log of `speeds`."""
        with tempfile.TemporaryDirectory() as folder:
            write_sound(sound := Path(folder, "belt.wav"), seconds)
            idlers = [
                {"name": f"m{index}", "file": str(sound), "channel": index + 1, "position_m": at_m}
                for index, at_m in enumerate(self.positions_m.tolist())
            ]
            conveyor = self.described | {"frame_spacing_m": FRAME_M, "idler": idlers} | changes
            usual = conveyor.get("belt_speed_m_s")
            log = None if speeds is None else [self.reported(usual * speed) for speed in speeds]
            return replay(conveyor, log)


def replay(conveyor, speeds=None):
    """Each second's verdicts on one conveyor, given its keys and the speed in each second."""
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "site.toml"), None
        config.write_text(f'site = "s"\nconveyor = {_toml([{"name": "cv", **conveyor}])}\n')
        if speeds is not None:
            rows = (f"{second},cv,{speed:.4f}\n" for second, speed in enumerate(speeds))
            (log := Path(folder, "speed.csv")).write_text("second,conveyor,speed\n" + "".join(rows))
        return list(load_replay(config, log).verdicts())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def main_finding(verdicts):
    """The finding that a planner would act on: the worst that no other microphone reports."""
    findings = [each for verdict in verdicts for each in verdict.findings]
    return max(
        findings, key=lambda f: (not f.source, f.condition == "alarm", f.severity), default=None
    )


def alarms_raised(history):
    """How often any microphone's number of alarms went up."""
    counts = [[sum(f.condition == "alarm" for f in v.findings) for v in each] for each in history]
    return int(np.diff(counts, axis=0, prepend=0).clip(0).sum())


def flagged(verdicts):
    return any(verdict.standing for verdict in verdicts)
