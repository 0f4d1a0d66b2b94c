"""The outputs that the configuration asks for. A reload replaces only those that changed.

One that cannot start stops no other: it is reported, and tried again until it does.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.core.retry import Retry
from idlerwatch.outputs import LinkedOutput, Output
from idlerwatch.outputs.broker import fingerprint
from idlerwatch.outputs.metrics import Metrics
from idlerwatch.outputs.mqtt import MqttOutput
from idlerwatch.outputs.sparkplug import SparkplugOutput
from idlerwatch.outputs.sparkplug.settings import devices
from idlerwatch.outputs.topics import NodeInfo
from idlerwatch.service.config import Config
from idlerwatch.service.plc import Plc
from idlerwatch.service.plc_link import PlcLink
from idlerwatch.storage.history import History
from idlerwatch.web.server import WebServer
from idlerwatch.web.site import LiveSite

log = logging.getLogger(__name__)

LINKS = ("mqtt", "sparkplug")
RECEIVERS = (*LINKS, "history", "metrics")
"""In this order, so that a kill cannot leave an event in the history that SCADA never gets."""
TEND_S = 1.0
"""How often the node's problems are collected for the hub."""
LONGEST_RETRY_S = 10.0
"""A dashboard whose port has been freed is back within this."""
PLC_QUIET_S = 60.0
"""A PLC gets this long after a start to speak, before the log complains."""


class _Recipe(NamedTuple):
    made_from: object
    """The part is replaced when this changes."""
    make: Callable[[], Any]


