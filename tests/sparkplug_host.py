"""A Sparkplug host that reads with npm's sparkplug-payload and holds the node to the rules.

Names in brackets are the specification's assertion ids, less their `tck-id-` prefix.
"""

import base64
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from mosquitto import Subscriber, wait_until

HERE = Path(__file__).parent
IDLERS = [("cv01", "042"), ("cv01", "043")]
"""Those of the node that the host watches."""
PYTHON_TYPES = {
    "Int32": int,
    "Int64": int,
    "Double": int | float,
    "Boolean": bool,
    "String": str,
}


class Reader:
    def __init__(self):
        assert (HERE / "node_modules/sparkplug-payload").exists(), "run `npm ci --prefix tests`"
        command = ["node", HERE / "sparkplug_reader.js"]
        self.node = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def decode(self, payload):
        return self._ask(base64.b64encode(payload).decode())

    def encode(self, payload):
        return base64.b64decode(self._ask(payload))

    def _ask(self, value):
        print(json.dumps(value), file=self.node.stdin, flush=True)
        return json.loads(self.node.stdout.readline())


@dataclass
class Decoded:
    kind: str
    device: str | None
    payload: dict
    qos: int
    arrived: float

    @property
    def metrics(self):
        return {metric["name"]: metric for metric in self.payload.get("metrics", [])}

    @property
    def values(self):
        return {name: metric["value"] for name, metric in self.metrics.items()}

    @property
    def historical(self):
        return any(metric.get("isHistorical") for metric in self.metrics.values())

    def quality(self, name):
        return self.metrics[name]["properties"]["Quality"]["value"]


class Host(Subscriber):
    """Watches the node pit/pc1, and audits all that it heard when it is closed."""

    def __init__(self, broker, reader, login=None):
        super().__init__(broker, "spBv1.0/pit/+/pc1/#", login=login)
        self._reader, self._heard = reader, []

    def __exit__(self, failure, *_):
        self.close()
        if not failure:
            audit(self.heard())

    def heard(self, kind=None):
        for message in self.messages[len(self._heard) :]:
            _, _, verb, _, *device = message.topic.split("/")
            assert len(device) == verb.startswith("D")  # [topics-*-topic]
            payload = {} if verb.endswith("CMD") else self._reader.decode(message.payload)
            self._heard.append(Decoded(verb, "".join(device), payload, message.qos, message.time))
        by_node = [decoded for decoded in self._heard if not decoded.kind.endswith("CMD")]
        return [decoded for decoded in by_node if kind in (None, decoded.kind)]

    def kinds(self):
        return [decoded.kind for decoded in self.heard()]

    def replayed(self):
        """The conditions sent as history since the latest birth."""
        heard = self.heard()
        born_at = max(at for at, each in enumerate(heard) if each.kind == "NBIRTH")
        return [each.values["Condition"] for each in heard[born_at:] if each.historical]

    def await_message(self, kind, number=1):
        """The `number`th message of a kind."""
        return wait_until(lambda: self.heard(kind)[number - 1 :], what=f"{kind} {number}")[0]

    def command(self, name="Node Control/Rebirth", value=True):
        metrics = [{"name": name, "type": "Boolean", "value": value}]
        payload = self._reader.encode({"timestamp": int(1000 * time.time()), "metrics": metrics})
        self.publish("spBv1.0/pit/NCMD/pc1", payload)

    def state(self, online, timestamp, host_id="scada"):
        state = json.dumps({"online": online, "timestamp": timestamp})
        self.publish(f"spBv1.0/STATE/{host_id}", state, retain=True)


def audit(heard):
    born, seq, live = {}, None, False
    for decoded in heard:
        # [payloads-*-timestamp] [payloads_timestamp_in_UTC]
        assert abs(decoded.payload["timestamp"] / 1000 - decoded.arrived) < 600
        audit_metrics(decoded)
        if decoded.kind == "NDEATH":
            assert "seq" not in decoded.payload  # [payloads-ndeath-seq]
            assert decoded.qos == 1  # [payloads-ndeath-will-message-qos]
            assert list(decoded.values) == ["bdSeq"]  # [topics-ndeath-payload]
            assert decoded.metrics["bdSeq"]["type"] == "Int64"
            born = {}
            continue
        assert decoded.qos == 0  # [payloads-*-qos]
        if decoded.kind == "NBIRTH":
            born, seq, live = {}, -1, False  # [topics-nbirth-seq-num]
            assert 0 <= decoded.values["bdSeq"] <= 255  # [payloads-nbirth-bdseq]
            assert decoded.values["Node Control/Rebirth"] is False  # [payloads-nbirth-rebirth-req]
        else:
            assert "" in born  # [principles-birth-certificates-order]
        seq = (seq + 1) % 256
        assert decoded.payload["seq"] == seq  # [payloads-sequence-num-incrementing]
        if decoded.kind.endswith("BIRTH"):
            assert decoded.device not in born
            assert not decoded.historical  # [operational-behavior-data-publish-*birth-values]
            born[decoded.device] = decoded.metrics
        elif decoded.kind == "DDEATH":
            del born[decoded.device]
        else:
            assert decoded.metrics
            assert not (live and decoded.historical), "history must come before live data"
            live = not decoded.historical
            audit_data(decoded, born[decoded.device])


def audit_metrics(decoded):
    assert len(decoded.metrics) == len(decoded.payload.get("metrics", []))
    for metric in decoded.metrics.values():
        assert metric["timestamp"]  # [payloads-name-birth-data-requirement]
        assert "alias" not in metric  # [operational-behavior-data-commands-rebirth-name-aliases]
        # [payloads-metric-datatype-req] [payloads-metric-datatype-not-req]
        assert metric["typed"] != decoded.kind.endswith("DATA")
        if metric["value"] is not None:  # [payloads-metric-datatype-value]
            assert isinstance(metric["value"], PYTHON_TYPES[metric["type"]])
        quality = metric["properties"]["Quality"]
        assert quality["type"] == "Int32"  # [payloads-propertyset-quality-value-type]
        assert quality["value"] in (0, 192, 500)  # [payloads-propertyset-quality-value-value]
    times = [metric["timestamp"] for metric in decoded.metrics.values()]
    assert times == sorted(times)  # [operational-behavior-data-publish-*birth-order]


def audit_data(decoded, known):
    for name, metric in decoded.metrics.items():
        # [operational-behavior-data-publish-*birth]
        assert metric["value"] is None or metric["type"] == known[name]["type"]
        if not decoded.historical:  # [operational-behavior-data-publish-*birth-change]
            assert any(metric[key] != known[name][key] for key in ("value", "properties"))
            known[name] = metric | {"type": known[name]["type"]}
