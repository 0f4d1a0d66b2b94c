"""The [conveyor.plc] table. docs/plc.md describes it."""

from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.ext import parse
from pydantic import AfterValidator, Field, model_validator

from idlerwatch.core.settings import Strict
from idlerwatch.outputs.sparkplug.payload import NAMESPACE

SignalName = Literal["running", "speed"]


@cache
def compiled(path: str) -> Any:
    return parse(path)


def _one_topic(topic: str) -> str:
    if not topic.isprintable() or "+" in topic or "#" in topic:
        raise ValueError("give one whole topic, without + # or control characters")
    return topic


def _json_path(path: str) -> str:
    try:
        compiled(path)
    except JSONPathError:
        raise ValueError(
            "this is not a JSONPath; write it as values.speed, as $['Belt speed'] for a key with "
            "other characters, or as values[?id=='cv01.speed'].v"
        ) from None
    return path


Text = Annotated[str, Field(min_length=1, max_length=1024)]
Topic = Annotated[Text, AfterValidator(_one_topic)]
JsonPath = Annotated[Text, AfterValidator(_json_path)]


class SparkplugSource(NamedTuple):
    group: str
    node: str
    device: str | None = None

    @classmethod
    def of(cls, topic: str) -> Self | None:
        match topic.split("/"):
            case [namespace, group, kind, node, *device] if namespace == NAMESPACE:
                if all((group, node, *device)) and len(device) == kind.startswith("D"):
                    return cls(group, node, *device)
        return None


class Signal(NamedTuple):
    """Where one of a PLC's values is to be found."""

    name: SignalName
    topic: str
    path: str | None
    quality_path: str | None
    metric: str | None
    good_quality: tuple[bool | int | str, ...] | None

    def __str__(self) -> str:
        inside = self.path or self.metric
        return f"{inside} on {self.topic}" if inside else self.topic


class PlcSettings(Strict):
    running_topic: Topic | None = Field(default=None, description="Carries true or false.")
    running_path: JsonPath | None = Field(default=None, description="Where in its JSON that is.")
    running_quality_path: JsonPath | None = Field(
        default=None, description="Its quality flag, if not `q` or `quality` beside the value."
    )
    running_metric: Text | None = Field(default=None, description="Its Sparkplug metric.")
    speed_topic: Topic | None = Field(default=None, description="Carries the speed.")
    speed_path: JsonPath | None = Field(default=None, description="Where in its JSON that is.")
    speed_quality_path: JsonPath | None = Field(
        default=None, description="Its quality flag, if not `q` or `quality` beside the value."
    )
    speed_metric: Text | None = Field(default=None, description="Its Sparkplug metric.")
    speed_scale: float = Field(
        default=1, gt=0, description="Turns the value into the unit of the conveyor's own speed."
    )
    good_quality: tuple[bool | int | str, ...] | None = Field(
        default=None, min_length=1, description='By default true, "good" and 192 to 223.'
    )
    max_age_s: float = Field(
        default=60,
        gt=0,
        description="An older value is not believed. A Sparkplug metric ages only if this is set.",
    )
    request_birth: bool = Field(
        default=True, description="Ask a Sparkplug node to be born again when its birth was missed."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.signals:
            raise ValueError("give running_topic, speed_topic or both")
        for key in sorted(self.model_fields_set):
            name = key.partition("_")[0]
            if getattr(self, key) and not getattr(self, f"{name}_topic", True):
                raise ValueError(f"{key} needs {name}_topic")
        for signal in self.signals:
            _check(signal)
        if len({(each.topic, each.path, each.metric) for each in self.signals}) < len(self.signals):
            raise ValueError("give running and speed a different topic, path or metric each")
        return self

    @property
    def signals(self) -> list[Signal]:
        running = self.running_path, self.running_quality_path, self.running_metric
        speed = self.speed_path, self.speed_quality_path, self.speed_metric
        signals = []
        if self.running_topic:
            signals.append(Signal("running", self.running_topic, *running, self.good_quality))
        if self.speed_topic:
            signals.append(Signal("speed", self.speed_topic, *speed, self.good_quality))
        return signals


def _check(signal: Signal) -> None:
    name = signal.name
    if not signal.metric:
        if SparkplugSource.of(signal.topic):
            raise ValueError(f"{name}_topic is a Sparkplug topic; name its metric in {name}_metric")
    elif signal.path or signal.quality_path:
        raise ValueError(f"{name}_metric is for Sparkplug and a path is for JSON; give one of them")
    elif not SparkplugSource.of(signal.topic):
        raise ValueError(
            f"{name}_metric needs a {name}_topic such as {NAMESPACE}/GROUP/DDATA/NODE/DEVICE "
            f"or {NAMESPACE}/GROUP/NDATA/NODE"
        )
