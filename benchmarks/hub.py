"""The hub's pages, processor time and memory, with a large site's PCs on a real mosquitto.

    python -m benchmarks.hub [--pcs 20] [--microphones 5000] [--seconds 120]

The PCs are simulated down to their messages: each has its own connection, and sends every idler's
state at the usual heartbeat. One idler in a hundred is in alarm, and some change every second.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import paho.mqtt.client as paho
import psutil

from benchmarks.dashboard import WHEN_PAINTED
from idlerwatch.core.events import new_event
from idlerwatch.core.messages import Verdict
from idlerwatch.outputs.topics import NodeInfo, State, idler_topic, node_topic

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import chromium, new_page
from hub_rig import Hub
from mosquitto import Mosquitto, wait_until

HEARTBEAT_S = 10
PER_CONVEYOR = 200
ALARM_SHARE = 0.01
CHANGES_PER_S = 0.0004
"""For each microphone: 35 events a day, which is a busy site."""
LOADS = 5
OPINIONS = {
    "speed": {"source": "heard", "ratio": 1.01, "belt_speed_m_s": 4.04},
    "model": {"label": "A0", "confidence": 0.98, "trusted": True},
    "cross_check": {"fault": None, "frequency_hz": None, "envsi": 0.02, "turn_hz": 8.4},
    "baseline": {"score": 0.7, "deviates": False},
}


def key_of(number):
    return f"cv{number // PER_CONVEYOR:02}", f"{number % PER_CONVEYOR:03}"


def verdict_of(number, failing):
    (conveyor, idler), position_m = key_of(number), 6.0 * (number % PER_CONVEYOR)
    fields = {"condition": "ok", "reason": "Nothing abnormal is heard."}
    if failing:
        reason = "There is knocking 25.7 times a second, the rate of a damaged outer bearing race."
        fields = {"condition": "alarm", "fault": "outer_race", "stage": "final", "reason": reason}
        fields |= {"severity": 60 + number % 40, "roller": "wing", "position_m": position_m}
        fields["findings"] = [fields.copy()]
    place = {"asset": f"PLANT-{conveyor}-{idler}", "microphone_m": position_m}
    now = datetime.now(UTC)
    return Verdict(conveyor=conveyor, idler=idler, time=now, **place, **fields, **OPINIONS)


def run_pcs(port, pcs, microphones):
    """Until killed. A conveyor's 200 microphones do not end where a PC's do."""
    chance, clients = random.Random(1), []
    owners = [number * pcs // microphones for number in range(microphones)]
    for pc in range(pcs):
        clients.append(client := paho.Client(paho.CallbackAPIVersion.VERSION2, f"pc{pc}"))
        client.will_set(status := node_topic("pit", f"pc{pc}", "status"), "offline", 1, True)
        client.connect("127.0.0.1", port)
        client.loop_start()
        idlers = [key_of(number) for number, owner in enumerate(owners) if owner == pc]
        info = NodeInfo(node=f"pc{pc}", idlers=idlers, dashboard=f"https://pc{pc}:8080")
        client.publish(node_topic("pit", f"pc{pc}", "info"), info.model_dump_json(), 1, True)
        client.publish(status, "online", 1, True)

    def send(number, with_event):
        verdict, client = verdict_of(number, number in failing), clients[owners[number]]
        topic = idler_topic("pit", *key_of(number), "")
        state = State(**dict(verdict), node=f"pc{owners[number]}", stale_after_s=3 * HEARTBEAT_S)
        if with_event:
            client.publish(topic + "event", new_event(verdict, None).model_dump_json(), 1)
        client.publish(topic + "state", state.model_dump_json(), 1, True)

    failing = set(chance.sample(range(microphones), max(1, round(ALARM_SHARE * microphones))))
    began_s = time.monotonic()
    for second in range(sys.maxsize):
        for number in range(second % HEARTBEAT_S, microphones, HEARTBEAT_S):
            send(number, with_event=second < HEARTBEAT_S)
        for _ in range(int(CHANGES_PER_S * microphones / 2 + chance.random())):
            changed = {chance.choice(sorted(failing)), chance.randrange(microphones)}
            if len(changed - failing) == 1:
                failing ^= changed
                for number in changed:
                    send(number, with_event=True)
        time.sleep(max(0, began_s + second + 1 - time.monotonic()))


def watch(hub, what, seconds):
    process = psutil.Process(hub.process.pid)
    busy_s, peak = sum(process.cpu_times()[:2]), 0
    for _ in range(seconds):
        time.sleep(1)
        peak = max(peak, process.memory_info().rss)
    share = (sum(process.cpu_times()[:2]) - busy_s) / seconds
    print(
        f"| {what} | {share:.0%} of a core, at most {peak / 1e6:.0f} MB, "
        f"{count_unknown(hub)} idlers unknown (load average {os.getloadavg()[0]:.1f}) |"
    )


def count_unknown(hub):
    return sum(idler["condition"] == "unknown" for idler in hub.status()["idlers"])


def time_pages(browser, hub):
    pages = {
        "Overview": ("/", "#work .row", 1),
        "Events": ("/events", "#entries .row", 1),
        "Idler": ("/idler?conveyor=cv00&idler=000", ".detector", 3),
        "Planner": ("/planner", "#planner tbody tr", 1),
    }
    url = hub.url
    for name, (path, *sign) in pages.items():
        times_ms = []
        for _ in range(LOADS):
            with new_page(browser) as page:
                page.goto(url + path, wait_until="commit")
                times_ms.append(page.evaluate(WHEN_PAINTED, sign))
        median_ms, worst_ms = statistics.median(times_ms), max(times_ms)
        print(f"| {name} | {median_ms:.0f} ms with an empty cache, at worst {worst_ms:.0f} ms |")
    for path in ("/export/work-list.csv", "/export/planner.xlsx", "/metrics"):
        began_s = time.monotonic()
        size = len(hub.fetch(path))
        print(f"| `{path}` | {size / 1e3:.0f} kB in {1000 * (time.monotonic() - began_s):.0f} ms |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pcs", type=int, default=20)
    parser.add_argument("--microphones", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=120, help="of each of the two watches")
    size = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Mosquitto() as broker,
        Hub(Path(scratch), broker) as hub,
    ):
        arguments = broker.port, size.pcs, size.microphones
        pcs = multiprocessing.Process(target=run_pcs, args=arguments, daemon=True)
        pcs.start()
        time.sleep(HEARTBEAT_S)
        wait_until(lambda: len(hub.status()["idlers"]) == size.microphones, 120)
        wait_until(lambda: not count_unknown(hub), 120)
        print(f"{size.microphones} microphones on {size.pcs} PCs\n")
        print("| Figure | Result |\n|---|---|")
        watch(hub, "No page open", size.seconds)
        with chromium() as browser:
            time_pages(browser, hub)
            with new_page(browser) as page:
                page.goto(hub.url)
                watch(hub, "The overview open", size.seconds)
        pcs.kill()


if __name__ == "__main__":
    main()
