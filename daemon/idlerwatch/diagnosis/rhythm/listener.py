"""All that the rhythm detector knows about one microphone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from idlerwatch.diagnosis.faults import KNOCKING_PARTS
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythm import equipment
from idlerwatch.diagnosis.rhythm.averages import Averages
from idlerwatch.diagnosis.rhythm.counting import PLAIN, counts_at_once, trust_in
from idlerwatch.diagnosis.rhythm.learner import Learner
from idlerwatch.diagnosis.rhythm.merging import MOST_RHYTHMS, is_explained, is_same_rhythm, merged
from idlerwatch.diagnosis.rhythm.naming import NO_NAME, RhythmName, name_rhythm
from idlerwatch.diagnosis.rhythm.search import (
    SLOWEST_HZ,
    Rhythm,
    depth_of,
    search_for,
    without,
)
from idlerwatch.diagnosis.rhythm.segment import Look
from idlerwatch.diagnosis.rhythm.thump import Thump
from idlerwatch.diagnosis.rhythm.track import CERTAIN, LARGE_PART_DEPTH, Track, Trust
from idlerwatch.diagnosis.sources import CROWD
from idlerwatch.dsp.comb import Lines
from idlerwatch.dsp.knocks import GROUPS
from idlerwatch.dsp.modulation import Spectra
from idlerwatch.dsp.types import Array

SURVEY_EVERY = 12
"""Looks between two searches of the long average, and of the normal rhythms themselves."""
FIRST_HEARING_LOOKS = 6
"""A rhythm that is large within these, the first quarter of a minute, did not come at once."""

SIGNIFICANT, SIGNIFICANT_UNNAMED = 6.0, 10.0
"""The best of all groups and rates reaches about 5 deviations in noise at the parts' rates, and
real noise has faint rhythms at other rates."""
MACHINE_LINE = 25.0
"""Noise alone lifts no bin of one look's spectra this far over the floor."""
STILL_HEARD = 5.0
"""Deviations at which one look holds a rhythm that the average has."""
LESSER = 0.5
"""A machine's rhythms come and go while they have less than this share of its deepest one."""
ONSET = 1.5
"""A rhythm this many times deeper in one look than in the recent average has only just begun."""


@dataclass(frozen=True)
class NamedRhythm:
    rhythm: Rhythm
    name: RhythmName


