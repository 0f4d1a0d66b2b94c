"""Saying so when the sound contradicts the configuration, the PLC or the equipment."""

from functools import lru_cache

from idlerwatch.core.messages import Speed, SpeedSource
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.rhythm.listener import Listener
from idlerwatch.diagnosis.speed import SpeedTracker

OFF, STILL_OFF = 0.12, 0.09
"""A heard speed this far from the configured one is no drive's error, nor its hunting."""
SAME_NOTICE = 0.1
"""The figure in a notice stays until the speed has moved this far, since each change is sent."""


class Notices:
    def __init__(self, speed: SpeedTracker) -> None:
        self._speed = speed
        self._heard: tuple[float, float] | None = None
        """The speed heard and the one stated, while they differ."""

    def update(self) -> None:
        speed = self._speed
        off = abs(speed.ratio - 1) > (STILL_OFF if self._heard else OFF)
        if not (speed.contradicts_plc or (speed.measured and off and not speed.reported)):
            self._heard = None
        elif not self._heard or abs(speed.ratio / self._heard[0] - 1) > SAME_NOTICE:
            self._heard = speed.ratio, speed.reported or 1

    def of(self, geometry: Geometry, listener: Listener) -> str | None:
        notices = []
        errors = [track.name.speed_error for track in listener.tracks if track.counted]
        if error := next(filter(None, errors), None):
            ratio = round(error * self._speed.ratio, 2)
            notices.append(reasons.wrong_speed(geometry, ratio, 1, by_plc=False))
        elif self._heard and geometry.turn_hz:
            by_plc = self._speed.contradicts_plc
            notices.append(reasons.wrong_speed(geometry, *self._heard, by_plc=by_plc))
        if listener.interference_hz:
            notices.append(reasons.interference(listener.interference_hz))
        return " ".join(notices) or None


def speed_in_use(speed: SpeedTracker, geometry: Geometry) -> Speed | None:
    if not geometry.turn_hz:
        return None
    return _speed(speed.source, speed.ratio, geometry.belt_speed_m_s, geometry.rpm)


@lru_cache(maxsize=16)
def _speed(
    source: SpeedSource, ratio: float, belt_speed_m_s: float | None, rpm: float | None
) -> Speed:
    """A conveyor's microphones share one message."""
    return Speed(
        source=source,
        ratio=round(ratio, 3),
        belt_speed_m_s=belt_speed_m_s and round(ratio * belt_speed_m_s, 3),
        rpm=rpm and round(ratio * rpm, 1),
    )
