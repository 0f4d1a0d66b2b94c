"""The dashboard's addresses. Names travel in queries and JSON, and never become paths."""

import base64
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from pydantic import Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Route

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Verdict
from idlerwatch.core.settings import Strict, first_problem
from idlerwatch.diagnosis.faults import STAGES
from idlerwatch.reports import views
from idlerwatch.storage.clips import Clip
from idlerwatch.storage.history import LAST_NUMBER, History
from idlerwatch.storage.history_records import Entry, Spectrum
from idlerwatch.storage.history_tables import ROLL_UPS
from idlerwatch.web import exports
from idlerwatch.web.files import file_routes
from idlerwatch.web.site import LiveSite

MAX_BODY_BYTES = 16_000
LOG_PAGE = 25
LIVE_S = 4
FAULTS = [fault for fault in STAGES if fault]
UNNAMED = ("unidentified", "periodic")
SHOWN_OF_CLIP = {"label", "gain", "seconds"}
HUNG = "The diagnosis has stopped making progress."


class Ask(Strict):
    """Everything that a query or a change can say."""

    conveyor: str = ""
    idler: str = ""
    id: str = ""
    span: str = Field(default="hour", pattern=f"^({'|'.join(ROLL_UPS)})$")
    routine: bool = False
    before: int = Field(default=LAST_NUMBER, ge=0, le=LAST_NUMBER)
    label: str | None = None
    note: str = Field(default="", max_length=1000)

    @property
    def of(self) -> tuple[str, str] | None:
        return (self.conveyor, self.idler) if self.idler else None


