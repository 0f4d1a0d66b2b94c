"""Which conveyors are judged when there is no time for all.

A rhythm cannot be heard in scattered seconds, so conveyors take long turns, and each is judged
without a break while its turn lasts.
"""

import statistics
from collections import deque
from collections.abc import Collection

TURN_S = 90
"""Long enough for a clear fault to be heard afresh and reach `alarm`."""
BUSIEST = 0.8
"""The share of the time that is planned for. The rest absorbs a slow second."""
COSTS_KEPT = 5
"""The median of these is a conveyor's cost, so that a stall or two is not taken for overload."""


class Rota:
    def __init__(self) -> None:
        self.resting: set[str] = set()
        self._costs: dict[str, deque[float]] = {}
        """In the order in which the conveyors get time."""
        self._turn_ends_s = 0.0

    def keep(self, conveyors: Collection[str]) -> None:
        """From now on, these are the conveyors."""
        self._costs = {name: self._costs.get(name, deque(maxlen=COSTS_KEPT)) for name in conveyors}
        self.resting.clear()

    def spent(self, conveyor: str, share: float) -> None:
        """Judging one second of this conveyor took this share of a second."""
        self._costs[conveyor].append(share)

    def fell_behind(self, now_s: float) -> None:
        """Rest as many more as it takes."""
        if not self.resting:
            self._turn_ends_s = now_s + TURN_S
        self.resting |= self._left_over()

    def advance(self, now_s: float) -> None:
        """At the end of a turn, those that rested come first."""
        if self.resting and now_s >= self._turn_ends_s:
            order = sorted(self._costs, key=lambda name: name not in self.resting)
            self._costs = {name: self._costs[name] for name in order}
            self.resting, self._turn_ends_s = self._left_over(), now_s + TURN_S

    def _left_over(self) -> set[str]:
        """The conveyors that do not fit. The first always does."""
        names, busy = list(self._costs), 0.0
        for place, name in enumerate(names):
            busy += statistics.median_low(self._costs[name] or [0])
            if place and busy > BUSIEST:
                return set(names[place:])
        return set()
