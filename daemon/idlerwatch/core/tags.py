"""An idler's verdict as flat tags, for every output that cannot carry JSON.

Sites build on these names and codes: add to them, change none. docs/scada.md lists them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from idlerwatch.core.messages import Finding, Verdict, format_time

CONDITION_CODES = {"unknown": 0, "stopped": 1, "ok": 2, "watch": 3, "alarm": 4}
"""Zero, the value of a tag that was never written, must not mean healthy."""

FAULT_CODES = {
    None: 0,
    "outer_race": 1,
    "inner_race": 2,
    "rolling_element": 3,
    "cage": 4,
    "eccentric": 5,
    "contamination": 6,
    "corrosion": 7,
    "raceway_wear": 8,
    "jammed": 9,
    "shell_worn": 10,
    "periodic": 11,
    "unidentified": 12,
}
USER_FAULT_CODE = 99
"""For a fault that a site's own model names."""

NE107_NORMAL, NE107_FAILURE, NE107_FUNCTION_CHECK = 0, 1, 2
NE107_OUT_OF_SPECIFICATION, NE107_MAINTENANCE_REQUIRED = 3, 4
NE107_CODES = {"clipping": NE107_OUT_OF_SPECIFICATION, "muffled": NE107_MAINTENANCE_REQUIRED}
"""Any other trouble with the microphone is a failure."""

Validity = Literal["good", "bad", "stale"]


def _always(verdict: Verdict) -> Validity:
    return "good"


def _if_known(verdict: Verdict) -> Validity:
    """With no judgement and nothing held, "no alarm" is not something we know."""
    return "bad" if verdict.condition == "unknown" and not verdict.held else "good"


def _if_judged(verdict: Verdict) -> Validity:
    return "stale" if verdict.condition in ("unknown", "stopped") else "good"


@dataclass(frozen=True)
class Tag:
    name: str
    type: type
    """bool, int, float or str."""
    read: Callable[[Verdict], Any]
    """None means that there is no value."""
    validity: Callable[[Verdict], Validity] = _always
    metric: str | None = None
    """Its name in Prometheus, after `idlerwatch_`, if it is served there."""


def _ne107(verdict: Verdict) -> int:
    """Never normal while the idler is `unknown`, since sites alarm on this code."""
    if verdict.sensor != "ok":
        return NE107_CODES.get(verdict.sensor, NE107_FAILURE)
    return NE107_FUNCTION_CHECK if verdict.condition == "unknown" else NE107_NORMAL


def _fault_code(fault: str | None) -> int:
    return FAULT_CODES.get(fault, USER_FAULT_CODE)


def _further(verdict: Verdict) -> str:
    return "; ".join(map(_describe, verdict.findings[1:]))


def _describe(finding: Finding) -> str:
    roller = f" in {finding.roller}" if finding.roller else ""
    place = "" if finding.position_m is None else f" at {finding.position_m:g} m"
    return f"{finding.condition} {finding.fault}{roller}{place}"


FACTS = (
    Tag("Condition", str, lambda v: v.condition),
    Tag("Condition Code", int, lambda v: CONDITION_CODES[v.condition]),
    Tag("Alarm", bool, lambda v: v.alarm, _if_known, "alarm"),
    Tag("Watch", bool, lambda v: v.standing == "watch", _if_known, "watch"),
    Tag("Held", bool, lambda v: v.held is not None),
    Tag("Not Judged", bool, lambda v: v.condition == "unknown", metric="not_judged"),
    Tag("Fault", str, lambda v: v.fault or "", _if_known),
    Tag("Fault Code", int, lambda v: _fault_code(v.fault), _if_known, "fault_code"),
    Tag("Stage", str, lambda v: v.stage or "", _if_known),
    Tag("Source", str, lambda v: v.source or "", _if_known),
    Tag("Roller", str, lambda v: v.roller or "", _if_known),
    Tag("Position m", float, lambda v: v.position_m, _if_known, "position_meters"),
    Tag("Since", str, lambda v: format_time(v.since) if v.since else "", _if_known),
    Tag("Trend", str, lambda v: v.trend or "", _if_known),
    Tag("Findings/Count", int, lambda v: len(v.findings), _if_known, "findings"),
    Tag("Findings/Further", str, _further, _if_known),
    Tag("Sensor/Status", str, lambda v: v.sensor),
    Tag("Sensor/NE107", int, _ne107, metric="sensor_ne107"),
    Tag("Learning", bool, lambda v: v.learning, metric="learning"),
    Tag("Speed/Source", str, lambda v: v.speed.source if v.speed else ""),
    Tag("PLC/Status", str, lambda v: v.plc or ""),
    Tag("PLC/Trouble", bool, lambda v: v.plc not in (None, "ok"), metric="plc_trouble"),
    Tag("Notice", str, lambda v: v.notice or ""),
    Tag("Asset", str, lambda v: v.asset or ""),
    Tag("Microphone m", float, lambda v: v.microphone_m),
)
"""What SCADA must hear of the moment it changes."""


def _figure(name: str, kind: type, path: str, metric: str | None = None) -> Tag:
    """A field of the verdict, or of a part of it that may be None."""
    fields = path.split(".")

    def read(verdict: Verdict) -> Any:
        value: Any = verdict
        for field in fields:
            value = getattr(value, field, None)
        return value

    return Tag(name, kind, read, _if_judged, metric)


FIGURES = (
    Tag("Reason", str, lambda v: v.reason),
    _figure("Severity", int, "severity", "severity"),
    _figure("Position Error m", float, "position_error_m", "position_error_meters"),
    _figure("Speed/Ratio", float, "speed.ratio", "speed_ratio"),
    _figure("Speed/Belt m_s", float, "speed.belt_speed_m_s"),
    _figure("Speed/RPM", float, "speed.rpm"),
    _figure("Cross Check/ENVSI", float, "cross_check.envsi", "envsi"),
    _figure("Cross Check/Frequency Hz", float, "cross_check.frequency_hz"),
    _figure("Baseline/Score", float, "baseline.score", "baseline_score"),
    _figure("Model/Label", str, "model.label"),
    _figure("Model/Confidence", float, "model.confidence"),
    _figure("Model/Trusted", bool, "model.trusted"),
)
"""What drifts from second to second, and can wait for an interval."""

TAGS = FACTS + FIGURES


def facts(verdict: Verdict) -> tuple[object, ...]:
    """Differs between two verdicts exactly when one of the FACTS does."""
    return tuple([tag.read(verdict) for tag in FACTS])


def node_tags(verdicts: Mapping[str, Verdict]) -> dict[str, int | str]:
    """A summary of a node's idlers, by the names that they have in SCADA."""
    alarms = [name for name, verdict in verdicts.items() if verdict.alarm]
    return {
        "Idlers/Alarm Count": len(alarms),
        "Idlers/Alarm List": ", ".join(alarms),
        "Idlers/Watch Count": sum(each.standing == "watch" for each in verdicts.values()),
        "Idlers/Unknown Count": sum(each.condition == "unknown" for each in verdicts.values()),
    }