class Dashboard:
    def __init__(self, site: LiveSite, history: History, metrics: Callable[[], bytes]) -> None:
        self._site, self._history, self._metrics = site, history, metrics

    def app(self) -> Starlette:
        reads: dict[str, Callable[[Ask], Any]] = {
            "/api/site": self.overview,
            "/api/idler": self.idler,
            "/api/trend": self.trend,
            "/api/log": self.log,
            "/api/spectrum": self.spectrum,
            "/clip.flac": self.clip,
            "/export/work-list.csv": self.work_list_csv,
            "/export/events.csv": self.events_csv,
            "/export/manifest.csv": self.manifest_csv,
            "/export/training.zip": self.training_zip,
        }
        changes = {
            "/api/replaced": self.replaced,
            "/api/record": self.record,
            "/api/label": self.label,
        }
        routes = [
            *file_routes(),
            Route("/healthz", self.healthz),
            Route("/metrics", self.metrics),
            *(Route(path, _endpoint(read)) for path, read in reads.items()),
            *(Route(path, _endpoint(do), methods=["POST"]) for path, do in changes.items()),
        ]
        return Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)

    def healthz(self, _: Request) -> Response:
        return PlainTextResponse("ok\n") if self._site.healthy() else PlainTextResponse(HUNG, 503)

    def metrics(self, _: Request) -> Response:
        return Response(self._metrics(), media_type="text/plain; version=0.0.4; charset=utf-8")

    def overview(self, _: Ask) -> dict[str, Any]:
        verdicts = self._site.verdicts()
        places = {id(verdict): place for place, verdict in enumerate(verdicts)}
        return {
            **self._state(),
            "idlers": [views.summary(verdict) for verdict in verdicts],
            "work": [places[id(verdict)] for verdict in views.work_list(verdicts)],
        }

    def idler(self, ask: Ask) -> dict[str, Any]:
        verdict, state = self._verdict(ask), self._state()
        answer = {
            **state,
            "idlers": [views.summary(verdict)],
            "witnesses": [statement._asdict() for statement in views.statements(verdict)],
        }
        # What is left of the last sound heard must not pass for live.
        if not state["healthy"] or verdict.sensor == "no_audio":
            return answer
        if evidence := self._site.evidence(ask.conveyor, ask.idler):
            answer["spectrum"] = _marked(Spectrum.of(evidence), verdict)
        if len(sound := self._site.recent_sound(ask.conveyor, ask.idler)[-LIVE_S * RATE_HZ :]):
            levels = views.spectrogram(sound)
            if not self._history.settings.clips:
                levels = views.without_speech(levels)
            answer["spectrogram"] = {
                "shape": levels.shape,
                "levels": base64.b64encode(levels.tobytes()).decode(),
                "seconds": len(sound) / RATE_HZ,
                "top_khz": views.SPECTROGRAM_TOP_KHZ,
            }
        return answer

    def trend(self, ask: Ask) -> dict[str, Any]:
        end_s = self._verdict(ask).time.timestamp()
        steps = self._history.trend(ask.conveyor, ask.idler, ask.span, end_s)
        return {"steps": steps, "end_s": end_s, **ROLL_UPS[ask.span]._asdict()}

    def log(self, ask: Ask) -> dict[str, Any]:
        page = self._history.entries(ask.of, ask.routine, ask.before, LOG_PAGE)
        return {
            "entries": [self._entry(entry) for _, entry in page],
            "older": page[-1][0] if len(page) == LOG_PAGE else None,
            "labelled": len(self._labelled()),
        }

    def spectrum(self, ask: Ask) -> dict[str, Any]:
        if not (kept := self._history.spectrum(ask.id)):
            raise HTTPException(404, "No spectrum was kept for this event.")
        return _marked(*kept)

    def clip(self, ask: Ask) -> Response:
        return FileResponse(self._history.clips.path(self._clip(ask)), media_type="audio/flac")

    def replaced(self, ask: Ask) -> dict[str, Any]:
        verdict = self._verdict(ask)
        self._require_progress()
        self._site.roller_replaced(ask.conveyor, ask.idler)
        return {"id": self._history.note("replaced", verdict, ask.note)}

    def record(self, ask: Ask) -> dict[str, Any]:
        verdict = self._verdict(ask)
        self._require_clips()
        self._require_progress()
        if verdict.sensor == "no_audio":
            raise HTTPException(409, "No sound arrives from this microphone.")
        return {"id": self._history.note("recorded", verdict, ask.note)}

    def label(self, ask: Ask) -> dict[str, Any]:
        allowed = ["healthy", *_faults(self._clip(ask).entry)]
        if ask.label is not None and ask.label not in allowed:
            raise HTTPException(400, f"The label must be one of: {', '.join(allowed)}.")
        self._history.clips.label(ask.id, ask.label)
        return {"label": ask.label}

    def work_list_csv(self, _: Ask) -> Response:
        self._require_progress()
        return _download(
            "text/csv", [exports.work_list_csv(views.work_list(self._site.verdicts()))]
        )

    def events_csv(self, ask: Ask) -> Response:
        return _download("text/csv", exports.log_csv(self._history, ask.of))

    def manifest_csv(self, _: Ask) -> Response:
        self._require_clips()
        paths = [(str(self._history.clips.path(clip)), clip) for clip in self._labelled()]
        return _download("text/csv", [exports.manifest(paths)])

    def training_zip(self, _: Ask) -> Response:
        self._require_clips()
        archive = exports.training_zip(self._history.clips, self._labelled())
        return _download("application/zip", archive)

    def _state(self) -> dict[str, Any]:
        return {
            "site": self._site.name,
            "healthy": self._site.healthy(),
            "clips": self._history.settings.clips,
            "problems": dict(self._history.problems),
        }

    def _entry(self, entry: Entry) -> dict[str, Any]:
        clip = self._history.clips.get(entry.event.id) if self._history.settings.clips else None
        return {
            **views.summary(entry.event),
            "kind": entry.kind,
            "note": entry.note,
            "has_evidence": entry.has_evidence,
            "clip": clip and {**clip.model_dump(include=SHOWN_OF_CLIP), "faults": _faults(entry)},
        }

    def _verdict(self, ask: Ask) -> Verdict:
        for verdict in self._site.verdicts():
            if (verdict.conveyor, verdict.idler) == ask.of:
                return verdict
        raise HTTPException(404, "This idler is not in the configuration.")

    def _clip(self, ask: Ask) -> Clip:
        self._require_clips()
        clip = self._history.clips.get(ask.id)
        if not clip or not self._history.clips.path(clip).exists():
            raise HTTPException(404, "This clip is no longer kept.")
        return clip

    def _labelled(self) -> list[Clip]:
        store = self._history.clips
        return [clip for clip in store.all() if clip.label and store.path(clip).exists()]

    def _require_clips(self) -> None:
        if not self._history.settings.clips:
            raise HTTPException(403, "Clips are turned off by [history] clips.")

    def _require_progress(self) -> None:
        if not self._site.healthy():
            raise HTTPException(503, HUNG)


def _endpoint(handle: Callable[[Ask], Any]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            if request.method == "POST":
                ask = Ask.model_validate_json(await request.body())
            else:
                ask = Ask.model_validate(dict(request.query_params))
        except ValidationError as error:
            where, problem = first_problem(error)
            return PlainTextResponse(": ".join(map(str, (*where, problem))), 400)
        try:
            answer = await run_in_threadpool(handle, ask)
        except KeyError:  # a reload or the quota came between the check and the use
            return PlainTextResponse("It has just been removed.", 404)
        except (UserError, OSError) as error:
            return PlainTextResponse(getattr(error, "strerror", None) or str(error), 503)
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    return endpoint


def _marked(spectrum: Spectrum, verdict: Verdict) -> dict[str, Any]:
    marks = [mark._asdict() for mark in views.fault_marks(spectrum, verdict)]
    return {**spectrum.model_dump(), "marks": marks}


def _faults(entry: Entry) -> list[str]:
    """What a clip can be confirmed as: the usual faults, and a site's own if it was named."""
    named = entry.event.fault
    return [named, *FAULTS] if named and named not in (*UNNAMED, *FAULTS) else FAULTS


def _download(media_type: str, content: Iterable[str] | Iterable[bytes]) -> Response:
    return StreamingResponse(content, 200, {"Content-Disposition": "attachment"}, media_type)
