"""A Sparkplug primary host that can be made to fail, and that says which events reached it."""

import json
import time
from collections import defaultdict
from datetime import datetime

import paho.mqtt.client as paho

from idlerwatch.outputs.sparkplug.payload import REBIRTH, DataType, Payload, Reading, encode

STATE = "spBv1.0/STATE/scada"
ASK_AGAIN_S = 2.0
LIVE_WITHIN_MS = 10_000
"""A live message is stamped when it is sent, which is at most this long after its event."""


def time_ms(event):
    return round(1000 * datetime.fromisoformat(event["time"]).timestamp())


class Host:
    """Like a real one, it takes nothing after a gap in `seq`, and asks for a rebirth."""

    def __init__(self, broker):
        self.deaf, self.last_live_ms = False, 0
        self._broker, self._seq, self._asked_s = broker, None, 0
        self._heard = []
        """Each birth and change: its kind, idler, stamp, and the condition and sensor after it."""
        self._known = {}
        self.start()

    def start(self):
        """A new session, with a newer timestamp. It reconnects by itself, likewise."""
        self.deaf = False
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_pre_connect = self._set_will
        client.on_connect = self._announce
        client.on_message = lambda _c, _u, message: self._hear(message)
        client.reconnect_delay_set(0.2, 0.2)
        client.connect_async("127.0.0.1", self._broker.port)
        client.loop_start()

    def kill(self):
        """The socket closes with no DISCONNECT, so the broker sends the will."""
        self._client.loop_stop()
        if sock := self._client.socket():
            sock.close()

    close = kill

    def start_before_the_will(self):
        self._client.disconnect()  # for the node, as if the broker had yet to notice
        self.kill()
        self.start()

    def listen(self):
        self.deaf = False

    def received(self, events):
        """The ids of those `events`, in order, that came as history or as live changes.

        History is matched by its time. Live changes carry no mark of their event, so each stands
        for one event only: the next after the last that is accounted for in its session.
        """
        by_idler = defaultdict(list)
        for event in events:
            state = event["condition"], event["sensor"]
            by_idler[event["idler"]].append((time_ms(event), state, event["id"]))
        received, after_ms = set(), {}
        for kind, idler, stamp_ms, state in list(self._heard):
            if kind == "birth":
                after_ms[idler] = stamp_ms - LIVE_WITHIN_MS
                continue
            earliest_ms = stamp_ms - 1
            if kind == "live":
                earliest_ms = max(after_ms[idler] + 1, stamp_ms - LIVE_WITHIN_MS)
            for event_ms, its_state, event_id in by_idler[idler]:
                if earliest_ms <= event_ms <= stamp_ms and its_state == state:
                    received.add(event_id)
                    after_ms[idler] = event_ms
                    break
        return received

    def _set_will(self, client, _):
        self._timestamp = time.time_ns() // 1_000_000
        client.will_set(STATE, self._state(online=False), qos=1, retain=True)

    def _announce(self, client, *_):
        self._seq = None
        client.subscribe([("spBv1.0/pit/+/pc/#", 0), (STATE, 1)])
        client.publish(STATE, self._state(online=True), qos=1, retain=True)

    def _state(self, online):
        return json.dumps({"online": online, "timestamp": self._timestamp})

    def _hear(self, message):
        if message.topic == STATE:
            # The late will of an old session must not stay retained, as the specification says.
            if not json.loads(message.payload)["online"]:
                self._client.publish(STATE, self._state(online=True), qos=1, retain=True)
            return
        _, _, kind, _, *device = message.topic.split("/")
        if self.deaf or kind in ("NCMD", "NDEATH"):
            return
        payload = Payload.FromString(message.payload)
        if kind == "NBIRTH":
            self._known = {}
        elif self._seq is None or payload.seq != (self._seq + 1) % 256:
            self._ask_for_rebirth()
            return
        self._seq = payload.seq
        if kind in ("DBIRTH", "DDATA"):
            self._note(kind, device[0].removeprefix("cv01_"), payload.metrics)

    def _note(self, kind, idler, metrics):
        texts = {metric.name: metric.string_value for metric in metrics}
        stamp_ms, old = metrics[0].timestamp, self._known.get(idler, (None, None))
        state = texts.get("Condition", old[0]), texts.get("Sensor/Status", old[1])
        if metrics[0].is_historical:
            self._heard.append(("history", idler, stamp_ms, state))
            return
        if kind == "DBIRTH" and idler not in self._known:
            self._heard.append(("birth", idler, stamp_ms, state))
        elif state != old:
            self._heard.append(("live", idler, stamp_ms, state))
            self.last_live_ms = stamp_ms
        self._known[idler] = state

    def _ask_for_rebirth(self):
        self._seq = None
        if time.monotonic() - self._asked_s > ASK_AGAIN_S:
            self._asked_s = time.monotonic()
            command = encode({REBIRTH: Reading(DataType.Boolean, True)}, seq=None)
            self._client.publish("spBv1.0/pit/NCMD/pc", command)
