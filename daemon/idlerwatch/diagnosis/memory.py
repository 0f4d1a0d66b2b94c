"""What a Monitor must not forget when the daemon restarts."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import Strict
from idlerwatch.diagnosis.baseline import LEVEL_COUNT, Baseline
from idlerwatch.diagnosis.decision import Finding

FORMAT = 1


class _Example(Strict):
    speed_ratio: float = Field(gt=0)
    levels_db: list[Annotated[float, Field(ge=-300, le=300)]] = Field(
        min_length=LEVEL_COUNT, max_length=LEVEL_COUNT
    )


class _Snapshot(Strict):
    format: Literal[1]
    standing: Finding
    confirmed: bool
    examples: list[_Example]


def dump(baseline: Baseline, standing: Finding) -> dict[str, Any]:
    levels, speeds = (
        baseline.examples.astype(float).round(2),
        baseline.speeds.astype(float).round(3),
    )
    return {
        "format": FORMAT,
        "standing": standing.model_dump(),
        "confirmed": baseline.confirmed,
        "examples": [
            {"speed_ratio": speed, "levels_db": example}
            for speed, example in zip(speeds.tolist(), levels.tolist(), strict=True)
        ],
    }


def load(data: Any) -> tuple[Baseline, Finding]:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"baseline format {version} is from a newer idlerwatch; upgrade to use it")
    snapshot = _Snapshot.model_validate(data)
    baseline = Baseline()
    baseline.confirmed = snapshot.confirmed
    levels = [example.levels_db for example in snapshot.examples]
    baseline.examples = np.array(levels, np.float32).reshape(-1, LEVEL_COUNT)
    baseline.speeds = np.array([example.speed_ratio for example in snapshot.examples], np.float32)
    return baseline, snapshot.standing
