"""Finding a number in what a PLC's gateway publishes. No I/O and no clock."""

import json
import math
from typing import Any, NamedTuple

from idlerwatch.core.messages import PlcSignal
from idlerwatch.service.plc_settings import Signal, compiled

WORDS = {"true": 1.0, "on": 1.0, "running": 1.0, "false": 0.0, "off": 0.0, "stopped": 0.0}
QUALITY_KEYS = ("q", "quality")
GOOD_CODES = range(192, 224)
"""The codes that OPC Classic, and Sparkplug after it, count as good."""
MAX_NUMBER_LENGTH = 100
"""Characters. No PLC writes a longer number, so it is some other payload."""


class Value(NamedTuple):
    number: float | None
    state: PlcSignal = "ok"
    trouble: str = ""
    """Unless the state is `ok`: the end of a sentence about the signal, with the next step."""


def implausible(trouble: str) -> Value:
    return Value(None, "implausible", trouble)


def parse(payload: bytes) -> Any:
    """The payload as JSON, or else as text."""
    text = payload.decode("utf-8-sig", "replace").strip(" \t\r\n\0")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def find(signal: Signal, message: Any) -> Value | None:
    """None if the message is about other things: gateways send only the values that changed."""
    if signal.path:
        if not (matches := _matches(signal.path, message)):
            return None
        # A filter picks one tag, of which a gateway may batch several values, the newest last.
        if len(matches) > 1 and "?" not in signal.path:
            return implausible(f"matches several values; narrow {signal.name}_path down to one")
        raw, beside = matches[-1].value, matches[-1].context and matches[-1].context.value
    else:
        raw = beside = message
    if isinstance(raw, dict):
        beside, fields = raw, {key.lower(): value for key, value in raw.items()}
        if "value" not in fields:
            return implausible(
                f"is JSON with no key `value`; say where it is in {signal.name}_path"
            )
        raw = fields["value"]
    if signal.quality_path:
        if not (flags := _matches(signal.quality_path, message)):
            return implausible(f"has no quality flag at {signal.quality_path}")
        return checked(signal, raw, flags[-1].value)
    neighbours = beside.items() if isinstance(beside, dict) else ()
    return checked(signal, raw, next((v for k, v in neighbours if k.lower() in QUALITY_KEYS), None))


def checked(signal: Signal, raw: object, quality: object) -> Value:
    """`raw` as a number. A quality of None was not stated, and counts as good."""
    if quality is not None and not _is_good(quality, signal):
        return implausible(
            "has a bad quality flag; if that flag means good, add it to good_quality"
        )
    text = str(raw).strip().lower() if isinstance(raw, str | int | float) else ""
    try:
        number = WORDS[text] if text in WORDS else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or len(text) > MAX_NUMBER_LENGTH:
        return implausible("is not a number, true or false")
    return Value(number)


def _is_good(quality: object, signal: Signal) -> bool:
    text = str(quality).lower()
    if signal.good_quality:
        return text in (str(good).lower() for good in signal.good_quality)
    return text in ("true", "1", "ok", *map(str, GOOD_CODES)) or text.startswith("good")


def _matches(path: str, message: Any) -> list[Any]:
    try:
        return compiled(path).find(message)
    except (TypeError, LookupError, AttributeError, ValueError, RecursionError):
        return []  # the message has another shape than the path expects
