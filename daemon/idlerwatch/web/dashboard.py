"""What the live pages read, and the three things that a person can change from them."""

import base64
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException

from idlerwatch import RATE_HZ
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.agreement import UNNAMED
from idlerwatch.diagnosis.faults import STAGES
from idlerwatch.dsp.types import Array
from idlerwatch.reports import views
from idlerwatch.storage.clips import Clip
from idlerwatch.storage.history import History
from idlerwatch.storage.history_records import NOT_JUDGED, LogFilter, Spectrum, findings_of
from idlerwatch.storage.history_tables import ROLL_UPS, LogRow
from idlerwatch.web import queries
from idlerwatch.web.overview import overview
from idlerwatch.web.site import LiveSite

LOG_PAGE = 25
LIVE_S = 4
"""The length of the live spectrogram."""
OUTDATED_S = 8
"""A daemon renews each verdict every second, with or without sound, so one this old is not live."""
FAULTS = [fault for fault in STAGES if fault]
HUNG = "The diagnosis has stopped making progress."
NOT_AN_EXAMPLE = "The belt is stopped or the microphone is not heard"


class Dashboard:
    def __init__(self, site: LiveSite, history: History) -> None:
        self.site, self.history = site, history

    def status(self, query: queries.NoQuery) -> dict[str, Any]:
        return self._status(self.verdicts())

    def overview(self, query: queries.OverviewQuery) -> dict[str, Any]:
        verdicts = self.verdicts()
        return self._status(verdicts) | overview(verdicts, query.layout, query.rows)

    def idler(self, query: queries.IdlerQuery) -> dict[str, Any]:
        """`verdict` is null for an idler that has left the configuration."""
        verdicts = self.verdicts()
        answer = self._status(verdicts) | {"verdict": None}
        if not (verdict := _find(verdicts, query)):
            return answer
        answer["verdict"] = views.verdict_fields(verdict)
        answer["detectors"] = [note._asdict() for note in views.detector_notes(verdict)]
        if self.site.is_hub:
            return answer | {"page_on_its_pc": self._page_on_its_pc(verdict)}
        # The last sound heard is still in memory, and must not be shown as live.
        if not answer["healthy"] or verdict.sensor == "no_audio":
            return answer
        if evidence := self.site.evidence(query.conveyor, query.idler):
            answer["spectrum"] = _with_marks(Spectrum.of(evidence), verdict)
        sound = self.site.recent_sound(query.conveyor, query.idler)[-LIVE_S * RATE_HZ :]
        if len(sound):
            answer["spectrogram"] = _spectrogram(sound, hide_speech=not self.history.keeps_clips)
        return answer

    def trend(self, query: queries.TrendQuery) -> dict[str, Any]:
        end_s = datetime.now(UTC).timestamp()
        roll_up = ROLL_UPS[query.span]
        start = datetime.fromtimestamp(end_s - roll_up.span_s, UTC)
        replacements = LogFilter(query.conveyor, query.idler, start, kind="replaced")
        return {
            "steps": self.history.trend(query.conveyor, query.idler, query.span, end_s),
            "replaced_s": [
                r.entry.event.time.timestamp() for r in self.history.entries(replacements)
            ],
            "end_s": end_s,
            **roll_up._asdict(),
        }

    def log(self, query: queries.LogQuery) -> dict[str, Any]:
        page = self.history.entries(self.log_filter(query), query.before, LOG_PAGE + 1)
        return {
            "entries": [self._entry(row) for row in page[:LOG_PAGE]],
            "older": page[LOG_PAGE - 1].number if len(page) > LOG_PAGE else None,
            "labelled": len(self.labelled_clips()),
        }

    def choices(self, query: queries.NoQuery) -> dict[str, Any]:
        """What the log can be filtered by."""
        labels = {"healthy", *FAULTS, *(clip.label or "" for clip in self.labelled_clips())}
        return {"idlers": self.history.idlers(), "labels": sorted(labels)}

    def spectrum(self, query: queries.EntryQuery) -> dict[str, Any]:
        if not (kept := self.history.spectrum(query.id)):
            raise HTTPException(404, "No spectrum was kept for this event.")
        spectrum, entry = kept
        return _with_marks(spectrum, entry.event)

    def replaced(self, query: queries.IdlerAction) -> dict[str, Any]:
        self._verdict_to_act_on(query)
        self.site.roller_replaced(query.conveyor, query.idler, query.note)
        return {}

    def record(self, query: queries.IdlerAction) -> dict[str, Any]:
        verdict = self._verdict_to_act_on(query)
        self.require_clips()
        if verdict.condition in NOT_JUDGED:
            raise HTTPException(409, f"{NOT_AN_EXAMPLE}, so there is nothing to record.")
        return {"id": self.history.record_clip(verdict, query.note)}

    def label(self, query: queries.LabelAction) -> dict[str, Any]:
        clip = self.clip(query.id)
        if query.label is not None:
            allowed = ["healthy", *_faults(clip)]
            if not clip.can_be_labelled:
                raise HTTPException(
                    409, f"{NOT_AN_EXAMPLE} in this clip, so it cannot be labelled."
                )
            if query.label not in allowed:
                raise HTTPException(400, f"The label must be one of: {', '.join(allowed)}.")
        self.history.clips.label(query.id, query.label)
        return {"label": query.label}

    def verdicts(self) -> list[Verdict]:
        """The latest verdicts. One that a daemon has stopped renewing counts as unheard."""
        verdicts, now = self.site.verdicts(), datetime.now(UTC)
        if self.site.is_hub:  # it knows each PC's heartbeat, and has done this itself
            return verdicts
        return [
            verdict.unheard(now, "No live verdict.")
            if abs(now - verdict.time).total_seconds() > OUTDATED_S
            else verdict
            for verdict in verdicts
        ]

    def log_filter(self, query: queries.LogQuery) -> LogFilter:
        period = query.period()
        ids = None
        if query.label:
            clips = self.history.clips.all()
            ids = [clip.entry.event.id for clip in clips if _passes_filter(clip, query.label)]
        return LogFilter(
            query.conveyor,
            query.idler,
            datetime.fromtimestamp(period.start_s, UTC) if query.first_day else None,
            datetime.fromtimestamp(period.end_s, UTC) if query.last_day else None,
            condition=None if query.condition == "replaced" else query.condition,
            kind="replaced" if query.condition == "replaced" else None,
            ids=ids,
            routine=query.routine or query.condition == "stopped",
        )

    def clip(self, event_id: str) -> Clip:
        self.require_clips()
        clip = self.history.clips.get(event_id)
        if not clip or not self.history.clips.path(clip).exists():
            raise HTTPException(404, "This clip is no longer kept.")
        return clip

    def labelled_clips(self) -> list[Clip]:
        """Those that training can use."""
        return [clip for clip in self.history.clips.all() if clip.label and clip.can_be_labelled]

    def require_clips(self) -> None:
        if self.site.is_hub:
            raise HTTPException(403, "Clips stay on each PC. Open that PC's dashboard.")
        if not self.history.keeps_clips:
            raise HTTPException(
                403, "Clips are off: the site file has clips = false under [history]."
            )

    def require_progress(self) -> None:
        if self.site.is_stalled():
            raise HTTPException(503, HUNG)

    def _status(self, verdicts: list[Verdict]) -> dict[str, Any]:
        return {
            "site": self.site.name,
            "healthy": not self.site.is_stalled(),
            "is_hub": self.site.is_hub,
            "clips": self.history.keeps_clips,
            "problems": list(dict.fromkeys([*self.site.problems(), *self.history.troubles()])),
            "alarms": sum(verdict.alarm for verdict in verdicts),
        }

    def _entry(self, row: LogRow) -> dict[str, Any]:
        entry = row.entry
        clip = self.history.clips.get(entry.event.id) if self.history.keeps_clips else None
        has_evidence_there = self.site.is_hub and entry.deserves_spectrum
        return {
            **views.verdict_fields(entry.event),
            "kind": entry.kind,
            "note": entry.note,
            "resumed": entry.resumed,
            "has_spectrum": row.has_spectrum,
            "page_on_its_pc": self._page_on_its_pc(entry.event) if has_evidence_there else None,
            "clip": clip and _clip_summary(clip),
        }

    def _page_on_its_pc(self, verdict: Verdict) -> str | None:
        """The address of this idler's page on the PC that hears it."""
        base = self.site.dashboard_of(verdict.conveyor, verdict.idler)
        if not base or not base.startswith(("http://", "https://")):  # it came over the network
            return None
        names = {"conveyor": verdict.conveyor, "idler": verdict.idler}
        return f"{base.rstrip('/')}/idler?{urlencode(names)}"

    def _verdict_to_act_on(self, query: queries.IdlerQuery) -> Verdict:
        if self.site.is_hub:
            raise HTTPException(403, "Do this on the dashboard of the idler's own PC.")
        self.require_progress()
        if not (verdict := _find(self.verdicts(), query)):
            raise HTTPException(404, "This idler is not in the configuration.")
        return verdict


