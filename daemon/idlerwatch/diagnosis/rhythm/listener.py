"""All that the rhythm detector knows about one microphone."""

from dataclasses import dataclass

import numpy as np

from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythm import equipment
from idlerwatch.diagnosis.rhythm.averages import Averages
from idlerwatch.diagnosis.rhythm.learner import Learner
from idlerwatch.diagnosis.rhythm.naming import UNIDENTIFIED, Name, explains, name_rhythm
from idlerwatch.diagnosis.rhythm.search import (
    RATE_STEP,
    SLOWEST_HZ,
    Rhythm,
    depth_of,
    search_for,
    without,
)
from idlerwatch.diagnosis.rhythm.segment import Look
from idlerwatch.diagnosis.rhythm.thump import Thump
from idlerwatch.diagnosis.rhythm.track import CERTAIN, LARGE_PART_DEPTH, Track
from idlerwatch.dsp.comb import Lines
from idlerwatch.dsp.knocks import GROUPS
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

SURVEY_EVERY = 12
"""Looks between two searches of the long average, and of the normal rhythms themselves."""
FIRST_HEARING_LOOKS = 6
"""A rhythm that is large within these, the first quarter of a minute, did not come at once."""

SLOW_NEEDS_S = 8
"""Before a slow knock that is no bearing's counts on first hearing."""

SIGNIFICANT, SIGNIFICANT_UNNAMED = 6.0, 10.0
"""The best of all groups and rates reaches about 5 deviations in noise at the parts' rates, and
real noise has faint rhythms at other rates."""
PLAIN = 12.0
"""Deviations at which a large rhythm needs no second look."""
SAME_RHYTHM = 0.025
"""A rhythm found this close to a tracked one is that one."""
MOST_RHYTHMS = 3
SECOND_SHARE = 0.2
"""A further rhythm needs this share of the first one's depth. Loud knocks leave weaker debris."""
SAME_RESONANCES = 0.7
"""Two rhythms whose weights have this cosine may come from one roller."""
MACHINE_LINE = 25.0
"""Noise alone lifts no bin of one look's spectra this far over the floor."""
STILL_HEARD = 5.0
"""Deviations at which one look holds a rhythm that the average has."""
ONSET = 1.5
"""A rhythm this many times deeper in one look than in the recent average has only just begun."""


@dataclass(frozen=True)
class NamedRhythm:
    rhythm: Rhythm
    name: Name


