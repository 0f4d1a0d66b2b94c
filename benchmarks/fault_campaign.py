"""Random, overlapping failures around the real daemon, and a count of the events that survive.

benchmarks.fault_injection runs it. Each site's microphones fall silent every other second, so
that events never stop coming.
"""

import contextlib
import json
import random
import shutil
import sqlite3
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.fault_host import Host, time_ms
from idlerwatch.storage.outbox import Queued
from mosquitto import Mosquitto, Subscriber, wait_until
from rig import Daemon, simulate, topic, write_site, write_wav

MICROPHONES = 4
LONGEST_GAP_S, LONGEST_OUTAGE_S = 3.0, 6.0
REPLAY_S = 15
"""As on a site, it exceeds the time for which the host can be deaf without its will saying so."""
CALM_SHARE = 0.02
"""Now and then a gap outlasts REPLAY_S, so that the node does come to forget events."""
PATIENCE_S = 180
SHARES = {
    "daemon killed": 8,
    "file damaged": 8,
    "broker killed": 12,
    "broker stalled": 12,
    "broker restarted": 12,
    "Sparkplug host killed": 16,
    "Sparkplug host cut off with no will": 16,
    "Sparkplug host lost messages": 16,
}
QUEUES = ("outbox.sqlite", "sparkplug.sqlite")
UNREADABLE = (sqlite3.Error, ValueError, TypeError)
FILES = (*QUEUES, "history.sqlite", "retained.json", "state/*/")


def read_events(database):
    """The events in a file by id, and whether it is sound. The file is left as the kill left it."""
    query = "SELECT * FROM message" if database.name in QUEUES else "SELECT id, entry FROM log"
    events, sound = {}, False
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(*UNREADABLE):
        for part in database.parent.glob(f"{database.name}*"):
            shutil.copy(part, folder)
        with contextlib.closing(sqlite3.connect(Path(folder, database.name))) as copy:
            for event in filter(None, map(event_in, copy.execute(query))):
                events[event["id"]] = event
            sound = copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return events, sound


def event_in(row):
    """Damage must not invent an event, so a row's checksum, or its two ids, have to agree."""
    with contextlib.suppress(*UNREADABLE, KeyError):
        match row:
            case (event_id, entry) if (event := json.loads(entry)["event"])["id"] == event_id:
                return event
            case (*fields, checksum) if len(fields) > 1 and Queued(*fields).checksum == checksum:
                return json.loads(Queued(*fields).payload)
    return None


def damage(path, rng):
    data = bytearray(path.read_bytes())
    at = rng.randrange(len(data))
    match rng.choice(["bit", "page", "cut", "all"]):
        case "bit":
            data[at] ^= 1 << rng.randrange(8)
        case "page":
            data[at : at + 4096] = rng.randbytes(len(data[at : at + 4096]))
        case "cut":
            del data[at:]
        case "all":
            data = rng.randbytes(len(data))
    path.write_bytes(data)


