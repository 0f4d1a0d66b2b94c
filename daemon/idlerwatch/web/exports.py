"""Downloads: the work list and the log as tables, and labelled clips as training data."""

import itertools
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from idlerwatch.core.messages import Verdict
from idlerwatch.reports import views
from idlerwatch.reports.spreadsheets import BOM, csv_text
from idlerwatch.reports.work_list import WorkItem
from idlerwatch.storage.clips import Clip, Clips
from idlerwatch.storage.history import History
from idlerwatch.storage.history_records import LogEntry, LogFilter
from idlerwatch.storage.history_tables import LAST_NUMBER

FIRST_COLUMNS = (
    *("time", "conveyor", "idler", "condition", "held", "fault", "stage", "severity"),
    *("sensor", "source", "reason"),
)
"""Scripts may count columns, so these keep their places and new ones go last."""
LAST_COLUMNS = (
    *("alarm", "asset", "roller", "position_m", "position_error_m", "microphone_m", "since"),
    *("trend", "learning", "plc", "notice"),
    *("speed_source", "speed_ratio", "belt_speed_m_s", "rpm", "full_name"),
)
ROWS_PER_BATCH, REST_S = 200, 0.04
"""A long export rests between batches, since it shares one interpreter with the alarms."""


def _cells(verdict: Verdict) -> dict[str, Any]:
    speed = verdict.speed
    return dict(verdict) | {
        "alarm": verdict.alarm,
        "speed_source": speed and speed.source,
        "speed_ratio": speed and speed.ratio,
        "belt_speed_m_s": speed and speed.belt_speed_m_s,
        "rpm": speed and speed.rpm,
        # A spreadsheet that opens a CSV makes 5 of the name 005, and a date of 1-2, but not this.
        "full_name": f"{verdict.conveyor} / {verdict.idler}",
    }


def work_list_rows(items: Iterable[WorkItem]) -> Iterator[list[Any]]:
    """A header, then a row for each item. A held alarm's `condition` is `alarm`."""
    columns = ["rank", *FIRST_COLUMNS, *LAST_COLUMNS, "held_because", "also_heard_by"]
    yield columns
    for rank, (verdict, also_heard_by) in enumerate(items, 1):
        cells = _cells(verdict) | {
            "rank": rank,
            "condition": verdict.standing or verdict.condition,
            "held_because": verdict.held and verdict.condition,
            "also_heard_by": ", ".join(also_heard_by),
        }
        yield [cells[name] for name in columns]


def csv_stream(rows: Iterator[list[Any]]) -> Iterator[str]:
    yield BOM
    while batch := list(itertools.islice(rows, ROWS_PER_BATCH)):
        yield csv_text(batch)
        if len(batch) == ROWS_PER_BATCH:
            time.sleep(REST_S)


def log_rows(history: History, wanted: LogFilter) -> Iterator[list[Any]]:
    """A header, then every wanted entry, latest first, in constant memory."""
    own = ("previous", "kind", "note", "label", "id")
    columns = [*FIRST_COLUMNS, *own, *LAST_COLUMNS, "further_findings"]
    yield columns
    before = LAST_NUMBER
    while page := history.entries(wanted, before, ROWS_PER_BATCH):
        for row in page:
            cells = _entry_cells(row.entry, history.clips.get(row.entry.event.id))
            yield [cells[name] for name in columns]
        before = page[-1].number


def _entry_cells(entry: LogEntry, clip: Clip | None) -> dict[str, Any]:
    further = (
        f"{finding.condition}: {finding.fault} {views.place_words(finding)}".strip()
        for finding in entry.event.findings[1:]
    )
    return _cells(entry.event) | {
        "kind": entry.kind,
        "note": entry.note,
        "label": clip and clip.label,
        "further_findings": "; ".join(further),
    }


def manifest(clips: Iterable[tuple[str, Clip]]) -> str:
    """An idler is a group, so that no test is made on a microphone heard in training."""
    rows = (
        [path, clip.label, f"{clip.entry.event.conveyor}/{clip.entry.event.idler}", clip.rpm]
        for path, clip in clips
    )
    return "path,label,group,rpm\r\n" + csv_text(rows)


class _Chunks(list[bytes]):
    """A file that cannot seek, so that the archive is sent as it is written."""

    def write(self, data: bytes) -> int:
        self.append(data)
        return len(data)

    def flush(self) -> None: ...


def training_zip(store: Clips, clips: list[Clip]) -> Iterator[bytes]:
    """The clips, and a manifest whose paths hold wherever it is unpacked."""
    named = [(f"clips/{store.path(clip).name}", clip) for clip in clips]
    chunks = _Chunks()
    with zipfile.ZipFile(chunks, "w") as archive:  # type: ignore[call-overload]
        archive.writestr("manifest.csv", manifest(named))
        for name, clip in named:
            archive.writestr(name, store.path(clip).read_bytes())
            yield b"".join(chunks)
            chunks.clear()
    yield b"".join(chunks)
