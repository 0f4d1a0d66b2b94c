"""The work of the `replay` command: a site's configuration in, lines out."""

import sys
from pathlib import Path

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Verdict
from idlerwatch.recordings.replay import RecordedConveyor, Replay
from idlerwatch.recordings.speed_log import SpeedLog, read_speed_log
from idlerwatch.service.config import load_config


def load_replay(config_file: Path, speed_log: Path | None = None) -> Replay:
    """The idlers that have a `file`, on their conveyors."""
    config = load_config(config_file)
    usual_speeds = {conveyor.name: conveyor.speed for conveyor in config.conveyor}
    logs = read_speed_log(speed_log, usual_speeds) if speed_log else {}
    conveyors = []
    for conveyor in config.conveyor:
        if idlers := [idler for idler in conveyor.idler if idler.file]:
            conveyors.append(
                RecordedConveyor(
                    conveyor.model_copy(update={"idler": idlers}).layout(),
                    tuple((idler.file, idler.channel) for idler in idlers if idler.file),
                    conveyor.model or config.model,
                    logs.get(conveyor.name, SpeedLog({})),
                )
            )
    if not conveyors:
        raise UserError(f'{config_file}: nothing to replay; give an idler file = "recording.wav"')
    if live := sum(not idler.file for idler in config.idlers().values()):
        print(f"Idlers left out, as they have no file: {live}", file=sys.stderr)
    return Replay(conveyors)


def json_line(verdict: Verdict) -> str:
    """The published message with `second` in front, spliced in as text for speed."""
    fields = verdict.model_dump_json().removeprefix("{")
    return f'{{"second":{verdict.time.timestamp():.0f},{fields}'


def text_line(verdict: Verdict) -> str:
    return (
        f"{verdict.time.timestamp():>6.0f} s  {verdict.conveyor}/{verdict.idler}  "
        f"{verdict.condition:<8}{verdict.fault or '-':<17}{verdict.reason}"
    )
