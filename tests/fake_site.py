"""A site whose verdicts a test dictates, with the real history and web server around it."""

import contextlib
import threading
from datetime import UTC, datetime
from functools import cache

import numpy as np

from idlerwatch.core.events import new_event
from idlerwatch.core.messages import Finding, Verdict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.dsp.bands import BAND_CENTRES_HZ
from idlerwatch.simulation.idler import SimulatedIdler, Site
from idlerwatch.storage.history import History, HistorySettings
from idlerwatch.web.server import WebServer, WebSettings

ALARM = {
    "condition": "alarm",
    "fault": "outer_race",
    "stage": "incipient",
    "severity": 70,
    "reason": "Knocking 17.5 times a second matches this bearing's outer race.",
    "model": {"label": "A22", "confidence": 0.93, "trusted": True},
    "cross_check": {"fault": "outer_race", "frequency_hz": 17.5, "envsi": 0.4, "turn_hz": 5.7},
    "baseline": {"score": 6.2, "deviates": True},
}
MARKUP = '<img src=x onerror="window.injected=1">'


@cache
def sound():
    idler = SimulatedIdler(PAPER_IDLER, Site.draw(1), 1)
    idler.fail("A22", 0)
    return np.concatenate([idler.window() for _ in range(3)])


@cache
def evidence():
    rng, lines_hz = np.random.default_rng(0), PAPER_IDLER.fault_rates_hz()
    spectrum = rng.rayleigh(0.8, 1830)
    spectrum[np.round(10 * lines_hz["outer_race"] * np.arange(1, 6)).astype(int)] = 25, 18, 12, 9, 6
    weights, activation = np.hanning(len(BAND_CENTRES_HZ)), rng.exponential(1, 2880)
    return Evidence(
        np.arange(1830) / 10, spectrum, lines_hz, BAND_CENTRES_HZ, weights, activation, 1440
    )


def verdict(idler="001", **fields):
    defaults = {"conveyor": "cv01", "time": datetime.now(UTC), "condition": "ok"}
    return Verdict(idler=idler, **defaults | fields)


def finding(fault="outer_race", **fields):
    return Finding(**{"fault": fault, "condition": "alarm", "severity": 70} | fields)


def hearing(*findings):
    """The fields of a verdict that has these findings, worst first."""
    return dict(findings[0]) | {"findings": findings}


class FakeSite:
    name = "north-pit"

    def __init__(self, data_dir, is_hub=False, **settings):
        self.latest, self.replaced, self.frozen = {}, [], set()
        self.progressing, self.overloaded = True, False
        self.is_hub, self.troubles, self.dashboard = is_hub, [], None
        self.history = History(HistorySettings(**settings), data_dir, self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Close the history, and give its thread as long as a busy machine needs."""
        others = {*threading.enumerate()}
        self.history.start()
        self.history.close()
        for thread in {*threading.enumerate()} - others:
            thread.join(60)

    def set(self, idler="001", **fields):
        """Change the latest verdict without an event."""
        latest = verdict(idler, **fields)
        self.latest[latest.conveyor, idler] = latest
        return latest

    def tell(self, idler="001", replaced=False, note=None, **fields):
        """Publish a verdict as an event, and return its id once it is saved."""
        before = self.latest.get((fields.get("conveyor", "cv01"), idler))
        latest = self.set(idler, **fields)
        event = new_event(latest, before).model_copy(update={"replaced": replaced, "note": note})
        self.history.publish(latest, event)
        self.history.save()
        return event.id

    def verdicts(self):
        now = {"time": datetime.now(UTC)}
        latest = list(self.latest.values())
        return [v if v.idler in self.frozen else v.model_copy(update=now) for v in latest]

    def evidence(self, conveyor, idler):
        assert not self.is_hub
        return evidence()

    def recent_sound(self, conveyor, idler):
        assert not self.is_hub
        return sound()

    def turn_hz(self, conveyor, idler):
        return PAPER_IDLER.turn_hz

    def roller_replaced(self, conveyor, idler, note=""):
        self.replaced.append((conveyor, idler))
        self.tell(idler, conveyor=conveyor, replaced=True, note=note)

    def problems(self):
        return self.troubles

    def dashboard_of(self, conveyor, idler):
        return self.dashboard

    def is_stalled(self):
        return not self.progressing

    def healthy(self):
        return self.progressing and not self.overloaded


@contextlib.contextmanager
def serving(site, **settings):
    settings = WebSettings(**{"listen": "127.0.0.1:0"} | settings)
    server = WebServer(settings, site, site.history, lambda: b"idlerwatch_up 1\n")
    server.start()
    try:
        yield server
    finally:
        server.close()
