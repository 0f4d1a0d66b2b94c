"""Every idler of a site as the hub last heard of it. It does no I/O, and is told the time."""

import ipaddress
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlsplit

import numpy as np

from idlerwatch.core.events import REMOVED
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array
from idlerwatch.outputs.topics import NodeInfo, State
from idlerwatch.service.hub_boundary import Boundaries
from idlerwatch.service.hub_order import along_the_belts, naturally

MAX_IDLERS = 50_000
"""Ten times a very large site. It bounds the memory that a faulty publisher can take."""
STALLED_S = 10
"""The view is refreshed every second, so this long without a refresh is a stall."""


@dataclass
class _KnownIdler:
    state: State
    heard_s: float | None = None
    """When the state arrived, on the monotonic clock. None if it may be of any age."""
    unheard: tuple[str, Verdict] | None = None
    """Why the state no longer holds, and the verdict that is shown in its place."""

    def is_fresh(self, now_s: float) -> bool:
        return self.heard_s is not None and now_s - self.heard_s <= self.state.stale_after_s


class HubSite:
    """The web's `LiveSite` for a whole site. Any thread may call it."""

    is_hub = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.own_problems: list[str] = []
        """What is wrong with the hub itself."""
        self.local_viewers = False
        """Whether the pages are seen only from this machine, so that a link to loopback works."""
        self.changes = 0
        """Counts the changes that are worth saving."""
        self.silent: frozenset[IdlerKey] = frozenset()
        """The idlers whose state no longer held at the last refresh."""
        self._idlers: dict[IdlerKey, _KnownIdler] = {}
        self._infos: dict[str, NodeInfo] = {}
        self._online: set[str] = set()
        self._forgotten: set[str] = set()
        self._clashes: dict[IdlerKey, tuple[float, str]] = {}
        self._order: list[IdlerKey] | None = None
        self._boundaries = Boundaries([])
        self._verdicts: list[Verdict] = []
        self._problems: list[str] = []
        self._refreshed_s = time.monotonic()
        self._lock = threading.Lock()

    def hear_state(self, state: State, retained: bool, now_s: float) -> None:
        key = state.conveyor, state.idler
        with self._lock:
            known = self._idlers.get(key)
            if not retained:  # a will from a broker that it has left must not outweigh this
                self._come_online(state.node)
            if retained and (state.node in self._forgotten or _is_old_news(state, known)):
                return
            if state.reason == REMOVED or (retained and not self._is_listed(key, state.node)):
                self._drop([key], state.node)
                return
            if known and known.state.node != state.node and known.is_fresh(now_s):
                nodes = " and ".join(sorted([known.state.node, state.node]))
                self._clashes[key] = now_s + state.stale_after_s, nodes
                if known.state.severity > state.severity:
                    return  # the other PC's `ok` is about another roller
            self._put(_KnownIdler(state, now_s))

    def hear_status(self, node: str, online: bool) -> None:
        with self._lock:
            if online:
                self._come_online(node)
                return
            self._online.discard(node)
            for idler in self._idlers.values():
                if idler.state.node == node:
                    idler.heard_s = None

    def hear_info(self, info: NodeInfo) -> None:
        with self._lock:
            if info.node in self._forgotten or self._infos.get(info.node) == info:
                return
            self._infos[info.node] = info
            self._drop(list(self._idlers.keys() - set(info.idlers)), info.node)
            for key in set(info.idlers) - self._idlers.keys():
                self._put(_KnownIdler(_never_heard(key, info.node)))
            self._changed()

    def forget_node(self, node: str) -> None:
        """Until it next comes online, what the broker has retained of it is passed over."""
        with self._lock:
            self._drop(list(self._idlers), node)
            self._infos.pop(node, None)
            self._online.discard(node)
            self._forgotten.add(node)
            self._changed()

    def forget_idler(self, key: IdlerKey, unless_heard_after: datetime | None = None) -> None:
        with self._lock:
            known = self._idlers.get(key)
            if known and not (unless_heard_after and known.state.time > unless_heard_after):
                self._drop([key], known.state.node)

    def remembered(self) -> tuple[list[State], list[NodeInfo], list[str]]:
        """What `recall` takes. The broker forgets a dead PC's healthy idlers; the hub must not."""
        with self._lock:
            states = [idler.state for idler in self._idlers.values()]
            return states, list(self._infos.values()), sorted(self._forgotten)

    def recall(self, states: list[State], infos: list[NodeInfo], forgotten: list[str]) -> None:
        with self._lock:
            self._infos, self._forgotten = {info.node: info for info in infos}, set(forgotten)
            for state in states:
                self._put(_KnownIdler(state))

    def refresh(self, now_s: float, connected: bool) -> None:
        """Work out what the pages show. `connected` says whether the hub has its broker."""
        with self._lock:
            if self._order is None:
                states = {key: idler.state for key, idler in self._idlers.items()}
                self._order = along_the_belts(states, self._infos)
                self._boundaries = Boundaries([states[key] for key in self._order])
            shown = [self._shown(self._idlers[key], now_s, connected) for key in self._order]
            as_shown = zip(self._order, shown, strict=True)
            self.silent = frozenset(k for k, each in as_shown if each is not self._idlers[k].state)
            self._verdicts = self._boundaries.join(shown)
            self._clashes = {key: each for key, each in self._clashes.items() if each[0] > now_s}
            self._problems = self._site_problems() if connected else []
        self._refreshed_s = time.monotonic()

    def verdicts(self) -> list[Verdict]:
        return self._verdicts

    def node_of(self, conveyor: str, idler: str) -> str | None:
        known = self._idlers.get((conveyor, idler))
        return known.state.node if known else None

    def dashboard_of(self, conveyor: str, idler: str) -> str | None:
        info = self._infos.get(self.node_of(conveyor, idler) or "")
        url = info.dashboard if info else None
        return url if url and _is_reachable(url, self.local_viewers) else None

    def problems(self) -> list[str]:
        return [*self.own_problems, *self._problems]

    def is_stalled(self) -> bool:
        return time.monotonic() - self._refreshed_s >= STALLED_S

    def healthy(self) -> bool:
        return not self.is_stalled()

    def evidence(self, conveyor: str, idler: str) -> Evidence | None:
        return None

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        return np.zeros(0, np.float32)

    def turn_hz(self, conveyor: str, idler: str) -> float | None:
        return None

    def roller_replaced(self, conveyor: str, idler: str, note: str = "") -> None:
        raise NotImplementedError("only the idler's own PC can reset it")

    def _come_online(self, node: str) -> None:
        self._online.add(node)
        self._forgotten.discard(node)

    def _is_listed(self, key: IdlerKey, node: str) -> bool:
        """Whether the node watches this idler, as far as it has said. Older releases do not say."""
        known = self._idlers.get(key)
        if known and known.state.node == node:
            return True  # the node's next list would have dropped it
        return node not in self._infos or key in self._infos[node].idlers

    def _put(self, idler: _KnownIdler) -> None:
        new = idler.state
        known = self._idlers.get((new.conveyor, new.idler))
        if not known and len(self._idlers) >= MAX_IDLERS:
            return
        if not known or (known.state.node, known.state.microphone_m) != (
            new.node,
            new.microphone_m,
        ):
            self._changed()
        elif (known.state.standing, known.state.fault) != (new.standing, new.fault):
            self.changes += 1
        self._idlers[new.conveyor, new.idler] = idler

    def _drop(self, keys: list[IdlerKey], node: str) -> None:
        """A node speaks only for its own idlers: one that it gave up may now be another's."""
        for key in keys:
            if key in self._idlers and self._idlers[key].state.node == node:
                del self._idlers[key]
                self._changed()

    def _changed(self) -> None:
        self._order = None
        self.changes += 1

    def _shown(self, idler: _KnownIdler, now_s: float, connected: bool) -> Verdict:
        node = idler.state.node
        if not connected:
            reason = "The hub is not connected to the broker."
        elif node not in self._online:
            reason = f"Its PC, {node}, is offline."
        elif not idler.is_fresh(now_s):
            reason = f"Its PC, {node}, is not reporting on it."
        else:
            return idler.state
        if not idler.unheard or idler.unheard[0] != reason:
            idler.unheard = reason, idler.state.unheard(idler.state.time, reason)
        return idler.unheard[1]

    def _site_problems(self) -> list[str]:
        counts = Counter(idler.state.node for idler in self._idlers.values())
        problems = []
        for node in sorted(counts, key=naturally):
            if node not in self._online:
                problems.append(f"{node} is offline, so its {counts[node]} idler(s) are unknown.")
            elif node in self._infos:
                problems += [f"{node}: {problem}" for problem in self._infos[node].problems]
        clashes = {nodes: "/".join(key) for key, (_, nodes) in self._clashes.items()}
        for nodes, name in clashes.items():
            problems.append(f"{nodes} both report {name}; give each idler its own name.")
        if not counts:
            problems.append(f"No PC has reported under the site name {self.name} yet.")
        if len(self._idlers) >= MAX_IDLERS:
            problems.append(f"The hub shows no more than {MAX_IDLERS:,} idlers.")
        return problems


def _never_heard(key: IdlerKey, node: str) -> State:
    return State(
        conveyor=key[0],
        idler=key[1],
        time=datetime.now(UTC),
        condition="unknown",
        node=node,
        stale_after_s=0,
    )


def _is_old_news(retained: State, known: _KnownIdler | None) -> bool:
    """Each connection, to each broker, brings its retained states again."""
    if not known or not known.state.stale_after_s:
        return False
    if known.heard_s is None:
        return retained.time < known.state.time
    return retained.time <= known.state.time


def _is_reachable(url: str, local_viewers: bool) -> bool:
    try:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            return False
    except ValueError:
        return False
    try:
        return local_viewers or not ipaddress.ip_address(address.hostname).is_loopback
    except ValueError:  # a name
        return True
