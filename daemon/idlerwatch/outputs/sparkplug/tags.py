"""The metrics that SCADA sees. Sites build on these names and codes: add to them, change none."""

from collections.abc import Mapping

from idlerwatch.core.messages import Verdict
from idlerwatch.outputs.mqtt import is_alarm
from idlerwatch.outputs.sparkplug.payload import DataType, Quality, Reading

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

NE107_NORMAL, NE107_FAILURE, NE107_OUT_OF_SPECIFICATION, NE107_MAINTENANCE_REQUIRED = 0, 1, 3, 4
NE107_CODES = {
    "ok": NE107_NORMAL,
    "clipping": NE107_OUT_OF_SPECIFICATION,
    "muffled": NE107_MAINTENANCE_REQUIRED,
}
"""Any other trouble with the microphone is a failure."""


def state_tags(verdict: Verdict) -> dict[str, Reading]:
    """What is sent the moment it changes, and replayed after an outage."""
    # With no sound and nothing held, "no alarm" is not something we know.
    known = Quality.BAD if verdict.condition == "unknown" and not verdict.held else Quality.GOOD
    fault_code = FAULT_CODES.get(verdict.fault, USER_FAULT_CODE)
    return {
        "Condition": Reading(DataType.String, verdict.condition),
        "Condition Code": Reading(DataType.Int32, CONDITION_CODES[verdict.condition]),
        "Alarm": Reading(DataType.Boolean, is_alarm(verdict), known),
        "Watch": Reading(DataType.Boolean, _is_watch(verdict), known),
        "Held": Reading(DataType.Boolean, verdict.held is not None),
        "Fault": Reading(DataType.String, verdict.fault or "", known),
        "Fault Code": Reading(DataType.Int32, fault_code, known),
        "Stage": Reading(DataType.String, verdict.stage or "", known),
        "Source": Reading(DataType.String, verdict.source or "", known),
        "Sensor/Status": Reading(DataType.String, verdict.sensor),
        "Sensor/NE107": Reading(DataType.Int32, NE107_CODES.get(verdict.sensor, NE107_FAILURE)),
    }


def evidence_tags(verdict: Verdict) -> dict[str, Reading]:
    """What drifts from second to second. A witness with nothing to say gives null."""
    heard = Quality.STALE if verdict.condition in ("unknown", "stopped") else Quality.GOOD
    model, check, baseline = verdict.model, verdict.cross_check, verdict.baseline
    return {
        "Reason": Reading(DataType.String, verdict.reason),
        "Severity": Reading(DataType.Int32, verdict.severity, heard),
        "Cross Check/ENVSI": Reading(DataType.Double, check and check.envsi, heard),
        "Cross Check/Frequency Hz": Reading(DataType.Double, check and check.frequency_hz, heard),
        "Baseline/Score": Reading(DataType.Double, baseline and baseline.score, heard),
        "Model/Label": Reading(DataType.String, model and model.label, heard),
        "Model/Confidence": Reading(DataType.Double, model and model.confidence, heard),
        "Model/Trusted": Reading(DataType.Boolean, model and model.trusted, heard),
    }


def node_tags(devices: Mapping[str, Verdict]) -> dict[str, Reading]:
    """A host marks a dead device's tags stale, but these go on showing its held alarm."""
    alarms = [device for device, verdict in devices.items() if is_alarm(verdict)]
    unknown = sum(verdict.condition == "unknown" for verdict in devices.values())
    return {
        "Idlers/Alarm Count": Reading(DataType.Int32, len(alarms)),
        "Idlers/Alarm List": Reading(DataType.String, ", ".join(alarms)),
        "Idlers/Watch Count": Reading(DataType.Int32, sum(map(_is_watch, devices.values()))),
        "Idlers/Unknown Count": Reading(DataType.Int32, unknown),
    }


def _is_watch(verdict: Verdict) -> bool:
    return "watch" in (verdict.condition, verdict.held)
