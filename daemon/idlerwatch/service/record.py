"""Labelled recordings, laid out for `train`: one folder per label, one file per microphone."""

import wave
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from idlerwatch import RATE_HZ
from idlerwatch.audio.sources import Source, to_int16
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.diagnosis.sensor import examine
from idlerwatch.service.config import Key
from idlerwatch.service.microphones import Microphones

PATIENCE_S = 10
"""A microphone that gives nothing for this long, and no reason, is given up."""


class Take(NamedTuple):
    path: Path
    seconds: int
    problem: str | None


def record(
    sources: dict[Source, dict[Key, int]],
    folder: Path,
    seconds: int,
    on_second: Callable[[], None] = lambda: None,
) -> list[Take]:
    """Record every idler at once. What was heard before a failure or Ctrl-C is kept."""
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}Z"
    paths = {
        key: folder / f"{'_'.join(key)}_{stamp}.wav" for keys in sources.values() for key in keys
    }
    waiting, files, problems = set(paths), {}, {}
    heard: Counter[Key] = Counter()
    silent: Counter[Key] = Counter()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        microphones = stack.enter_context(closing(Microphones()))
        microphones.configure(sources)
        while waiting:
            if not (second := microphones.inbox.take()) or (key := second.key) not in waiting:
                continue
            if second.sound is None:
                silent[key] += 1
                if (problem := microphones.problem(key)) or silent[key] > PATIENCE_S:
                    problems[key] = problem or "no sound came"
                    waiting.remove(key)
                continue
            if key not in files:
                files[key] = _create(paths[key], stack)
                if (sensor := examine(second.sound)) != "ok":
                    problems[key] = f"{paths[key]}: {SENSOR_REASONS[sensor]}"
            files[key].writeframes(to_int16(second.sound).tobytes())  # this updates the header too
            heard[key] += 1
            on_second()
            if heard[key] == seconds:
                waiting.remove(key)
    return [Take(path, heard[key], problems.get(key)) for key, path in paths.items()]


def _create(path: Path, stack: ExitStack) -> wave.Wave_write:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context(path.open("xb"))
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror})") from error
    writer = stack.enter_context(closing(wave.Wave_write(file)))
    writer.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
    return writer