class Listener:
    def __init__(self, geometry: Geometry, microphones: int) -> None:
        """`microphones` is how many the conveyor has."""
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
        self._thumps = [Thump(roller) for roller in self._rollers if microphones == 1]
        self._neighboured = microphones >= CROWD
        self._averages: Averages | None = None
        self._looks = 0
        self._speed_ratio = 0.0
        """At the last look."""

    def hear(self, look: Look, locality: Callable[[Track], Trust], *, may_learn: bool) -> None:
        """`locality` says how far the other microphones show a rhythm to be one roller's."""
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
        self.recent = averages.recent if averages else look.spectra
        self.power = averages.power if averages else look.power
        own = self.learner.recognises(look) or self._counted()
        self.hears_a_machine = own and self._holds_lines(look.spectra)
        if look.whole and look.speed_measured and not (self.learner.learned or self._counted()):
            self._note_thump(look)

        for track in self.tracks:
            self._follow(track, look, averages, Trust.FULL if track.counted else locality(track))
        if averages and any(track.gone and track.large for track in self.tracks):
            averages.restart_recent(look.spectra, look.power)
        self.tracks = [track for track in self.tracks if not track.gone]
        if averages and may_learn and not self.tracks:
            self.learner.learn(averages, look.speed_ratio)

    def new_strength(self, track: Track) -> float:
        """Of any microphone's track, in what is heard here beyond the normal lines, and against
        this microphone's normal level."""
        normal, spectra, louder_db = self.learner.normal, self.recent, 0.0
        if not spectra:
            return 0
        if normal and self._averages and spectra.seconds == normal.spectra.seconds:
            spectra = normal.without(spectra, self.power)
            louder_db = normal.louder_db(self.power, track.rhythm.weights)
        heard = track.measure(Lines.of(spectra, track.rhythm.comb))
        return max(heard.value - heard.error, 0) * 10 ** (louder_db / 5)

    def _follow(self, track: Track, look: Look, averages: Averages | None, local: Trust) -> None:
        learner = self.learner
        if local == Trust.NONE:
            track.note_shared()
        steadier = look.spectra
        if averages:
            steadier = averages.long if track.rhythm.significance < PLAIN else averages.recent
        least = track.abnormal_from(learner.usable(look), look.power, look.speed_ratio)
        deviations = track.follow(look.spectra, steadier, look.power, least)
        if not track.masked:
            trust = trust_in(track, look, learner, averages, neighboured=self._neighboured)
            track.add_evidence(deviations, min(trust, max(local, Trust.IN_TIME)))
        if look.whole:
            track.count_if_lasted()
        taught = bool(learner.normal and learner.normal.taught)
        first_hearing = self._looks <= FIRST_HEARING_LOOKS and not track.counted
        if first_hearing and counts_at_once(
            track, look, taught=taught, neighboured=self._neighboured
        ):
            track.count_at_once()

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
            if rhythm and (not self.strongest or self.strongest.name == NO_NAME):
                name = RhythmName("eccentric", thump.roller.name, rhythm.rate_hz)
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
        depth = depth_of(look.spectra, rhythm.comb)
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
            skirts = any(is_same_rhythm(rhythm.rate_hz, each) for each in rates_hz)
            chance = name == NO_NAME and rhythm.significance < SIGNIFICANT_UNNAMED
            if not (skirts or chance or self._is_equipment(found, look)):
                tracked = self._track(found, spectra, look)
                # A faint rhythm at a part's rate says more than a passing noise's.
                if not strongest or (strongest.name == NO_NAME and not self._counted()):
                    strongest = found if name != NO_NAME else strongest or found
                if not tracked and name != NO_NAME:
                    break
            rates_hz.append(rhythm.rate_hz)
            searched = without(searched, rhythm.comb, name.turn_hz)
        return strongest

    def _track(self, found: NamedRhythm, spectra: Spectra, look: Look) -> bool:
        """Whether the rhythm has a track, which it gets if it is large or has grown."""
        for track in self.tracks:
            if is_same_rhythm(track.rhythm.rate_hz, found.rhythm.rate_hz):
                track.found_again(found.rhythm, found.name)
                return True
        new = Track.of(found.rhythm, spectra, look.power, found.name)
        if new.strength < new.abnormal_from(
            self.learner.usable(look), look.power, look.speed_ratio
        ):
            return False
        faint_unnamed = found.name == NO_NAME and not new.large
        if faint_unnamed and new.depth < LESSER * self._deepest_normal():
            return False
        if is_explained(new, self.tracks, self._rollers):
            return False
        self.tracks = merged(new, self.tracks, self._rollers)
        return True

    def _deepest_normal(self) -> float:
        if not (normal := self.learner.normal):
            return 0
        if normal.deepest is None:
            spectra = normal.full
            rhythm = search_for(self._rollers, self._given_hz, spectra).strongest(spectra, spectra)
            normal.deepest = rhythm.depth if rhythm else 0
        return normal.deepest

    def _is_equipment(self, found: NamedRhythm, look: Look) -> bool:
        if look.heard_s < equipment.LEAST_S or found.rhythm.significance < PLAIN:
            return False
        if found.name.fault == "periodic":
            return False
        rate_hz = found.rhythm.rate_hz
        known = self.strongest and is_same_rhythm(self.strongest.rhythm.rate_hz, rate_hz)
        if known and self._looks > FIRST_HEARING_LOOKS and self._looks % SURVEY_EVERY:
            return False  # it was found to be a roller's less than a minute ago
        envelope = found.rhythm.weights @ look.in_time()
        exact_hz = equipment.equipment_rate(
            envelope,
            look.envelope_hz,
            rate_hz * look.speed_ratio,
            may_be_shell=found.name.fault == "eccentric",
        )
        if exact_hz:
            self.interference_hz = exact_hz
            self.interference_doubted = (
                found.name.fault in KNOCKING_PARTS or not equipment.is_clock_rate(exact_hz)
            )
            self.tracks = [t for t in self.tracks if not is_same_rhythm(t.rhythm.rate_hz, rate_hz)]
        return bool(exact_hz)
