"""Downloads: the work list and the log as CSV, and labelled clips as training data."""

import csv
import io
import itertools
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from idlerwatch.core.messages import Verdict, format_time
from idlerwatch.storage.clips import Clip, Clips
from idlerwatch.storage.history import LAST_NUMBER, History

VERDICT_COLUMNS = (
    *("conveyor", "idler", "condition", "held", "fault", "stage", "severity"),
    *("sensor", "source", "reason"),
)
PAGE, REST_S = 200, 0.04
"""A long export works in short turns, since it shares one interpreter with the diagnosis."""
BOM = "\ufeff"
"""Without it, Excel misreads names that are not ASCII."""


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows in which a spreadsheet will take no cell for a formula."""
    out = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons finds no new cell inside a text.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_as_text, row) for row in rows)
    return out.getvalue()


def _as_text(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell


def _cells(verdict: Verdict) -> list[Any]:
    return [format_time(verdict.time), *(getattr(verdict, name) for name in VERDICT_COLUMNS)]


def work_list_csv(verdicts: list[Verdict]) -> str:
    rows = ([rank, *_cells(verdict)] for rank, verdict in enumerate(verdicts, 1))
    return BOM + csv_text([["rank", "time", *VERDICT_COLUMNS], *rows])


def log_csv(history: History, of: tuple[str, str] | None) -> Iterator[str]:
    """The whole log, latest first, in constant memory."""
    yield BOM + csv_text([["time", *VERDICT_COLUMNS, "previous", "kind", "note", "label", "id"]])
    before = LAST_NUMBER
    while page := history.entries(of, before=before, limit=PAGE):
        rows = []
        for _, entry in page:
            event, clip = entry.event, history.clips.get(entry.event.id)
            label = clip and clip.label
            rows.append([*_cells(event), event.previous, entry.kind, entry.note, label, event.id])
        yield csv_text(rows)
        before = page[-1][0]
        time.sleep(REST_S)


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
    files = ((name, store.path(clip).read_bytes()) for name, clip in named)
    chunks = _Chunks()
    with zipfile.ZipFile(chunks, "w") as archive:  # type: ignore[call-overload]
        for name, content in itertools.chain([("manifest.csv", manifest(named).encode())], files):
            archive.writestr(name, content)
            yield b"".join(chunks)
            chunks.clear()
    yield b"".join(chunks)
