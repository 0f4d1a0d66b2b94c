"""The site's TOML file. docs/configuration.md describes every key."""

import socket
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from idlerwatch.audio.sources import Source
from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.settings import Name, Strict
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.sparkplug import SparkplugSettings
from idlerwatch.service.config_conveyor import ConveyorSettings, IdlerProblem
from idlerwatch.service.config_conveyor import IdlerSettings as IdlerSettings
from idlerwatch.service.config_errors import explain
from idlerwatch.service.config_file import (
    DEFAULT_DATA_DIR,
    DEFAULT_HUB_DATA_DIR,
    anchor,
    read_toml,
)
from idlerwatch.service.config_paths import anchored
from idlerwatch.service.register import Register
from idlerwatch.storage.history import HistorySettings
from idlerwatch.web.server import WebSettings


class CommonSettings(Strict):
    """What a daemon's file and the hub's have in common."""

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


class HubConfig(CommonSettings):
    """A site file without conveyors. The hub has no use for `model` and `sparkplug`."""

    data_dir: Path = DEFAULT_HUB_DATA_DIR
    mqtt: MqttSettings


class Config(CommonSettings):
    # pydantic's models already have a method named `register`.
    register_file: Path | None = Field(
        default=None, alias="register", description="An .xlsx or .csv file with a row per idler."
    )
    conveyor: list[ConveyorSettings] = Field(default=[])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.conveyor:
            raise ValueError(
                "conveyor is missing; add a [[conveyor]] or a register, "
                "or run this file with `idlerwatch hub`"
            )
        counts = Counter(conveyor.name.casefold() for conveyor in self.conveyor)
        if twice := [each.name for each in self.conveyor if counts[each.name.casefold()] > 1]:
            raise ValueError(f"duplicate conveyor {twice[0]!r}; give each conveyor its own name")
        if not self.mqtt and (self.sparkplug or any(each.plc for each in self.conveyor)):
            raise ValueError("[sparkplug] and [conveyor.plc] need a broker; add an [mqtt] table")
        self._check_channels()
        return self

    def _check_channels(self) -> None:
        listeners: dict[tuple[Source, int], IdlerKey] = {}
        for key, idler in self.idlers().items():
            first = listeners.setdefault((idler.source, idler.channel), key)
            if first != key and not idler.file:
                raise IdlerProblem(
                    idler,
                    "channel",
                    f"{'/'.join(first)} and {'/'.join(key)} both use channel {idler.channel} of "
                    f"{idler.source}; give each its own microphone",
                )

    def idlers(self) -> dict[IdlerKey, IdlerSettings]:
        return {(each.name, idler.name): idler for each in self.conveyor for idler in each.idler}

    def sources(self, only: Collection[IdlerKey] = ()) -> dict[Source, dict[IdlerKey, int]]:
        """For each source, the idlers that it hears and their channels."""
        sources: dict[Source, dict[IdlerKey, int]] = {}
        for key, idler in self.idlers().items():
            if key in only or not only:
                sources.setdefault(idler.source, {})[key] = idler.channel
        return sources


def config_schema() -> dict[str, Any]:
    return Config.model_json_schema()


def load_config(path: Path) -> Config:
    """Read and validate the file and its register. No message quotes a password."""
    data, folder = read_toml(path), path.absolute().parent
    register = None
    if isinstance(data.get("register"), str) and _well_formed(data.get("conveyor", [])):
        node = str(data.get("node", socket.gethostname()))
        register = Register(anchor(data["register"], folder), node)
        data["conveyor"] = register.add_to(data.get("conveyor", []))
    try:
        return anchored(Config.model_validate(data), folder)
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error")
        if register and isinstance(cause, IdlerProblem) and (row := register.row_of(cause.idler)):
            raise row.error(cause.key, str(cause)) from None
        raise UserError(f"{path}: {explain(error, data, Config)}") from None


def load_hub_config(path: Path) -> HubConfig:
    data = read_toml(path)
    if "conveyor" in data or "register" in data:
        raise UserError(
            f"{path}: the hub learns the conveyors from the broker; give it a file of its own, "
            "without [[conveyor]] and register"
        )
    try:
        return anchored(HubConfig.model_validate(data), path.absolute().parent)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error, data, HubConfig)}") from None


def _well_formed(conveyors: Any) -> bool:
    """Whether rows can be added to these tables. If not, validation says what is wrong."""
    return isinstance(conveyors, list) and all(
        isinstance(table, dict)
        and isinstance(table.get("name"), str)
        and isinstance(table.get("idler", []), list)
        for table in conveyors
    )
