"""From testimony to a condition: agreement, delays, severity and a reason."""

from typing import Literal

from pydantic import Field

from idlerwatch.core.messages import Message, Stage
from idlerwatch.diagnosis.faults import STAGES, fault_of
from idlerwatch.diagnosis.reasons import explain
from idlerwatch.diagnosis.testimony import CLEAR_RHYTHM, Testimony

ALARM_AFTER_S = 20
ALARM_CLEARS_S, WATCH_CLEARS_S = 60, 30
NAME_SETTLES_S = 25
"""All counted in seconds of usable sound from a running belt."""

OVERWHELMING_SIGNIFICANCE = 30.0
OVERWHELMING_ENVSI = {"eccentric": 0.6, "unidentified": float("inf")}
OVERWHELMING_PART_ENVSI = 0.1
"""A rhythm alarms alone when it is both certain and large. Sound rollers thump a little once per
turn, and a rhythm that fits no part may not be the idler's at all."""

WORST_ENVSI, WORST_RISE_DB = 0.7, 25.0
"""Where severity reaches the top of its range."""
STAGE_SHARES: dict[Stage | None, tuple[float, float]] = {
    None: (0, 0.9),
    "incipient": (0, 0.8),
    "final": (0.1, 0.8),
    "catastrophic": (0.8, 1),
}
"""The part of the range that each stage may take, so that a jammed roller always comes first."""
SAME_DAMAGE = {"raceway_wear": {"outer_race", "inner_race"}}


class Finding(Message):
    """What stands against an idler."""

    condition: Literal["ok", "watch", "alarm"] = "ok"
    fault: str | None = None
    stage: Stage | None = None
    severity: int = Field(default=0, ge=0, le=100)
    reason: str = ""
    source: str | None = None


class Decision:
    def __init__(self, standing: Finding | None = None) -> None:
        self.standing = standing or Finding()
        self._grounds_s = self._clear_s = self._named_s = self._renamed_s = 0

    def interrupt(self) -> None:
        """Time without sound from a running belt counts neither for an alarm nor against it."""
        self._grounds_s = self._clear_s = 0

    def update(self, said: Testimony) -> Finding:
        grounds = _grounds_for_alarm(said)
        self._grounds_s = min(max(self._grounds_s + (1 if grounds else -2), 0), ALARM_AFTER_S)
        alarmed = self.standing.condition == "alarm"
        suspect = bool(said.rhythm or said.label or said.rise_db)
        # The deadband: it takes two witnesses to raise an alarm, and one firm one to keep it.
        firm = bool(_is_clear(said) or said.label or said.rise_db) and not said.source
        if self._grounds_s == ALARM_AFTER_S or (alarmed and firm):
            self._stand("alarm", said)
        elif suspect and not alarmed:
            self._stand("watch", said)
        elif self.standing.condition != "ok" and not (alarmed and said.masked):
            self._clear_s += 1
            if self._clear_s >= (ALARM_CLEARS_S if alarmed else WATCH_CLEARS_S):
                self.standing, self._clear_s = Finding(), 0
                if suspect:
                    self._stand("watch", said)
        return self.standing

    def _stand(self, condition: Literal["watch", "alarm"], said: Testimony) -> None:
        self._clear_s = 0
        fault = self._steady_name(said)
        stage = STAGES.get(fault)
        size = max(
            said.rhythm.envsi / WORST_ENVSI if said.rhythm else 0,
            (said.rise_db or 0) / WORST_RISE_DB,
        )
        least, most = STAGE_SHARES[stage]
        size = least + (most - least) * min(size, 1)
        low, high = (50, 100) if condition == "alarm" else (1, 9) if said.source else (10, 49)
        self.standing = Finding(
            condition=condition,
            fault=fault,
            stage=stage,
            severity=round(low + (high - low) * size),
            reason=explain(said, fault),
            source=said.source,
        )

    def _steady_name(self, said: Testimony) -> str:
        """Every change of name is an event for SCADA, so a settled name gives way slowly."""
        name, standing = _name(said), self.standing.fault
        self._named_s = self._named_s + 1 if standing else 0
        self._renamed_s = self._renamed_s + 1 if name != standing else 0
        if not standing or standing == "unidentified":
            return name
        if name == "unidentified" and not said.rhythm:
            return standing  # a witness that falls silent does not take its name back
        settled = self._named_s > NAME_SETTLES_S and self._renamed_s < NAME_SETTLES_S
        return standing if settled else name


def _is_clear(said: Testimony) -> bool:
    return bool(said.rhythm and said.rhythm.significance >= CLEAR_RHYTHM)


def _model_agrees(said: Testimony) -> bool:
    if not (said.rhythm and said.label):
        return False
    fault = fault_of(said.label) or ""
    return said.rhythm.name in {fault, "unidentified", "periodic", *SAME_DAMAGE.get(fault, ())}


def _grounds_for_alarm(said: Testimony) -> bool:
    if said.source:
        return False
    if said.rise_db and (said.label or said.lone_hiss or _is_clear(said)):
        return True
    rhythm = said.rhythm
    return _model_agrees(said) or bool(
        rhythm
        and rhythm.significance >= OVERWHELMING_SIGNIFICANCE
        and rhythm.envsi >= OVERWHELMING_ENVSI.get(rhythm.name, OVERWHELMING_PART_ENVSI)
    )


def _name(said: Testimony) -> str:
    """A clear rhythm rests on physics, so it outranks a classifier that disagrees."""
    if said.label and (_model_agrees(said) or not _is_clear(said)):
        return fault_of(said.label) or "unidentified"
    return said.rhythm.name if said.rhythm else "unidentified"
