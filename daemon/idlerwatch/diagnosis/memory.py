"""What one microphone's diagnosis must not forget at a restart, as versioned JSON data."""

import base64
import zlib
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Stage
from idlerwatch.core.settings import Strict
from idlerwatch.diagnosis.decision import NAME_SETTLES_S, Case
from idlerwatch.diagnosis.normal_levels import LEARNING_S, profile
from idlerwatch.diagnosis.rhythm.naming import RhythmName
from idlerwatch.diagnosis.rhythm.normal import Normal
from idlerwatch.diagnosis.rhythm.search import Rhythm
from idlerwatch.diagnosis.rhythm.segment import SEGMENT_S
from idlerwatch.diagnosis.rhythm.track import Track
from idlerwatch.dsp.comb import Comb
from idlerwatch.dsp.knocks import GROUPS
from idlerwatch.dsp.levels import LEVEL_COUNT
from idlerwatch.dsp.modulation import Spectra

FORMAT = 2
STEPS_PER_NEPER, ZERO_STEP = 16, 48
"""A normal spectrum is kept as bytes, 16 ln(ratio) + 48, which is exact to 3%."""
SECONDS_PER_EXAMPLE = 3
"""Format 1 kept one example of the levels for every so many seconds."""

Decibels = Annotated[float, Field(ge=-400, le=400)]
Levels = Annotated[list[Decibels], Field(min_length=LEVEL_COUNT, max_length=LEVEL_COUNT)]
PerGroup = Annotated[
    list[Annotated[float, Field(ge=0)]], Field(min_length=len(GROUPS), max_length=len(GROUPS))
]


class SavedLevels(Strict):
    levels_db: Levels
    shared_db: Levels
    speed_ratio: float = Field(gt=0)
    learned_s: int = Field(ge=0, le=10**9)
    taught: bool = False


class SavedRhythms(Strict):
    ratio: str
    """(groups, bins) bytes, compressed, in base 64."""
    log_floor: list[list[float]]
    looks: float = Field(gt=0)
    power: PerGroup
    speed_ratio: float = Field(gt=0)
    taught: bool

    @classmethod
    def of(cls, normal: Normal) -> "SavedRhythms":
        spectra = normal.full
        steps = STEPS_PER_NEPER * np.log(spectra.ratio + 1e-3) + ZERO_STEP
        packed = zlib.compress(np.rint(steps).clip(0, 255).astype(np.uint8).tobytes(), 1)
        return cls(
            ratio=base64.b64encode(packed).decode(),
            log_floor=spectra.log_floor.astype(float).round(3).tolist(),
            looks=spectra.looks,
            power=normal.power.tolist(),
            speed_ratio=normal.speed_ratio,
            taught=normal.taught,
        )

    def normal(self, envelope_hz: int) -> Normal:
        bins = SEGMENT_S * envelope_hz // 2
        try:
            steps = zlib.decompressobj().decompress(
                base64.b64decode(self.ratio), len(GROUPS) * bins
            )
        except zlib.error as error:
            raise ValueError("the saved normal rhythms are damaged") from error
        logs = (np.frombuffer(steps, np.uint8).astype(np.float32) - ZERO_STEP) / STEPS_PER_NEPER
        log_floor = np.array(self.log_floor, np.float32).reshape(len(GROUPS), -1)
        spectra = Spectra(np.exp(logs).reshape(len(GROUPS), bins), log_floor, SEGMENT_S, self.looks)
        spectra.floor_at(np.zeros(1, int))  # raises ValueError if the floor has another shape
        return Normal(spectra, np.array(self.power), self.speed_ratio, self.taught)


class SavedTrack(Strict):
    comb: Comb
    significance: float
    resonances: PerGroup
    weights: PerGroup
    power: float = Field(gt=0)
    strength: float
    depth: float
    sound_power: float = Field(ge=0)
    evidence: float
    looks: int
    name: RhythmName

    @classmethod
    def of(cls, track: Track) -> "SavedTrack":
        plain = {key: getattr(track, key) for key in cls.model_fields if key not in _OF_RHYTHM}
        rhythm = track.rhythm
        return cls(
            **plain | {"weights": track.weights.tolist()},
            comb=rhythm.comb,
            significance=rhythm.significance,
            resonances=rhythm.weights.tolist(),
        )

    def track(self) -> Track:
        if not (self.comb.rate_hz > 0 and 0 < self.comb.first < self.comb.last < 1000):
            raise ValueError("a saved rhythm is damaged")
        rhythm = Rhythm(self.comb, self.significance, self.depth, np.array(self.resonances))
        plain = {key: value for key, value in self if key not in _OF_RHYTHM}
        plain["weights"] = np.array(self.weights)
        return Track(rhythm, **plain, counted=True)


_OF_RHYTHM = ("comb", "significance", "resonances")


class Memory(Strict):
    format: Literal[2] = 2
    identity: str | None = None
    """Of the microphone. None where that is not known, which matches any."""
    scale: list[float] | None = None
    """The turn rates and envelope rate with which the rhythms were heard."""
    cases: list[Case] = Field(default=[])
    levels: SavedLevels | None = None
    rhythms: SavedRhythms | None = None
    tracks: list[SavedTrack] = Field(default=[])


def load(data: Any) -> Memory:
    """Raises ValueError if the data is damaged, and UserError if it is from a newer release."""
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"baseline format {version} is from a newer idlerwatch; upgrade to use it")
    return (
        _migrate(_Format1.model_validate(data)) if version == 1 else _Versioned.model_validate(data)
    )


class _Versioned(Memory):
    format: Literal[2]


class _Example(Strict):
    speed_ratio: float = Field(gt=0)
    levels_db: Levels


class _Standing(Strict):
    condition: Literal["ok", "watch", "alarm"]
    fault: str | None
    stage: Stage | None
    severity: int = Field(ge=0, le=100)
    reason: str
    source: str | None


class _Format1(Strict):
    format: Literal[1]
    standing: _Standing
    confirmed: bool
    examples: list[_Example]


def _migrate(old: _Format1) -> Memory:
    cases, levels, standing = [], None, old.standing
    if standing.condition != "ok":
        case = Case(
            fault=standing.fault or "unidentified",
            condition=standing.condition,
            reason=standing.reason,
            source=standing.source,
            first_severity=standing.severity,
            heard_s=NAME_SETTLES_S,
        )
        cases.append(case)
    if old.examples:
        ratios = np.array([example.speed_ratio for example in old.examples])
        examples_db = np.array([example.levels_db for example in old.examples])
        levels = SavedLevels(
            levels_db=profile(examples_db - 20 * np.log10(ratios)[:, None]).tolist(),
            shared_db=[0] * LEVEL_COUNT,
            speed_ratio=float(np.median(ratios)),
            learned_s=min(SECONDS_PER_EXAMPLE * len(ratios), LEARNING_S),
        )
    return Memory(cases=cases, levels=levels)
