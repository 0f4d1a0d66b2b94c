"""What an edge node says from one NBIRTH to the next. No I/O."""

import itertools
from collections.abc import Callable, Mapping

from idlerwatch.core import tags
from idlerwatch.core.messages import Verdict
from idlerwatch.outputs.sparkplug.payload import (
    REBIRTH,
    DataType,
    Quality,
    Reading,
    Readings,
    encode,
)

SEQUENCE_LENGTH = 256
"""Sparkplug counts both `seq` and `bdSeq` from 0 to 255."""
DATATYPES = {
    bool: DataType.Boolean,
    int: DataType.Int32,
    float: DataType.Double,
    str: DataType.String,
}
QUALITIES = {"good": Quality.GOOD, "bad": Quality.BAD, "stale": Quality.STALE}

Send = Callable[[str, str | None, bytes], None]
"""Takes the message type, the device (None for the node) and the payload."""


def bd_seq_tag(bd_seq: int) -> dict[str, Reading]:
    return {"bdSeq": Reading(DataType.Int64, bd_seq)}


def _readings(verdict: Verdict) -> dict[str, Reading]:
    return {
        tag.name: Reading(DATATYPES[tag.type], tag.read(verdict), QUALITIES[tag.validity(verdict)])
        for tag in tags.TAGS
    }


def _node_readings(devices: Mapping[str, Verdict]) -> dict[str, Reading]:
    """A host marks a dead device's tags stale, but these go on showing its held alarm."""
    summary = tags.node_tags(devices)
    return {name: Reading(DATATYPES[type(value)], value) for name, value in summary.items()}


class Reporter:
    def __init__(self, send: Send, bd_seq: int, devices: Mapping[str, Verdict]) -> None:
        """Sends the births. Even a device without a microphone is born, to show what it holds."""
        self._send = send
        self._seq = itertools.cycle(range(SEQUENCE_LENGTH))
        self._devices = dict(devices)
        self._node, self._node_changed = _node_readings(devices), False
        self._alive: dict[str, dict[str, Reading]] = {}
        rebirth = {REBIRTH: Reading(DataType.Boolean, False)}
        self._publish("NBIRTH", None, bd_seq_tag(bd_seq) | rebirth | self._node)
        for device in devices:
            self._send_birth(device)

    def replay(self, device: str, verdict: Verdict) -> None:
        """Send a past verdict. Call it before any `update`, while every device is alive."""
        time_ms = round(1000 * verdict.time.timestamp())
        self._publish("DDATA", device, _readings(verdict), time_ms)

    def update(self, device: str, verdict: Verdict) -> None:
        """Report by exception."""
        changed = tags.facts(verdict) != tags.facts(self._devices[device])
        self._devices[device] = verdict
        self._node_changed |= changed
        if device in self._alive:
            self._report("DDATA", device, self._alive[device], _readings(verdict))
        elif changed:
            # The microphone is back, or a held alarm has gone: either way it must be born to speak.
            self._send_birth(device)
        if verdict.sensor == "no_audio" and device in self._alive:
            del self._alive[device]
            self._publish("DDEATH", device, {})

    def summarise(self) -> None:
        """Bring the node's own tags up to date, once for any number of updates."""
        if self._node_changed:
            self._node_changed = False
            self._report("NDATA", None, self._node, _node_readings(self._devices))

    def _send_birth(self, device: str) -> None:
        self._alive[device] = _readings(self._devices[device])
        self._publish("DBIRTH", device, self._alive[device])

    def _report(
        self, kind: str, device: str | None, known: dict[str, Reading], readings: Readings
    ) -> None:
        if news := {name: new for name, new in readings.items() if known[name] != new}:
            known.update(news)
            self._publish(kind, device, news)

    def _publish(
        self, kind: str, device: str | None, readings: Readings, historical_ms: int | None = None
    ) -> None:
        payload = encode(readings, next(self._seq), historical_ms, typed=kind.endswith("BIRTH"))
        self._send(kind, device, payload)
