import json
import subprocess
import sys

import numpy as np
import pytest

from idlerwatch.audio.encode import write_sound
from idlerwatch.cli.replay import json_line, load_replay
from idlerwatch.core.errors import UserError
from idlerwatch.recordings import replay as replaying
from idlerwatch.recordings.speed_log import read_speed_log
from scenes import idler, seconds

CONVEYOR = """
[[conveyor]]
name = "{}"
belt_speed_m_s = 1.6
roller_diameter_mm = 89
bearing = "6204"
"""
IDLER = '[[conveyor.idler]]\nname = "{}"\nfile = "{}"\nchannel = {}\n'
SECONDS = 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    healthy, faulty = seconds(idler(seed=2), SECONDS), seconds(idler("A21", -3), SECONDS)
    write_sound(folder / "two.wav", np.stack([healthy, faulty], axis=1))
    write_sound(folder / "short.wav", healthy[:3])
    (folder / "cut.wav").write_bytes((folder / "short.wav").read_bytes()[:200_000])
    return folder


def site(folder, **conveyors):
    text = 'site = "s"\ndata_dir = "data"\n'
    for name, idlers in conveyors.items():
        text += CONVEYOR.format(name) + "".join(IDLER.format(*each) for each in idlers)
    (path := folder / "site.toml").write_text(text)
    return path


def replay(*arguments):
    command = [sys.executable, "-m", "idlerwatch", "replay", "--config", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_events_name_the_faulty_channel_and_nothing_is_stored(folder):
    result = replay(site(folder, cv=[("a", "two.wav", 1), ("b", "two.wav", 2)]), "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0 and not (folder / "data").exists()
    assert [(e["second"], e["previous"]) for e in events[:2]] == [(1, None)] * 2
    assert {(e["idler"], e["fault"]) for e in events if e["alarm"]} == {("b", "inner_race")}
    assert len(events) < SECONDS / 2


def test_a_file_is_read_once_and_one_that_ends_is_not_heard(folder, monkeypatch):
    opened, read = [], replaying.read_windows
    monkeypatch.setattr(replaying, "read_windows", lambda path: opened.append(path) or read(path))
    config = site(folder, cv=[("a", "two.wav", 1), ("b", "two.wav", 2), ("c", "short.wav", 1)])
    heard = list(load_replay(config).verdicts())
    assert len(opened) == 2 and len(heard) == SECONDS
    assert (heard[-1][2].condition, heard[-1][2].sensor) == ("unknown", "no_audio")


def test_several_processes_print_what_one_would(folder):
    conveyors = {f"cv{n}": [("a", "short.wav", 1)] for n in range(3)} | {"z": [("a", "cut.wav", 1)]}
    config = site(folder, **conveyors)
    result = replay(config, "--json", "--windows")
    alone = [json_line(verdict) for second in load_replay(config).verdicts() for verdict in second]
    assert result.stdout.splitlines() == alone and len(alone) == 12
    assert result.returncode == 1 and "cut.wav: it breaks off" in result.stderr
    assert json.loads(alone[-1])["sensor"] == "no_audio"


@pytest.mark.parametrize(
    ("file", "channel", "cause"), [("no.wav", 1, "no such file"), ("short.wav", 2, "no channel 2")]
)
def test_a_wrong_file_stops_it_with_one_line(folder, file, channel, cause):
    result = replay(site(folder, a=[("a", "short.wav", 1)], b=[("a", file, channel)]))
    assert result.returncode == 1 and not result.stdout
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_the_speed_log_stands_in_for_the_plc(folder):
    (log := folder / "log.csv").write_text("Trend\nSecond;Conveyor;Speed\n2;CV;0\n\n1;cv;1,2\n")
    config = site(folder, cv=[("a", "short.wav", 1)])
    verdicts = [verdict for (verdict,) in load_replay(config, log).verdicts()]
    assert [verdict.plc for verdict in verdicts] == ["missing", "ok", "ok"]
    assert verdicts[2].condition == "stopped"
    assert read_speed_log(log, {"cv": 1.6})["cv"].belt(2).speed_ratio == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,cv9,1.6", "row 2, column conveyor"),
        ("0,cv,82", "row 2, column speed"),
        ("12:00:01,cv,1.6", "row 2, column second"),
        ("0,blind,1.6", "usual belt_speed_m_s"),
        ("", "no rows"),
    ],
)
def test_a_wrong_speed_log_names_the_row(tmp_path, row, cause):
    (log := tmp_path / "log.csv").write_text(f"second,conveyor,speed\n{row}\n")
    with pytest.raises(UserError, match=cause):
        read_speed_log(log, {"cv": 1.6, "blind": None})
