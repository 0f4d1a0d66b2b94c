"""Which worker watches which conveyor."""

import math
from collections.abc import Mapping

from idlerwatch.audio.sources import Source
from idlerwatch.service.orders import Plan

MICROPHONES_PER_WORKER = 48
"""A worker takes the memory of some 40 microphones, so a small site has only one."""
UNEVEN = 1.25
"""A reload moves running conveyors only if the busiest worker has this much more than it need."""


def place(plans: Mapping[str, Plan], cores: int, before: Mapping[str, int]) -> dict[str, int]:
    """The number of each conveyor's worker, counted from 0. `before` is the last answer."""
    sizes = {name: len(plan.layout.microphones) for name, plan in plans.items()}
    groups = sorted(_groups(plans), key=lambda group: -sum(sizes[name] for name in group))
    count = min(cores, len(groups), math.ceil(sum(sizes.values()) / MICROPHONES_PER_WORKER))

    def fill(kept: Mapping[str, int]) -> tuple[dict[str, int], int]:
        """Largest first, each to the least busy worker. Returns the greatest load too."""
        placed: dict[str, int] = {}
        loads = [0] * count
        for group in sorted(groups, key=lambda group: group[0] not in kept):
            worker = kept.get(group[0], loads.index(min(loads)))
            loads[worker] += sum(sizes[name] for name in group)
            placed |= dict.fromkeys(group, worker)
        return placed, max(loads)

    afresh, least_load = fill({})
    unmoved, load = fill({name: worker for name, worker in before.items() if worker < count})
    return unmoved if load <= UNEVEN * least_load else afresh


def _groups(plans: Mapping[str, Plan]) -> list[list[str]]:
    """Conveyors that share a card or a stream stay together, since it can be opened only once."""
    groups: list[tuple[list[str], set[Source]]] = []
    for name, plan in plans.items():
        names, sources = [name], {source for source in plan.wiring if source.live}
        for joined in [group for group in groups if group[1] & sources]:
            groups.remove(joined)
            names, sources = joined[0] + names, joined[1] | sources
        groups.append((names, sources))
    return [names for names, _ in groups]
