"""Finding out what is wrong with a site before the daemon depends on it."""

import math
import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from idlerwatch.audio.decode import read_windows
from idlerwatch.audio.sources import OPEN_S, STALL_S
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.diagnosis.sensor import examine
from idlerwatch.dsp.types import Array
from idlerwatch.outputs.mqtt import try_broker
from idlerwatch.service.config import Config, Key, load_config
from idlerwatch.service.microphones import Microphones
from idlerwatch.service.status import ask

RETRY_S = 2.0
"""Long enough for a second try of a card that was busy being probed for another."""


class Finding(NamedTuple):
    subject: str
    good: bool
    detail: str


def load_site(path: Path) -> tuple[Config, Classifier]:
    """The configuration and its model, after trying every file that it names."""
    config = load_config(path)
    channels: dict[Path, int] = {}
    for idler in config.idlers().values():
        if idler.file:
            channels[idler.file] = max(idler.channel, channels.get(idler.file, 1))
    for file, channel in channels.items():
        if channel > (count := len(next(read_windows(file)))):
            raise UserError(f"{file}: there is no channel {channel}; the last is {count}")
    if config.mqtt:
        config.mqtt.read_password()
        if config.mqtt.addresses[0].scheme == "mqtts":
            config.mqtt.tls_context()
    config.web.password()
    return config, Classifier(config.model)


def try_data_dir(folder: Path) -> Finding:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("data_dir", True, str(folder))
    return Finding("data_dir", False, f"this user cannot write in {nearest}")


def try_link(config: Config) -> Finding:
    if not config.mqtt:
        return Finding("broker", True, "none is configured, so no verdict will reach SCADA")
    try:
        try_broker(config.mqtt, config.site, config.node)
    except UserError as error:
        return Finding("broker", False, str(error))
    return Finding("broker", True, ", ".join(map(str, config.mqtt.addresses)))


def try_microphones(config: Config) -> list[Finding]:
    """Hear one second from each idler's microphone, all at once."""
    idlers = config.idlers()
    found = _held_by_daemon(config)
    for key, idler in idlers.items():
        if idler.file:  # there is no need to wait for it
            sound = next(read_windows(idler.file))[idler.channel - 1]
            found[key] = _judge(key, idler.microphone, sound)
    sources = {s: keys for s, keys in config.sources().items() if not keys.keys() <= found.keys()}
    with closing(Microphones()) as microphones:
        microphones.configure(sources)
        began_s = time.monotonic()
        waiting = idlers.keys() - found.keys()
        while waiting and (elapsed_s := time.monotonic() - began_s) < OPEN_S + STALL_S:
            second = microphones.inbox.take()
            if second and second.sound is not None and second.key in waiting:
                waiting.remove(second.key)
                found[second.key] = _judge(second.key, idlers[second.key].microphone, second.sound)
            elif elapsed_s > RETRY_S and all(map(microphones.problem, waiting)):
                break
        for key in waiting:
            problem = microphones.problem(key) or f"{idlers[key].microphone}: no sound came"
            found[key] = Finding("/".join(key), False, problem)
    return [found[key] for key in idlers]


def _judge(key: Key, where: str, sound: Array) -> Finding:
    if (sensor := examine(sound)) != "ok":
        return Finding("/".join(key), False, f"{where}: {SENSOR_REASONS[sensor]}")
    level_db = 20 * math.log10(sound.std())
    return Finding("/".join(key), True, f"{where}: {level_db:.0f} dBFS")


def _held_by_daemon(config: Config) -> dict[Key, Finding]:
    """A card can be opened only once, so a running daemon answers for those that it holds."""
    idlers, found = config.idlers(), {}
    with suppress(UserError):
        for state in ask(config.data_dir)["idlers"]:
            key, where = (state["conveyor"], state["idler"]), state["microphone"]
            idler = idlers.get(key)
            if idler and idler.device and where == idler.microphone:
                good = state["sensor"] == "ok"
                detail = "heard by the running daemon" if good else state["reason"]
                found[key] = Finding("/".join(key), good, f"{where}: {detail}")
    return found
