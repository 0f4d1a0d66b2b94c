"""The part of the Sparkplug B payload that this node uses, by the specification's field numbers."""

import time
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

NAMESPACE = "spBv1.0"
REBIRTH = "Node Control/Rebirth"


class DataType(IntEnum):
    Int8 = 1
    Int16 = 2
    Int32 = 3
    Int64 = 4
    Double = 10
    Boolean = 11
    String = 12


class Quality(IntEnum):
    BAD = 0
    GOOD = 192
    STALE = 500


class Reading(NamedTuple):
    datatype: DataType
    value: Any
    """None is sent as null."""
    quality: Quality = Quality.GOOD


Readings = Mapping[str, Reading]

_VALUE_FIELD = {
    DataType.Int32: "int_value",
    DataType.Int64: "long_value",
    DataType.Double: "double_value",
    DataType.Boolean: "boolean_value",
    DataType.String: "string_value",
}
_SIGNED_BITS: dict[int, int] = {
    DataType.Int8: 8,
    DataType.Int16: 16,
    DataType.Int32: 32,
    DataType.Int64: 64,
}
_MESSAGES = {
    # message: {field: (number, type)}, with [] after a repeated type
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "Metric[]"), "seq": (3, "uint64")},
    "Metric": {
        "name": (1, "string"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "int_value": (10, "uint32"),
        "long_value": (11, "uint64"),
        "float_value": (12, "float"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "string"),
    },
    "PropertySet": {"keys": (1, "string[]"), "values": (2, "PropertyValue[]")},
    "PropertyValue": {"type": (1, "uint32"), "int_value": (3, "uint32")},
}


def _payload_class() -> Any:
    # proto2 writes a zero or false that was set, and hosts need to see `seq` 0.
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
            if (kind := kind.removesuffix("[]")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def topic(group: str, kind: str, node: str, device: str | None = None) -> str:
    return "/".join(filter(None, (NAMESPACE, group, kind, node, device)))


def encode(
    readings: Readings, seq: int | None, historical_ms: int | None = None, typed: bool = True
) -> bytes:
    """Live readings are stamped now, so that no host takes them for older than their birth.

    Data messages are not `typed`: a host knows each datatype from the birth.
    """
    payload = Payload(timestamp=time.time_ns() // 1_000_000, seq=seq)
    for name, (datatype, value, quality) in readings.items():
        metric = payload.metrics.add(name=name, timestamp=payload.timestamp)
        if typed:
            metric.datatype = datatype
        if historical_ms is not None:
            metric.timestamp, metric.is_historical = historical_ms, True
        if value is None:
            metric.is_null = True
        else:
            setattr(metric, _VALUE_FIELD[datatype], value)
        # Good quality is stated too: a host keeps a property until it is sent again.
        metric.properties.keys.append("Quality")
        metric.properties.values.add(type=DataType.Int32, int_value=quality)
    return payload.SerializeToString()


def asks_rebirth(command: bytes) -> bool:
    try:
        metrics = Payload.FromString(command).metrics
    except DecodeError:
        return False
    return any(metric.name == REBIRTH and metric.boolean_value for metric in metrics)


def value_of(metric: Any, datatype: int) -> float | bool | str | None:
    """Another node's value. Signed integers travel as unsigned ones, in two's complement."""
    for field in ("float_value", *_VALUE_FIELD.values()):
        if metric.HasField(field) and not metric.is_null:
            value = getattr(metric, field)
            if type(value) is int and (bits := _SIGNED_BITS.get(datatype)):
                return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
            return value
    return None


def quality_of(metric: Any) -> int | None:
    properties = dict(zip(metric.properties.keys, metric.properties.values, strict=False))
    return properties["Quality"].int_value if "Quality" in properties else None
