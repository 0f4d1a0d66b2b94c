"""What `check` says about the brokers and the PLCs."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing

from idlerwatch.core.errors import UserError
from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.connection import LinkError
from idlerwatch.outputs.sparkplug.settings import devices
from idlerwatch.outputs.trial import try_broker, try_sparkplug
from idlerwatch.service.check import CheckResult
from idlerwatch.service.config import Config
from idlerwatch.service.plc import RETAINED, Plc, speed_ratio
from idlerwatch.service.plc_link import PlcLink
from idlerwatch.service.plc_settings import PlcSettings, Signal
from idlerwatch.service.plc_values import Value

PLC_WAIT_S = 10.0
"""Most gateways repeat a value every few seconds."""
RETAINED_WAIT_S = 2.0
"""With a retained value to show, a live one is not worth a long wait."""


def check_links(config: Config) -> list[CheckResult]:
    if not config.mqtt:
        return [CheckResult("broker", True, "none is configured, so no verdict will reach SCADA")]
    results: list[CheckResult] = []
    for address in config.mqtt.addresses:
        results += _check_broker(config, config.mqtt, address)
    return results + _check_plcs(config, config.mqtt)


def _check_broker(config: Config, mqtt: MqttSettings, address: Address) -> Iterator[CheckResult]:
    subject, idlers = "broker", list(config.idlers())
    try:
        notes = try_broker(mqtt, address, config.site, config.node, idlers)
        yield CheckResult(subject, True, "; ".join([str(address), *notes]))
        if config.sparkplug:
            subject, group = "sparkplug", config.sparkplug.group or config.site
            devices(idlers)
            try_sparkplug(mqtt, address, group, config.node, idlers)
            yield CheckResult(subject, True, f"{address} accepts {group}/{config.node}")
    except (LinkError, UserError) as error:
        yield CheckResult(subject, False, f"{address}: {error}")


def _check_plcs(config: Config, mqtt: MqttSettings) -> list[CheckResult]:
    conveyors = [(each, each.plc) for each in config.conveyor if each.plc]
    if not conveyors:
        return []
    plc, client_id = Plc(), f"idlerwatch:check:{secrets.token_hex(3)}"
    with closing(PlcLink(mqtt, client_id, plc, [settings for _, settings in conveyors])) as link:
        link.start()
        began_s = time.monotonic()
        while True:
            time.sleep(0.05)
            found = [(c, s, *item) for c, s in conveyors for item in plc.values(s, c.speed).items()]
            wait_s = max(_worth_waiting_s(value) for *_, value in found)
            if (error := link.status()["error"]) or time.monotonic() - began_s > wait_s:
                break
    if error:
        return [CheckResult("PLC", False, error)]
    results = []
    for conveyor, settings, signal, value in found:
        unit = "m/s" if conveyor.belt_speed_m_s else "rpm"
        detail = _shown(signal, value, settings, conveyor.speed, unit)
        good = value.state == "ok" or value.trouble == RETAINED
        results.append(CheckResult(f"{conveyor.name} PLC {signal.name}", good, detail))
    return results


def _worth_waiting_s(value: Value) -> float:
    if value.state == "missing":
        return PLC_WAIT_S
    return RETAINED_WAIT_S if value.trouble == RETAINED else 0


def _shown(
    signal: Signal, value: Value, settings: PlcSettings, usual: float | None, unit: str
) -> str:
    if value.number is None:
        waited = f" (waited {PLC_WAIT_S:g} s)" if value.state == "missing" else ""
        return f"{signal} {value.trouble}{waited}"
    shown = f"{signal} reads {value.number:g}"
    if signal.name == "running":
        shown += {0.0: ", stopped", 1.0: ", running"}.get(value.number, "")
    elif usual and (ratio := speed_ratio(value, settings, usual)) is not None:
        shown += f", which is {ratio * usual:.4g} {unit} or {ratio:.0%} of the usual speed"
    return f"{shown}; it {value.trouble}" if value.trouble else shown
