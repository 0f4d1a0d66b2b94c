"""The order in which the hub shows the idlers of all its PCs."""

import re
from collections import defaultdict

from idlerwatch.core.keys import IdlerKey
from idlerwatch.outputs.topics import NodeInfo, State


def naturally(name: str) -> list[str | int]:
    """A sort key that puts m9 before m10."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def along_the_belts(states: dict[IdlerKey, State], infos: dict[str, NodeInfo]) -> list[IdlerKey]:
    """By conveyor, then by position. Without positions, each PC's idlers stay together, in its own
    order or else by name, and the PCs follow the names of their first idlers."""
    places = {(info.node, key): at for info in infos.values() for at, key in enumerate(info.idlers)}
    stretches: dict[tuple[str, str], list[IdlerKey]] = defaultdict(list)
    for key in sorted(states, key=lambda key: naturally(key[1])):
        stretches[key[0], states[key].node].append(key)
    conveyors: dict[str, list[IdlerKey]] = defaultdict(list)
    for (conveyor, node), keys in stretches.items():
        conveyors[conveyor] += sorted(keys, key=lambda key: places.get((node, key), 0))

    def position(key: IdlerKey) -> float:
        position_m = states[key].microphone_m
        return float("inf") if position_m is None else position_m

    names = sorted(conveyors, key=naturally)
    return [key for name in names for key in sorted(conveyors[name], key=position)]
