"""`idlerwatch run`: one loop that takes each window to its Conveyor and each verdict out."""

import gc
import logging
import os
import signal
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Event
from idlerwatch.service import heap
from idlerwatch.service.check import load_site
from idlerwatch.service.config import Config
from idlerwatch.service.inbox import Second
from idlerwatch.service.microphones import Microphones
from idlerwatch.service.outputs import Outputs
from idlerwatch.service.plc import Plc
from idlerwatch.service.site import Site
from idlerwatch.service.status import claim
from idlerwatch.service.systemd import notify, start_logging
from idlerwatch.storage.snapshots import Snapshots

log = logging.getLogger(__name__)

SAVE_S = 1.0
"""With a second for the sources and two for the outputs, a stop takes under five."""
COLLECT_S = 10
"""Each reconnection leaves PyAV's buffers in a reference cycle, too small for Python to notice."""


class Daemon:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._config, self._classifier = load_site(path)
        self._snapshots = Snapshots(self._config.data_dir / "state")
        self._site, self._plc = Site(self._snapshots), Plc()
        self._outputs = Outputs(self._site, self._plc)
        self._microphones = Microphones(self._outputs.metrics.dropped)
        self._started_s = time.monotonic()
        self._reload_error: str | None = None
        self.stop_asked = self.reload_asked = False

    def run(self) -> None:
        with claim(self._config.data_dir, self._status), ExitStack() as stack:
            self._site.adopt(self._config.site, self._site.prepare(self._config, self._classifier))
            stack.callback(self._close)
            self._outputs.configure(self._config)
            self._listen()
            self._loop()

    def _loop(self) -> None:
        fed_s = collected_s = 0.0
        while not self.stop_asked:
            if self.reload_asked:
                self.reload_asked = False
                self._reload()
                heap.trim()
            if second := self._microphones.inbox.take():
                self._judge(second)
                if time.monotonic() - fed_s >= 1:
                    fed_s = time.monotonic()
                    notify("WATCHDOG=1")
                    self._microphones.report_overload()
            if time.monotonic() - collected_s >= COLLECT_S:
                collected_s = time.monotonic()
                gc.collect()

    def _judge(self, second: Second) -> None:
        began_s = time.monotonic()
        # Each window is dated afresh, so neither a card's drift nor a clock step accumulates.
        ended = datetime.now(UTC) - timedelta(seconds=began_s - second.ended_s)
        conveyor = self._conveyors[second.key[0]]
        belt = self._plc.belt(conveyor.plc, conveyor.speed)
        for verdict, event in self._site.judge(second, ended, belt, self._microphones.problem):
            self._outputs.metrics.diagnosis_seconds.observe(time.monotonic() - began_s)
            self._outputs.publish(verdict, event)
            if event:
                _log_event(event)

    def _listen(self) -> None:
        config = self._config
        self._conveyors = {conveyor.name: conveyor for conveyor in config.conveyor}
        self._microphones.configure(config.sources())
        summary = f"watching {len(config.idlers())} idler(s) as {config.site}/{config.node}"
        log.info("%s", summary)
        notify("READY=1", f"STATUS={summary}")

    def _reload(self) -> None:
        notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config, classifier = load_site(self._path)
            if config.data_dir != self._config.data_dir:
                raise UserError("a new data_dir needs a restart")
            conveyors = self._site.prepare(config, classifier)
            self._switch_outputs(config)
        except Exception as error:  # whatever is wrong with the new files, the old ones work
            self._reload_error = str(error)
            log.error("reload refused, carrying on as before: %s", error)
            notify("READY=1", f"STATUS=reload refused: {error}")
            return
        self._config, self._classifier, self._reload_error = config, classifier, None
        for verdict, event in self._site.adopt(config.site, conveyors):
            self._outputs.retire(verdict, event)
        log.info("reloaded %s", self._path)
        self._listen()

    def _switch_outputs(self, config: Config) -> None:
        try:
            self._outputs.configure(config)
        except Exception:
            self._outputs.configure(self._config)
            raise

    def _close(self) -> None:
        notify("STOPPING=1")
        self._site.save()
        self._microphones.close()
        self._outputs.close()
        self._snapshots.wait(SAVE_S)

    def _status(self) -> dict[str, Any]:
        microphones, outputs = self._microphones, self._outputs.status()
        if self._snapshots.problem:
            outputs["disk_problems"]["baselines and alarms"] = self._snapshots.problem
        idlers, settings = [], self._config.idlers()
        for verdict in self._site.verdicts():
            key = verdict.conveyor, verdict.idler
            extra = {"microphone": settings[key].microphone, "dropped": microphones.dropped[key]}
            idlers.append(verdict.model_dump(mode="json") | extra)
        return {
            "site": self._config.site,
            "node": self._config.node,
            "pid": os.getpid(),
            "uptime_s": round(time.monotonic() - self._started_s),
            "model": str(self._config.model or "starter"),
            "healthy": self._site.healthy(),
            "overloaded": microphones.overloaded,
            "reload_error": self._reload_error,
            **outputs,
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
    signal.signal(signal.SIGHUP, lambda *_: setattr(daemon, "reload_asked", True))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(daemon, "stop_asked", True))
    daemon.run()
    log.info("stopped")
