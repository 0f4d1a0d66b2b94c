"""Recordings through the same Monitor as live microphones."""

import copy
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Condition, CrossCheckOpinion, Verdict
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.dsp.types import Array

EXCERPT_S = 3
UNUSABLE_S, UNUSABLE_SHARE = 3, 0.1
"""A recording is not `ok` once both this many seconds and this share of it are unusable, or half.
Less is forgiven, since phones begin with silence and bump into things."""


@dataclass(frozen=True)
class Analysis:
    """The result for one channel of one recording."""

    file: Path
    channel: int
    seconds: int
    verdict: Verdict
    evidence: Evidence | None
    excerpt: Array
    """A few seconds of int16 sound from the worst moment. Empty if nothing was wrong."""


class Analyzer:
    """Judges recordings with one geometry, model and baseline. Channels are judged separately."""

    def __init__(
        self,
        geometry: Geometry,
        model: Path | None = None,
        baselines: Sequence[Path] = (),
        channel: int | None = None,
    ) -> None:
        self._geometry, self._channel = geometry, channel
        self._classifier = Classifier(model)
        self._taught: dict[int, Monitor] = {}
        for path in baselines:
            count = len(next(read_windows(path)))
            for number in range(1, count + 1):
                monitor = self._taught.setdefault(number, Monitor("", "", geometry))
                usable = monitor.learn(window[number - 1] for window in read_windows(path))
                if not usable and number == min(channel or 1, count):
                    raise UserError(f"{path}: it holds no usable sound to learn a baseline from")

    def analyze(
        self, path: Path, each_second: Callable[[int, Verdict], None] | None = None
    ) -> Iterator[Analysis]:
        """One result per channel. A file that breaks off gives its results and then its error."""
        channels: list[_Channel] = []
        damage = None
        try:
            for second, window in enumerate(read_windows(path), 1):
                channels = channels or self._channels(path, len(window))
                for channel in channels:
                    verdict = channel.hear(window[channel.number - 1], second)
                    if each_second:
                        each_second(channel.number, verdict)
        except UserError as error:
            damage = error
        yield from (channel.result(path) for channel in channels)
        if damage:
            raise damage

    def _channels(self, path: Path, count: int) -> list["_Channel"]:
        if self._channel and self._channel > count:
            raise UserError(f"{path}: there is no channel {self._channel}; it has {count}")
        channels = []
        for number in [self._channel] if self._channel else range(1, count + 1):
            taught = self._taught.get(number) or self._taught.get(1)
            monitor = copy.deepcopy(taught) if taught else Monitor("", "", self._geometry)
            monitor.idler, monitor.classifier = path.stem, self._classifier
            channels.append(_Channel(number, monitor))
        return channels


class _Channel:
    """Keeps the worst of one channel's verdicts, in constant memory."""

    def __init__(self, number: int, monitor: Monitor) -> None:
        self.number, self._monitor = number, monitor
        self._seconds: Counter[Condition] = Counter()
        self._latest: dict[Condition, Verdict] = {}
        self._cross_check: CrossCheckOpinion | None = None
        self._recent: deque[Array] = deque(maxlen=EXCERPT_S)
        self._worst: tuple[Verdict, Evidence | None, list[Array]] | None = None

    def hear(self, window: Array, second: int) -> Verdict:
        verdict = self._monitor.process(window, datetime.fromtimestamp(second, UTC))
        self._seconds[verdict.condition] += 1
        self._latest[verdict.condition] = verdict
        self._recent.append(window)
        if verdict.condition in ("watch", "alarm"):
            if not self._worst or _badness(verdict) > _badness(self._worst[0]):
                self._worst = verdict, self._monitor.evidence(), list(self._recent)
            self._cross_check = max(verdict.cross_check, self._cross_check, key=_significance)
        return verdict

    def result(self, path: Path) -> Analysis:
        seconds, unusable = self._seconds.total(), self._seconds["unknown"]
        excerpt: Array = np.empty(0, np.int16)
        if self._worst:
            verdict, evidence, windows = self._worst
            verdict = verdict.model_copy(update={"cross_check": self._cross_check})
            sound = np.concatenate(windows)
            excerpt = (sound / max(1, np.abs(sound).max()) * 32767).astype(np.int16)
        else:
            spoilt = unusable >= min(seconds / 2, max(UNUSABLE_S, UNUSABLE_SHARE * seconds))
            condition: Condition = (
                "unknown" if spoilt else "ok" if self._seconds["ok"] else "stopped"
            )
            verdict, evidence = self._latest[condition], self._monitor.evidence()
        if 0 < unusable < seconds:
            reason = f"{verdict.reason[:-1]} ({unusable} of {seconds} s had no usable sound)."
            verdict = verdict.model_copy(update={"reason": reason})
        return Analysis(path, self.number, seconds, verdict, evidence, excerpt)


def _significance(opinion: CrossCheckOpinion | None) -> float:
    return opinion.significance if opinion else -1


def _badness(verdict: Verdict) -> tuple[bool, float, int]:
    return verdict.condition == "alarm", _significance(verdict.cross_check), verdict.severity
