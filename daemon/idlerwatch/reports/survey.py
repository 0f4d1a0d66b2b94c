"""Recordings, or a walk along the belt, as one printable page that needs no other file."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.ticker import MaxNLocator

from idlerwatch.audio.decode import recorded_on
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.geometry import Geometry, WithBearing
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.recordings.times import span_words
from idlerwatch.reports import views
from idlerwatch.reports.survey_plots import SurveyPlots
from idlerwatch.storage.clips import listening_gain

STEREO = 2
"""A file with no more channels than this was recorded at one place."""
MARK_WIDTH = 0.07
"""A mark's share of the drawn belt, on a phone. Marks that are closer go into separate rows."""

Entry = dict[str, Any]


@dataclass(frozen=True)
class Setup:
    """How the recordings were judged."""

    geometry: Geometry = field(default_factory=Geometry)
    model: Path | None = None
    baselines: Sequence[Path] = ()
    walk_m: tuple[float, float] | None = None
    """Where a walk began and ended."""


def write_survey(
    results: Iterable[Analysis], out: Path, failures: Sequence[str] = (), setup: Setup | None = None
) -> None:
    """Rank the results and show the evidence for each finding. Without any, nothing is written.

    Each result is drawn as it arrives and then let go, so `results` can show progress.
    `failures` are the messages of files that could not be read.
    """
    plots, setup = SurveyPlots(), setup or Setup()
    entries = sorted((_entry(result, plots) for result in results), key=lambda each: each["rank"])
    if not entries:
        raise UserError(f"{out}: not written, since no recording could be analysed")
    folder = Path(os.path.commonpath([entry["file"].parent for entry in entries]))
    _name_recordings(entries, folder)
    if setup.walk_m:
        entries.sort(key=lambda entry: entry["start_s"] or 0)
        conditions = [entry["shown"] for entry in entries]
    else:
        entries = _once_each(entries)
        conditions = list({e["recording"]: e["shown"] for e in reversed(entries)}.values())

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("survey.html").generate(
        title=entries[0]["file"].name if setup.walk_m else folder.name,
        now=datetime.now().astimezone(),
        days=_days_recorded({entry["file"] for entry in entries}),
        setup=setup,
        geometry=_geometry_words(setup.geometry),
        entries=entries,
        counts=Counter(conditions),
        belt=setup.walk_m and _belt(entries, *setup.walk_m),
        failures=failures,
    )
    with replacing(out) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)


def _entry(result: Analysis, plots: SurveyPlots) -> Entry:
    verdict = result.verdict
    entry = {
        **views.summary(verdict),
        "shown": verdict.standing or verdict.condition,
        "rank": (views.urgency(verdict), result.file, result.channel),
        "file": Path(os.path.abspath(result.file)),
        "channel": result.channel,
        "seconds": result.seconds,
        "start_s": result.start_s,
        "end_s": result.end_s,
        "when": span_words(result.start_s, result.end_s),
    }
    if verdict.standing:
        pictures, mp3 = {}, io.BytesIO()
        if len(result.excerpt):
            sound = result.excerpt / 32768
            write_sound(mp3, [sound * listening_gain(sound)], "mp3")
            pictures["Spectrogram of the excerpt"] = plots.spectrogram(sound)
        if result.evidence:
            pictures["Envelope spectrum"] = plots.spectrum(result.evidence, verdict)
            pictures["NMF component"] = plots.component(result.evidence)
        entry |= {
            "detectors": views.detector_notes(verdict) if verdict.cross_check else [],
            "pictures": {title: base64.b64encode(p).decode() for title, p in pictures.items()},
            "excerpt": base64.b64encode(mp3.getvalue()).decode(),
        }
    return entry


def _name_recordings(entries: list[Entry], folder: Path) -> None:
    """A recording is a mono or stereo file, or one channel of a larger one."""
    channels: Counter[Path] = Counter()
    for entry in entries:
        channels[entry["file"]] = max(channels[entry["file"]], entry["channel"])
    for entry in entries:
        name, count = str(entry["file"].relative_to(folder)), channels[entry["file"]]
        entry["name"] = f"{name}, channel {entry['channel']}" if count > 1 else name
        entry["recording"] = entry["name"] if count > STEREO else name


def _once_each(ranked: list[Entry]) -> list[Entry]:
    """Each recording's worst result, and those of its other findings that are something new."""
    kept: dict[str, list[Entry]] = {}
    for entry in ranked:
        before = kept.setdefault(entry["recording"], [])
        same = [each for each in before if _same_result(each, entry)]
        for each in same:
            each["name"] = each["recording"]
        if not before or (entry["standing"] and not same):
            before.append(entry)
    return sorted((entry for each in kept.values() for entry in each), key=lambda e: e["rank"])


def _same_result(one: Entry, other: Entry) -> bool:
    """Both channels of a stereo file say the same of the same time."""
    if one["channel"] == other["channel"] or not (one["standing"] and other["standing"]):
        return one["channel"] != other["channel"] and one["shown"] == other["shown"]
    apart = one["when"] and other["when"] and (
        one["start_s"] > other["end_s"] or other["start_s"] > one["end_s"]
    )  # fmt: skip
    return not apart and (one["fault"] == other["fault"] or other["fault"] == "unidentified")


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
    text = "; ".join(each for each in words if each)
    return text[:1].upper() + text[1:]


def _bearing_words(described: WithBearing) -> str:
    if described.bearing and described.bearing.designation:
        return f"bearing {described.bearing.designation}"
    orders = next(iter(described.designs()), {}).items()
    words = ", ".join(f"{views.spoken(part)} {order:.4g}" for part, order in orders)
    return words and f"orders {words}"


def _belt(entries: list[Entry], from_m: float, to_m: float) -> dict[str, Any]:
    """The ticks and marks of the walk's drawing, in percent from its start."""

    def percent(position_m: float) -> float:
        return round(100 * (position_m - from_m) / (to_m - from_m), 2)

    ticks_m = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*sorted((from_m, to_m)))
    rows: list[list[dict[str, Any]]] = []
    for number, entry in enumerate(entries, 1):
        if entry["position_m"] is not None:
            at = percent(entry["position_m"])
            half = abs(percent(from_m + (entry["position_error_m"] or 0)))
            mark = {"number": number, "entry": entry, "at": at, "half": half}
            free = [row for row in rows if at - row[-1]["at"] >= 100 * MARK_WIDTH]
            if not free:
                rows.append([])
            (free or rows[-1:])[0].append(mark)
    ticks = [(percent(each), views.metres(each)) for each in ticks_m if 0 <= percent(each) <= 100]
    return {"ticks": ticks, "rows": rows}
