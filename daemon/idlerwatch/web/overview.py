"""What the overview asks for each second. It stays a few kilobytes for thousands of microphones."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from idlerwatch.core.messages import Verdict
from idlerwatch.reports import views
from idlerwatch.reports.work_list import work_list

NOTICES_SHOWN = 3
"""For each conveyor. The rest are on the idlers' own pages."""


def overview(verdicts: Sequence[Verdict], known_layout: str, rows: int) -> dict[str, Any]:
    """The layout of names and places is sent only if the page does not have it already."""
    conveyors: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        conveyors[verdict.conveyor].append(verdict)
    for members in conveyors.values():
        members.sort(key=lambda v: math.inf if v.microphone_m is None else v.microphone_m)
    layout = [
        {
            "name": name,
            "idlers": [v.idler for v in members],
            "at_m": [v.microphone_m for v in members],
        }
        for name, members in conveyors.items()
    ]
    layout_id = f"{zlib.crc32(to_json(layout)):x}"

    items = work_list(verdicts)
    faults: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for verdict, _ in items:
        if verdict.standing and verdict.position_m is not None:
            faults[verdict.conveyor].append(_marker(verdict))
    return {
        "layout_id": layout_id,
        "layout": None if layout_id == known_layout else layout,
        "conveyors": [
            _conveyor(members) | {"faults": faults[name]} for name, members in conveyors.items()
        ],
        "work": [views.verdict_fields(verdict) | {"also": also} for verdict, also in items[:rows]],
        "work_count": len(items),
    }


def _marker(verdict: Verdict) -> dict[str, Any]:
    return {
        "idler": verdict.idler,
        "at_m": verdict.position_m,
        "error_m": verdict.position_error_m or 0,
        "standing": verdict.standing,
        "words": f"{views.fault_words(verdict)}: {views.place_words(verdict)}",
    }


def _conveyor(verdicts: list[Verdict]) -> dict[str, Any]:
    """Microphones are known by their number in the layout, and conditions by their initial."""
    notices: dict[str, list[str]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.notice:
            notices[verdict.notice].append(verdict.idler)
    plc_words = (views.PLC_WORDS[signal] for signal in {v.plc for v in verdicts})
    commonest = sorted(notices.items(), key=lambda notice: -len(notice[1]))[:NOTICES_SHOWN]
    return {
        "conditions": "".join([verdict.condition[0] for verdict in verdicts]),
        "held": {number: v.held for number, v in enumerate(verdicts) if v.held},
        "sources": {number: v.source for number, v in enumerate(verdicts) if v.source},
        "learning": sum(verdict.learning for verdict in verdicts),
        "speed": views.speed_words(next((v.speed for v in verdicts if v.speed), None)),
        "plc": sorted(filter(None, plc_words)),
        "notices": [
            {"text": text, "idler": idlers[0], "count": len(idlers)} for text, idlers in commonest
        ],
        "more_notices": len(notices) - len(commonest),
    }
