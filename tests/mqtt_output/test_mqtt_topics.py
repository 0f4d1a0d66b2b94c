"""The JSON topics, against a real mosquitto."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

from idlerwatch.core.messages import Finding
from idlerwatch.outputs.topics import NodeInfo
from mosquitto import Subscriber, free_port, wait_until
from mqtt_rig import EVENT, STATE, STATUS, WINDOW, ids
from scada import ALARM, HELD, change, verdict

SCHEMAS = Path(__file__).parents[2] / "docs/schemas"


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_topics_have_their_delivery_and_match_the_published_schemas(broker, seen, start, protocol):
    event = change(start(broker.url, protocol=protocol), **ALARM)
    for topic, qos, schema in [(STATE, 1, "state"), (WINDOW, 0, "window"), (EVENT, 1, "event")]:
        message = seen.wait_for(topic)
        assert (message.qos, message.json["fault"]) == (qos, "outer_race")
        jsonschema.validate(message.json, json.loads((SCHEMAS / f"{schema}.json").read_text()))
    assert seen.wait_for(EVENT).json["id"] == event.id
    kept = broker.retained()
    assert set(kept) == {STATE, STATUS}
    assert (kept[STATUS].payload, kept[STATUS].qos) == (b"online", 1)


def test_state_goes_on_change_and_as_a_heartbeat(broker, seen, start):
    output = start(broker.url, heartbeat_s=3600)
    output.publish(verdict(), None)
    seen.wait_for(STATE)
    output.publish(verdict(severity=5), None)
    seen.wait_for(WINDOW, lambda m: m.json["severity"] == 5)
    output.publish(verdict(**HELD), None)
    seen.wait_for(STATE, lambda m: m.json["held"] == "alarm")
    assert [m.json["condition"] for m in seen.on(STATE)] == ["ok", "unknown"]

    quick = start(broker.url, node="pc2", heartbeat_s=1, windows=False)
    wait_until(lambda: quick.publish(verdict("7"), None) or seen.on("+/+/+/7/state")[2:])
    assert not seen.on("+/+/+/7/window")


def test_a_dead_node_leaves_its_alarm_on_the_broker_but_not_its_ok(broker, seen, start):
    output = start(broker.url, heartbeat_s=1)
    change(output, "good")
    change(output, **HELD)
    state = seen.wait_for(STATE).json
    assert (state["node"], state["stale_after_s"]) == ("pc1", 3)
    seen.wait_for("+/+/+/good/state")
    output.close()
    wait_until(lambda: time.sleep(0.3) or set(broker.retained()) == {STATE, STATUS})
    wait_until(lambda: [m.payload for m in seen.on(STATUS)] == [b"online", b"offline"])


@pytest.mark.parametrize(
    "fact",
    [
        {"roller": "centre"},
        {"position_m": 43.5},
        {"trend": "growing"},
        {"plc": "stale"},
        {"learning": True},
        {"notice": "The rollers turn as at 3.1 m/s, not 4.0."},
        {"findings": [Finding(fault="cage", condition="watch")] * 2},
    ],
)
def test_the_retained_state_follows_every_fact_at_once(broker, seen, start, fact):
    output = start(broker.url, heartbeat_s=3600)
    output.publish(verdict(**ALARM), None)
    seen.wait_for(STATE)
    output.publish(new := verdict(**ALARM | fact), None)
    wanted = new.model_dump(mode="json").items()
    seen.wait_for(STATE, lambda m: wanted <= m.json.items())


def test_the_node_describes_itself(broker, seen, start):
    info = NodeInfo(node="pc1", dashboard="http://pc1:8080", idlers=[("cv01", "042")])
    start(broker.url).describe(info)
    message = seen.wait_for("idlerwatch/pit/pc1/info")
    jsonschema.validate(message.json, json.loads((SCHEMAS / "info.json").read_text()))
    assert NodeInfo.model_validate_json(broker.retained()[message.topic].payload) == info


def test_closing_sends_what_is_waiting(broker, seen, start):
    output = start(broker.url)
    seen.wait_for(STATUS)
    event = change(output, **ALARM)
    output.close()
    assert seen.wait_for(EVENT).json["id"] == event.id
    assert seen.wait_for(STATE).json["condition"] == "alarm"


def test_two_nodes_share_a_broker_and_fail_apart(broker, seen, start):
    one, two = start(broker.url), start(broker.url, node="pc2")
    sent = {
        name: [change(node, name).id for _ in range(20)] for name, node in [("a", one), ("b", two)]
    }
    wait_until(lambda: all(ids(seen, f"+/+/+/{name}/event") == sent[name] for name in sent))
    one.close()
    seen.wait_for(STATUS, lambda m: m.payload == b"offline")
    kept = broker.retained()
    nodes = {name: kept[f"idlerwatch/pit/cv01/{name}/state"].json["node"] for name in sent}
    status = {name: kept[f"idlerwatch/pit/{node}/status"].payload for name, node in nodes.items()}
    assert status == {"a": b"offline", "b": b"online"}
    assert two.status()["connections"] == 1


AMQTT = """
    import asyncio, sys
    from amqtt.broker import Broker

    async def serve():
        listeners = {"default": {"type": "tcp", "bind": f"127.0.0.1:{sys.argv[1]}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        await Broker({"listeners": listeners, "plugins": plugins}).start()
        print("ready", flush=True)
        await asyncio.Event().wait()

    asyncio.run(serve())
"""


def test_falls_back_to_3_1_1_for_a_broker_without_5(start):
    port = free_port()
    old = SimpleNamespace(port=port, url=f"mqtt://127.0.0.1:{port}")
    command = [sys.executable, "-c", textwrap.dedent(AMQTT), str(old.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as amqtt:
        try:
            assert amqtt.stdout.readline() == b"ready\n"
            with Subscriber(old) as seen:
                event = change(start(old.url), **ALARM)
                assert seen.wait_for(EVENT).json["id"] == event.id
        finally:
            amqtt.kill()