class Outputs:
    def __init__(self, site: LiveSite, plc: Plc) -> None:
        self.metrics = Metrics()
        self._site, self._plc = site, plc
        self._config: Config | None = None
        self._recipes: dict[str, _Recipe] = {}
        self._running: dict[str, Any] = {}
        self._receivers: dict[str, Output] = {}
        self._links: dict[str, LinkedOutput] = {}
        self._not_started: dict[str, str] = {}
        self._broken: set[str] = set()
        self._secrets: object = None
        self._retry = Retry(log, TEND_S, LONGEST_RETRY_S)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tend, name="outputs", daemon=True)

    def configure(self, config: Config) -> None:
        """Raises UserError only for a wrong configuration, and then has changed nothing."""
        if config.sparkplug:
            devices(config.idlers())
        if "dashboard" in self._running:
            config.web.check()  # a half-written certificate must not cost the one that works
        with self._lock:
            old, self._recipes, self._config = self._recipes, self._recipes_for(config), config
            kept = [
                n
                for n in old.keys() & self._recipes
                if old[n].made_from == self._recipes[n].made_from
            ]
            self._close(self._running.keys() - kept)
            self._take_up_secrets(config)
            if mqtt := self._running.get("mqtt"):
                mqtt.watch(list(config.idlers()))
            self._retry.recovered()
            self._start_missing()
        self.metrics.keep_only(set(config.idlers()))
        if not self._thread.ident:
            self._thread.start()

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        for name, output in self._receivers.items():
            try:
                output.publish(verdict, event)
            except Exception:  # the other outputs must still get it
                if name not in self._broken:
                    log.exception("the %s output failed; please report this", name)
                self._broken.add(name)

    def retire(self, verdict: Verdict, event: Event) -> None:
        """A removed idler's last event. `configure` has already taken its state off the brokers."""
        if mqtt := self._running.get("mqtt"):
            mqtt.record(event)
        if history := self._running.get("history"):
            history.publish(verdict, event)

    def rename(self, conveyor: str, old: str, new: str) -> None:
        """Carry an idler's history over to its new name."""
        if history := self._running.get("history"):
            history.rename(conveyor, old, new)

    def problems(self) -> list[str]:
        """What is wrong with the outputs and the PLCs, one sentence each. Any thread may ask."""
        running = self._running.copy()
        found = list(self._not_started.values())
        found += [f"The {name} output has failed; see the log." for name in self._broken.copy()]
        found += [problem for link in self._links.values() for problem in link.problems()]
        if "plc" in running and "mqtt" in running and running["mqtt"].connected:
            found += running["plc"].problems()  # a broker that is down needs saying only once
        if "history" in running:
            found += running["history"].troubles()
        return found + self._plc_problems()

    def status(self) -> dict[str, Any]:
        running = self._running.copy()
        return {
            "links": {name: link.status() for name, link in self._links.items()},
            "dashboard": running["dashboard"].url if "dashboard" in running else None,
            "disk_problems": dict(running["history"].problems) if "history" in running else {},
        }

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            self._close(set(self._running))

    def _recipes_for(self, config: Config) -> dict[str, _Recipe]:
        """In the order of starting: the links first, since alarms matter most."""
        mqtt, sparkplug, web = config.mqtt, config.sparkplug, config.web
        names, idlers = (config.site, config.node, config.data_dir), list(config.idlers())
        recipes = {}
        if mqtt:
            recipes["mqtt"] = _Recipe((mqtt, names), lambda: MqttOutput(mqtt, *names))
        if mqtt and sparkplug:
            recipes["sparkplug"] = _Recipe(
                (sparkplug, mqtt, names, idlers),
                lambda: SparkplugOutput(sparkplug, mqtt, *names, idlers),
            )
        if mqtt and (plcs := [each.plc for each in config.conveyor if each.plc]):
            client_id = f"idlerwatch-plc:{config.site}:{config.node}"
            recipes["plc"] = _Recipe(
                (mqtt, names, plcs), lambda: PlcLink(mqtt, client_id, self._plc, plcs)
            )
        recipes["history"] = _Recipe(
            config.history, lambda: History(config.history, config.data_dir, self._site)
        )
        if web.enabled:
            secrets = fingerprint(web.password_file, web.certificate, web.key)
            recipes["dashboard"] = _Recipe(
                (web, secrets, config.history), lambda: self._server(config)
            )
        return recipes

    def _server(self, config: Config) -> WebServer:
        if "history" not in self._running:
            raise UserError("the history could not be opened")
        return WebServer(config.web, self._site, self._running["history"], self.metrics.render)

    def _take_up_secrets(self, config: Config) -> None:
        """Links read their secrets when they connect, and report any that they cannot read."""
        with suppress(UserError):
            old, self._secrets = self._secrets, config.mqtt and config.mqtt.read_secrets()
            if old != self._secrets:
                for name in self._running.keys() & {*LINKS, "plc"}:
                    self._running[name].reconnect()

    def _start_missing(self) -> None:
        not_started = {}
        for name, recipe in self._recipes.items():
            if name not in self._running:
                try:
                    self._start(name, recipe.make())
                except Exception as error:
                    cause = str(error) if isinstance(error, UserError) else repr(error)
                    not_started[name] = f"The {name} is not running: {cause}."
                    self._retry.log_once(logging.ERROR, not_started[name])
        self._not_started = not_started
        self._list_parts()

    def _start(self, name: str, part: Any) -> None:
        if name == "mqtt" and self._config:
            part.watch(list(self._config.idlers()))
        part.start()
        self._running[name] = part
        if name == "dashboard":
            log.info("dashboard at %s", part.url)

    def _list_parts(self) -> None:
        """Other threads read these without the lock, so each is replaced whole."""
        parts = self._running | {"metrics": self.metrics}
        self._receivers = {name: parts[name] for name in RECEIVERS if name in parts}
        self._links = {name: self._running[name] for name in LINKS if name in parts}
        self.metrics.links = {name: link.status for name, link in self._links.items()}

    def _close(self, names: set[str]) -> None:
        """All at once, since each may take two seconds."""
        parts = [self._running.pop(name) for name in names]
        self._list_parts()
        with ThreadPoolExecutor(len(parts) + 1) as pool:
            list(pool.map(lambda part: part.close(), parts))

    def _plc_problems(self) -> list[str]:
        return [
            problem
            for each in (self._config.conveyor if self._config else ())
            if each.plc
            for problem in self._plc.problems(each.name, each.plc, each.speed)
        ]

    def _tend(self) -> None:
        began_s = next_retry_s = time.monotonic()
        while not self._closing.wait(TEND_S):
            with self._lock:
                if self._closing.is_set():
                    return
                if self._not_started and time.monotonic() >= next_retry_s:
                    next_retry_s = time.monotonic() + self._retry.next_wait_s()
                    self._start_missing()
                if time.monotonic() - began_s > PLC_QUIET_S:
                    for problem in self._plc_problems():
                        self._retry.log_once(logging.WARNING, problem)
            if self._config and (mqtt := self._running.get("mqtt")):
                mqtt.describe(self._info(self._config))

    def _info(self, config: Config) -> NodeInfo:
        idlers = config.idlers()
        return NodeInfo(
            node=config.node,
            dashboard=self.status()["dashboard"],
            problems=tuple(dict.fromkeys(self._site.problems() + self.problems())),
            idlers=tuple(idlers),
            frame_spacing_m={
                c.name: c.frame_spacing_m for c in config.conveyor if c.frame_spacing_m
            },
            renamed_from={"/".join(k): i.renamed_from for k, i in idlers.items() if i.renamed_from},
        )