class Campaign:
    """One daemon, its broker, a JSON subscriber with a persistent session, and a Sparkplug host."""

    def __init__(self, stack, folder, recording, rng):
        self.rng, self.done = rng, Counter()
        self.broker = stack.enter_context(Mosquitto(persistent=True))
        self.seen = stack.enter_context(Subscriber(self.broker, topic("+", "event"), True))
        self.host = stack.enter_context(contextlib.closing(Host(self.broker)))
        top = f'[mqtt]\nurl = "{self.broker.url}"\nkeepalive_s = 1\nwindows = false\n'
        top += f'[sparkplug]\nprimary_host = "scada"\nreplay_s = {REPLAY_S}'
        idlers = {f"{n}": {"file": recording} for n in range(MICROPHONES)}
        self.daemon = stack.enter_context(Daemon(write_site(folder, idlers, top=top)))
        self.outages = {}
        """For the broker and for the host: when its outage ends, and how."""
        self.recorded, self.found_in = {}, defaultdict(set)
        """Every event ever found on disk, by id, and by file the ids found there."""
        self.ever_damaged, self.checks = set(), []

    def run(self, faults):
        self.catch_up()
        while self.done.total() < faults:
            until = time.monotonic() + self.rng.uniform(0, LONGEST_GAP_S)
            if self.rng.random() < CALM_SHARE:
                until += LONGEST_OUTAGE_S + REPLAY_S
            while time.monotonic() < until:
                self.mend(time.monotonic())
                time.sleep(0.05)
            self.inflict(*self.rng.choices(list(SHARES), list(SHARES.values())))
        self.catch_up()
        self.daemon.kill()
        self.inspect()
        self.daemon.start()
        self.catch_up()
        return self.count()

    def inflict(self, fault):
        broker, host, victim = self.broker, self.host, fault.split()[0]
        if victim in self.outages:
            return
        mend = None
        match fault:
            case "daemon killed":
                self.daemon.kill()
                self.inspect()
                self.daemon.start()
            case "file damaged":
                if not (fault := self.damage_a_file()):
                    return
            case "broker killed":
                broker.kill_once_saved()
                mend = broker.start
            case "broker stalled":
                broker.stall()
                mend = broker.resume
            case "broker restarted":
                broker.process.terminate()
                broker.process.wait()
                broker.start()
            case "Sparkplug host killed":
                host.kill()
                mend = host.start
            case "Sparkplug host cut off with no will":
                host.deaf, mend = True, host.start_before_the_will
            case "Sparkplug host lost messages":
                host.deaf, mend = True, host.listen
        self.done[fault] += 1
        if mend:
            self.outages[victim] = time.monotonic() + self.rng.uniform(0, LONGEST_OUTAGE_S), mend

    def mend(self, now_s):
        for victim, (end_s, mend) in list(self.outages.items()):
            if end_s <= now_s:
                del self.outages[victim]
                mend()

    def catch_up(self):
        """End every outage, and wait until both subscribers have a new event."""
        self.mend(float("inf"))
        since_ms = 1000 * time.time()

        def arrived():
            assert self.daemon.process.poll() is None, self.daemon.log()[-3000:]
            newest = [time_ms(message.json) for message in self.seen.messages[-1:]]
            return newest > [since_ms] and self.host.last_live_ms > since_ms

        try:
            wait_until(arrived, PATIENCE_S)
        except TimeoutError:
            print(f"events stopped: {self.daemon.status()['links']}", flush=True)
            raise

    def damage_a_file(self):
        """A queue is damaged only once its events have arrived, since it is their only copy."""
        name = self.rng.choice(FILES)
        if name in QUEUES:
            self.catch_up()
            time.sleep(0.3)  # for the rest of this second's events
        self.daemon.kill()
        waiting = self.inspect()
        files = [
            path
            for path in sorted(self.daemon.data_dir.glob(name + "*"))
            if path.is_file() and path.stat().st_size and "damaged" not in path.name
            if not path.name.endswith("-shm")
        ]
        if name in QUEUES and waiting[name] - self.delivered()[name]:
            files = []
        if files:
            damage(self.rng.choice(files), self.rng)
            self.ever_damaged.add(name)
        self.daemon.start()
        return f"{name.split('/')[0]} damaged" if files else "daemon killed"

    def inspect(self):
        """Note every event that the dead daemon has on disk. Returns those in its queues."""
        waiting = {}
        for name in (*QUEUES, "history.sqlite"):
            events, sound = read_events(self.daemon.data_dir / name)
            if name not in self.ever_damaged:
                self.checks.append(sound)
            self.recorded = events | self.recorded
            self.found_in[name] |= events.keys()
            waiting[name] = set(events)
        return waiting

    def events(self):
        """By id, in the order of first arrival."""
        return {event["id"]: event for event in (m.json for m in list(self.seen.messages))}

    def delivered(self):
        events = self.events()
        known = sorted((self.recorded | events).values(), key=time_ms)
        return dict(zip(QUEUES, (set(events), self.host.received(known)), strict=True))

    def count(self):
        events, delivered, tally = self.events(), self.delivered(), Counter()
        for name, link in zip(QUEUES, ("json", "sparkplug"), strict=True):
            recorded = self.found_in[name] | self.found_in["history.sqlite"]
            tally[f"{link} recorded"] = len(recorded)
            tally[f"{link} waiting"] = len(self.found_in[name])
            tally[f"{link} lost"] = len(lost := recorded - delivered[name])
            for event_id in list(lost)[:5]:
                print(f"lost on {link}: {self.recorded[event_id]}")
        last = {}
        for event in events.values():
            before = last.get(event["idler"], event)
            if event["time"] < before["time"]:
                tally["reordered"] += 1
                print(f"out of order: {event} after {before}")
            last[event["idler"]] = event
        tally["repeated"] = len(self.seen.messages) - len(events)
        tally["checks"], tally["unsound"] = len(self.checks), self.checks.count(False)
        _, *tracebacks = self.daemon.log().split("Traceback")
        tally["tracebacks"] = len(tracebacks)
        for text in tracebacks[:3]:
            print("Traceback" + text[:1500])
        return self.done, tally


def run(folder, faults, sites, seed):
    """Yields each result: whether it is good, and its text."""
    recording = write_wav(folder / "flicker.wav", simulate(10) * (np.arange(10) % 2)[:, None])

    def at_site(number):
        (folder / f"{number}").mkdir()
        with contextlib.ExitStack() as stack:
            rng = random.Random(f"{seed} {number}")
            campaign = Campaign(stack, folder / f"{number}", recording, rng)
            return campaign.run(len(range(number, faults, sites)))

    began_s = time.monotonic()
    with ThreadPoolExecutor(sites) as pool:
        results = list(pool.map(at_site, range(sites)))
    done, tally = (sum(counts, Counter()) for counts in zip(*results, strict=True))
    print(f"{done.total()} failures in {(time.monotonic() - began_s) / 60:.1f} minutes:")
    print(", ".join(f"{fault} {count}" for fault, count in sorted(done.items())))
    for link in ("json", "sparkplug"):
        recorded, waiting, lost = (tally[f"{link} {x}"] for x in ("recorded", "waiting", "lost"))
        text = f"{link}: {recorded} events recorded, {waiting} of them in the outbox at a kill"
        yield bool(recorded) and not lost, f"{text}; {lost} lost"
    yield (
        not tally["reordered"],
        f"json: {tally['reordered']} reordered, {tally['repeated']} sent again with the same id",
    )
    yield (
        not (tally["unsound"] or tally["tracebacks"]),
        f"{tally['unsound']} of {tally['checks']} integrity checks failed on files that only kills "
        f"had touched; {tally['tracebacks']} tracebacks in the log",
    )
