"""Whether a belt runs, and how fast, from the topics on which a PLC publishes."""

import math
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from idlerwatch.core.messages import PlcSignal
from idlerwatch.diagnosis.belt import CREEPING, FASTEST, Belt
from idlerwatch.service.plc_settings import PlcSettings, Signal, SparkplugSource
from idlerwatch.service.plc_sparkplug import SparkplugNode
from idlerwatch.service.plc_values import Value, find, implausible, parse

SLOWEST_START_S = 120.0
"""A long belt may be said to run this long before it is up to a speed that counts."""
WORST_FIRST: tuple[PlcSignal, ...] = ("implausible", "missing", "stale", "ok")

NOTHING = Value(None, "missing", "has not arrived; check the topic and the broker's access rules")
RETAINED = "has come only as a retained message, which may be of any age; have the PLC repeat it"


class Plc:
    """The latest value of each signal. One thread may `hear` while others ask for a `belt`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.sparkplug_nodes: dict[tuple[str, str], SparkplugNode] = {}
        self._clock, self._lock = clock, threading.Lock()
        self._json_signals: dict[str, list[Signal]] = {}
        self._latest: dict[Signal, tuple[Value, float]] = {}
        self._standing_since: dict[tuple[PlcSettings, float | None], float] = {}

    def watch(self, plcs: Collection[PlcSettings]) -> None:
        """Name the signals to keep. Call it before each new link is made."""
        signals = {signal for settings in plcs for signal in settings.signals}
        sources = filter(None, (SparkplugSource.of(signal.topic) for signal in signals))
        with self._lock:
            self._latest = {s: latest for s, latest in self._latest.items() if s in signals}
            self.sparkplug_nodes = {
                (group, node): SparkplugNode(group, node, signals) for group, node, _ in sources
            }
            self._json_signals = {}
            for signal in signals:
                if not signal.metric:
                    self._json_signals.setdefault(signal.topic, []).append(signal)

    @property
    def topics(self) -> set[str]:
        return set(self._json_signals).union(*(n.topics for n in self.sparkplug_nodes.values()))

    def hear(self, topic: str, payload: bytes, retained: bool = False) -> None:
        news: dict[Signal, Value] = {}
        source = SparkplugSource.of(topic)
        if source and (node := self.sparkplug_nodes.get((source.group, source.node))):
            news = node.hear(topic.split("/")[2], source.device, payload)
        elif signals := self._json_signals.get(topic):
            news = self._find_all(signals, parse(payload))
        with self._lock:
            for signal, value in news.items():
                if not retained:
                    self._latest[signal] = value, self._clock()
                elif self._latest.get(signal, (NOTHING,))[0].state == "missing":
                    # A broker hands a dead PLC's last word to each new subscriber, for ever.
                    shown = Value(value.number, "stale", RETAINED) if value.state == "ok" else value
                    self._latest[signal] = shown, self._clock()

    def lose_touch(self) -> None:
        """The link is down. JSON values age by themselves, but Sparkplug's do not."""
        for node in self.sparkplug_nodes.values():
            with self._lock:
                for signal, value in node.lose_touch().items():
                    if signal in self._latest:
                        self._latest[signal] = value, self._clock()

    def values(self, settings: PlcSettings, usual_speed: float | None) -> dict[Signal, Value]:
        """Each signal as the PLC gave it, unscaled. Only one that is `ok` is believed."""
        values = {signal: self._aged(signal, settings) for signal in settings.signals}
        running = standing = None
        for signal, value in values.items():
            if value.number is None:
                continue
            if signal.name == "running":
                running = value.state == "ok" and value.number == 1
                trouble = None if value.number in (0, 1) else "is neither true nor false"
            elif (ratio := speed_ratio(value, settings, usual_speed)) is not None:
                standing = signal if value.state == "ok" and ratio < CREEPING else None
                too_fast = f"is over {FASTEST:g} times the usual speed; check speed_scale"
                trouble = too_fast if ratio > FASTEST else None
            else:
                continue
            if trouble:
                values[signal] = implausible(trouble)._replace(number=value.number)
        if self._lasts((settings, usual_speed), bool(running and standing)) and standing:
            trouble = "shows no speed on a running belt; check its sensor and speed_scale"
            values[standing] = implausible(trouble)._replace(number=values[standing].number)
        return values

    def belt(self, settings: PlcSettings | None, usual_speed: float | None) -> Belt:
        if not settings:
            return Belt()
        values = self.values(settings, usual_speed)
        state = min((value.state for value in values.values()), key=WORST_FIRST.index)
        believed = {signal.name: value for signal, value in values.items() if value.state == "ok"}
        running = bool(believed["running"].number) if "running" in believed else None
        ratio = speed_ratio(believed.get("speed", NOTHING), settings, usual_speed)
        if ratio is None:
            return Belt(running, signal=state)
        if ratio < CREEPING:
            # A dead speed sensor must not silence a belt that is said to be running.
            return Belt(None if running else False, signal=state)
        return Belt(running is not False, ratio, state)

    def problems(self, conveyor: str, settings: PlcSettings, speed: float | None) -> list[str]:
        return [
            f"The PLC's {signal.name} signal for {conveyor} ({signal}) {value.trouble}."
            for signal, value in self.values(settings, speed).items()
            if value.state != "ok"
        ]

    def _find_all(self, signals: list[Signal], message: Any) -> dict[Signal, Value]:
        news = {}
        for signal in signals:
            if value := find(signal, message):
                news[signal] = value
            elif signal not in self._latest:
                trouble = f"is in none of the messages on that topic; check {signal.name}_path"
                news[signal] = Value(None, "missing", trouble)
        return news

    def _aged(self, signal: Signal, settings: PlcSettings) -> Value:
        value, heard_s = self._latest.get(signal, (NOTHING, 0))
        # Sparkplug sends only changes, and says so itself when a node dies.
        ages = not signal.metric or "max_age_s" in settings.model_fields_set
        max_age_s = settings.max_age_s if ages else math.inf
        if value.state == "ok" and self._clock() - heard_s > max_age_s:
            return Value(value.number, "stale", f"is stale: none has come for {max_age_s:g} s")
        return value

    def _lasts(self, key: tuple[PlcSettings, float | None], standing: bool) -> bool:
        """Whether a belt that is said to run has stood for longer than a start takes."""
        with self._lock:
            if not standing:
                self._standing_since.pop(key, None)
                return False
            now_s = self._clock()
            return now_s - self._standing_since.setdefault(key, now_s) > SLOWEST_START_S


def speed_ratio(value: Value, settings: PlcSettings, usual_speed: float | None) -> float | None:
    """A belt that runs backwards turns its rollers just as fast."""
    if value.number is None or not usual_speed:
        return None
    return abs(value.number) * settings.speed_scale / usual_speed
