"""The addresses that give a file: exports, clips and the planner's list."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from urllib.parse import quote, urlencode

from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse

from idlerwatch.core.errors import UserError
from idlerwatch.reports.planner import PlannersList, planners_list
from idlerwatch.reports.spreadsheets import workbook
from idlerwatch.reports.work_list import WorkItem, work_list
from idlerwatch.storage.clips import Clip
from idlerwatch.web import exports, queries
from idlerwatch.web.dashboard import HUNG, Dashboard

MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "zip": "application/zip",
}


class Downloads:
    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard, self._history = dashboard, dashboard.history

    def clip(self, query: queries.EntryQuery) -> Response:
        path = self._history.clips.path(self._dashboard.clip(query.id))
        return FileResponse(path, media_type="audio/flac")

    def work_list_csv(self, query: queries.NoQuery) -> Response:
        rows = exports.work_list_rows(self._work_list())
        return _download(self._name("work-list", "csv"), exports.csv_stream(rows))

    def work_list_xlsx(self, query: queries.NoQuery) -> Response:
        content = workbook({"Work list (UTC)": exports.work_list_rows(self._work_list())})
        return _download(self._name("work-list", "xlsx"), [content])

    def events_csv(self, query: queries.LogQuery) -> Response:
        wanted = self._dashboard.log_filter(query)
        self._history.entries(wanted, limit=1)  # once the file has begun, it is too late to refuse
        rows = exports.log_rows(self._history, wanted)
        return _download(self._name("events", "csv"), exports.csv_stream(rows))

    def planner_page(self, query: queries.PlannerQuery) -> Response:
        planned = self._planned(query)
        first_day, last_day, zone = planned.period
        asked = {"from": first_day, "to": last_day, "order": query.order, "zone": zone}
        return HTMLResponse(planned.page(urlencode(asked)))

    def planner_xlsx(self, query: queries.PlannerQuery) -> Response:
        planned = self._planned(query)
        name = self._name("planner", "xlsx", planned.period.first_day, planned.period.last_day)
        return _download(name, [planned.spreadsheet()])

    def manifest_csv(self, query: queries.NoQuery) -> Response:
        paths = [(str(self._history.clips.path(clip)), clip) for clip in self._training_clips()]
        return _download("manifest.csv", [exports.manifest(paths)])

    def training_zip(self, query: queries.NoQuery) -> Response:
        archive = exports.training_zip(self._history.clips, self._training_clips())
        return _download("training.zip", archive)

    def _work_list(self) -> list[WorkItem]:
        self._dashboard.require_progress()
        return work_list(self._dashboard.verdicts())

    def _training_clips(self) -> list[Clip]:
        self._dashboard.require_clips()
        return [c for c in self._dashboard.labelled_clips() if self._history.clips.path(c).exists()]

    def _planned(self, query: queries.PlannerQuery) -> PlannersList:
        """Without the history it still lists what stands now, and says that that is all."""
        site = self._dashboard.site
        period = query.period()
        now = datetime.now(UTC)
        records = []
        warnings = self._history.troubles()
        try:
            if period.start_s <= now.timestamp():
                records = self._history.faults(period.start_s, min(period.end_s, now.timestamp()))
        except UserError as error:
            warnings = [f"{error} This list has only the faults that stand now."]
        if site.is_stalled():
            warnings.append(HUNG)
        verdicts = self._dashboard.verdicts()
        return planners_list(
            site.name, period, query.order, records, verdicts, now, " ".join(warnings)
        )

    def _name(self, what: str, extension: str, *days: date) -> str:
        """Such as north-pit-planner-2027-01-01-to-2027-01-07.xlsx."""
        site = re.sub(r"\W+", "-", self._dashboard.site.name).strip("-") or "site"
        dates = "-to-".join(map(str, days or [datetime.now(UTC).date()]))
        return f"{site}-{what}-{dates}.{extension}"


def _download(name: str, content: Iterable[str] | Iterable[bytes]) -> Response:
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"
    }
    return StreamingResponse(content, 200, headers, MEDIA_TYPES[name.rpartition(".")[2]])
