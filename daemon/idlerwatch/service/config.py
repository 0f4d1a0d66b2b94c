"""The site's TOML file. docs/configuration.md describes every key."""

import difflib
import socket
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from idlerwatch.audio.cards import require_stable
from idlerwatch.audio.device import Device
from idlerwatch.audio.sources import LoopedFile, Source
from idlerwatch.audio.stream import Stream, require_stream
from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import Name, Strict, first_problem
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.sparkplug import SparkplugSettings
from idlerwatch.service.config_file import DEFAULT_DATA_DIR, anchor, read_toml
from idlerwatch.service.plc import PlcSettings
from idlerwatch.storage.history import HistorySettings
from idlerwatch.web.server import WebSettings

MAX_CHANNEL = 128
MAX_POSITION_M = 1e6
ALTERNATIVES = {
    "rpm": {"belt_speed_m_s"},
    "belt_speed_m_s": {"rpm"},
    "bearing": {"orders", "rollers"},
    "orders": {"bearing", "rollers"},
    "roller_diameter_mm": {"rollers"},
    "rollers": {"roller_diameter_mm", "bearing", "orders", "rpm"},
}
"""An idler does not inherit a key if it gives one of that key's alternatives."""

Key = tuple[str, str]
"""The names of a conveyor and an idler."""
Model = TypeVar("Model", bound=BaseModel)


