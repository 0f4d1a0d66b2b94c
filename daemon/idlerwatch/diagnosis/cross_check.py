"""The witness that needs no training: NMF and ENVSI at this idler's fault frequencies."""

import numpy as np

from idlerwatch.core.messages import CrossCheckOpinion
from idlerwatch.diagnosis.envelopes import HISTORY_S, Envelopes
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythms import SETTLED, Rhythm, choose, envelope_rate_hz
from idlerwatch.diagnosis.search import HOP_S, SEGMENT_S, Search, fold_given_rate
from idlerwatch.dsp.bands import BAND_CENTRES_HZ, Bands, split_bands
from idlerwatch.dsp.comb import Spectra
from idlerwatch.dsp.spikes import limit_spikes
from idlerwatch.dsp.types import Array

FIRST_LOOK_S = 2
EARLY_LOOKS_S = (FIRST_LOOK_S, 5, 8)
"""Before the first segment is whole. Looking more often would overload a large site's start."""

SIGNIFICANT = 5.8
"""The best of all bands, rates and tracks reaches about 4.5 deviations in noise, seldom 5.5."""
STILL_SIGNIFICANT = 5.2
"""The deadband: a rhythm that was found is kept down to this."""
SIGNIFICANT_IN_PART = 15.0
"""A faint fault is there all the time. A faint rhythm that comes and goes is passing noise."""
SIGNIFICANT_BLIND = 10.0
"""A blind search tries fifty times as many rates, and the world is full of faint rhythms."""
SIGNIFICANT_OFF_TURN = 25.0
"""A rhythm that does not fit the turn rate heard is probably another machine's. But makers'
bearings differ, so a strong one still counts."""
ON_TURN = (0.982, 1.01)
"""A part's rate over what the turn rate predicts. Slip only ever lowers it."""
SHOWN_HARMONICS, SHOWN_BLIND_HZ = 6.5, 260


class CrossCheck:
    def __init__(self, geometry: Geometry, speed_ratio: float = 1.0) -> None:
        self.speed_ratio = speed_ratio
        self.rhythm: Rhythm | None = None
        self.opinion: CrossCheckOpinion | None = None
        self._geometry = geometry
        self._nominal_hz = geometry.fault_rates_hz()
        # A blind search reports no faint rhythms, so it can do without the narrowest bands.
        self._envelopes = Envelopes(envelope_rate_hz(geometry), single_bands=not geometry.blind)
        self._search = Search(self._envelopes, geometry, speed_ratio)

    def skip(self) -> None:
        """Leave one second blank, so that the rhythms on either side of it stay in step."""
        self._envelopes.add(None)
        self._look_if_due()

    def listen(self, window: Array, bands: Bands) -> None:
        # The spikes of a loud bearing fault are the very thing to hear.
        loud = self.rhythm and self.rhythm.height > SETTLED and self.rhythm.name != "periodic"
        limited = None if loud else limit_spikes(window)
        self._envelopes.add(bands if limited is None else split_bands(limited))
        self._look_if_due()

    def _look_if_due(self) -> None:
        seconds, given_hz = self._envelopes.seconds, self._geometry.frequency_hz
        if seconds not in EARLY_LOOKS_S and (seconds < SEGMENT_S or seconds % HOP_S):
            return
        found = [each for each in self._search.look() if each.significance >= self._needed(each)]
        fitting = [each for each in found if self._fits_turn(each)]
        if any(each.height > SETTLED and each.name != "eccentric" for each in fitting):
            found = fitting  # the others have caught its sidebands
        rhythm = choose(found, self._geometry)
        if not rhythm and given_hz and seconds < SEGMENT_S:
            caution = float(seconds > FIRST_LOOK_S)  # which more sound can afford
            rhythm = fold_given_rate(self._envelopes, given_hz * self.speed_ratio, caution)
        self.rhythm = rhythm
        turn_hz = self._turn_hz()
        self.opinion = CrossCheckOpinion(
            fault=rhythm.name if rhythm else None,
            frequency_hz=round(rhythm.rate_hz, 2) if rhythm else None,
            envsi=round(rhythm.envsi, 3) if rhythm else 0,
            significance=round(rhythm.significance, 1) if rhythm else 0,
            turn_hz=round(turn_hz, 3) if turn_hz else None,
        )

    def _needed(self, rhythm: Rhythm) -> float:
        if rhythm.name == "unidentified":
            return SIGNIFICANT_BLIND
        if not self._fits_turn(rhythm):
            return SIGNIFICANT_OFF_TURN
        if len(self._search.turns_hz) > 1 and self.rhythm and self.rhythm.name == rhythm.name:
            return STILL_SIGNIFICANT
        throughout = rhythm.heard_s >= min(self._envelopes.seconds, HISTORY_S)
        return SIGNIFICANT if throughout else SIGNIFICANT_IN_PART

    def _fits_turn(self, rhythm: Rhythm) -> bool:
        """True too if the turn is not steadily heard."""
        turns_hz, implied_hz = self._search.turns_hz, self._implied_turn_hz(rhythm)
        heard_hz = [turn_hz for turn_hz in turns_hz if turn_hz]
        if not implied_hz or 2 * len(heard_hz) <= len(turns_hz):
            return True
        return any(ON_TURN[0] < implied_hz / turn_hz < ON_TURN[1] for turn_hz in heard_hz[-3:])

    def _implied_turn_hz(self, rhythm: Rhythm | None) -> float | None:
        if not rhythm or not self._geometry.turn_hz or rhythm.name in ("periodic", "unidentified"):
            return None
        return self._geometry.turn_hz * rhythm.rate_hz / self._nominal_hz[rhythm.name]

    def _turn_hz(self) -> float | None:
        """A named fault's harmonics give the rate more exactly than the roller's sway does."""
        return self._implied_turn_hz(self.rhythm) or self._search.turns_hz[-1]

    def evidence(self) -> Evidence | None:
        if not self.opinion:
            return None
        envelopes, turn_hz = self._envelopes, self._turn_hz()
        ratio = turn_hz / self._geometry.turn_hz if turn_hz and self._geometry.turn_hz else None
        lines_hz = {name: hz * (ratio or self.speed_ratio) for name, hz in self._nominal_hz.items()}
        row = envelopes.first_component + 1  # the middle frequencies, where knocks usually ring
        if self.rhythm:
            row, lines_hz[self.rhythm.name] = self.rhythm.row, self.rhythm.rate_hz
        spectra = Spectra.of(envelopes.recent(self._search.length_s, row), envelopes.rate_hz)
        top_hz = SHOWN_HARMONICS * max(lines_hz.values()) if lines_hz else SHOWN_BLIND_HZ
        shown = spectra.power[0, : int(top_hz / spectra.step_hz)]
        component = envelopes.component_like(row)
        return Evidence(
            frequencies_hz=spectra.step_hz * np.arange(len(shown)),
            envelope_spectrum=np.sqrt(shown),
            fault_lines_hz=lines_hz,
            band_centres_hz=BAND_CENTRES_HZ,
            component=envelopes.components[:, component].copy(),
            activation=envelopes.recent(FIRST_LOOK_S, envelopes.first_component + component)[0],
            activation_rate_hz=envelopes.rate_hz,
        )
