"""The real daemon as a process, and sites for it to run."""

import json
import os
import signal
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import psutil

from idlerwatch import RATE_HZ
from idlerwatch.audio.sources import to_int16
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.service.status import ask
from idlerwatch.simulation.idler import SimulatedIdler, Site
from mosquitto import wait_until

IDLERWATCH = [sys.executable, "-m", "idlerwatch"]
GEOMETRY = 'belt_speed_m_s = 1.6\nroller_diameter_mm = 89\nbearing = "6204"'


def accelerated(speed, **constants):
    """The command, with that many ticks a second. Only files can keep up with it."""
    program = (
        "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'\n"
        "from idlerwatch.service import workers\n"
        f"vars(workers).update({constants}, PERIOD_S=1 / {speed})\n"
        "from idlerwatch.cli import main; main()"
    )
    return [sys.executable, "-c", program]


def simulate(seconds, fault="A0", seed=0, snr_db=0):
    """Seconds of one simulated idler, as rows."""
    idler = SimulatedIdler(PAPER_IDLER, Site.draw(1), seed)
    idler.fail(fault, snr_db)
    return np.array([idler.window() for _ in range(seconds)])


def write_wav(path, *channels, rate_hz=RATE_HZ):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate_hz, 0, "NONE", ""))
        file.writeframes(to_int16(np.stack([each.ravel() for each in channels], axis=1)).tobytes())
    return path


def write_site(folder, idlers, broker=None, top="", conveyor=GEOMETRY, web="127.0.0.1:0"):
    """A site.toml with one conveyor. `idlers` maps each name to its keys."""
    lines = ['site = "pit"', 'node = "pc"', 'data_dir = "data"', top, "[web]", f'listen = "{web}"']
    if broker:
        lines += ["[mqtt]", f'url = "{broker.url}"']
    lines += ["[[conveyor]]", 'name = "cv01"', conveyor]
    for name, keys in idlers.items():
        lines += ["[[conveyor.idler]]", f'name = "{name}"']
        lines += [f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items()]
    path = Path(folder) / "site.toml"
    path.write_text("\n".join(lines) + "\n")
    return path


def topic(idler, kind):
    return f"idlerwatch/pit/cv01/{idler}/{kind}"


def idlerwatch(*arguments, environment=None):
    """Run a command to its end."""
    return subprocess.run(
        [*IDLERWATCH, *map(str, arguments)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )


class Daemon:
    """`idlerwatch run` on a site from `write_site`. Its log is kept across restarts."""

    def __init__(self, config, environment=None, command=IDLERWATCH):
        self.config, self.data_dir = config, config.parent / "data"
        self._environment, self._command = os.environ | (environment or {}), command
        self._log = config.parent / "daemon.log"

    def __enter__(self):
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("ab") as log:
            stream = os.fstat(log.fileno())
            journal = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
            self._starts = self.log().count(">watching ")
            self.process = subprocess.Popen(
                [*self._command, "run", "--config", self.config],
                env=self._environment | journal,
                stderr=log,
            )

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log()
            return self.log().count(">watching ") > self._starts

        wait_until(ready, 60, "the daemon to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Returns the exit status."""
        self.process.terminate()
        return self.process.wait(30)

    def reload(self):
        """Returns whether the daemon took up the new files."""
        before = self.log()
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: ">reload" in self.log()[len(before) :], what="the reload")
        return ">reloaded" in self.log()[len(before) :]

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [each for each in children if each.status() != psutil.STATUS_ZOMBIE]

    def log(self):
        return self._log.read_text()

    def status(self):
        return ask(self.data_dir)

    def idlers(self):
        """Each idler's latest verdict, with `microphone` and `dropped`."""
        try:
            return {each["idler"]: each for each in self.status()["idlers"]}
        except UserError:
            return {}

    def wait_for(self, idler, timeout_s=60, **wanted):
        def state():
            found = self.idlers().get(idler, {})
            return found if wanted.items() <= found.items() else None

        return wait_until(state, timeout_s, f"{idler} to be {wanted}")


class SteppedClock:
    """A wall clock for one process, through libfaketime. Its monotonic clock is left alone."""

    def __init__(self, folder):
        self._file = Path(folder) / "clock"
        self.set(0)
        self.environment = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }

    def set(self, offset_s):
        self._file.with_suffix(".new").write_text(f"{offset_s:+}\n")
        self._file.with_suffix(".new").replace(self._file)
