"""Find out what is wrong with a site before the daemon depends on it."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from idlerwatch.audio.decode import read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.diagnosis.classifier import STARTER, Classifier
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.diagnosis.sensor import examine
from idlerwatch.dsp.types import Array
from idlerwatch.service.config import Config, load_config
from idlerwatch.service.microphones import listen
from idlerwatch.service.orders import Plan
from idlerwatch.service.status import ask


class CheckResult(NamedTuple):
    subject: str
    good: bool
    detail: str


def load_site(path: Path) -> tuple[Config, dict[str, Plan]]:
    """The configuration and each conveyor's plan, after trying every file that alarms need."""
    config = load_config(path)
    channels: dict[Path, int] = {}
    for idler in config.idlers().values():
        if idler.file:
            channels[idler.file] = max(idler.channel, channels.get(idler.file, 1))
    for file, channel in channels.items():
        if channel > (count := len(next(read_windows(file)))):
            raise UserError(f"{file}: there is no channel {channel}; the last is {count}")
    if config.mqtt:
        config.mqtt.read_secrets()
    return config, _plans(config)


def _plans(config: Config) -> dict[str, Plan]:
    models: dict[Path, bytes] = {}
    plans = {}
    for conveyor in config.conveyor:
        path = conveyor.model or config.model or STARTER
        if path not in models:
            Classifier(path)  # which raises if the model cannot be used
            models[path] = path.read_bytes()
        wiring = config.sources({(conveyor.name, idler.name) for idler in conveyor.idler})
        plans[conveyor.name] = Plan(conveyor.layout(), wiring, models[path])
    return plans


def try_data_dir(folder: Path) -> CheckResult:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return CheckResult("data_dir", True, str(folder))
    return CheckResult("data_dir", False, f"this user cannot write in {nearest}")


def try_microphones(config: Config) -> list[CheckResult]:
    """Hear one second from each idler's microphone, all at once."""
    idlers = config.idlers()
    found = _held_by_daemon(config)
    for key, idler in idlers.items():
        if idler.file:  # there is no need to wait for it
            sound = next(read_windows(idler.file))[idler.channel - 1]
            found[key] = _judge(key, idler.microphone, sound)
    sources = {s: keys for s, keys in config.sources().items() if not keys.keys() <= found.keys()}
    for key, sound in listen(sources, seconds=1):
        if isinstance(sound, str):
            found[key] = CheckResult("/".join(key), False, sound)
        else:
            found[key] = _judge(key, idlers[key].microphone, sound)
    return [found[key] for key in idlers]


def _judge(key: IdlerKey, where: str, sound: Array) -> CheckResult:
    if (sensor := examine(sound)) != "ok":
        return CheckResult("/".join(key), False, f"{where}: {SENSOR_REASONS[sensor]}")
    level_db = 20 * math.log10(sound.std())
    return CheckResult("/".join(key), True, f"{where}: {level_db:.0f} dBFS")


def _held_by_daemon(config: Config) -> dict[IdlerKey, CheckResult]:
    """A card can be opened only once, so a running daemon answers for those that it holds."""
    idlers, found = config.idlers(), {}
    with suppress(UserError):
        for state in ask(config.data_dir)["idlers"]:
            key, where = (state["conveyor"], state["idler"]), state["microphone"]
            idler = idlers.get(key)
            if idler and idler.device and where == idler.microphone:
                good = state["sensor"] == "ok"
                detail = "heard by the running daemon" if good else state["reason"]
                found[key] = CheckResult("/".join(key), good, f"{where}: {detail}")
    return found
