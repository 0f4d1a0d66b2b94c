"""Recordings through the same diagnosis as live microphones, summed up as findings."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import IncompleteRecording, read_ahead, read_windows
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import CrossCheckOpinion, Verdict
from idlerwatch.diagnosis import reasons
from idlerwatch.diagnosis.agreement import Symptom, same_rate
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.detector import Weight
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.rhythm.detector import ENOUGH_S
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S
from idlerwatch.dsp.types import Array
from idlerwatch.recordings.replay import time_at

READ_AHEAD_S = 8
"""Seconds that are transformed together. More gain little, and every channel's must be kept."""
EXCERPT_S = 3
"""Long enough to hear a slow knock repeat."""
UNUSABLE_S, UNUSABLE_SHARE = 3, 0.1
"""A recording is not `ok` once both this many seconds and this share of it are unusable, or half.
Less is forgiven, since phones begin with silence and bump into things."""
LAG_S = 5
"""A look covers the last ten seconds, so on average it tells of this long ago."""
SAME_EPISODE_S = 20
"""A rhythm that is heard again within this is the same finding."""
MOST_FINDINGS = 200
"""For one channel. Each keeps an excerpt, and more than this is no longer a list to work from."""


@dataclass(frozen=True)
class Analysis:
    """One finding in one channel of one recording, or the channel's result if it has none."""

    file: Path
    channel: int
    seconds: int
    verdict: Verdict
    evidence: Evidence | None
    excerpt: Array
    """A few seconds of int16 sound from the worst moment. Empty if nothing was wrong."""
    start_s: float | None = None
    end_s: float | None = None
    """When the fault was heard, to within a few seconds."""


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
        taught: dict[int, Monitor] = {}
        for path in baselines:
            count = len(next(read_windows(path)))
            for number in range(1, count + 1):
                monitor = taught.setdefault(number, Monitor("", "", geometry))
                usable = monitor.teach(window[number - 1] for window in read_windows(path))
                if not usable and number == min(channel or 1, count):
                    raise UserError(f"{path}: it holds no usable sound to learn a baseline from")
        self._normals = {number: monitor.snapshot() for number, monitor in taught.items()}

    def analyze(
        self,
        path: Path,
        each_second: Callable[[int, Verdict], None] = lambda channel, verdict: None,
    ) -> Iterator[Analysis]:
        """Each channel's results. A file that breaks off gives its results and then its error."""
        channels: list[_Channel] = []
        damage = None
        try:
            for windows in read_ahead(read_windows(path), READ_AHEAD_S):
                channels = channels or self._channels(path, len(windows[0]))
                heard = [channel.hear(windows) for channel in channels]
                for verdicts in zip(*heard, strict=True):
                    for channel, verdict in zip(channels, verdicts, strict=True):
                        each_second(channel.number, verdict)
        except UserError as error:
            damage = error
        for channel in channels:
            yield from channel.results(path, damage)
        if damage:
            raise damage

    def _channels(self, path: Path, count: int) -> list["_Channel"]:
        if self._channel and self._channel > count:
            raise UserError(f"{path}: there is no channel {self._channel}; it has {count}")
        channels = []
        for number in [self._channel] if self._channel else range(1, count + 1):
            monitor = Monitor("", path.stem, self._geometry, self._classifier)
            if normal := self._normals.get(number) or self._normals.get(1):
                monitor.restore(normal)
            channels.append(_Channel(number, monitor))
        return channels


@dataclass
class _Episode:
    """One symptom, from when it was first heard until it was last."""

    rate_hz: float | None
    start_s: int
    end_s: int
    worst_rank: tuple[bool, bool, float] = (False, False, -2)
    """Of its worst moment: an alarm, then one with sound enough behind it, then significance."""
    worst: tuple[Verdict, Evidence | None, Array] | None = None
    """None until it has counted as a finding."""