class Listener:
    def __init__(self, geometry: Geometry, *, alone: bool) -> None:
        self.learner = Learner()
        self.tracks: list[Track] = []
        self.strongest: NamedRhythm | None = None
        """The strongest significant rhythm, normal or not."""
        self.interference_hz: float | None = None
        self.interference_doubted = False
        """Its rate is a part's, or no known equipment's, so the idler cannot be called sound."""
        self.hears_a_machine = False
        """Something turns steadily within earshot, as nothing does beside a standing belt."""
        self.recent: Spectra | None = None
        self.power: Array = np.ones(len(GROUPS))
        """The spectra that were last searched, and the (groups,) power of their sound."""
        self._rollers, self._given_hz = geometry.roller_types(), geometry.frequency_hz
        self._thumps = [Thump(roller) for roller in self._rollers if alone]
        self._averages: Averages | None = None
        self._looks = 0
        self._speed_ratio = 0.0
        """At the last look."""

    def hear(self, look: Look, *, may_learn: bool) -> None:
        self._looks += 1
        if self._speed_ratio and self._looks <= FIRST_HEARING_LOOKS:
            for track in self.tracks:
                track.keep_in_time(self._speed_ratio / look.speed_ratio)
        self._speed_ratio = look.speed_ratio
        averages = self._average(look) if look.whole else None
        if not look.whole or self._looks % 2 == 0 or not self._is_settled(may_learn):
            self._search(look, averages)
        if averages and any(self._has_just_begun(rhythm, look) for rhythm in self._rhythms()):
            averages.restart_recent(look.spectra, look.power)
            self._search(look, averages)
        recent = averages.recent if averages else look.spectra
        self.recent, self.power = recent, averages.power if averages else look.power
        self.hears_a_machine = self._holds_lines(look.spectra)
        if look.whole and look.speed_measured and not (self.learner.learned or self._counted()):
            self._note_thump(look)

        for track in self.tracks:
            faint = track.rhythm.significance < PLAIN
            least = track.abnormal_from(self.learner.usable(look), look.power, look.speed_ratio)
            track.follow(
                look.spectra, averages.long if averages and faint else recent, look.power, least
            )
            if look.whole:
                track.count_if_lasted()
            self._count_if_first_heard(track, look)
        if averages and any(track.gone and track.large for track in self.tracks):
            averages.restart_recent(look.spectra, look.power)
        self.tracks = [track for track in self.tracks if not track.gone]
        if averages and may_learn and not self.tracks:
            self.learner.learn(averages, look.speed_ratio)

    def new_strength(self, track: Track) -> float:
        """Of any microphone's track, in what is heard here beyond the normal lines, and against
        this microphone's normal level."""
        normal, averages = self.learner.normal, self._averages
        if not (normal and averages):
            return 0
        new = normal.without(averages.recent, averages.power)
        heard = track.measure(Lines.of(new, track.rhythm.comb))
        louder = float(track.rhythm.weights @ (averages.power / normal.power))
        return max(heard.value - heard.error, 0) * (louder / track.rhythm.weights.sum()) ** 2

    def _average(self, look: Look) -> Averages:
        if self._averages:
            self._averages.add(look.spectra, look.power, look.share)
        self._averages = self._averages or Averages(look.spectra, look.power)
        self.learner.compare(look)
        return self._averages

    def _search(self, look: Look, averages: Averages | None) -> None:
        normal, turn = self.learner.usable(look), self._looks % SURVEY_EVERY
        if not (normal and averages):
            spectra = averages.recent if averages else look.spectra
            self.strongest = self._follow_up(look, spectra, spectra)
            return
        recent, long = averages.recent, averages.long
        new = self._follow_up(look, normal.without(recent, averages.power), recent)
        if turn == SURVEY_EVERY // 2:
            new = self._follow_up(look, normal.without(long, averages.power), long) or new
        if self._counted():
            self.strongest = new or self.strongest
        elif turn == 0 or normal.rough:
            self.strongest = self._follow_up(look, recent, recent)

    def _note_thump(self, look: Look) -> None:
        for thump in self._thumps:
            rhythm = thump.hear(look)
            if rhythm and (not self.strongest or self.strongest.name == UNIDENTIFIED):
                name = Name("eccentric", thump.roller.name, rhythm.rate_hz)
                self.strongest = NamedRhythm(rhythm, name)

    def _is_settled(self, unsuspected: bool) -> bool:
        """Whether the search can skip a look. A new loud knock shows in the baseline at once."""
        if self.tracks:
            return (
                all(track.counted and track.present for track in self.tracks)
                and self._looks > SURVEY_EVERY
            )
        return unsuspected and bool(self.learner.learned)

    def _counted(self) -> bool:
        return any(track.counted for track in self.tracks)

    def _rhythms(self) -> list[Rhythm]:
        strongest = [self.strongest.rhythm] if self.strongest and not self.learner.learned else []
        return strongest + [track.rhythm for track in self.tracks if not track.counted]

    @staticmethod
    def _has_just_begun(rhythm: Rhythm, look: Look) -> bool:
        """A loud knock lifts its own floor, so an average with quiet looks makes light of it."""
        if rhythm.significance < CERTAIN:
            return False
        depth = depth_of(Lines.of(look.spectra, rhythm.comb))
        return depth > max(ONSET * rhythm.depth, LARGE_PART_DEPTH)

    def _holds_lines(self, spectra: Spectra) -> bool:
        if (
            self.strongest
            and Lines.of(spectra, self.strongest.rhythm.comb).deviations.max() > STILL_HEARD
        ):
            return True
        highest = spectra.ratio[:, int(SLOWEST_HZ * spectra.seconds) :].max()
        return bool(highest > MACHINE_LINE and not self.interference_hz)

    def _follow_up(self, look: Look, searched: Spectra, spectra: Spectra) -> NamedRhythm | None:
        """Track the abnormal rhythms in `searched`, and return its strongest rhythm.

        `searched` is `spectra`, perhaps without some lines that are known.
        """
        search, strongest = search_for(self._rollers, self._given_hz, spectra), None
        if searched is spectra:
            self.interference_hz = None
        rates_hz: list[float] = []
        for _ in range(MOST_RHYTHMS):
            rhythm = search.strongest(searched, spectra)
            if not rhythm or rhythm.significance < SIGNIFICANT:
                break
            name = name_rhythm(
                rhythm, spectra, self._rollers, self._given_hz, speed_measured=look.speed_measured
            )
            found = NamedRhythm(rhythm, name)
            skirts = any(abs(rhythm.rate_hz / each - 1) < SAME_RHYTHM for each in rates_hz)
            chance = name == UNIDENTIFIED and rhythm.significance < SIGNIFICANT_UNNAMED
            if not (skirts or chance or self._is_equipment(found, look)):
                tracked = self._track(found, spectra, look)
                # A faint rhythm at a part's rate says more than a passing noise's.
                if not strongest or (strongest.name == UNIDENTIFIED and not self._counted()):
                    strongest = found if name != UNIDENTIFIED else strongest or found
                if not tracked and name != UNIDENTIFIED:
                    break
            rates_hz.append(rhythm.rate_hz)
            searched = without(searched, rhythm.comb, name.turn_hz)
        return strongest

    def _track(self, found: NamedRhythm, spectra: Spectra, look: Look) -> bool:
        """Whether the rhythm has a track, which it gets if it is large or has grown."""
        for track in self.tracks:
            if self._is_same(track, found.rhythm):
                track.found_again(found.rhythm, found.name)
                return True
        new = Track.of(found.rhythm, spectra, look.power, found.name)
        if new.strength < new.abnormal_from(
            self.learner.usable(look), look.power, look.speed_ratio
        ):
            return False
        if found.name == UNIDENTIFIED and not new.large and new.depth < self._deepest_normal():
            return False  # a machine's lesser rhythms come and go
        if any(new.is_sideband_of(old) for old in self.tracks):
            return False
        if any(old.depth >= new.depth and self._is_debris(new, old) for old in self.tracks):
            return False
        for old in list(self.tracks):
            if old.is_sideband_of(new) or (old.depth < new.depth and self._is_debris(old, new)):
                new.take_over(old)
                self.tracks.remove(old)
        if len(self.tracks) < MOST_RHYTHMS:
            self.tracks.append(new)
        return True

    def _deepest_normal(self) -> float:
        if not (normal := self.learner.normal):
            return 0
        if normal.deepest is None:
            spectra = normal.full
            rhythm = search_for(self._rollers, self._given_hz, spectra).strongest(spectra, spectra)
            normal.deepest = rhythm.depth if rhythm else 0
        return normal.deepest

    def _is_debris(self, weaker: Track, stronger: Track) -> bool:
        """A loud knock leaves lines all over the spectrum, which must not pass for a second fault.

        A second fault rings in resonances of its own, or else is clearly a bearing's.
        """
        if explains(stronger.rhythm.rate_hz, weaker.rhythm.rate_hz, self._rollers):
            return True
        one, other = weaker.rhythm.weights, stronger.rhythm.weights
        if one @ other < SAME_RESONANCES * np.linalg.norm(one) * np.linalg.norm(other):
            return not (weaker.large or weaker.name != UNIDENTIFIED)
        bearing = weaker.name.fault in KNOCKING_PARTS and not weaker.name.speed_error
        return not (bearing and weaker.depth > SECOND_SHARE * stronger.depth)

    def _is_equipment(self, found: NamedRhythm, look: Look) -> bool:
        if look.heard_s < equipment.LEAST_S or found.rhythm.significance < PLAIN:
            return False
        if found.name.fault == "periodic":
            return False
        known = (
            self.strongest
            and abs(self.strongest.rhythm.rate_hz / found.rhythm.rate_hz - 1) < SAME_RHYTHM
        )
        if known and self._looks > FIRST_HEARING_LOOKS and self._looks % SURVEY_EVERY:
            return False  # it was found to be a roller's less than a minute ago
        envelope = found.rhythm.weights @ look.in_time()
        exact_hz = equipment.equipment_rate(
            envelope,
            look.envelope_hz,
            found.rhythm.rate_hz * look.speed_ratio,
            may_be_shell=found.name.fault == "eccentric",
        )
        if exact_hz:
            self.interference_hz = exact_hz
            self.interference_doubted = (
                found.name.fault in KNOCKING_PARTS or not equipment.is_clock_rate(exact_hz)
            )
            self.tracks = [t for t in self.tracks if not self._is_same(t, found.rhythm)]
        return bool(exact_hz)

    def _count_if_first_heard(self, track: Track, look: Look) -> None:
        if self._looks > FIRST_HEARING_LOOKS or track.counted or not track.present:
            return
        # Clocks, rotors and the equipment's clicks take longer to tell from a roller.
        unsure = track.name.fault not in KNOCKING_PARTS and track.name.fault != "periodic"
        needed_s = SLOW_NEEDS_S if track.rhythm.comb.first > 1 else equipment.LEAST_S
        if look.heard_s < needed_s and (unsure or self._may_be_clicks(track, look)):
            return
        taught = self.learner.normal and self.learner.normal.taught
        if (track.large or taught) and track.rhythm.significance >= PLAIN:
            track.count_at_once()

    @staticmethod
    def _may_be_clicks(track: Track, look: Look) -> bool:
        """Clicks, and knocks at an equipment's rate, wait until their exactness can be measured."""
        amplitudes = track.rhythm.weights @ Lines.of(look.spectra, track.rhythm.comb).amplitudes()
        sharp = len(amplitudes) > 7 and amplitudes[7] > equipment.FLAT_EIGHTH * amplitudes[2]
        clocked = equipment.is_clock_rate(track.rhythm.rate_hz * look.speed_ratio, 2 * RATE_STEP)
        return look.heard_s < equipment.LEAST_S and bool(sharp or clocked)

    @staticmethod
    def _is_same(track: Track, rhythm: Rhythm) -> bool:
        return abs(track.rhythm.rate_hz / rhythm.rate_hz - 1) < SAME_RHYTHM
