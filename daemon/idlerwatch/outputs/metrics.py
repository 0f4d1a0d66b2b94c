"""Prometheus metrics. docs/scada.md lists them."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Condition, Event, Verdict
from idlerwatch.core.tags import TAGS

LABELS = ("conveyor", "idler")

GAUGES: dict[str, tuple[str, Callable[[Verdict], float | None]]] = {
    "sensor_ok": ("1 while the microphone gives usable sound.", lambda v: v.sensor == "ok"),
    **{tag.metric: (f"The tag {tag.name}.", tag.read) for tag in TAGS if tag.metric},
}
INFO_LABELS = ("asset", "conveyor", "fault", "idler", "roller", "trend")
CONDITIONS = get_args(Condition)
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
WORKER_METRICS = {
    f"process_{name}": f"idlerwatch_worker_{name}"
    for name in ("cpu_seconds", "resident_memory_bytes", "open_fds")
}
"""What the library measures of any process, and its name for a worker."""
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
"""For a label's value, in Prometheus's text format."""


class Metrics(Collector):
    """An output that keeps the latest verdicts, and works out the metrics only when scraped."""

    def __init__(self) -> None:
        self.links: Mapping[str, Callable[[], dict[str, Any]]] = {}
        """Each broker output's `status` method, by the name to give it."""
        self.worker_pids: Callable[[], Mapping[int, int]] = dict
        """Gives each running worker's process id, by its number."""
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
        return "".join(self._idler_families()).encode() + generate_latest(self._registry)

    def _idler_families(self) -> Iterator[str]:
        """Written here, since the library takes seconds over a hub's 100,000 samples."""
        latest, now_s = self._latest.copy(), time.monotonic()
        verdicts = {_labels(LABELS, key): verdict for key, (_, verdict) in latest.items()}
        conditions = (
            (f'condition="{condition}",{labels}', verdict.condition == condition)
            for labels, verdict in verdicts.items()
            for condition in CONDITIONS
        )
        yield _family("condition", "1 for the present condition.", conditions)
        ages_s = zip(verdicts, (now_s - then_s for then_s, _ in latest.values()), strict=True)
        yield _family("verdict_age_seconds", "Time since the last verdict.", ages_s)
        texts = (
            (_labels(INFO_LABELS, [getattr(verdict, name) or "" for name in INFO_LABELS]), 1)
            for verdict in verdicts.values()
        )
        yield _family("idler_info", "1, with the idler's texts.", texts)
        for name, (meaning, read) in GAUGES.items():
            yield _family(name, meaning, zip(verdicts, map(read, verdicts.values()), strict=True))
        for name, meaning in COUNTERS.items():
            counts = zip(verdicts, (self._counts[name][key] for key in latest), strict=True)
            yield _family(f"{name}_total", meaning, counts, "counter")

    def collect(self) -> Iterator[Metric]:
        """The links and the workers, for the registry."""
        yield from self._link_families()
        yield from self._worker_families()

    def _worker_families(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for number, pid in self.worker_pids().items():
            for own in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                if own.name in WORKER_METRICS:
                    name = WORKER_METRICS[own.name]
                    family = families.setdefault(name, Metric(name, own.documentation, own.type))
                    (sample,) = own.samples
                    sample_name = sample.name.replace(own.name, name)
                    family.add_sample(sample_name, {"worker": str(number)}, sample.value)
        return families.values()

    def _link_families(self) -> Iterator[Metric]:
        statuses = {link: status() for link, status in self.links.items()}
        for key, (kind, name, meaning) in LINK_METRICS.items():
            family = kind(f"idlerwatch_{name}", meaning, labels=("link",))
            for link, status in statuses.items():
                family.add_metric((link,), status[key])
            yield family


def _labels(names: Iterable[str], texts: Iterable[str]) -> str:
    pairs = zip(names, texts, strict=True)
    return ",".join([f'{name}="{text.translate(ESCAPES)}"' for name, text in pairs])


def _family(
    name: str, meaning: str, samples: Iterable[tuple[str, float | None]], kind: str = "gauge"
) -> str:
    """One metric in the text format. A sample is its labels and its value, if it has one."""
    name = f"idlerwatch_{name}"
    lines = [
        f"{name}{{{labels}}} {floatToGoString(value)}\n"
        for labels, value in samples
        if value is not None
    ]
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n" + "".join(lines)