class PartOfGeometry(Geometry):
    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A conveyor's keys and an idler's need only make sense together."""
        return self

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key in Geometry.model_fields and value}


class IdlerSettings(PartOfGeometry):
    name: Name
    device: Annotated[str, Field(min_length=1), AfterValidator(require_stable)] | None = Field(
        default=None, description="A name from `idlerwatch devices`."
    )
    url: Annotated[str, AfterValidator(require_stream)] | None = Field(
        default=None, repr=False, description="An RTSP, RTP or HTTP stream, or an SDP file."
    )
    file: Path | None = Field(default=None, description="A recording, looped in real time.")
    channel: int = Field(default=1, ge=1, le=MAX_CHANNEL, description="Counted from 1.")
    position_m: float | None = Field(
        default=None, ge=-MAX_POSITION_M, le=MAX_POSITION_M, description="Along the belt."
    )
    asset: str | None = Field(
        default=None, max_length=200, description="The maintenance system's name for it."
    )
    renamed_from: Name | None = Field(default=None, description="Its former name.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.device, self.url, self.file))) != 1:
            raise ValueError("give exactly one of device, url and file")
        return self

    @property
    def source(self) -> Source:
        if self.device:
            return Device(self.device)
        return LoopedFile(self.file) if self.file else Stream(str(self.url))

    @property
    def microphone(self) -> str:
        return f"{self.source}, channel {self.channel}"


class ConveyorSettings(PartOfGeometry):
    name: Name
    frame_spacing_m: float | None = Field(
        default=None, ge=0.1, le=20, description="Frames stand at its multiples along the belt."
    )
    model: Path | None = Field(default=None, description="In place of the site's model.")
    plc: PlcSettings | None = None
    idler: list[IdlerSettings] = Field(min_length=1, description="In order along the belt.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _require_unique("idler", [idler.name for idler in self.idler])
        for idler in self.idler:
            try:
                self.geometry_of(idler)
            except ValidationError as error:
                where = f"idler {idler.name}: " if idler.given() else ""
                raise ValueError(where + first_problem(error)[1]) from None
        if self.plc and self.plc.speed_topic and not self.speed:
            raise ValueError("speed_topic needs the conveyor's usual belt_speed_m_s or rpm")
        return self

    @property
    def speed(self) -> float | None:
        """In the unit in which it was given, which is also the unit of `speed_topic`."""
        return self.belt_speed_m_s or self.rpm

    def geometry_of(self, idler: IdlerSettings) -> Geometry:
        own = idler.given()
        inherited = {
            k: v for k, v in self.given().items() if own.keys().isdisjoint(ALTERNATIVES.get(k, ()))
        }
        return Geometry.model_validate(inherited | own)

    def layout(self) -> Layout:
        microphones = tuple(
            Microphone(
                idler.name,
                self.geometry_of(idler),
                idler.position_m,
                clock=repr(idler.source),
                identity=idler.microphone,
                asset=idler.asset,
            )
            for idler in self.idler
        )
        return Layout(self.name, microphones, self.frame_spacing_m)


class Config(Strict):
    version: Literal[1] = Field(default=1, description="The format of this file.")
    site: Name
    node: Name = Field(
        default_factory=socket.gethostname, description="This PC; by default its host name."
    )
    data_dir: Path = DEFAULT_DATA_DIR
    model: Path | None = Field(default=None, description="By default, the bundled starter model.")
    mqtt: MqttSettings | None = None
    sparkplug: SparkplugSettings | None = None
    history: HistorySettings = HistorySettings()
    web: WebSettings = WebSettings()
    conveyor: list[ConveyorSettings] = Field(min_length=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require_unique("conveyor", [conveyor.name for conveyor in self.conveyor])
        if not self.mqtt and (self.sparkplug or any(each.plc for each in self.conveyor)):
            raise ValueError("[sparkplug] and [conveyor.plc] need a broker; add an [mqtt] table")
        listeners: dict[tuple[Source, int], Key] = {}
        for key, idler in self.idlers().items():
            first = listeners.setdefault((idler.source, idler.channel), key)
            if first != key and not idler.file:
                raise ValueError(
                    f"{'/'.join(first)} and {'/'.join(key)} both use channel {idler.channel} of "
                    f"{idler.source}; give each its own microphone"
                )
        return self

    def idlers(self) -> dict[Key, IdlerSettings]:
        return {(each.name, idler.name): idler for each in self.conveyor for idler in each.idler}

    def sources(self, only: Collection[Key] = ()) -> dict[Source, dict[Key, int]]:
        """For each source, the idlers that it hears and their channels."""
        sources: dict[Source, dict[Key, int]] = {}
        for key, idler in self.idlers().items():
            if key in only or not only:
                sources.setdefault(idler.source, {})[key] = idler.channel
        return sources


def config_schema() -> dict[str, Any]:
    return Config.model_json_schema()


def load_config(path: Path) -> Config:
    """Read and validate the file. No message quotes a value that may hold a password."""
    data = read_toml(path)
    try:
        return _anchored(Config.model_validate(data), path.absolute().parent)
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error, data)}") from None


def _require_unique(kind: str, names: list[str]) -> None:
    """SCADA tags ignore letter case, so names must differ by more than that."""
    counts = Counter(name.casefold() for name in names)
    for name in names:
        if counts[name.casefold()] > 1:
            raise ValueError(f"duplicate {kind} {name!r}; give each {kind} its own name")


def _anchored(settings: Model, folder: Path) -> Model:
    """The same settings, with every relative path taken from `folder`."""
    changes: dict[str, Any] = {}
    for key in settings.model_fields_set:
        value = getattr(settings, key)
        if isinstance(value, Path):
            changes[key] = anchor(value, folder)
        elif isinstance(value, BaseModel):
            changes[key] = _anchored(value, folder)
        elif key in ("conveyor", "idler"):
            changes[key] = [_anchored(each, folder) for each in value]
    if isinstance(settings, IdlerSettings) and settings.url and not urlsplit(settings.url).scheme:
        changes["url"] = str(folder / settings.url)
    return settings.model_copy(update=changes)


def _explain(error: ValidationError, data: Any) -> str:
    """One problem in words. A mistyped key comes first, since it also causes a missing one."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    places: list[str] = []
    table = model = Config
    for step in problem["loc"]:
        if isinstance(step, int):
            data = data[step]
            name = data.get("name") if isinstance(data, dict) else None
            named = isinstance(name, str) and name.strip() and name.isprintable()
            places[-1] += f" {name}" if named else f" number {step + 1}"
        elif isinstance(data, dict) and step != "[key]":
            places.append(step if step.isprintable() else repr(step))
            data, table = data.get(step), model
            model = dict(_tables(model)).get(step, model)
    if problem["type"] == "extra_forbidden":
        message = f"unknown key {places.pop()}; {_suggestion(str(problem['loc'][-1]), table)}"
    elif problem["type"] == "missing":
        message = f"{places.pop()} is missing"
    elif problem["type"] == "list_type" and isinstance(data, dict):
        message = "write this heading in double brackets, as in [[conveyor]] and [[conveyor.idler]]"
    else:
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return ": ".join([*places, message])


def _tables(model: type[BaseModel]) -> Iterator[tuple[str, Any]]:
    for key, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield key, kind


def _suggestion(key: str, table: type[BaseModel]) -> str:
    known = list(table.model_fields)
    if close := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.65):
        return f"did you mean {close[0]}?"
    if key in Config.model_fields:
        return "it belongs at the top of the file, before any [heading]"
    if longer := [each for each in known if key.lower() in each or each in key.lower()]:
        return f"did you mean {longer[0]}?"
    return f"the keys here are {', '.join(known)}"
