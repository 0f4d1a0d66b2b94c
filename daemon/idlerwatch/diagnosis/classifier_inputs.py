"""From sound and geometry to a network's inputs. The daemon, `evaluate` and `train` share it."""

from collections.abc import Sequence

import numpy as np

from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp import features, features_format1, features_lines, features_rhythm
from idlerwatch.dsp.bands import FRAME_RATE_HZ, Bands
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.features_lines import LOOK_BACK_S, OCTAVES, LineSpectrum
from idlerwatch.dsp.features_rhythm import COMBS, TURN
from idlerwatch.dsp.types import Array

Inputs = dict[str, Array]

STAND_IN_TURN_HZ = 10.0
"""Scales the axes that are in turns when the speed is unknown."""
STEADY_SPEED = 0.03
"""A greater change of speed in one second would smear the lines, so the look-back starts again."""


def nominal_rates_hz(geometry: Geometry) -> list[list[float]]:
    """The rates of the first five `COMBS` for each design of each roller; 0 where unknown."""
    rates_hz = []
    for roller in geometry.roller_types():
        for design in roller.designs or [{}]:
            orders = {str(part): order for part, order in design.items()} | {"eccentric": 1}
            rates_hz.append([roller.turn_hz * orders.get(name, 0) for name in COMBS[:-1]])
    return rates_hz or [[0] * len(COMBS[:-1])]


def ball_mm_per_turn(geometry: Geometry) -> float:
    """How far a ball rolls along a race in one turn: about half the pitch circle."""
    bearing = (geometry.rollers[0] if geometry.rollers else geometry).bearing or PAPER_IDLER.bearing
    assert bearing
    return np.pi * bearing.pitch_diameter_mm / 2


class InputMaker:
    """Makes the inputs for some microphones, and keeps the last few seconds of each (69 kB)."""

    def __init__(self, front_end: FrontEnd, geometries: Sequence[Geometry]) -> None:
        self._front_end = front_end
        rates_hz = [nominal_rates_hz(geometry) for geometry in geometries]
        self._rates_hz = np.zeros((len(rates_hz), max(map(len, rates_hz), default=1), 5), "f")
        for row, bearings in enumerate(rates_hz):
            self._rates_hz[row, : len(bearings)] = bearings
        self._turn_hz = self._rates_hz[:, 0, TURN] * front_end.uses_speed
        self._ball_mm_per_turn = np.array([ball_mm_per_turn(each) for each in geometries])
        self._past = np.zeros((len(geometries), OCTAVES, (LOOK_BACK_S - 1) * FRAME_RATE_HZ), "f")
        self._seconds = [0] * len(geometries)
        self._speed_ratios = [1.0] * len(geometries)

    def forget(self, row: int) -> None:
        self._past[row], self._seconds[row] = 0, 0

    def inputs(self, rows: Array, windows: Array, bands: Bands, speed_ratio: float = 1) -> Inputs:
        """Float32 inputs by name, one for each of `rows`. A repeated row is its next second."""
        return self.complete(rows, self.features(windows, bands), speed_ratio)

    def features(self, windows: Array, bands: Bands) -> Inputs:
        """What can be made of (n, RATE_HZ) windows, wherever and whenever they were heard."""
        made = {
            "spectrogram": features.spectrogram(self._front_end, windows),
            "timbre": features.timbre(bands.density),
        }
        if self._front_end.compact:
            made["envelopes"], made["texture"] = features_lines.envelopes(bands.amplitude)
            made["spectrum"] = features.spectrum(bands.density)
        return made

    def complete(self, rows: Array, made: Inputs, speed_ratio: float) -> Inputs:
        """`inputs` from `features`, by adding what needs the geometry and the seconds before."""
        if not self._front_end.compact:
            return made
        inputs = dict(made)
        lines = self._look_back(rows, inputs.pop("envelopes"), speed_ratio)
        turn_hz, known = self._present_turn_hz(rows, speed_ratio)
        # A model that has learned in turns would misread these on any other scale.
        shown = known if self._front_end.uses_speed else 1
        pit = features_rhythm.by_pit_width(lines, turn_hz * self._ball_mm_per_turn[rows])
        return inputs | {
            "combs": features_rhythm.combs(lines, self._rates_hz[rows] * speed_ratio),
            "orders": features_rhythm.by_order(lines, turn_hz) * shown,
            "pit": pit * shown,
        }

    def _present_turn_hz(self, rows: Array, speed_ratio: float) -> tuple[Array, Array]:
        """(n,) turn rates, and (n, 1) flags that are 0 where the rate is only a stand-in."""
        turn_hz = self._turn_hz[rows] * speed_ratio
        known = turn_hz > 0
        return np.where(known, turn_hz, STAND_IN_TURN_HZ), known[:, None].astype(np.float32)

    def _look_back(self, rows: Array, envelopes: Array, speed_ratio: float) -> LineSpectrum:
        history = np.empty((len(rows), OCTAVES, LOOK_BACK_S * FRAME_RATE_HZ), np.float32)
        history[..., -FRAME_RATE_HZ:] = envelopes
        seconds = []
        for index, row in enumerate(rows.tolist()):
            if abs(speed_ratio - self._speed_ratios[row]) > STEADY_SPEED * speed_ratio:
                self.forget(row)
            self._speed_ratios[row] = speed_ratio
            history[index, :, :-FRAME_RATE_HZ] = self._past[row]
            self._past[row] = history[index, :, FRAME_RATE_HZ:]
            self._seconds[row] = min(self._seconds[row] + 1, LOOK_BACK_S)
            seconds.append(self._seconds[row])
        return LineSpectrum.of(history, seconds)


class Format1InputMaker(InputMaker):
    """For a format 1 model, which knows the speed but not the bearing, and does not look back."""

    def features(self, windows: Array, bands: Bands) -> Inputs:
        bins = features_format1.SPECTROGRAM_BINS
        made = {
            "spectrogram": features.spectrogram(self._front_end, windows, bins),
            "timbre": features.timbre(bands.density),
        }
        return made | {"power": bands.power} if self._front_end.compact else made

    def complete(self, rows: Array, made: Inputs, speed_ratio: float) -> Inputs:
        if not self._front_end.compact:
            return made
        inputs = dict(made)
        turn_hz, known = self._present_turn_hz(rows, speed_ratio)
        each = map(features_format1.texture_and_rhythm, inputs.pop("power"), turn_hz.tolist())
        texture, rhythm = map(np.stack, zip(*each, strict=True))
        return inputs | {"texture": texture, "rhythm": rhythm, "speed_known": known}
