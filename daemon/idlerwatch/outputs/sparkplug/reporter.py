"""What an edge node says from one NBIRTH to the next. No I/O."""

import itertools
from collections.abc import Callable, Mapping

from idlerwatch.core.messages import Verdict
from idlerwatch.outputs.sparkplug.payload import REBIRTH, DataType, Reading, Readings, encode
from idlerwatch.outputs.sparkplug.tags import evidence_tags, node_tags, state_tags

SEQUENCE_LENGTH = 256

Send = Callable[[str, str | None, bytes], None]
"""Takes the message type, the device (None for the node) and the payload."""


def bd_seq_tag(bd_seq: int) -> dict[str, Reading]:
    return {"bdSeq": Reading(DataType.Int64, bd_seq)}


def _tags(verdict: Verdict) -> dict[str, Reading]:
    return state_tags(verdict) | evidence_tags(verdict)


class Reporter:
    def __init__(self, send: Send, bd_seq: int, devices: Mapping[str, Verdict]) -> None:
        """Sends the births. Even a device without a microphone is born, to show what it holds."""
        self._send = send
        self._seq = itertools.cycle(range(SEQUENCE_LENGTH))
        self._devices = dict(devices)
        self._node = node_tags(devices)
        self._alive: dict[str, dict[str, Reading]] = {}
        rebirth = {REBIRTH: Reading(DataType.Boolean, False)}
        self._say("NBIRTH", None, bd_seq_tag(bd_seq) | rebirth | self._node)
        for device in devices:
            self._bear(device)

    def replay(self, device: str, verdict: Verdict) -> None:
        """Send a past verdict. Call it before any `update`, while every device is alive."""
        time_ms = round(1000 * verdict.time.timestamp())
        self._say("DDATA", device, _tags(verdict), time_ms)

    def update(self, device: str, verdict: Verdict, evidence: bool) -> None:
        """Report by exception. Without `evidence`, figures go only with a change of state."""
        changed = state_tags(verdict) != state_tags(self._devices[device])
        self._devices[device] = verdict
        if device in self._alive and (changed or evidence):
            self._report("DDATA", device, self._alive[device], _tags(verdict))
        elif changed:
            # The microphone is back, or a held alarm has gone: either way it must be born to speak.
            self._bear(device)
        if verdict.sensor == "no_audio" and device in self._alive:
            del self._alive[device]
            self._say("DDEATH", device, {})
        if changed:
            self._report("NDATA", None, self._node, node_tags(self._devices))

    def _bear(self, device: str) -> None:
        self._alive[device] = _tags(self._devices[device])
        self._say("DBIRTH", device, self._alive[device])

    def _report(
        self, kind: str, device: str | None, known: dict[str, Reading], readings: Readings
    ) -> None:
        if news := {name: new for name, new in readings.items() if known[name] != new}:
            known.update(news)
            self._say(kind, device, news)

    def _say(
        self, kind: str, device: str | None, readings: Readings, historical_ms: int | None = None
    ) -> None:
        self._send(kind, device, encode(readings, next(self._seq), historical_ms))
