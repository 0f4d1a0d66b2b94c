"""The systemd units: as systemd's own tools read them, and against what the programs really do."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from idlerwatch.service.config import Config, HubConfig
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import IDLERWATCH, idlerwatch, simulate, write_site

ROOT = Path(__file__).parents[1]
DAEMON, HUB = UNITS = [
    ROOT / f"systemd/{name}.service" for name in ("idlerwatch", "idlerwatch-hub")
]
INSTALLED = "/opt/idlerwatch/current/bin/idlerwatch"
MICROPHONES, BYTES_PER_MICROPHONE = 500, 2e6
PATIENCE_S = 60

each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)


def analyze(folder, unit, *arguments, edit=str):
    (folder / unit.name).write_text(edit(unit.read_text()).replace(INSTALLED, sys.executable))
    command = ["systemd-analyze", *arguments, folder / unit.name]
    return subprocess.run(command, capture_output=True, text=True)


def setting(unit, key):
    return " ".join(re.findall(rf"^{key}=(.*)$", unit.read_text(), re.MULTILINE))


def confined(unit):
    return [sys.executable, ROOT / "tests/seccomp.py", unit]


@each_unit
def test_verify_passes_and_would_catch_a_mistyped_key(tmp_path, unit):
    verify = (tmp_path, unit, "verify", "--recursive-errors=no")
    result = analyze(*verify)
    assert (result.returncode, unit.name in result.stderr) == (0, False), result.stderr
    assert analyze(*verify, edit=lambda text: text.replace("Watchdog", "WatchDog")).returncode


@each_unit
def test_exposure_is_at_most_2(tmp_path, unit):
    report = analyze(tmp_path, unit, "security", "--offline=true").stdout
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.0


def test_the_protections_that_would_lock_portaudio_out_are_off(tmp_path, monkeypatch):
    """The file names none of these, so only systemd can say what they come to."""
    monkeypatch.setenv("SYSTEMD_LOG_LEVEL", "debug")  # which makes it print what it understood
    understood = analyze(tmp_path, DAEMON, "verify").stdout
    for needed in ("PrivateDevices: no", "ProcSubset: all", "MemoryDenyWriteExecute: no"):
        assert needed in understood


@pytest.mark.parametrize(("unit", "model"), [(DAEMON, Config), (HUB, HubConfig)])
def test_the_one_writable_folder_is_the_default_data_dir(unit, model):
    writable = Path("/var/lib", setting(unit, "StateDirectory"))
    assert model.model_fields["data_dir"].default == writable


def test_the_system_call_filter_refuses_something():
    lower_priority = [sys.executable, "-c", "import os; os.nice(1)"]
    result = subprocess.run([*confined(DAEMON), *lower_priority], capture_output=True, text=True)
    assert "PermissionError" in result.stderr


@contextlib.contextmanager
def supervised(unit, config):
    """Run the unit's own command under its filter. Gives the process, and a wait for its news."""
    program, *arguments, _ = shlex.split(setting(unit, "ExecStart"))
    assert program == INSTALLED
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(config.with_suffix(".notify")))

        def told(word, timeout_s=PATIENCE_S):
            manager.settimeout(timeout_s)
            wait_until(lambda: word in manager.recv(4096).decode(), timeout_s, word)

        command = [*confined(unit), *IDLERWATCH, *arguments, config]
        with subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": address}) as process:
            try:
                yield process, told
            finally:
                process.kill()


@each_unit
def test_it_starts_reloads_and_stops_as_its_unit_expects(tmp_path, sound_system, unit):
    """It hears a sound card through PortAudio, under the unit's own filter on system calls."""
    sound_system.plug("mic0", simulate(10).reshape(1, -1), repeats=12)
    with Mosquitto() as broker, Subscriber(broker) as seen:
        config = write_site(tmp_path, {"a": {"device": "mic0"}}, broker)
        if unit == HUB:
            config.write_text(config.read_text().partition("[[conveyor]]")[0])
        with supervised(unit, config) as (process, told):
            told("READY=1")
            told("WATCHDOG=1", float(setting(unit, "WatchdogSec")))
            if unit == DAEMON:
                seen.wait_for("+/+/+/a/state", lambda m: m.json["sensor"] == "ok", PATIENCE_S)
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
                needed = sum(each.memory_info().rss for each in family)
                needed += MICROPHONES * BYTES_PER_MICROPHONE
                assert needed < float(
                    setting(unit, "MemoryMax").replace("G", "e9").replace("M", "e6")
                )
            assert "dashboard: http" in idlerwatch("status", "--config", config).stdout
            reload = setting(unit, "ExecReload").replace("$MAINPID", str(process.pid))
            subprocess.run(shlex.split(reload), check=True)
            told("RELOADING=1")
            told("READY=1")
            process.terminate()
            told("STOPPING=1")
            assert process.wait(PATIENCE_S) == 0
