"""Prometheus metrics. docs/scada.md lists them."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from idlerwatch.core.messages import Condition, Event, Verdict
from idlerwatch.core.tags import TAGS
from idlerwatch.outputs.topics import IdlerKey

LABELS = ("conveyor", "idler")

GAUGES: dict[str, tuple[str, Callable[[Verdict], float | None]]] = {
    "sensor_ok": ("1 while the microphone gives usable sound.", lambda v: v.sensor == "ok"),
    **{tag.metric: (f"The tag {tag.name}.", tag.read) for tag in TAGS if tag.metric},
}
INFO_LABELS = ("asset", "fault", "roller", "trend")
COUNTERS = {
    "windows": "Seconds judged.",
    "events": "Changes of condition, finding or sensor.",
    "dropped_windows": "Windows lost to a gap in the sound or shed under overload.",
}
LINK_METRICS: dict[str, tuple[type[GaugeMetricFamily | CounterMetricFamily], str, str]] = {
    "connected": (GaugeMetricFamily, "link_up", "1 while a broker is connected."),
    "connections": (CounterMetricFamily, "link_connections", "Connections made."),
    "queued": (GaugeMetricFamily, "outbox_events", "Events in the outbox."),
    "dropped": (CounterMetricFamily, "outbox_dropped", "Events dropped from a full outbox."),
}


class Metrics(Collector):
    """An output that keeps the latest verdicts, and works out the metrics only when scraped."""

    def __init__(self) -> None:
        self.links: Mapping[str, Callable[[], dict[str, Any]]] = {}
        """Each broker output's `status` method, by the name to give it."""
        self._latest: dict[IdlerKey, tuple[float, Verdict]] = {}
        self._counts: dict[str, Tally[IdlerKey]] = {name: Tally() for name in COUNTERS}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.diagnosis_seconds = Histogram(
            "idlerwatch_diagnosis_seconds",
            "Time from a window's samples to its verdict.",
            buckets=(0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1),
            registry=self._registry,
        )

    def start(self) -> None:
        """The dashboard's server does the serving."""

    def close(self) -> None:
        pass

    def publish(self, verdict: Verdict, event: Event | None) -> None:
        idler = (verdict.conveyor, verdict.idler)
        self._latest[idler] = (time.monotonic(), verdict)
        self._counts["windows"][idler] += 1
        if event:
            self._counts["events"][idler] += 1

    def dropped(self, conveyor: str, idler: str, windows: int = 1) -> None:
        self._counts["dropped_windows"][conveyor, idler] += windows

    def keep_only(self, idlers: Collection[IdlerKey]) -> None:
        """Stop reporting idlers that a reload removed."""
        self._latest = {key: value for key, value in self._latest.items() if key in idlers}

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        latest = self._latest.copy()
        conditions = GaugeMetricFamily(
            "idlerwatch_condition", "1 for the present condition.", labels=(*LABELS, "condition")
        )
        ages = GaugeMetricFamily(
            "idlerwatch_verdict_age_seconds", "Time since the last verdict.", labels=LABELS
        )
        info = GaugeMetricFamily(
            "idlerwatch_idler_info", "1, with the idler's texts.", labels=(*LABELS, *INFO_LABELS)
        )
        for idler, (then, verdict) in latest.items():
            info.add_metric((*idler, *(getattr(verdict, name) or "" for name in INFO_LABELS)), 1)
            ages.add_metric(idler, time.monotonic() - then)
            for condition in get_args(Condition):
                conditions.add_metric((*idler, condition), verdict.condition == condition)
        yield from (conditions, ages, info)
        for name, (meaning, read) in GAUGES.items():
            gauge = GaugeMetricFamily(f"idlerwatch_{name}", meaning, labels=LABELS)
            for idler, (_, verdict) in latest.items():
                if (value := read(verdict)) is not None:
                    gauge.add_metric(idler, value)
            yield gauge
        for name, meaning in COUNTERS.items():
            counter = CounterMetricFamily(f"idlerwatch_{name}", meaning, labels=LABELS)
            for idler in latest:
                counter.add_metric(idler, self._counts[name][idler])
            yield counter
        statuses = {link: status() for link, status in self.links.items()}
        for key, (kind, name, meaning) in LINK_METRICS.items():
            family = kind(f"idlerwatch_{name}", meaning, labels=("link",))
            for link, status in statuses.items():
                family.add_metric((link,), status[key])
            yield family
