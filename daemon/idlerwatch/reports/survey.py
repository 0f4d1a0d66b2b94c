"""A walk along the belt as one printable page that needs no script, server or other file."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from idlerwatch.audio.encode import write_sound
from idlerwatch.core.files import replacing
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.reports import views
from idlerwatch.reports.survey_plots import SurveyPlots
from idlerwatch.storage.clips import listening_gain


def write_survey(results: Iterable[Analysis], out: Path, failures: Sequence[str] = ()) -> None:
    """Rank the recordings and show the evidence for each suspect one.

    Each result is drawn as it arrives and then let go, so `results` can show progress.
    `failures` are the messages of files that could not be read.
    """
    plots = SurveyPlots()
    recordings = sorted((_recording(result, plots) for result in results), key=lambda r: r["rank"])
    folder = Path(os.path.commonpath([r["file"].parent for r in recordings] or [Path.cwd()]))
    several_channels = {r["file"] for r in recordings if r["channel"] > 1}
    for recording in recordings:
        file = recording["file"]
        channel = f", channel {recording['channel']}" if file in several_channels else ""
        recording["name"] = f"{file.relative_to(folder)}{channel}"

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("survey.html").generate(
        folder=folder.name,
        date=datetime.now().astimezone(),
        recordings=recordings,
        counts=Counter(recording["shown"] for recording in recordings),
        failures=failures,
    )
    with replacing(out) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)


def _recording(result: Analysis, plots: SurveyPlots) -> dict[str, Any]:
    verdict = result.verdict
    recording = {
        **views.summary(verdict),
        "shown": views.standing(verdict) or verdict.condition,
        "rank": (views.urgency(verdict), result.file, result.channel),
        "file": Path(os.path.abspath(result.file)),
        "channel": result.channel,
        "seconds": result.seconds,
    }
    if views.standing(verdict):
        pictures, mp3 = {}, io.BytesIO()
        if len(result.excerpt):
            sound = result.excerpt / 32768
            write_sound(mp3, [sound * listening_gain(sound)], "mp3")
            pictures["Spectrogram of the excerpt"] = plots.spectrogram(sound)
        if result.evidence:
            pictures["Envelope spectrum"] = plots.spectrum(result.evidence, verdict)
            pictures["NMF component"] = plots.component(result.evidence)
        recording |= {
            "witnesses": views.statements(verdict),
            "pictures": {title: base64.b64encode(p).decode() for title, p in pictures.items()},
            "excerpt": base64.b64encode(mp3.getvalue()).decode(),
        }
    return recording
