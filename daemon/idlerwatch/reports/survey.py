"""Recordings, or a walk along the belt, as one printable page that needs no other file."""

import base64
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from idlerwatch.audio.decode import recorded_on
from idlerwatch.audio.encode import write_sound
from idlerwatch.audio.sources import INT16_SCALE
from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.geometry import Geometry, WithBearing
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.recordings.times import span_words
from idlerwatch.reports import views
from idlerwatch.reports.survey_belt import draw_belt
from idlerwatch.reports.survey_plots import SurveyPlots
from idlerwatch.reports.templates import templates_in
from idlerwatch.storage.clips import listening_gain

STEREO = 2
"""A file with no more channels than this was recorded at one place."""


@dataclass(frozen=True)
class Setup:
    """How the recordings were judged."""

    geometry: Geometry = field(default_factory=Geometry)
    model: Path | None = None
    baselines: Sequence[Path] = ()
    walk_m: tuple[float, float] | None = None
    """Where a walk began and ended."""


@dataclass
class SurveyEntry:
    """One result as the page shows it. It holds its pictures and excerpt encoded, and no arrays."""

    file: Path
    channel: int
    seconds: int
    verdict: Verdict
    start_s: float | None
    end_s: float | None
    pictures: dict[str, str] = field(default_factory=dict)
    """WebP in base 64, by title."""
    excerpt: str = ""
    """MP3 in base 64."""
    recording: str = ""
    """A mono or stereo file, or one channel of a larger one."""
    name: str = ""
    """The file, and the channel where that matters."""

    @property
    def condition(self) -> str:
        """A watch or alarm is shown as such even while it is held."""
        return self.verdict.standing or self.verdict.condition

    @property
    def when(self) -> str:
        return span_words(self.start_s, self.end_s)


def write_survey(
    results: Iterable[Analysis], out: Path, failures: Sequence[str] = (), setup: Setup | None = None
) -> None:
    """Rank the results and show the evidence for each finding. Without any, nothing is written.

    Each result is drawn as it arrives and then let go, so `results` can show progress.
    `failures` are the messages of files that could not be read.
    """
    setup = setup or Setup()
    plots = SurveyPlots()
    entries = sorted((_entry(result, plots) for result in results), key=_worst_first)
    if not entries:
        raise UserError(f"{out}: not written, since no recording could be analysed")
    folder = Path(os.path.commonpath([entry.file.parent for entry in entries]))
    _name_recordings(entries, folder)
    belt = None
    if setup.walk_m:
        entries.sort(key=lambda entry: entry.start_s or 0)
        counts = Counter(entry.condition for entry in entries)
        belt = draw_belt([entry.verdict for entry in entries], *setup.walk_m)
    else:
        entries = _without_repeats(entries)
        counts = _count_recordings(entries)

    template = templates_in(Path(__file__).parent).get_template("survey.html")
    page = template.generate(
        title=entries[0].file.name if setup.walk_m else folder.name,
        now=datetime.now().astimezone(),
        days=_days_recorded({entry.file for entry in entries}),
        setup=setup,
        geometry=_geometry_words(setup.geometry),
        entries=entries,
        counts=counts,
        belt=belt,
        failures=failures,
        views=views,
    )
    with replacing(out) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)


def _entry(result: Analysis, plots: SurveyPlots) -> SurveyEntry:
    file, verdict = Path(os.path.abspath(result.file)), result.verdict
    entry = SurveyEntry(file, result.channel, result.seconds, verdict, result.start_s, result.end_s)
    if verdict.standing and len(result.excerpt):
        sound = result.excerpt / INT16_SCALE
        mp3 = io.BytesIO()
        write_sound(mp3, [sound * listening_gain(sound)], "mp3")
        entry.excerpt = _base64(mp3.getvalue())
        entry.pictures["Spectrogram of the excerpt"] = _base64(plots.spectrogram(sound))
    if verdict.standing and result.evidence:
        entry.pictures["Envelope spectrum"] = _base64(plots.spectrum(result.evidence, verdict))
        entry.pictures["NMF component"] = _base64(plots.component(result.evidence))
    return entry


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _worst_first(entry: SurveyEntry) -> tuple[tuple[int, int], Path, int]:
    return views.urgency(entry.verdict), entry.file, entry.channel


def _name_recordings(entries: list[SurveyEntry], folder: Path) -> None:
    channels: Counter[Path] = Counter()
    for entry in entries:
        channels[entry.file] = max(channels[entry.file], entry.channel)
    for entry in entries:
        name = str(entry.file.relative_to(folder))
        entry.name = f"{name}, channel {entry.channel}" if channels[entry.file] > 1 else name
        entry.recording = entry.name if channels[entry.file] > STEREO else name


def _without_repeats(ranked: list[SurveyEntry]) -> list[SurveyEntry]:
    """Each recording's worst result, and those of its other findings that are something new."""
    by_recording: dict[str, list[SurveyEntry]] = defaultdict(list)
    kept = []
    for entry in ranked:
        earlier = by_recording[entry.recording]
        repeated = [each for each in earlier if _repeats(entry, each)]
        for each in repeated:
            each.name = each.recording  # it now stands for both channels
        if not earlier or (entry.verdict.standing and not repeated):
            earlier.append(entry)
            kept.append(entry)
    return kept


def _repeats(entry: SurveyEntry, worse: SurveyEntry) -> bool:
    """Whether `entry` only says what the other channel of its stereo file has said already."""
    if entry.channel == worse.channel:
        return False
    if not (entry.verdict.standing and worse.verdict.standing):
        return entry.condition == worse.condition
    same_fault = entry.verdict.fault in (worse.verdict.fault, "unidentified")
    return same_fault and not _ends_before(entry, worse) and not _ends_before(worse, entry)


def _ends_before(one: SurveyEntry, other: SurveyEntry) -> bool:
    return one.end_s is not None and other.start_s is not None and one.end_s < other.start_s


def _count_recordings(ranked: list[SurveyEntry]) -> Counter[str]:
    """By condition. Each recording counts once, as its worst result."""
    worst: dict[str, str] = {}
    for entry in ranked:
        worst.setdefault(entry.recording, entry.condition)
    return Counter(worst.values())


def _days_recorded(files: set[Path]) -> list[date]:
    """The first and the last, or only one."""
    days = set()
    for file in files:
        with suppress(UserError):
            days.add(recorded_on(file))
    return sorted({min(days), max(days)}) if days else []


def _geometry_words(geometry: Geometry) -> str:
    words = [
        geometry.belt_speed_m_s and f"belt at {geometry.belt_speed_m_s:g} m/s",
        geometry.rpm and f"{geometry.rpm:g} rpm",
        geometry.roller_diameter_mm and f"{geometry.roller_diameter_mm:g} mm rollers",
        _bearing_words(geometry),
        *(
            f"{roller.name} rollers of {roller.diameter_mm:g} mm with "
            f"{_bearing_words(roller) or 'an unknown bearing'}"
            for roller in geometry.rollers or ()
        ),
        geometry.frequency_hz and f"a rhythm of {geometry.frequency_hz:g} Hz",
    ]
    return views.sentence_case("; ".join(each for each in words if each))


def _bearing_words(described: WithBearing) -> str:
    if described.bearing and described.bearing.designation:
        return f"bearing {described.bearing.designation}"
    orders = next(iter(described.designs()), {}).items()
    words = ", ".join(f"{views.name_words(part)} {order:.4g}" for part, order in orders)
    return f"orders {words}" if words else ""
