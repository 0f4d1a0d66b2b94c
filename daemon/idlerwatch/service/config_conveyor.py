"""The [[conveyor]] and [[conveyor.idler]] tables of the site's file."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from idlerwatch.audio.cards import require_stable
from idlerwatch.audio.device import Device
from idlerwatch.audio.sources import LoopedFile, Source
from idlerwatch.audio.stream import Stream, require_stream
from idlerwatch.core.settings import Name, first_problem
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.layout import Layout, Microphone
from idlerwatch.service.plc_settings import PlcSettings

MAX_CHANNEL = 128
"""As many as the largest audio interfaces have."""
MAX_POSITION_M = 1e6
"""Far beyond any belt, so that a chainage which starts elsewhere fits too."""
GEOMETRY_KEYS = tuple(Geometry.model_fields)
ALTERNATIVES = {
    "rpm": {"belt_speed_m_s"},
    "belt_speed_m_s": {"rpm"},
    "bearing": {"orders", "rollers"},
    "orders": {"bearing", "rollers"},
    "roller_diameter_mm": {"rollers"},
    "rollers": {"roller_diameter_mm", "bearing", "orders", "rpm"},
}
"""An idler does not inherit a key if it gives one of that key's alternatives."""
_CREDENTIAL = re.compile(
    r"(?:pass\w*|pwd?|pas|user\w*|usr|login\w*|token|auth\w*|key|secret|sig\w*)="
    r".*?(?=[&;/?]|_(?:channel|stream)=|$)",
    re.IGNORECASE,
)
"""As cameras take one in the path or the query: /user=admin_password=x_channel=1, or ?pwd=x."""


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError(f"{text!r} holds a line break or a control character; take it out")
    return text


class PartOfGeometry(Geometry):
    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A conveyor's keys and an idler's need only make sense together."""
        return self

    def given(self) -> dict[str, Any]:
        return {key: value for key in GEOMETRY_KEYS if (value := getattr(self, key))}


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
    asset: Annotated[str, AfterValidator(_one_line)] | None = Field(
        default=None, max_length=200, description="The maintenance system's name for it."
    )
    renamed_from: Name | None = Field(default=None, description="Its former name on this conveyor.")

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
        """For people to read. It shows no more of a stream's address than its host."""
        return f"{self.source}, channel {self.channel}"

    @property
    def identity(self) -> str:
        """Changes with the physical microphone, and not with its password. It is saved to disk."""
        if self.device:
            return f"device {self.device}, channel {self.channel}"
        address = urlsplit(self.url or "")
        if not address.scheme:
            return f"file {os.path.normpath(self.file or str(self.url))}, channel {self.channel}"
        host = address.netloc.rpartition("@")[2].lower()
        path = _CREDENTIAL.sub("", f"{address.path}?{address.query}")
        # The path may hold a secret in a form that is not known here, so only a digest is kept.
        digest = hashlib.sha256(path.encode()).hexdigest()[:8]
        return f"stream {host} {digest}, channel {self.channel}"


class IdlerProblem(ValueError):
    """A mistake that shows only beside other settings. It says whose row of a register to name."""

    def __init__(self, idler: IdlerSettings, key: str, message: str) -> None:
        super().__init__(message)
        self.idler, self.key = idler, key


class ConveyorSettings(PartOfGeometry):
    name: Name
    frame_spacing_m: float | None = Field(
        default=None, ge=0.1, le=20, description="Frames stand at its multiples along the belt."
    )
    model: Path | None = Field(default=None, description="In place of the site's model.")
    plc: PlcSettings | None = None
    idler: list[IdlerSettings] = Field(
        default=[], description="In order along the belt, unless they give position_m."
    )

    @field_validator("idler")
    @classmethod
    def _along_the_belt(cls, idlers: list[IdlerSettings]) -> list[IdlerSettings]:
        return sorted(idlers, key=lambda idler: idler.position_m or 0)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.idler:
            raise ValueError("has no idlers; add a [[conveyor.idler]] or a row in the register")
        self._check_names()
        self._check_positions()
        self._check_geometry()
        if self.plc and self.plc.speed_topic and not self.speed:
            raise ValueError("speed_topic needs the conveyor's usual belt_speed_m_s or rpm")
        return self

    def _check_names(self) -> None:
        """SCADA tags ignore letter case, so names must differ by more than that."""
        by_name: dict[str, IdlerSettings] = {}
        for idler in self.idler:
            first = by_name.setdefault(idler.name.casefold(), idler)
            if first is not idler:
                message = f"duplicate idler {first.name!r}; give each idler its own name"
                raise IdlerProblem(idler, "name", message)
        names = {idler.name for idler in self.idler}
        heirs: dict[str, str] = {}
        for idler in self.idler:
            if not (former := idler.renamed_from):
                continue
            if former in names:
                problem = "which is still the name of an idler; give only a name that is out of use"
            elif heirs.setdefault(former, idler.name) != idler.name:
                problem = f"and so is {heirs[former]}; only one can take over its records"
            else:
                continue
            message = f"idler {idler.name} is renamed_from {former!r}, {problem}"
            raise IdlerProblem(idler, "renamed_from", message)

    def _check_positions(self) -> None:
        unplaced = [idler for idler in self.idler if idler.position_m is None]
        if 0 < len(unplaced) < len(self.idler):
            message = f"idler {unplaced[0].name} has no position_m; give it for all or for none"
            raise IdlerProblem(unplaced[0], "position_m", message)

    def _check_geometry(self) -> None:
        inherited_checked = False
        for idler in self.idler:
            own = idler.given()
            if inherited_checked and not own:
                continue
            inherited_checked = inherited_checked or not own
            if self.rollers and (lone := _half_a_roller(own)):
                raise IdlerProblem(
                    idler,
                    lone,
                    f"idler {idler.name}: {lone} alone does not say which of the conveyor's "
                    "rollers is meant; give its own rollers, or roller_diameter_mm and bearing",
                )
            try:
                self.geometry_of(idler)
            except ValidationError as error:
                problem = first_problem(error)[1]
                if own:
                    raise IdlerProblem(idler, "", f"idler {idler.name}: {problem}") from None
                raise ValueError(problem) from None

    @property
    def speed(self) -> float | None:
        """In the unit in which it was given, which is also the unit of `speed_topic`."""
        return self.belt_speed_m_s or self.rpm

    def geometry_of(self, idler: IdlerSettings) -> Geometry:
        own = idler.given()
        inherited = {
            key: value
            for key, value in self.given().items()
            if own.keys().isdisjoint(ALTERNATIVES.get(key, ()))
        }
        return Geometry.model_validate(inherited | own)

    def layout(self) -> Layout:
        clocks: dict[Source, str] = {}
        microphones = tuple(
            Microphone(
                idler.name,
                self.geometry_of(idler),
                idler.position_m,
                clock=clocks.setdefault(idler.source, f"source {len(clocks) + 1}"),
                identity=idler.identity,
                asset=idler.asset,
            )
            for idler in self.idler
        )
        return Layout(self.name, microphones, self.frame_spacing_m)


def _half_a_roller(own: dict[str, Any]) -> str | None:
    """The key by which an idler gives a roller's size without its bearing, or the reverse."""
    bearing = next((key for key in ("bearing", "orders") if key in own), None)
    if "rpm" in own or "rollers" in own:
        return None
    if "roller_diameter_mm" in own:
        return None if bearing else "roller_diameter_mm"
    return bearing
