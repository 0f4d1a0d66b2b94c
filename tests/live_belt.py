"""Simulated belts as sites for the real daemon."""

import json
from pathlib import Path

import numpy as np

from idlerwatch.audio.encode import write_sound
from idlerwatch.service.config import ConveyorSettings
from idlerwatch.service.streaming import SoundServer
from idlerwatch.simulation.belt import SimulatedBelt
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import IDLERWATCH, Daemon, accelerated

FIRST_M, SPACING_M, FRAME_M = 12.0, 6.0, 1.5
TWO_ROLLERS = {
    "belt_speed_m_s": 4.0,
    "rollers": [
        {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
        {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
    ],
}


def conveyor(name, sources, geometry=TWO_ROLLERS):
    """A conveyor's keys, with a microphone every 6 m for each of `sources`, which are its keys."""
    idlers = [
        {"name": f"m{n:02}", "position_m": FIRST_M + SPACING_M * n, **source}
        for n, source in enumerate(sources)
    ]
    return {"name": name, "frame_spacing_m": FRAME_M, **geometry, "idler": idlers}


def channels(count, **source):
    return [source | {"channel": n + 1} for n in range(count)]


def simulated_belt(count, seed, geometry=TWO_ROLLERS):
    keys = conveyor("cv", channels(count, file="x"), geometry)
    return SimulatedBelt(ConveyorSettings.model_validate(keys).layout(), seed)


def write_plant(folder, conveyors, broker):
    site = {"site": "pit", "node": "pc", "data_dir": "data", "conveyor": conveyors}
    site |= {"web": {"listen": "127.0.0.1:0"}, "mqtt": {"url": broker.url}}
    path = Path(folder) / "site.toml"
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in site.items()))
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, default=str)


def hear_live(folder, seconds, geometry, speed=1):
    """The events that a subscriber gets while the daemon hears `seconds` of one conveyor.

    The sound comes as one network stream in real time, or as a file if `speed` is over 1.
    """
    with Mosquitto() as broker, SoundServer({"belt": lambda: seconds}) as server:
        source, command = {"url": f"{server.url}/belt"}, IDLERWATCH
        if speed > 1:
            source, command = {"file": Path(folder, "belt.wav")}, accelerated(speed)
            write_sound(source["file"], seconds)
        keys = conveyor("cv01", channels(len(seconds[0]), **source), geometry)
        with (
            Subscriber(broker) as seen,
            Daemon(write_plant(folder, [keys], broker), command=command),
        ):
            heard = "idlerwatch/pit/cv01/m00/window"
            # The last seconds are left out, so that the sound never ends or starts again.
            wait_until(lambda: len(seen.on(heard)) >= len(seconds) - 10, 3 * len(seconds))
            events = {m.json["id"]: m.json for m in seen.on("idlerwatch/pit/cv01/+/event")}
    return list(events.values())


def alarms_raised(events):
    """The events at which an idler's `alarm` became true."""
    standing, raised = {}, []
    for event in events:
        if event["alarm"] and not standing.get(event["idler"]):
            raised.append(event)
        standing[event["idler"]] = event["alarm"]
    return raised


def record(belt, seconds):
    """As (seconds, microphones, samples)."""
    return np.array([belt.second() for _ in range(seconds)])