def _find(verdicts: list[Verdict], query: queries.IdlerQuery) -> Verdict | None:
    return next(
        (v for v in verdicts if v.idler == query.idler and v.conveyor == query.conveyor), None
    )


def _passes_filter(clip: Clip, label: str) -> bool:
    """`label` is a clip's label, or the word `labelled` or `unlabelled`."""
    return label in (clip.label, "labelled" if clip.label else "unlabelled")


def _spectrogram(sound: Array, hide_speech: bool) -> dict[str, Any]:
    levels = views.spectrogram_levels(sound)
    if hide_speech:
        levels = views.without_speech(levels)
    return {
        "shape": levels.shape,
        "levels": base64.b64encode(levels.tobytes()).decode(),
        "seconds": len(sound) / RATE_HZ,
        "top_khz": views.SPECTROGRAM_TOP_KHZ,
    }


def _with_marks(spectrum: Spectrum, verdict: Verdict) -> dict[str, Any]:
    marks = [mark._asdict() for mark in views.fault_marks(spectrum, verdict)]
    return {**spectrum.model_dump(), "marks": marks}


def _clip_summary(clip: Clip) -> dict[str, Any]:
    shown = clip.model_dump(include={"label", "gain", "seconds"})
    return shown | {"faults": _faults(clip), "can_be_labelled": clip.can_be_labelled}


def _faults(clip: Clip) -> list[str]:
    """What a clip can be confirmed as: the usual faults, and a site's own if it was named."""
    found = {finding.fault for finding in findings_of(clip.entry.event)}
    return sorted(found - {*UNNAMED, *FAULTS}) + FAULTS
