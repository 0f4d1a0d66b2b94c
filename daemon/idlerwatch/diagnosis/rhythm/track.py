"""One suspect rhythm, followed from look to look until it counts or has gone."""

from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

import numpy as np

from idlerwatch.diagnosis.detector import Weight
from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.rhythm.naming import NO_NAME, RhythmName
from idlerwatch.diagnosis.rhythm.normal import WANDER, Normal
from idlerwatch.diagnosis.rhythm.search import ROW_CORRELATION, Rhythm, depth_of
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S
from idlerwatch.dsp.comb import Comb, Lines
from idlerwatch.dsp.knocks import NARROW
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

LARGE_PART_DEPTH, LARGE_DEPTH = 0.36, 0.40
"""A rhythm is large from the first depth at a bearing part's rate, and from the second at any
other. Healthy machines reach 0.34, and their bearings alone about 0.25. A race that
knocks gives 0.5 or more where nothing else is heard."""
GIVEN_RATE_DEPTH = 0.02
"""Whoever gives a rate wants to know of any rhythm there."""
ALARM_PART_DEPTH, ALARM_THUMP_DEPTH = 0.38, 0.8
"""Depths that raise an alarm alone. Sound rollers thump a little once per turn."""
NEW_PART_DEPTH, NEW_TIMES = 0.1, 3.0
"""A part's knock counts as soon as a large one from this depth, if it has this many times the
power that made it count as grown."""
CERTAIN = 20.0
"""Deviations that a large rhythm needs to raise an alarm by itself."""
GROWTH = 1.4
"""A line counts once it is this many times as deep as all normal lines near it together.
Healthy ones vary by a tenth."""
NORMAL_ERRORS = 3.0
"""And this many deviations above what the normal spectrum could have hidden."""
STILL = 0.6
"""The deadband: a rhythm that counts is kept down to this share of the power that it needed."""
OWN_SHARE = 0.3
"""A rhythm is still there while it has this share of its own power."""
SCATTER = 0.2
"""A real line's power varies by this share from one look to the next."""
LARGE_WANDER = 0.016
"""The knocks of a badly damaged bearing keep their rate only to within half of this."""
MASKING = 1.5
"""A background this many times louder may be hiding a rhythm that is not heard."""

MOST_GAIN, MOST_LOSS = 1.0, 3.0
"""Of evidence in one look, in deviations. No passing noise can then count for much."""
NEEDED_LARGE, NEEDED_LARGE_UNNAMED, NEEDED_FAINT = 3, 6, 7
"""Evidence, from looks in a row that leave no doubt, before a rhythm counts. A look is 5 s."""
LOOKS_IN_DOUBT, NEEDED_IN_DOUBT = 60, 12
"""Otherwise its evidence must still be rising after five minutes, when a passing machine has
gone, and reach the second figure."""
KEPT_LARGE, KEPT_FAINT = 4.0, 12.0
"""The most evidence that a rhythm holds once it counts, which sets how soon it is dropped."""
UNNAMED_ALARM_LOOKS = 12
"""A new knock that fits no part may be a passing machine's. After a minute it is not."""
CORRECTION = 0.12
"""No hunting drive changes its speed by this between two looks."""
NAME_MEMORY = 0.75
"""The share of a name's votes that is kept from one look to the next."""
KNOCK_LINES, UNCOMPRESS = 4, 8.0
"""The second figure was fitted to simulated knocks from 30 dB under the belt to as loud."""


class Trust(IntEnum):
    """What one look can show of a rhythm."""

    NONE = auto()
    """It may be a normal line in the wrong place, or it is heard all along the belt."""
    IN_TIME = auto()
    """It may be a passing machine's, so it must last."""
    FULL = auto()


@dataclass(frozen=True)
class Strength:
    """A comb's power in squared depth, summed over its lines and weighted by its resonances."""

    value: float
    error: float