class _Channel:
    """Keeps the worst moment of each of one channel's findings, and no other sound."""

    def __init__(self, number: int, monitor: Monitor) -> None:
        self.number, self._monitor = number, monitor
        self._seconds: Counter[str] = Counter()
        self._latest: dict[str, Verdict] = {}
        self._recent: deque[Array] = deque(maxlen=SEGMENT_S)
        self._episodes: list[_Episode] = []

    def hear(self, seconds: list[Array]) -> list[Verdict]:
        """Judge this channel in the next few (channels, RATE_HZ) seconds."""
        windows = [each[self.number - 1] for each in seconds]
        times = map(time_at, itertools.count(self._seconds.total() + 1))
        verdicts = []
        for window, verdict in zip(
            windows, self._monitor.process_many(windows, times), strict=True
        ):
            self._take(window, verdict)
            verdicts.append(verdict)
        return verdicts

    def _take(self, window: Array, verdict: Verdict) -> None:
        self._seconds[_kind(verdict)] += 1
        second = self._seconds.total()
        self._latest[_kind(verdict)] = self._latest["last"] = verdict
        self._recent.append(window)
        for symptom in self._monitor.symptoms():
            if symptom.lead.present:
                self._note(symptom, verdict, second)
        self._episodes = [
            each for each in self._episodes if each.worst or second - each.end_s <= SAME_EPISODE_S
        ]

    def _note(self, symptom: Symptom, verdict: Verdict, second: int) -> None:
        rate_hz = symptom.lead.rate_hz
        ongoing = [each for each in self._episodes if second - each.end_s <= SAME_EPISODE_S]
        episode = next((each for each in ongoing if same_rate(each.rate_hz, rate_hz)), None)
        if not episode and rate_hz and second <= SEGMENT_S + 1:  # the first looks are rough
            heard = [each.lead.rate_hz for each in self._monitor.symptoms()]
            episode = next((each for each in ongoing if each.rate_hz not in heard), None)
        if not episode:
            if len(self._episodes) >= MOST_FINDINGS:
                return
            episode = _Episode(rate_hz, 0 if second <= SEGMENT_S else second - LAG_S, second)
            self._episodes.append(episode)
        episode.rate_hz, episode.end_s = rate_hz, second
        now_hz = rate_hz and rate_hz * self._monitor.speed_ratio
        finding = next((f for f in verdict.findings if same_rate(f.frequency_hz, now_hz)), None)
        if not finding or verdict.held or symptom.weight < Weight.PLAIN:
            return
        settled = second >= ENOUGH_S
        rank = finding.condition == "alarm", settled, _significance(verdict.cross_check)
        if rank > episode.worst_rank:
            middle = max(len(self._recent) - EXCERPT_S, 0) // 2  # of the segment that was judged
            sound = np.concatenate(list(self._recent)[middle : middle + EXCERPT_S])
            excerpt = (sound / max(1, np.abs(sound).max()) * 32767).astype(np.int16)
            episode.worst_rank = rank
            episode.worst = verdict.about(finding), self._monitor.evidence(), excerpt

    def results(self, path: Path, damage: UserError | None) -> list[Analysis]:
        """Worst first."""
        seconds, results = self._seconds.total(), []
        for each in self._episodes:
            if each.worst:
                verdict, evidence, excerpt = each.worst
                end_s = seconds
                if each.end_s < seconds:  # a look still holds a rhythm that ended a segment ago
                    end_s = max(each.end_s - 2 * LAG_S, each.start_s + LAG_S)
                found = self._with_gaps(verdict), evidence, excerpt, each.start_s, end_s
                results.append(Analysis(path, self.number, seconds, *found))
        if results:
            return sorted(results, key=lambda result: -result.verdict.severity)
        verdict, evidence = self._without_findings(damage), self._monitor.evidence()
        return [Analysis(path, self.number, seconds, verdict, evidence, np.empty(0, np.int16))]

    def _without_findings(self, damage: UserError | None) -> Verdict:
        counts, latest, seconds = self._seconds, self._latest, self._seconds.total()
        if counts["unusable"] >= min(seconds / 2, max(UNUSABLE_S, UNUSABLE_SHARE * seconds)):
            return self._with_gaps(latest["unusable"])
        if damage:
            problem = damage.problem if isinstance(damage, IncompleteRecording) else "it is damaged"
            return _unknown(latest["last"], f"The recording cannot be trusted: {problem}.")
        if counts["stopped"] > seconds / 2:
            return latest["stopped"]
        if counts["not turning"] > counts["ok"]:
            return latest["not turning"]
        if not counts["ok"]:
            advice = f"record at least {ENOUGH_S + 2} s of the running belt"
            return _unknown(latest["last"], f"The recording is too short to judge; {advice}.")
        if any(each.lead.large and each.lead.present for each in self._monitor.symptoms()):
            advice = "record for another minute"
            return _unknown(latest["last"], f"Something is heard as the recording ends; {advice}.")
        return self._with_gaps(latest["ok"])

    def _with_gaps(self, verdict: Verdict) -> Verdict:
        seconds, unusable = self._seconds.total(), self._seconds["unusable"]
        if not 0 < unusable < seconds:
            return verdict
        reason = f"{verdict.reason[:-1]} ({unusable} of {seconds} s had no usable sound)."
        return verdict.model_copy(update={"reason": reason})


def _kind(verdict: Verdict) -> str:
    if verdict.sensor != "ok":
        return "unusable"
    return "not turning" if verdict.reason.startswith(reasons.NOT_TURNING) else verdict.condition


def _unknown(verdict: Verdict, reason: str) -> Verdict:
    return verdict.model_copy(update={"condition": "unknown", "reason": reason})


def _significance(opinion: CrossCheckOpinion | None) -> float:
    return opinion.significance if opinion else -1
