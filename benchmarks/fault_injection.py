"""Break everything around the real daemon, and see what a subscriber still gets.

python -m benchmarks.fault_injection [events] [microphones] [alarms] [--faults 1000] [--seed 0]

It exits 1 if a target is missed. All sound is simulated.
"""

import argparse
import contextlib
import itertools
import random
import signal
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from benchmarks import fault_campaign
from idlerwatch.service.streaming import SoundServer
from mosquitto import Mosquitto, Subscriber, free_port, wait_until
from rig import GEOMETRY, IDLERWATCH, Daemon, SteppedClock, simulate, topic, write_site, write_wav
from virtual_microphone import SoundSystem

UNKNOWN_WITHIN_S, BACK_WITHIN_S, STOP_WITHIN_S = 5, 15, 5
OUTAGE_S = 12
"""Long enough for the back-off to reach its longest."""
ALARM_PATIENCE_S = 90


def report(good, text):
    print(f"{'pass' if good else 'FAIL'}  {text}", flush=True)
    return good


def events(folder, options):
    for result in fault_campaign.run(folder, options.faults, options.sites, options.seed):
        yield report(*result)


def ended_s(message):
    return datetime.fromisoformat(message.json["time"]).timestamp()


def microphones(folder, _options):
    healthy, flowing, port = simulate(20), threading.Event(), free_port()
    flowing.set()

    def unless_hung():
        for second in itertools.cycle(healthy):
            if not flowing.is_set():
                flowing.wait()
                return
            yield second

    with contextlib.ExitStack() as stack:
        system = stack.enter_context(SoundSystem())
        other = stack.enter_context(SoundServer({"mic": lambda: itertools.cycle(healthy)}))
        servers = []

        def serve():
            servers.append(stack.enter_context(SoundServer({"mic": unless_hung}, port)))

        def plug(name="mic0"):
            system.plug(name, healthy.reshape(1, -1), repeats=15)

        def freeze_capture():
            children = psutil.Process(daemon.process.pid).children(recursive=True)
            next(each for each in children if "mic0" in each.cmdline()).send_signal(signal.SIGSTOP)

        plug(), plug("mic1"), serve()
        idlers = {
            "device": {"device": "mic0"},
            "other-device": {"device": "mic1"},
            "stream": {"url": f"{servers[0].url}/mic"},
            "other-stream": {"url": f"{other.url}/mic"},
        }
        broker = stack.enter_context(Mosquitto())
        seen = stack.enter_context(Subscriber(broker))
        daemon = stack.enter_context(Daemon(write_site(folder, idlers, broker), system.environment))

        def state_after(idler, since, heard):
            def matches(message):
                return message.time > since and (message.json["sensor"] == "ok") == heard

            return seen.wait_for(topic(idler, "state"), matches, 60).time - since

        for name, victims, harm, mend in (
            ("device unplugged", ["device"], lambda: system.unplug("mic0"), plug),
            ("capture process hung", ["device"], freeze_capture, None),
            ("sound system hung", ["device", "other-device"], system.hang, system.resume),
            ("stream unplugged", ["stream"], lambda: servers[-1].server_close(), serve),
            ("stream hung", ["stream"], flowing.clear, flowing.set),
        ):
            for idler in idlers:
                daemon.wait_for(idler, sensor="ok")
            time.sleep(3)
            began = time.time()
            harm()
            unknown_s = max(state_after(idler, began, heard=False) for idler in victims)
            if mend:
                time.sleep(OUTAGE_S - unknown_s)
            mended = time.time() if mend else began + unknown_s
            if mend:
                mend()
            back_s = max(state_after(idler, mended, heard=True) for idler in victims)
            time.sleep(2)
            lost, until = 0, time.time()
            for idler in idlers.keys() - victims:
                windows = [m for m in seen.on(topic(idler, "window")) if m.json["sensor"] == "ok"]
                ends = [end for end in map(ended_s, windows) if end > began - 2]
                lost += int((np.diff([*ends, until]).round() - 1).clip(0).sum())
            yield report(
                unknown_s <= UNKNOWN_WITHIN_S and back_s <= BACK_WITHIN_S and not lost,
                f"{name}: unknown after {unknown_s:.1f} s, back after {back_s:.1f} s; "
                f"the others lost {lost} windows",
            )

        for hang in (system.hang, flowing.clear, broker.stall):
            hang()
        time.sleep(7)  # until each source is stuck opening again
        began = time.time()
        clean = daemon.stop() == 0
        stop_s = time.time() - began
        yield report(
            clean and stop_s < STOP_WITHIN_S,
            f"devices, stream and broker all hung: stopped in {stop_s:.1f} s",
        )


