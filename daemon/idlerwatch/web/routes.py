"""The dashboard's addresses. Names travel in queries and JSON, and never become paths."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import first_problem
from idlerwatch.storage.history import History
from idlerwatch.web.dashboard import Dashboard
from idlerwatch.web.downloads import Downloads
from idlerwatch.web.files import file_routes
from idlerwatch.web.site import LiveSite

MAX_BODY_BYTES = 16_000
"""Room for the longest note, even with every character escaped."""

QueryHandler = Callable[[Any], Any]
"""Takes a `query`, whose annotation is its model, and returns a Response or what makes JSON."""


def application(site: LiveSite, history: History, metrics: Callable[[], bytes]) -> Starlette:
    def healthz(_: Request) -> Response:
        if site.healthy():
            return PlainTextResponse("ok\n")
        return PlainTextResponse("Not every idler is being judged.\n", 503)

    def prometheus(_: Request) -> Response:
        return Response(metrics(), media_type="text/plain; version=0.0.4; charset=utf-8")

    dashboard = Dashboard(site, history)
    downloads = Downloads(dashboard)
    reads: dict[str, QueryHandler] = {
        "/api/status": dashboard.status,
        "/api/site": dashboard.overview,
        "/api/idler": dashboard.idler,
        "/api/trend": dashboard.trend,
        "/api/log": dashboard.log,
        "/api/choices": dashboard.choices,
        "/api/spectrum": dashboard.spectrum,
        "/planner": downloads.planner_page,
        "/clip.flac": downloads.clip,
        "/export/planner.xlsx": downloads.planner_xlsx,
        "/export/work-list.csv": downloads.work_list_csv,
        "/export/work-list.xlsx": downloads.work_list_xlsx,
        "/export/events.csv": downloads.events_csv,
        "/export/manifest.csv": downloads.manifest_csv,
        "/export/training.zip": downloads.training_zip,
    }
    changes: dict[str, QueryHandler] = {
        "/api/replaced": dashboard.replaced,
        "/api/record": dashboard.record,
        "/api/label": dashboard.label,
    }
    routes = [
        *file_routes(),
        Route("/healthz", healthz),
        Route("/metrics", prometheus),
        *(Route(path, _endpoint(read)) for path, read in reads.items()),
        *(Route(path, _endpoint(change), methods=["POST"]) for path, change in changes.items()),
    ]
    return Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)


def _endpoint(handle: QueryHandler) -> Callable[[Request], Awaitable[Response]]:
    model = get_type_hints(handle)["query"]

    async def endpoint(request: Request) -> Response:
        try:
            if request.method == "POST":
                query = model.model_validate_json(await request.body())
            else:  # a form sends its empty fields too
                query = model.model_validate({k: v for k, v in request.query_params.items() if v})
        except ValidationError as error:
            where, problem = first_problem(error)
            return PlainTextResponse(": ".join(map(str, (*where, problem))), 400)
        try:
            answer = await run_in_threadpool(handle, query)
        except KeyError:  # a reload or the quota came between the check and the use
            return PlainTextResponse("This idler or clip has just been removed.", 404)
        except (UserError, OSError) as error:
            return PlainTextResponse(getattr(error, "strerror", None) or str(error), 503)
        if isinstance(answer, Response):
            return answer
        return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

    return endpoint