@dataclass
class Track:
    rhythm: Rhythm
    """As it was last found."""
    weights: Array
    """(groups,) of each group's squared depth in its strength."""
    power: float
    """Of the sound in those groups, at its quietest since the rhythm was found."""
    strength: float = 0
    """Against that background."""
    depth: float = 0
    deepest_heard: float = 0
    """Without the allowance for a louder background, which a healthy line does not need."""
    sound_power: float = 0
    """Of the knocks themselves, scaled to the configured speed."""
    evidence: float = 0
    clear_evidence: float = 0
    """The part of it that came since the last look in which it may have been another machine's."""
    most_evidence: float = 0
    shared_look: int | None = None
    """The last of its looks in which the neighbours heard it as well."""
    counted: bool = False
    from_the_start: bool = False
    looks: int = 0
    new: bool = False
    """It is far beyond anything in this microphone's normal rhythms."""
    present: bool = True
    masked: bool = False
    names: dict[RhythmName, float] = field(default_factory=dict)
    name: RhythmName = NO_NAME

    @classmethod
    def of(cls, rhythm: Rhythm, spectra: Spectra, power: Array, name: RhythmName) -> "Track":
        lines = Lines.of(spectra, rhythm.comb)
        weights = rhythm.weights / lines.floor.mean(axis=1)
        track = cls(rhythm, weights / weights.sum(), float(rhythm.weights @ power))
        track.found_again(rhythm, name)
        track.strength, track.depth = track.measure(lines).value, rhythm.depth
        return track

    @property
    def large(self) -> bool:
        return self.depth >= self._large_depth * (STILL**0.5 if self.counted else 1)

    @property
    def plainly_new(self) -> bool:
        """It is a part's knock that is not large yet, but far beyond the normal."""
        return self.new and self.name != NO_NAME and self.depth >= NEW_PART_DEPTH

    @property
    def _large_depth(self) -> float:
        if self.name.fault == "periodic":
            return GIVEN_RATE_DEPTH
        return LARGE_PART_DEPTH if self.name.fault in KNOCKING_PARTS else LARGE_DEPTH

    @property
    def weight(self) -> Weight:
        if not self.counted:
            return Weight.PENDING
        fault = self.name.fault
        depth = ALARM_THUMP_DEPTH if fault == "eccentric" else LARGE_DEPTH
        if fault in KNOCKING_PARTS:
            depth = ALARM_PART_DEPTH
        lasted = fault != "unidentified" or self.looks >= UNNAMED_ALARM_LOOKS
        certain = self.rhythm.significance >= CERTAIN
        deep = min(self.depth, self.deepest_heard) >= depth
        return Weight.OVERWHELMING if deep and certain and lasted else Weight.PLAIN

    def found_again(self, rhythm: Rhythm, name: RhythmName) -> None:
        """The name that has lately been given most often is the one that holds."""
        self.rhythm = rhythm
        key = RhythmName(name.fault, name.roller)
        self.names = {each: votes * NAME_MEMORY for each, votes in self.names.items()}
        self.names[key] = self.names.get(key, 0) + (0.5 if key == NO_NAME else 1)
        if max(self.names, key=self.names.__getitem__) == key:
            self.name = name

    def measure(self, lines: Lines, comb: Comb | None = None) -> Strength:
        scales = self._scales(lines, comb or self.rhythm.comb)
        noise = np.sqrt((np.square(scales) / lines.freedom).sum(axis=1))
        return Strength(
            float((scales * lines.excess).sum()), float(np.sqrt(noise @ ROW_CORRELATION @ noise))
        )

    def _scales(self, lines: Lines, comb: Comb) -> Array:
        """(groups, harmonics) from excess to strength. A wide line is noisy, so it counts less."""
        return self.weights[:, None] * lines.floor * (lines.counts / comb.spans(SEGMENT_S)[1])

    def abnormal_from(self, normal: Normal | None, power: Array, speed_ratio: float) -> float:
        """The strength above which this rhythm is large, or has grown."""
        large = self.strength * (self._large_depth / max(self.depth, 1e-3)) ** 2
        if not normal:
            return large
        comb = self.rhythm.comb
        then = self.measure(Lines.of(normal.spectra, comb))
        nearby = self.measure(Lines.of(normal.lines_only, replace(comb, wander=2 * WANDER)))
        faster = max(speed_ratio / normal.speed_ratio, normal.speed_ratio / speed_ratio)
        usual = max(max(then.value, nearby.value) - then.error, 0)
        grown = GROWTH**2 * usual + NORMAL_ERRORS * then.error
        grown *= faster * float(self.rhythm.weights @ normal.scale(power))
        self.new = self.strength > NEW_TIMES * grown
        return grown if normal.taught else min(grown * (NEW_TIMES if normal.rough else 1), large)

    def follow(self, latest: Spectra, average: Spectra, power: Array, least: float) -> float:
        """Measure it in a new look, and return the deviations by which that shows it abnormal.

        `least` is `abnormal_from`, and `average` is the steadier measure.
        """
        now = float(self.rhythm.weights @ power)
        if now < self.power or not self.counted:
            self.power = now
        dilution = (self.power / now) ** 2
        comb = self.rhythm.comb
        if self.large:  # its rate may move between looks, and a wider comb costs it nothing
            comb = replace(comb, wander=LARGE_WANDER)
        heard = self.measure(Lines.of(latest, comb))
        self.masked = dilution < MASKING**-2 and self.strength * dilution < 2 * heard.error
        if self.masked:
            return 0
        least = dilution * max(least * (STILL if self.counted else 1), OWN_SHARE * self.strength)
        deviations = (heard.value - least) / np.hypot(heard.error, SCATTER * least)
        self.looks, self.present = self.looks + 1, bool(deviations > -1)
        if deviations > -MOST_LOSS / 2:
            lines = Lines.of(average, comb)
            self.strength = max(self.measure(lines).value, 0) / dilution
            self.depth = depth_of(average, comb if self.counted else self.rhythm.comb)
            self.deepest_heard = max(self.deepest_heard, self.depth)
            self.depth /= dilution**0.5
            self.sound_power = knock_power(lines, power)
        return float(deviations)

    def add_evidence(self, deviations: float, trust: Trust) -> None:
        gain = max(min(deviations, 0 if trust == Trust.NONE else MOST_GAIN), -MOST_LOSS)
        self.evidence += gain
        self.most_evidence = max(self.most_evidence, self.evidence)
        clear = min(self.clear_evidence + gain, self.evidence)
        self.clear_evidence = clear if trust == Trust.FULL else 0

    def note_shared(self) -> None:
        """The neighbours hear it as well, so its evidence begins again."""
        self.shared_look, self.evidence, self.most_evidence = self.looks, min(self.evidence, 0), 0

    def count_if_lasted(self) -> None:
        needed = NEEDED_FAINT
        if self.large or self.plainly_new:
            needed = NEEDED_LARGE_UNNAMED if self.name == NO_NAME else NEEDED_LARGE
        lasted = self.looks - (self.shared_look or 0) >= LOOKS_IN_DOUBT
        rising = self.evidence >= max(self.most_evidence, NEEDED_IN_DOUBT)
        self.counted |= self.clear_evidence >= needed or (lasted and rising)
        if self.counted:
            self.evidence = min(self.evidence, KEPT_LARGE if self.large else KEPT_FAINT)

    @property
    def gone(self) -> bool:
        return self.evidence <= (0 if self.counted else -MOST_LOSS)

    def keep_in_time(self, factor: float) -> None:
        """The speed in use has been divided by `factor`. If that is a correction, as a large step
        in the first seconds is, the knocks are the same and their name is not."""
        if abs(factor - 1) > CORRECTION:
            comb = replace(self.rhythm.comb, rate_hz=self.rhythm.rate_hz * factor)
            self.rhythm, self.names = replace(self.rhythm, comb=comb), {}

    def take_over(self, other: "Track") -> None:
        """Continue from a track that was only a harmonic or a sideband of this rhythm."""
        self.evidence, self.clear_evidence = other.evidence, other.clear_evidence
        self.most_evidence = other.most_evidence
        self.counted, self.looks, self.shared_look = other.counted, other.looks, other.shared_look

    def count_at_once(self) -> None:
        """For a large rhythm that was there from the start, and so is no passing noise."""
        self.counted, self.from_the_start, self.evidence = True, True, KEPT_LARGE
        self.looks = UNNAMED_ALARM_LOOKS


def knock_power(lines: Lines, power: Array) -> float:
    """The power of the knocks that make these lines in sound of (groups,) `power`.

    Knocks that are s times the steady sound give lines of amplitude 2 s while they are faint,
    and less as the envelopes compress them. The first line is left out, as healthy bearings
    have it too.
    """
    amplitudes = lines.amplitudes(caution=1)[NARROW, 1 : KNOCK_LINES + 1]
    amplitude = np.sqrt(np.square(amplitudes).mean(axis=1))
    over_steady = amplitude / 2 * (1 + UNCOMPRESS * amplitude)
    return float(power[NARROW] @ (over_steady / (1 + over_steady)))
