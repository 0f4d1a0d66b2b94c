"""`idlerwatch run`: workers judge the conveyors, and one loop here sends their verdicts out."""

import gc
import logging
import os
import time
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Event, Verdict
from idlerwatch.service import heap
from idlerwatch.service.check import load_site
from idlerwatch.service.orders import Report
from idlerwatch.service.outputs import Outputs
from idlerwatch.service.plc import Plc
from idlerwatch.service.signals import obey_signals
from idlerwatch.service.site import RunningSite
from idlerwatch.service.status import claim
from idlerwatch.service.systemd import (
    notify,
    notify_reload_refused,
    notify_reloading,
    start_logging,
)
from idlerwatch.storage.snapshots import Snapshots

log = logging.getLogger(__name__)

ROUND_S = 0.25
"""How often the workers are looked after, and told what the PLC says."""
STOP_RELEASE_S, STOP_SAVE_S = 1.5, 1.0
"""At a stop, for the last snapshots to come and to be written. With two seconds for the outputs,
a stop takes under five."""


class Daemon:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._config, self._plans = load_site(path)
        self._snapshots, self._plc = Snapshots(self._config.data_dir / "state"), Plc()
        self._site = RunningSite(self._snapshots, self._publish, self._count, self._problems)
        self._outputs = Outputs(self._site, self._plc)
        self._outputs.metrics.worker_pids = self._site.workers.pids
        self._started_s = time.monotonic()
        self._reload_error: str | None = None
        self.stop_asked = self.reload_asked = False

    def run(self) -> None:
        with claim(self._config.data_dir, self._status):
            self._snapshots.start()
            try:
                changes = self._configure_site()  # first, so that no page is without its alarms
                self._outputs.configure(self._config)
                self._follow(*changes)
                self._loop()
            finally:
                notify("STOPPING=1")
                self._site.close(STOP_RELEASE_S)
                self._outputs.close()
                self._snapshots.close(STOP_SAVE_S)

    def _loop(self) -> None:
        next_round_s = next_feed_s = 0.0
        while not self.stop_asked:
            if self.reload_asked:
                self.reload_asked = False
                self._reload()
            if (now_s := time.monotonic()) >= next_round_s:
                next_round_s = now_s + ROUND_S
                self._site.supervise()
                for conveyor in self._config.conveyor:
                    belt = self._plc.belt(conveyor.plc, conveyor.speed)
                    self._site.workers.set_belt(conveyor.name, belt)
            if now_s >= next_feed_s:
                next_feed_s = now_s + 1
                notify("WATCHDOG=1")
            self._site.step(next_round_s - now_s)

    def _configure_site(self) -> tuple[dict[IdlerKey, str], list[tuple[Verdict, Event]]]:
        idlers = self._config.idlers()
        former = {key: idler.renamed_from for key, idler in idlers.items() if idler.renamed_from}
        return self._site.configure(self._config.site, self._plans, former)

    def _follow(self, renamed: dict[IdlerKey, str], removed: list[tuple[Verdict, Event]]) -> None:
        """Tell the outputs what has become of idlers, and systemd that all is ready."""
        for (conveyor, new), old in renamed.items():
            self._outputs.rename(conveyor, old, new)
        for verdict, event in removed:
            self._outputs.retire(verdict, event)
        heap.trim()
        config = self._config
        summary = f"watching {len(config.idlers())} idler(s) as {config.site}/{config.node}"
        log.info("%s", summary)
        notify("READY=1", f"STATUS={summary}")

    def _reload(self) -> None:
        notify_reloading()
        try:
            config, plans = load_site(self._path)
            if config.data_dir != self._config.data_dir:
                raise UserError("a new data_dir needs a restart")
            self._outputs.configure(config)
        except Exception as error:  # whatever is wrong with the new files, the old ones work
            self._reload_error = str(error)
            notify_reload_refused(error)
            return
        self._config, self._plans, self._reload_error = config, plans, None
        self._follow(*self._configure_site())
        log.info("reloaded %s", self._path)

    def _publish(self, verdict: Verdict, event: Event | None) -> None:
        self._outputs.publish(verdict, event)
        if event:
            _log_event(event)

    def _count(self, report: Report) -> None:
        metrics = self._outputs.metrics
        for idler, windows in report.dropped.items():
            metrics.dropped(report.conveyor, idler, windows)
        for _ in range(report.judged):
            metrics.diagnosis_seconds.observe(report.diagnosis_s / report.judged)

    def _problems(self) -> list[str]:
        error = self._reload_error
        refused = [f"The last reload was refused: {error}"] if error else []
        return refused + self._outputs.problems()

    def _status(self) -> dict[str, Any]:
        site, outputs = self._site, self._outputs.status()
        if refusal := self._snapshots.refusal():
            outputs["disk_problems"]["baselines and alarms"] = refusal
        idlers, settings = [], self._config.idlers()
        for verdict in site.verdicts():
            key = verdict.conveyor, verdict.idler
            extra = {"microphone": settings[key].microphone, "dropped": site.dropped[key]}
            idlers.append(verdict.model_dump(mode="json") | extra)
        return {
            "site": self._config.site,
            "node": self._config.node,
            "pid": os.getpid(),
            "uptime_s": round(time.monotonic() - self._started_s),
            "model": str(self._config.model or "starter"),
            "conveyor_models": {c.name: str(c.model) for c in self._config.conveyor if c.model},
            "healthy": site.healthy(),
            "overloaded": site.overloaded,
            "reload_error": self._reload_error,
            **outputs,
            "problems": site.problems(),
            "idlers": idlers,
        }


def _log_event(event: Event) -> None:
    """A belt that starts or stops would be a line for every idler, so that is left out."""
    quiet = ("ok", "stopped")
    if event.condition not in quiet or event.previous not in (*quiet, None):
        level = logging.WARNING if event.condition in ("alarm", "unknown") else logging.INFO
        log.log(level, "%s/%s: %s. %s", event.conveyor, event.idler, event.condition, event.reason)


def run(path: Path) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reloads."""
    os.umask(0o077)
    heap.tune()
    start_logging()
    gc.freeze()  # so that a collection need not walk through every library
    daemon = Daemon(path)
    obey_signals(daemon)
    daemon.run()
    log.info("stopped")
