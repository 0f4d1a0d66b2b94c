"""Labelled recordings, laid out for `train`: one folder per label, one file per microphone."""

import wave
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from idlerwatch import RATE_HZ
from idlerwatch.audio.sources import to_int16
from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.diagnosis.sensor import examine
from idlerwatch.service.microphones import Wiring, listen


class Take(NamedTuple):
    path: Path
    seconds: int
    problem: str | None


def record(
    sources: Wiring,
    folder: Path,
    seconds: int,
    on_second: Callable[[], None] = lambda: None,
) -> list[Take]:
    """Record every idler at once. What was heard before a failure or Ctrl-C is kept."""
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}Z"
    paths = {
        key: folder / f"{'_'.join(key)}_{stamp}.wav" for keys in sources.values() for key in keys
    }
    files, problems = {}, {}
    heard: Counter[IdlerKey] = Counter()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        for key, sound in stack.enter_context(closing(listen(sources, seconds))):
            if isinstance(sound, str):
                problems[key] = sound
                continue
            if key not in files:
                files[key] = _create(paths[key], stack)
                if (sensor := examine(sound)) != "ok":
                    problems[key] = f"{paths[key]}: {SENSOR_REASONS[sensor]}"
            files[key].writeframes(to_int16(sound).tobytes())  # this updates the header too
            heard[key] += 1
            on_second()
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
