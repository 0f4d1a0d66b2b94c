"""What is made of a PLC's messages. The last tests hear them through a real mosquitto."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from idlerwatch.diagnosis.belt import Belt
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.service.plc import FASTEST, SLOWEST_START_S, Plc
from idlerwatch.service.plc_link import PlcLink
from idlerwatch.service.plc_settings import PlcSettings
from mosquitto import Mosquitto, Subscriber, wait_until
from sparkplug_host import Reader

BARE = PlcSettings(running_topic="run", speed_topic="speed", max_age_s=60)
USUAL_SPEED = 2.0


class Clocked(Plc):
    def __init__(self, plc_settings):
        super().__init__(lambda: self.now_s)
        self.now_s, self.settings = 0, plc_settings
        self.watch([plc_settings])

    def says(self):
        return self.belt(self.settings, USUAL_SPEED)


def belt_after(running=None, speed=None):
    plc = Clocked(BARE)
    for topic, payload in (("run", running), ("speed", speed)):
        if payload is not None:
            plc.hear(topic, b"1")  # an earlier, good value
            plc.hear(topic, payload)
    return plc.says()


@pytest.mark.parametrize(
    ("running", "speed", "belt"),
    [
        (None, None, Belt(signal="missing")),
        (b"\xef\xbb\xbfTRUE\r\n", None, Belt(True, signal="missing")),
        (b'{"value": false, "quality": 192}', b"0", Belt(False, signal="ok")),
        (b'"stopped"', None, Belt(False, signal="missing")),
        (b"1.0", b"1.5", Belt(True, 0.75, "ok")),
        (None, b'{"Value": -2}', Belt(True, 1.0, "missing")),
        (None, b"0.01", Belt(False, signal="missing")),
        (b"off", b"1", Belt(False, 0.5, "ok")),
        (b"on", b"0", Belt(signal="ok")),
        (b"on", b"120", Belt(True, signal="implausible")),
        (b"7", None, Belt(signal="implausible")),
    ],
)
def test_what_a_plc_says(running, speed, belt):
    assert belt_after(running, speed) == belt


@pytest.mark.parametrize(
    "garbage",
    [b"", b"\xff\xfe", b"nan", b"1,6", b"{", b'{"value": null}', b"[0]", b"9" * 5000, b"[" * 10**5],
    ids=lambda garbage: repr(garbage[:9]),
)
def test_garbage_replaces_the_last_value_with_not_known(garbage):
    assert belt_after(garbage, garbage) == Belt(signal="implausible")


def tags(*entries):
    return {"timestamp": 1, "values": [{"id": i, "v": v, "q": q} for i, v, q in entries]}


BY_ID = {"speed_path": "values[?id=='cv01.speed'].v", "speed_scale": 0.02}
UA = {"speed_path": "s.value", "speed_quality_path": "s.status.code", "good_quality": [0]}


@pytest.mark.parametrize(
    ("keys", "message", "outcome"),
    [
        ({"speed_path": "Speed_mps"}, {"Speed_mps": 1.5}, 0.75),
        ({"speed_path": "$['Belt speed']"}, {"Belt speed": "1.5"}, 0.75),
        ({"speed_path": "values.speed"}, {"values": {"speed": {"value": 1, "Q": "Good"}}}, 0.5),
        ({"speed_scale": 0.02}, 50, 0.5),
        (BY_ID, tags(("cv02.speed", 9, False), ("cv01.speed", 50, True)), 0.5),
        (BY_ID, tags(("cv01.speed", 10, True), ("cv01.speed", 50, True)), 0.5),
        (UA, {"s": {"value": 1, "status": {"code": 0}}}, 0.5),
        (UA, {"s": {"value": 1, "status": {"code": 2**31}}}, "bad quality flag"),
        (UA, {"s": {"value": 1}}, "no quality flag"),
        (BY_ID, tags(("cv01.speed", 0, False)), "bad quality flag"),
        (BY_ID, tags(("cv02.speed", 50, True)), "check speed_path"),
        ({"speed_path": "values[*].v"}, tags(("a", 1, True), ("b", 2, True)), "several values"),
        ({}, {"Speed_mps": 1.5}, "speed_path"),
        ({}, 82.7, "speed_scale"),
    ],
)
def test_a_gateways_own_json(keys, message, outcome):
    plc = Clocked(PlcSettings(speed_topic="data", **keys))
    plc.hear("data", json.dumps(message).encode())
    if isinstance(outcome, str):
        assert outcome in plc.problems("cv01", plc.settings, USUAL_SPEED)[0]
        assert (plc.says().runs, plc.says().signal != "ok") == (None, True)
    else:
        assert plc.says() == Belt(True, outcome, "ok")


def test_a_message_about_other_tags_neither_erases_nor_renews_a_value():
    plc = Clocked(PlcSettings(running_topic="data", running_path="run"))
    plc.hear("data", b'{"run": false}')
    for plc.now_s, belt in [(60, Belt(False, signal="ok")), (61, Belt(signal="stale"))]:
        plc.hear("data", b'{"load": 3}')
        assert plc.says() == belt


def test_no_speed_on_a_running_belt_is_implausible_once_a_start_would_be_over():
    plc = Clocked(BARE)
    for plc.now_s, signal in [(0, "ok"), (SLOWEST_START_S + 1, "implausible")]:
        plc.hear("run", b"true")
        plc.hear("speed", b"0")
        assert (plc.says().signal, plc.says().runs is False) == (signal, False)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({}, "give running_topic"),
        ({"running_topic": "a", "speed_topic": "a"}, "different topic, path or metric"),
        ({"running_topic": "a", "speed_path": "v"}, "speed_path needs speed_topic"),
        ({"speed_topic": "a", "speed_path": "Belt speed["}, "not a JSONPath"),
        ({"speed_topic": "a", "speed_metric": "m"}, "spBv1.0/GROUP"),
        ({"speed_topic": "spBv1.0/g/DDATA/n/d"}, "name its metric"),
        ({"speed_topic": "spBv1.0/g/NDATA/n", "speed_metric": "m", "speed_path": "v"}, "one of"),
    ],
)
def test_a_wrong_table_names_its_cause(table, cause):
    with pytest.raises(ValidationError, match=cause):
        PlcSettings(**table)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["cv01.speed", "1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["values", "id", "v", "q", "value"]), inner)
    ),
)


@settings(max_examples=200)
@given(st.sampled_from([{}, BY_ID, {"speed_path": "values[0]"}, {"speed_path": "$..v"}]), ANY_JSON)
def test_no_payload_gives_an_impossible_speed(keys, message):
    plc = Clocked(PlcSettings(speed_topic="data", **keys))
    plc.hear("data", json.dumps(message).encode())
    ratio = plc.says().speed_ratio
    assert ratio is None or 0 < ratio <= FASTEST


@contextlib.contextmanager
def heard(broker, plc_settings, **mqtt):
    plc = Clocked(plc_settings)
    link = PlcLink(MqttSettings(url=broker.url, **mqtt), "plc", plc, [plc_settings])
    with contextlib.closing(link):
        link.start()
        yield plc, link


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_dead_plcs_retained_stop_is_believed_at_no_connection(protocol):
    with Mosquitto() as broker, Subscriber(broker, "none") as gateway:
        gateway.publish("run", "false", retain=True)
        gateway.publish("speed", b"9" * 3_000_000, retain=True)
        with heard(broker, BARE, protocol=protocol) as (plc, link):
            wait_until(lambda: "retained" in str(plc.problems("cv01", BARE, USUAL_SPEED)))
            assert plc.says().runs is None
            gateway.publish("run", "false", retain=True)
            wait_until(lambda: plc.says().runs is False)
            plc.now_s = 61
            link.reconnect()
            wait_until(lambda: broker.log().count("SUBACK to plc") == 4)
            gateway.publish("speed", "1")
            wait_until(lambda: plc.says() == Belt(True, 0.5, "stale"))


def test_sparkplug_metrics_by_alias_from_a_birth_that_had_to_be_asked_for():
    device = "spBv1.0/plant/DDATA/gw/plc3"
    table = {"running_topic": device, "speed_topic": device, "speed_scale": 0.01}
    table = PlcSettings(**table, running_metric="CV01/Run", speed_metric="CV01/Speed")
    reader = Reader()

    def send(kind, *metrics):
        topic = f"spBv1.0/plant/{kind}/gw" + "/plc3" * kind.startswith("D")
        gateway.publish(topic, reader.encode({"metrics": list(metrics)}))

    def session(number):
        return {"name": "bdSeq", "type": "Int64", "value": number}

    def speed(value, alias=0, **more):
        return {"alias": alias, "type": "Int16", "value": value, **more}

    def expect(belt):
        wait_until(lambda: plc.says() == belt, what=belt)

    running = {"name": "CV01/Run", "alias": 7, "type": "Boolean", "value": True}
    with (
        reader.node,
        Mosquitto() as broker,
        Subscriber(broker, "spBv1.0/plant/NCMD/gw") as gateway,
        heard(broker, table) as (plc, link),
    ):
        (asked,) = reader.decode(gateway.wait_for("#").payload)["metrics"]
        assert (asked["name"], asked["value"]) == ("Node Control/Rebirth", True)
        send("NBIRTH", session(4))
        send("DBIRTH", running, speed(200, name="CV01/Speed"))
        expect(Belt(True, 1.0, "ok"))
        plc.now_s = 86_400
        send("NDEATH", session(3))
        send("DDATA", speed(-100), speed(50, isHistorical=True), speed(20, alias=9))
        expect(Belt(True, 0.5, "ok"))
        send("DDATA", speed(0, properties={"Quality": {"type": "Int32", "value": 500}}))
        expect(Belt(True, signal="implausible"))
        send("DBIRTH", running, speed(9, name="Load"), speed(200, alias=1, name="CV01/Speed"))
        send("DDATA", speed(150, alias=1), speed(10))
        expect(Belt(True, 0.75, "ok"))
        for end in (lambda: send("DDEATH"), lambda: send("NDEATH", session(4)), link.reconnect):
            send("DBIRTH", running | {"value": False}, speed(0, name="CV01/Speed"))
            expect(Belt(False, signal="ok"))
            end()
            expect(Belt(signal="stale"))
        wait_until(lambda: len(gateway.messages) == 2)
