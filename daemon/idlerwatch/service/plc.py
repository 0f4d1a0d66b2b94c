"""Whether a belt runs, and how fast, from the topics on which a PLC publishes."""

import json
import logging
import math
import time
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from idlerwatch.core.settings import Strict
from idlerwatch.diagnosis.belt import CREEPING, Belt

log = logging.getLogger(__name__)

MAX_PAYLOAD_BYTES = 1024
FASTEST = 2.0
"""More than this multiple of the usual speed is a wrong unit or a broken sensor."""
WORDS = {"true": 1.0, "on": 1.0, "running": 1.0, "false": 0.0, "off": 0.0, "stopped": 0.0}


def _one_topic(topic: str) -> str:
    if not topic.isprintable() or "+" in topic or "#" in topic:
        raise ValueError("give one whole topic, without + # or control characters")
    return topic


Topic = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_one_topic)]


class PlcSettings(Strict):
    running_topic: Topic | None = Field(default=None, description="Carries true or false.")
    speed_topic: Topic | None = Field(
        default=None, description="Carries the speed, in the unit of the conveyor's own."
    )
    max_age_s: float = Field(default=60, gt=0, description="An older value is not believed.")

    @model_validator(mode="after")
    def _has_a_topic(self) -> Self:
        if self.running_topic == self.speed_topic:
            raise ValueError("give running_topic, speed_topic, or a different topic for each")
        return self

    @property
    def topics(self) -> list[str]:
        return [topic for topic in (self.running_topic, self.speed_topic) if topic]


def read_value(payload: bytes) -> float | None:
    """A number or a word, bare or as {"value": ...}. None for anything else."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        return None
    try:
        text = payload.decode("utf-8-sig").strip(" \t\r\n\0").lower()
        if text.startswith("{"):
            text = str(json.loads(text)["value"]).lower()
        text = text.strip('"')
        value = WORDS[text] if text in WORDS else float(text)
    except (ValueError, KeyError, RecursionError):
        return None
    return value if math.isfinite(value) else None


class Plc:
    """The latest value on each topic. One thread may `hear` while another asks for a `belt`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._latest: dict[str | None, tuple[float | None, float]] = {}
        self._warned: set[str] = set()

    def hear(self, topic: str, payload: bytes) -> None:
        value = read_value(payload)
        self._latest[topic] = value, self._clock()
        if value is None:
            self._warn_once(topic, "not a number, true or false")

    def belt(self, settings: PlcSettings | None, usual_speed: float | None) -> Belt:
        if not settings:
            return Belt()
        running = self._value(settings.running_topic, settings.max_age_s)
        speed = self._value(settings.speed_topic, settings.max_age_s)
        ratio = abs(speed) / usual_speed if speed is not None and usual_speed else None
        if running not in (None, 0, 1):
            running = None
            self._warn_once(str(settings.running_topic), "neither true nor false")
        if ratio is not None and ratio > FASTEST:
            ratio = None
            self._warn_once(str(settings.speed_topic), f"over {FASTEST:g} times the usual speed")
        if ratio is None:
            return Belt(None if running is None else bool(running))
        if ratio < CREEPING:
            # A dead speed sensor must not silence a belt that is said to be running.
            return Belt() if running else Belt(running=False)
        return Belt(running != 0, ratio)

    def _value(self, topic: str | None, max_age_s: float) -> float | None:
        value, heard_s = self._latest.get(topic, (None, 0))
        return value if self._clock() - heard_s <= max_age_s else None

    def _warn_once(self, topic: str, problem: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("a message on %s is %s; such values count as not known", topic, problem)
