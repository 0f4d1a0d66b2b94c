"""The real daemon on a simulated conveyor, with a broker of its own, all on loopback."""

import asyncio
import itertools
import logging
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import paho.mqtt.client as paho
from amqtt.broker import Broker

from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import Verdict
from idlerwatch.dsp.types import Array
from idlerwatch.service.config import load_config
from idlerwatch.service.status import ask
from idlerwatch.service.streaming import SoundServer
from idlerwatch.simulation.belt import SimulatedBelt

IDLERS = ("041", "042", "043", "044", "045", "046")
POSITIONS_M = (6, 12, 18, 24, 30, 36)
FAILS_AT_S, FAULT, FAULT_AT_M, FAULT_ROLLER, FAULT_DB = 15, "A32", 19.5, "centre", 0
STORY = (
    f"The daemon is listening to a simulated belt through {len(IDLERS)} microphones. After "
    f"{FAILS_AT_S} s, the {FAULT_ROLLER} roller at {FAULT_AT_M} m gets a pit in its outer race."
)
TOPIC = "idlerwatch/demo/+/+/window"
START_S = 60
"""The daemon needs a few seconds to start, and far more on a cold or busy computer."""

CONFIG = """\
site = "demo"
node = "demo-pc"
data_dir = "data"

[mqtt]
url = "mqtt://127.0.0.1:{broker_port}"
protocol = "3.1.1"

[web]
listen = "127.0.0.1:0"

[[conveyor]]
name = "cv01"
belt_speed_m_s = 4.0
frame_spacing_m = 1.5
rollers = [
  {{ name = "wing", diameter_mm = 152, bearing = "6308" }},
  {{ name = "centre", diameter_mm = 178, bearing = "6310" }},
]
"""
IDLER = """
[[conveyor.idler]]
name = "{name}"
position_m = {position_m}
url = "{url}/belt"
channel = {channel}
"""


class Demo:
    """Use it in a `with` block. Nothing is left behind."""

    def __enter__(self) -> "Demo":
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="idlerwatch-")))
            self.broker_port = stack.enter_context(_broker())
            self._heard = stack.enter_context(_subscriber(self.broker_port))
            config, self._log = folder / "site.toml", folder / "daemon.log"
            server = stack.enter_context(SoundServer({"belt": partial(_sound, config)}))
            idlers = (
                IDLER.format(name=name, position_m=position_m, url=server.url, channel=channel)
                for channel, (name, position_m) in enumerate(
                    zip(IDLERS, POSITIONS_M, strict=True), 1
                )
            )
            config.write_text("".join([CONFIG.format(broker_port=self.broker_port), *idlers]))
            self._daemon = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "idlerwatch", "run", "--config", config],
                    stderr=stack.enter_context(self._log.open("w")),
                )
            )
            stack.callback(self._daemon.terminate)
            self.dashboard_url = self._await_dashboard(folder / "data")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def verdicts(self, seconds: float | None) -> Iterator[Verdict]:
        """What a subscriber to the broker receives."""
        began_s = time.monotonic()
        while seconds is None or time.monotonic() - began_s < seconds:
            self._require_daemon()
            with suppress(queue.Empty):
                yield Verdict.model_validate_json(self._heard.get(timeout=0.2))

    def _require_daemon(self) -> None:
        if self._daemon.poll() is not None:
            last_line = self._log.read_text().strip().rpartition("\n")[2]
            raise UserError(f"the demo's daemon ended: {last_line}")

    def _await_dashboard(self, data_dir: Path) -> str:
        for _ in range(10 * START_S):
            self._require_daemon()
            with suppress(UserError):
                if url := ask(data_dir)["dashboard"]:
                    return url
            time.sleep(0.1)
        raise UserError(f"the demo's daemon did not start within {START_S} s")


def _sound(config: Path) -> Iterator[Array]:
    belt = SimulatedBelt(load_config(config).conveyor[0].layout(), seed=1)
    for second in itertools.count():
        if second == FAILS_AT_S:
            belt.fail(FAULT, FAULT_AT_M, FAULT_ROLLER, FAULT_DB)
        yield belt.second()


@contextmanager
def _broker() -> Iterator[int]:
    """amqtt on a free port, in a thread."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def start() -> Broker:
        broker = Broker(config)
        await broker.start()
        return broker

    broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield port
    finally:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(timeout=2)


@contextmanager
def _subscriber(port: int) -> Iterator[queue.SimpleQueue[bytes]]:
    heard: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: heard.put(bytes(message.payload))
    client.connect("127.0.0.1", port)
    client.subscribe(TOPIC)
    client.loop_start()
    try:
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()
