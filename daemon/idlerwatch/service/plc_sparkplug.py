"""Reading a PLC's values as a Sparkplug host does: from births, changes and deaths."""

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from idlerwatch.outputs.sparkplug.payload import DataType, Payload, quality_of, topic, value_of
from idlerwatch.service.plc_settings import Signal, SparkplugSource
from idlerwatch.service.plc_values import Value, checked

DEAD = Value(None, "stale", "is stale: its Sparkplug node or device has died")
NOT_BORN = Value(None, "missing", "is not in the latest Sparkplug birth; check the metric's name")


class SparkplugNode:
    """Follows some metrics of one edge node and of its devices."""

    def __init__(self, group: str, node: str, signals: Collection[Signal]) -> None:
        self.group, self.node = group, node
        self.born = self.dead = False
        """Both are false until a birth or death is heard on the present connection."""
        self._devices = {
            signal: source.device
            for signal in signals
            if (source := SparkplugSource.of(signal.topic)) and source[:2] == (group, node)
        }
        self._declared: dict[Signal, Any] = {}
        """Each signal's metric as it was in the birth, with its alias and datatype."""
        self._bd_seq: object = None

    @property
    def topics(self) -> set[str]:
        topics = {topic(self.group, kind, self.node) for kind in ("NBIRTH", "NDEATH")}
        for device in self._devices.values():
            kinds = ("DBIRTH", "DDATA", "DDEATH") if device else ("NDATA",)
            topics |= {topic(self.group, kind, self.node, device) for kind in kinds}
        return topics

    def lose_touch(self) -> dict[Signal, Value]:
        """Changes may have been missed, and after a missed birth an alias may be another's."""
        self.born = self.dead = False
        self._declared, self._bd_seq = {}, None
        lost = Value(None, "stale", "is stale: the connection to the broker was lost")
        return dict.fromkeys(self._devices, lost)

    def hear(self, kind: str, device: str | None, payload: bytes) -> dict[Signal, Value]:
        """The values that a message changes."""
        try:
            metrics = Payload.FromString(payload).metrics
        except DecodeError:
            return {}
        own = [signal for signal, its_device in self._devices.items() if its_device == device]
        bd_seq = next((value_of(m, m.datatype) for m in metrics if m.name == "bdSeq"), None)
        if kind == "NDEATH":
            if None not in (bd_seq, self._bd_seq) and bd_seq != self._bd_seq:
                return {}  # the late will of an earlier session
            self.born, self.dead, self._declared = False, True, {}
            return dict.fromkeys(self._devices, DEAD)
        if kind == "DDEATH":
            return dict.fromkeys(own, DEAD)
        news = {}
        if kind == "NBIRTH":
            self.born, self.dead, self._declared, self._bd_seq = True, False, {}, bd_seq
            news = dict.fromkeys(self._devices, NOT_BORN)  # each device must be born anew
        if kind.endswith("BIRTH"):
            news |= dict.fromkeys(own, NOT_BORN)
            self._declared = {s: m for s, m in self._declared.items() if s not in own}
            self._declared |= {s: m for m in metrics for s in own if m.name == s.metric}
        return news | dict(self._values(own, metrics))

    def _values(self, signals: list[Signal], metrics: Any) -> Iterator[tuple[Signal, Value]]:
        for signal in signals:
            declared = self._declared.get(signal)
            alias = declared.alias if declared and declared.HasField("alias") else None
            for metric in metrics:
                by_alias = metric.HasField("alias") and metric.alias == alias
                if (by_alias or metric.name == signal.metric) and not metric.is_historical:
                    datatype = metric.datatype or (declared.datatype if declared else None)
                    raw = value_of(metric, datatype or DataType.Int64)
                    yield signal, checked(signal, raw, quality_of(metric))
