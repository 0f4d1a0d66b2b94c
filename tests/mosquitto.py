"""A real mosquitto on a free loopback port, and a small client to watch it with.

with Mosquitto() as broker, Subscriber(broker) as seen:
    ...  # point the daemon at broker.url
    seen.wait_for("idlerwatch/+/+/+/state", lambda m: m.json["condition"] == "alarm")
"""

import contextlib
import getpass
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import paho.mqtt.client as paho
import psutil

PATIENCE_S = 30


def wait_until(condition, timeout_s=PATIENCE_S, what="the condition"):
    """Poll until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.01)
    return result


def free_port():
    """Below the ports that the kernel hands out, which another test's socket could take before
    this one is bound, or while its broker is down."""
    while True:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(20_000)))
            return probe.getsockname()[1]


class Mosquitto:
    """`config` replaces the lines after the listener's.

    With `persistent`, retained messages and a persistent Subscriber's queue survive `kill`.
    `rules` is the text of an ACL file. mosquitto 2.0.11 hangs up on each message that it refuses
    when its queues are unlimited, as they are here unless `config` sets max_queued_messages.
    """

    def __init__(self, config="allow_anonymous true", persistent=False, rules=None):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="mosquitto-"))
        self.process = None
        lines = [f"user {getpass.getuser()}", "log_type all", "max_queued_messages 0"]
        if persistent:
            lines += ["persistence true", f"persistence_location {self.folder}/"]
            lines += ["autosave_on_changes true", "autosave_interval 1"]
        if rules is not None:
            (self.folder / "acl").write_text(rules)
            lines += [f"acl_file {self.folder}/acl"]
        lines += ["set_tcp_nodelay true", f"listener {self.port} 127.0.0.1", config, ""]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "mosquitto is not installed; `make test` installs it"
        starts = self.log().count(" running\n")
        with open(self.folder / "log", "ab") as log:
            command = [program, "-c", self.folder / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

        def running():
            assert self.process.poll() is None, self.log()[-2000:]
            return self.log().count(" running\n") > starts

        wait_until(running, what="mosquitto to start")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def kill_once_saved(self):
        """mosquitto acknowledges a message just before it saves it, and sleeps only after that."""
        self._await_status(psutil.STATUS_SLEEPING)
        self.kill()

    def _await_status(self, status):
        process = psutil.Process(self.process.pid)
        wait_until(lambda: process.status() == status, what=f"mosquitto to be {status}")

    def restart(self):
        self.kill()
        self.start()

    def allow(self, rules):
        """Replace the access rules of a broker that was given `rules`, while it runs."""
        (self.folder / "acl").write_text(rules)
        self.process.send_signal(signal.SIGHUP)

    def retained(self, login=None):
        """What a new subscriber is given, by topic."""
        with Subscriber(self, login=login) as late:
            late.publish("marker", b"")
            late.wait_for("marker")
            return {m.topic: m for m in late.messages if m.retained}

    def stall(self):
        """Freeze the broker with its sockets open, which is how a dead network looks."""
        self.process.send_signal(signal.SIGSTOP)
        self._await_status(psutil.STATUS_STOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def log(self):
        """Every packet that the broker has seen, in its own words."""
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""


@dataclass(frozen=True)
class Received:
    topic: str
    payload: bytes
    qos: int
    retained: bool
    time: float
    """By time.time(), at arrival."""

    @property
    def json(self):
        return json.loads(self.payload)


class Subscriber:
    """Collects what arrives on `topic`, and reconnects by itself. It is subscribed on return.

    With `persistent`, the broker queues QoS 1 messages for it while it is away.
    """

    def __init__(self, broker, topic="#", persistent=False, login=None, tls=None):
        self.messages = []
        self.subscribed = threading.Event()
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, f"test-{uuid.uuid4()}", clean_session=not persistent
        )
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: self.subscribed.set()
        client.on_disconnect = lambda *_: self.subscribed.clear()
        client.on_message = lambda _c, _u, m: self.messages.append(
            Received(m.topic, m.payload, m.qos, bool(m.retain), time.time())
        )
        client.reconnect_delay_set(0.05, 0.05)
        if login:
            client.username_pw_set(*login)
        if tls:
            client.tls_set_context(tls)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        wait_until(self.subscribed.is_set, what="the subscription")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def on(self, pattern):
        """The messages so far whose topic matches an MQTT filter."""
        return [m for m in list(self.messages) if paho.topic_matches_sub(pattern, m.topic)]

    def wait_for(self, pattern, where=lambda message: True, timeout_s=PATIENCE_S):
        """The first message, past or future, that matches."""
        return wait_until(lambda: next(filter(where, self.on(pattern)), None), timeout_s, pattern)

    def publish(self, topic, payload, retain=False):
        self._client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(PATIENCE_S)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()
