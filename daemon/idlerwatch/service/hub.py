"""`idlerwatch hub`: the daemon's history and pages for a whole site, fed by the broker."""

import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Verdict
from idlerwatch.outputs.metrics import Metrics
from idlerwatch.service.config import HubConfig, load_hub_config
from idlerwatch.service.hub_feed import HubFeed
from idlerwatch.service.hub_log import HubLog
from idlerwatch.service.hub_memory import HubMemory
from idlerwatch.service.hub_site import HubSite
from idlerwatch.service.signals import obey_signals
from idlerwatch.service.status import claim
from idlerwatch.service.systemd import (
    notify,
    notify_reload_refused,
    notify_reloading,
    start_logging,
)
from idlerwatch.storage.history import History
from idlerwatch.web.server import WebServer

log = logging.getLogger(__name__)

REFRESH_S = 1.0
"""As often as the pages ask."""
SAVE_EVERY = 10
"""Refreshes between two saves of the list of idlers, if it has changed."""


def load_hub(path: Path) -> HubConfig:
    """The configuration, once the password and certificate that it names have been tried."""
    config = load_hub_config(path)
    config.web.check()
    config.mqtt.read_secrets()
    return config


class Hub:
    def __init__(self, path: Path) -> None:
        self.stop_asked = self.reload_asked = False
        self._path, self._config = path, load_hub(path)
        self._site = HubSite(self._config.site)
        self._memory = HubMemory(self._site, self._config.data_dir)
        self._metrics = Metrics()
        self._measured: dict[IdlerKey, Verdict] = {}
        self._logged_problems: set[str] = set()
        self._connections = ExitStack()
        self._feed: HubFeed | None = None
        self._dashboard: str | None = None
        self._reload_error: str | None = None
        self._started_s = time.monotonic()

    def run(self) -> None:
        config = self._config
        with claim(config.data_dir, self._status), ExitStack() as stack:
            self._memory.load()
            self._site.refresh(time.monotonic(), connected=False)
            self._history = History(config.history, config.data_dir, self._site)
            self._log = HubLog(self._site, self._history)
            self._history.start()
            stack.callback(self._history.close)
            stack.callback(self._memory.save)
            stack.callback(self._connections.close)
            self._connect(config)
            self._loop()
            notify("STOPPING=1")

    def _connect(self, config: HubConfig) -> None:
        """Serve the pages and listen to the broker, in place of whatever did so before."""
        self._connections.close()
        self._dashboard = None
        if config.web.enabled:
            server = WebServer(config.web, self._site, self._history, self._metrics.render)
            server.start()
            self._connections.callback(server.close)
            self._dashboard = server.url
            log.info("dashboard at %s", server.url)
        self._site.local_viewers = config.web.endpoint()[0].is_loopback and not config.web.hosts
        self._feed = HubFeed(config.mqtt, config.node, self._site, self._log)
        self._feed.start()
        self._connections.callback(self._feed.close)
        summary = f"watching the PCs of {config.site}"
        log.info("%s", summary)
        notify("READY=1", f"STATUS={summary}")

    def _loop(self) -> None:
        refreshes = 0
        while not self.stop_asked:
            began_s = time.monotonic()
            if self.reload_asked:
                self.reload_asked = False
                self._reload()
            self._refresh()
            refreshes += 1
            if refreshes % SAVE_EVERY == 0:
                self._memory.save()
            notify("WATCHDOG=1")
            time.sleep(max(0, began_s + REFRESH_S - time.monotonic()))

    def _refresh(self) -> None:
        assert self._feed
        now_s, feed, site = time.monotonic(), self._feed, self._site
        refused = self._reload_error and f"The last reload was refused: {self._reload_error}."
        site.own_problems = [*feed.problems(), *filter(None, [self._memory.problem, refused])]
        site.refresh(now_s, feed.states.connected)
        self._log.each_second(now_s, feed.states.connected and feed.events.connected)
        self._measure()
        problems = set(site.problems()) - set(site.own_problems)  # those log themselves
        for problem in sorted(problems - self._logged_problems):
            log.warning("%s", problem)
        self._logged_problems = problems

    def _measure(self) -> None:
        shown = {(each.conveyor, each.idler): each for each in self._site.verdicts()}
        for key, verdict in shown.items():
            if self._measured.get(key) is not verdict:
                self._metrics.publish(verdict, None)
        if self._measured.keys() - shown.keys():
            self._metrics.keep_only(shown)
        self._measured = shown

    def _reload(self) -> None:
        notify_reloading()
        try:
            config = load_hub(self._path)
            if (config.site, config.data_dir) != (self._config.site, self._config.data_dir):
                raise UserError("a new site or data_dir needs a restart")
            try:
                self._connect(config)
            except UserError:
                self._connect(self._config)
                raise
        except UserError as error:
            self._reload_error = str(error)
            notify_reload_refused(error)
        else:
            self._config, self._reload_error = config, None
            log.info("reloaded %s", self._path)

    def _status(self) -> dict[str, Any]:
        site = self._site
        return {
            "site": self._config.site,
            "node": self._config.node,
            "hub": True,
            "pid": os.getpid(),
            "uptime_s": round(time.monotonic() - self._started_s),
            "healthy": site.healthy(),
            "dashboard": self._dashboard,
            "brokers": self._feed.events.status() if self._feed else [],
            "problems": [*site.problems(), *(self._history.troubles() if self._feed else [])],
            "idlers": [
                each.model_dump(mode="json") | {"node": site.node_of(each.conveyor, each.idler)}
                for each in site.verdicts()
            ],
        }


def run(path: Path) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reloads."""
    os.umask(0o077)
    start_logging()
    hub = Hub(path)
    obey_signals(hub)
    hub.run()
    log.info("stopped")
