"""What idlerwatch says about an idler. These models are the published messages."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer, computed_field

Condition = Literal["ok", "watch", "alarm", "stopped", "unknown"]
Concern = Literal["watch", "alarm"]
Sensor = Literal["ok", "no_audio", "silent", "stuck", "clipping", "invalid", "hum", "muffled"]
Stage = Literal["incipient", "final", "catastrophic"]
Trend = Literal["growing", "steady"]
SpeedSource = Literal["plc", "heard", "configured"]
PlcSignal = Literal["ok", "missing", "stale", "implausible"]


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Time = Annotated[AwareDatetime, PlainSerializer(format_time, when_used="json")]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)


class ModelOpinion(Message):
    label: str
    confidence: float
    trusted: bool = Field(description="False when the label is not likely to be right.")


class CrossCheckOpinion(Message):
    fault: str | None = Field(description="Null when no rhythm is significant.")
    frequency_hz: float | None
    envsi: float
    significance: float = Field(default=0, description="Standard deviations above chance.")
    turn_hz: float | None = Field(default=None, description="The turn rate heard, if any.")
    depth: float = Field(default=0, description="How deeply the rhythm modulates the sound.")


class BaselineOpinion(Message):
    score: float = Field(description="Distance from this microphone's normal sound.")
    deviates: bool


class Speed(Message):
    """The speed that the diagnosis is working with."""

    source: SpeedSource
    ratio: float = Field(description="Over the configured speed.")
    belt_speed_m_s: float | None = None
    rpm: float | None = Field(default=None, description="Where the geometry gives `rpm`.")


class Finding(Message):
    """One fault that a microphone hears."""

    fault: str
    condition: Concern
    stage: Stage | None = None
    severity: int = Field(default=0, ge=0, le=100)
    roller: str | None = Field(default=None, description="The type of roller that is failing.")
    position_m: float | None = Field(default=None, description="Where along the belt it is.")
    position_error_m: float | None = Field(
        default=None, description="The fault is within this distance of `position_m`."
    )
    source: str | None = Field(
        default=None, description="A neighbouring idler that reports this same fault."
    )
    frequency_hz: float | None = Field(default=None, description="Its knocks a second, if any.")
    per_metre: float | None = Field(
        default=None, description="Its knocks per metre of belt, which no speed changes."
    )
    since: Time | None = Field(default=None, description="When it was first flagged.")
    trend: Trend | None = Field(default=None, description="Null until it can be told.")
    reason: str = ""


class Verdict(Message):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    conveyor: str
    idler: str
    asset: str | None = Field(default=None, description="The maintenance system's name for it.")
    microphone_m: float | None = Field(
        default=None, description="Where along the belt the microphone is."
    )
    time: Time = Field(description="The end of the window.")
    condition: Condition
    fault: str | None = None
    stage: Stage | None = None
    sensor: Sensor = "ok"
    severity: int = Field(default=0, ge=0, le=100, description="Ranks idlers for the work list.")
    reason: str = ""
    held: Concern | None = Field(
        default=None,
        description="While `stopped` or `unknown`: the condition that stands until the idler is "
        "heard again. `fault`, `stage` and `severity` then describe it.",
    )
    source: str | None = Field(
        default=None, description="A neighbouring idler where the same fault is louder."
    )
    roller: str | None = Field(default=None, description="The type of roller that is failing.")
    position_m: float | None = Field(default=None, description="Where along the belt the fault is.")
    position_error_m: float | None = Field(
        default=None, description="The fault is within this distance of `position_m`."
    )
    since: Time | None = Field(default=None, description="When the fault was first flagged.")
    trend: Trend | None = Field(default=None, description="Null until it can be told.")
    findings: tuple[Finding, ...] = Field(
        default=(),
        description="Every fault that this microphone hears, worst first. The fields above "
        "describe the first.",
    )
    learning: bool = Field(default=False, description="It is still learning its normal sound.")
    speed: Speed | None = Field(default=None, description="Null while the belt is not judged.")
    plc: PlcSignal | None = Field(
        default=None, description="The state of the PLC's signals. Null if none is configured."
    )
    notice: str | None = Field(
        default=None, description="Something wrong with the configuration or the equipment."
    )
    model: ModelOpinion | None = None
    cross_check: CrossCheckOpinion | None = None
    baseline: BaselineOpinion | None = None

    @property
    def standing(self) -> Concern | None:
        """The watch or alarm that stands against the idler, held or not."""
        return self.condition if self.condition in ("watch", "alarm") else self.held

    @computed_field(description="True while an alarm stands, held or not.")  # type: ignore[prop-decorator]
    @property
    def alarm(self) -> bool:
        return self.standing == "alarm"

    def about(self, finding: Finding) -> "Verdict":
        """This verdict, with its own fields describing one of its findings."""
        shared = Finding.model_fields.keys() & Verdict.model_fields.keys()
        others = tuple(each for each in self.findings if each is not finding)
        update = {name: getattr(finding, name) for name in shared}
        if self.condition in ("stopped", "unknown"):
            reason = f"{self.reason} {finding.reason}"
            update |= {"condition": self.condition, "held": finding.condition, "reason": reason}
        elif self.notice:
            update["reason"] = f"{finding.reason} {self.notice}"
        return self.model_copy(update=update | {"findings": (finding, *others)})

    def unheard(self, time: datetime, reason: str) -> "Verdict":
        """This idler once no word of it comes: `unknown`, with what stood against it held."""
        silence = dict.fromkeys(("speed", "model", "cross_check", "baseline"))
        evidence = self.findings[0].reason if self.findings else ""
        return self.model_copy(
            update={
                **silence,
                "time": time,
                "condition": "unknown",
                "sensor": "no_audio",
                "held": self.standing,
                "reason": f"{reason} {evidence}".strip(),
            }
        )


class Event(Verdict):
    """The verdict at which the condition, the sensor or a finding changed."""

    id: str
    previous: Condition | None = Field(description="Null for an idler's first verdict.")
    replaced: bool = Field(default=False, description="The roller has just been replaced.")
    note: str | None = Field(default=None, description="What was written about the replacement.")
