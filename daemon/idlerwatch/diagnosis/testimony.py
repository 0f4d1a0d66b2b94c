"""When each witness has said the same thing for long enough to be counted."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from idlerwatch.core.messages import BaselineOpinion, ModelOpinion
from idlerwatch.diagnosis.baseline import EDGES_HZ, FAULT_BANDS, Change
from idlerwatch.diagnosis.envelopes import HISTORY_S
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.neighbours import Neighbours
from idlerwatch.diagnosis.rhythms import Rhythm

CLEAR_RHYTHM = 15.0
"""Deviations. Sound bearings can show lines up to about this."""
CLEAR_HEARD_S, FAINT_HEARD_S = 8, 25
"""How long a clear and a faint rhythm must have lasted. Passing noises are shorter."""
NEW_CLEAR_FOR_S, NEW_FAINT_FOR_S = 10, 150
"""And how long once the idler has been heard without it. Faint damage takes weeks to matter, so
a monitor that goes on listening can wait for the noise to pass."""
ABOVE_NORMAL = 2.0

DEVIATES_DB, STILL_DEVIATES_DB = 4.0, 3.0
LOCAL_DB, LONE_DB = 8.0, 13.0
"""New sound is this microphone's own where it is this much louder than at most of them. To be
certain, it must lead most by the second figure and nearly all by the first: weather differs by
several dB from one microphone to the next."""
CHANGE_FOR_S = 15
TAUGHT_CHANGE_FOR_S = 5
"""For a recording that differs from the user's healthy ones from its start: it may be short."""
HISS_BANDS = 3
"""A hiss lifts at least an octave, where a new tone lifts one band."""

CONFIDENT = 0.7
MODEL_VOTES, MODEL_WINDOWS = 8, 10


@dataclass(frozen=True)
class Testimony:
    """What the three witnesses maintain. None is a witness that has nothing against the idler."""

    rhythm: Rhythm | None = None
    label: str | None = None
    rise_db: float | None = None
    rise_hz: float = 0
    lone_hiss: bool = False
    """The rise is broad, and the other microphones vouch that it is not the weather."""
    masked: bool = False
    """Something that most microphones hear could be hiding a fault."""
    source: str | None = None
    waiting: bool = False
    """A rhythm or a change is heard, but has not lasted long enough to count."""


class Witnesses:
    def __init__(self, normal_rhythms: dict[str, float]) -> None:
        """`normal_rhythms` holds the strength of each rhythm in the user's healthy recordings."""
        self._normal_rhythms = normal_rhythms
        self._labels: deque[str | None] = deque(maxlen=MODEL_WINDOWS)
        self._listened_s = self._rhythm_s = self._compared_s = self._changed_s = 0

    def hear(
        self,
        model: ModelOpinion | None,
        rhythm: Rhythm | None,
        change: Change | None,
        neighbours: Neighbours,
    ) -> tuple[Testimony, BaselineOpinion | None]:
        """Take one second's word from each witness."""
        self._listened_s += 1
        if rhythm and rhythm.strength < ABOVE_NORMAL * self._normal_rhythms.get(rhythm.name, 0):
            rhythm = None
        self._rhythm_s = self._rhythm_s + 1 if rhythm else 0

        own_db = rise_db = change.rise_db if change else np.zeros(1)
        hiss = False
        if change and neighbours.added_db is not None:
            over_most_db, over_nearly_all_db = change.added_db - neighbours.added_db
            own_db = rise_db * (over_most_db >= LOCAL_DB)
            lone = (over_most_db >= LONE_DB) & (over_nearly_all_db >= LOCAL_DB)
            hiss = bool(np.sum(lone & (rise_db >= DEVIATES_DB)) >= HISS_BANDS)
        score = max(0.0, float(own_db.max()))
        deviates = score >= (STILL_DEVIATES_DB if self._changed_s else DEVIATES_DB)
        self._compared_s += bool(change)
        self._changed_s = self._changed_s + 1 if deviates else 0
        from_the_start = change and change.taught and self._changed_s == self._compared_s
        lasted = self._changed_s >= (TAUGHT_CHANGE_FOR_S if from_the_start else CHANGE_FOR_S)

        # A rhythm that was there from the start did not come at once, as a helicopter's does.
        is_new = self._listened_s - self._rhythm_s >= HISTORY_S
        shared = bool(rhythm and is_new and neighbours.share_rhythm and not deviates)
        counted = rhythm if rhythm and not shared and self._has_lasted(rhythm, is_new) else None
        masked = shared or bool(not deviates and rise_db.max() >= DEVIATES_DB)

        testimony = Testimony(
            rhythm=counted,
            label=self._steady_label(None if masked else model),
            rise_db=score if lasted else None,
            rise_hz=float(EDGES_HZ[FAULT_BANDS.start + own_db.argmax()]),
            lone_hiss=hiss,
            masked=masked,
            source=neighbours.source if counted else None,
            waiting=bool(rhythm or deviates),
        )
        opinion = BaselineOpinion(score=round(score, 1), deviates=deviates) if change else None
        return testimony, opinion

    def _has_lasted(self, rhythm: Rhythm, is_new: bool) -> bool:
        clear = rhythm.significance >= CLEAR_RHYTHM
        if is_new:
            return self._rhythm_s >= (NEW_CLEAR_FOR_S if clear else NEW_FAINT_FOR_S)
        if rhythm.name == "periodic" and rhythm.heard_s >= self._listened_s:
            return True  # whoever gives a rate wants an answer, however short the sound
        return rhythm.heard_s >= (CLEAR_HEARD_S if clear else FAINT_HEARD_S)

    def _steady_label(self, model: ModelOpinion | None) -> str | None:
        """The commonest label of a fault that nearly all recent windows were given."""
        counts = model and model.trusted and model.confidence >= CONFIDENT
        self._labels.append(model.label if model and counts else None)
        labels = [label for label in self._labels if label and fault_of(label)]
        if len(labels) < MODEL_VOTES:
            return None
        [(fault, votes)] = Counter(map(fault_of, labels)).most_common(1)
        agreeing = [label for label in labels if fault_of(label) == fault]
        return max(agreeing, key=agreeing.count) if votes >= MODEL_VOTES else None