TROUBLES = (
    "nothing wrong",
    "disk full from the start",
    "disk fills",
    "data folder read-only",
    "dashboard's port in use",
    "corrupt history.sqlite",
    "corrupt outbox.sqlite",
    "corrupt state/cv01.conveyor/a.json.gz",
    "clock steps a year forward",
    "clock steps a year back",
    "garbage on the PLC's topics",
    "20 MB on the PLC's topics",
)


def alarms(folder, _options):
    recording = write_wav(folder / "faulty.wav", simulate(ALARM_PATIENCE_S, "A32"))
    with ThreadPoolExecutor(len(TROUBLES)) as pool:
        for result in pool.map(lambda trouble: alarm_despite(trouble, recording), TROUBLES):
            yield report(*result)


def alarm_despite(trouble, recording):
    folder = Path(tempfile.mkdtemp(dir=recording.parent))
    (data := folder / "data").mkdir()
    command, clock, damaged = IDLERWATCH, None, None
    fill = f"head -c 5M /dev/zero > {data}/filler 2>/dev/null"
    if trouble.startswith("disk"):  # a small disk that only this daemon sees, without root
        script = (
            f"mount -t tmpfs -o size=4m disk {data} && {{ {fill if 'start' in trouble else ':'}"
        )
        command = ["unshare", "-rm", "sh", "-c", script + '; exec "$@"; }', "-", *IDLERWATCH]
    if "read-only" in trouble:
        script = f'mount -t tmpfs -o ro disk {data} && exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, "-", *IDLERWATCH]
    if trouble.startswith("clock"):
        clock = SteppedClock(folder)
    with (
        Mosquitto() as broker,
        Subscriber(broker, "idlerwatch/#") as seen,
        socket.create_server(("127.0.0.1", 0)) as squatter,
    ):
        web = f"127.0.0.1:{squatter.getsockname()[1] if 'port' in trouble else 0}"
        conveyor = f'{GEOMETRY}\nplc = {{ running_topic = "running", speed_topic = "speed" }}'
        config = write_site(folder, {"a": {"file": recording}}, broker, conveyor=conveyor, web=web)
        if trouble.startswith("corrupt"):
            with Daemon(config) as daemon:
                daemon.wait_for("a", sensor="ok")
                daemon.stop()
            path = data / trouble.removeprefix("corrupt ")
            path.write_bytes(damaged := random.randbytes(path.stat().st_size))
        with Daemon(config, clock and clock.environment, command) as daemon:
            began = time.time()
            time.sleep(7)
            if trouble == "disk fills":
                with contextlib.suppress(OSError):
                    Path(f"/proc/{daemon.process.pid}/root{data}/filler").write_bytes(
                        bytes(5 << 20)
                    )
            if clock:
                clock.set(365 * 86_400 * (1 if "forward" in trouble else -1))
            if "PLC" in trouble:
                for name, _ in itertools.product(("running", "speed"), range(3)):
                    seen.publish(name, random.randbytes(20_000_000 if "MB" in trouble else 99))
            try:
                arrivals = [
                    seen.wait_for(
                        topic("a", kind), lambda m: m.json["condition"] == "alarm", ALARM_PATIENCE_S
                    )
                    for kind in ("event", "state")
                ]
                if trouble.startswith("disk"):
                    wait_until(lambda: "No space" in daemon.log(), what="the disk to be full")
            except TimeoutError as error:
                return False, f"{trouble}: {error}\n{daemon.log()}"
            stopping = time.time()
            stopped = daemon.stop() == 0
            stop_s = time.time() - stopping
    kept = not damaged or damaged in [each.read_bytes() for each in data.rglob("*.damaged-1")]
    text = f"{trouble}: alarm after {max(each.time for each in arrivals) - began:.0f} s"
    text += f", stopped in {stop_s:.1f} s" + (", file set aside" if damaged and kept else "")
    return kept and stopped and stop_s < STOP_WITHIN_S, text


def main():
    parts = {part.__name__: part for part in (events, microphones, alarms)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--sites", type=int, default=10, help="how many share them, side by side")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = []
    for name in options.parts or parts:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            results += parts[name](Path(folder), options)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
