"""The outputs that the configuration asks for. A reload replaces only those that changed."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.outputs.metrics import Metrics
from idlerwatch.outputs.mqtt import MqttOutput
from idlerwatch.outputs.sparkplug import SparkplugOutput
from idlerwatch.service.config import Config
from idlerwatch.service.plc import Plc
from idlerwatch.storage.history import History
from idlerwatch.web.server import WebServer
from idlerwatch.web.site import LiveSite

log = logging.getLogger(__name__)

LINKS = ("mqtt", "sparkplug")
RECEIVERS = (*LINKS, "history")
"""In this order, so that a kill cannot leave an event in the history that SCADA never gets."""


class Outputs:
    def __init__(self, site: LiveSite, plc: Plc) -> None:
        self.metrics = Metrics()
        self._site, self._plc = site, plc
        self._running: dict[str, Any] = {}
        self._made_from: dict[str, object] = {}
        self._failed: set[str] = set()

    def configure(self, config: Config) -> None:
        """If this raises, some outputs are missing until it is called with a good `config`."""
        topics = [topic for each in config.conveyor if each.plc for topic in each.plc.topics]
        names, idlers = (config.site, config.node, config.data_dir), list(config.idlers())
        wanted: dict[str, object] = {
            "history": config.history,
            "web": (config.web, config.history),
            "mqtt": config.mqtt and (config.mqtt, names, set(topics)),
            "sparkplug": config.sparkplug and (config.sparkplug, config.mqtt, names, idlers),
        }
        self._close([name for name in self._running if self._made_from[name] != wanted[name]])
        self._made_from = wanted
        if "history" not in self._running:
            self._start("history", History(config.history, config.data_dir, self._site))
        if "web" not in self._running:
            self._start_web(config)
        if config.mqtt and "mqtt" not in self._running:
            handlers = {topic: partial(self._plc.hear, topic) for topic in topics}
            self._start("mqtt", MqttOutput(config.mqtt, *names, handlers))
        if config.mqtt and config.sparkplug and "sparkplug" not in self._running:
            self._start("sparkplug", SparkplugOutput(config.sparkplug, config.mqtt, *names, idlers))
        self.metrics.links = {n: self._running[n].status for n in LINKS if n in self._running}
        self.metrics.keep_only(set(idlers))

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        self._send(RECEIVERS, verdict, event)
        self.metrics.publish(verdict, event)

    def retire(self, verdict: Verdict, event: Event) -> None:
        """Replace a removed idler's retained state. Sparkplug's new births leave it out."""
        self._send(("mqtt", "history"), verdict, event)

    def status(self) -> dict[str, Any]:
        running = self._running.copy()
        return {
            "links": {name: status() for name, status in self.metrics.links.items()},
            "dashboard": running["web"].url if "web" in running else None,
            "disk_problems": dict(running["history"].problems),
        }

    def close(self) -> None:
        self._close(list(self._running))

    def _start(self, name: str, output: Any) -> None:
        output.start()
        self._running[name] = output

    def _start_web(self, config: Config) -> None:
        if not config.web.enabled:
            return
        server = WebServer(config.web, self._site, self._running["history"], self.metrics.render)
        try:
            self._start("web", server)
        except UserError as error:
            if config.web.model_fields_set:
                raise
            log.warning("no dashboard: %s", error)  # nobody asked for this port; alarms come first
        else:
            log.info("dashboard at %s", server.url)

    def _send(self, names: tuple[str, ...], verdict: Verdict, event: Event | None) -> None:
        for name in names:
            try:
                if output := self._running.get(name):
                    output.publish(verdict, event)
            except Exception:  # the other outputs must still get it
                if name not in self._failed:
                    log.exception("the %s output failed; please report this", name)
                self._failed.add(name)

    def _close(self, names: list[str]) -> None:
        """All at once, since each may take two seconds."""
        with ThreadPoolExecutor(len(RECEIVERS) + 1) as pool:
            list(pool.map(lambda output: output.close(), map(self._running.pop, names)))
