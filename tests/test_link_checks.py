"""What `check` says about brokers and PLCs, against a real mosquitto."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from idlerwatch.service import link_checks
from idlerwatch.service.link_checks import check_links
from mosquitto import Mosquitto, Subscriber, free_port, wait_until
from scada import site_config

OPEN = "allow_anonymous true"
LENIENT = f"{OPEN}\nmax_queued_messages 1000"
JSON_ONLY = "topic idlerwatch/#\n"
ONE_IDLER = "topic idlerwatch/pit/pc1/+\ntopic idlerwatch/pit/cv01/042/#\n"
LISTED_TYPES = "".join(f"topic write spBv1.0/pit/{kind}/pc1/#\n" for kind in ("NBIRTH", "NDEATH"))


@pytest.mark.parametrize(
    ("config", "rules", "protocol", "subject", "good", "words"),
    [
        (OPEN, None, "3.1.1", "sparkplug", True, "accepts pit/pc1"),
        (OPEN, JSON_ONLY + LISTED_TYPES, "5", "sparkplug", True, "accepts pit/pc1"),
        (OPEN, JSON_ONLY, "5", "sparkplug", False, "write spBv1.0/pit/+/pc1/#"),
        (LENIENT, JSON_ONLY, "5", "sparkplug", False, "write spBv1.0/pit/+/pc1/#"),
        (LENIENT, JSON_ONLY, "3.1.1", "sparkplug", False, "spBv1.0/pit/+/pc1/#"),
        (LENIENT, JSON_ONLY + "topic spBv1.0/pit/+/pc1\n", "5", "sparkplug", False, "cv01_042"),
        (OPEN, ONE_IDLER, "5", "broker", False, "refuses idlerwatch/pit/cv01/043/# ("),
        (OPEN, ONE_IDLER, "3.1.1", "broker", False, "refuses idlerwatch/pit/cv01/043/# ("),
        (f"{OPEN}\nretain_available false", None, "5", "broker", True, "retain_available"),
        (f"{OPEN}\nretain_available false", None, "3.1.1", "broker", False, "forbid retained"),
        (f"{OPEN}\nmax_qos 0", None, "5", "broker", True, "max_qos"),
        (f"{OPEN}\nmax_qos 0", None, "5", "sparkplug", True, "accepts"),
        (f"{OPEN}\nmax_packet_size 500", None, "5", "broker", False, "max_packet_size"),
        (f"{OPEN}\nmax_packet_size 2000", None, "5", "broker", True, "max_packet_size"),
        (f"{OPEN}\nmax_packet_size 2000", None, "5", "sparkplug", False, "max_packet_size"),
    ],
)
def test_rules_and_limits_are_named(tmp_path, config, rules, protocol, subject, good, words):
    with Mosquitto(config, rules=rules) as broker:
        mqtt = {"protocol": protocol}
        site = site_config(tmp_path, broker.url, ["042", "043"], mqtt=mqtt, sparkplug={})
        ((found_good, detail),) = [rest for about, *rest in check_links(site) if about == subject]
    assert (found_good, words in detail) == (good, True), detail


def test_each_broker_is_tried_and_nothing_but_empty_messages_is_sent(tmp_path):
    down = f"mqtt://127.0.0.1:{free_port()}"
    with Mosquitto() as broker, Subscriber(broker) as seen:
        outcomes = check_links(site_config(tmp_path, [broker.url, down], sparkplug={}))
        seen.wait_for("spBv1.0/pit/check/pc1/cv01_042")
        assert {message.payload for message in seen.messages} == {b""}
        assert not broker.retained()
    assert [good for _, good, _ in outcomes] == [True, True, False]
    assert outcomes[-1][2].startswith(f"{down}: cannot connect (Connection refused)")


@pytest.mark.parametrize(
    ("keys", "retain", "good", "words"),
    [
        ({"speed_scale": 0.04}, False, True, "reads 82.5, which is 3.3 m/s or 82% of the usual"),
        ({"speed_scale": 0.04}, True, True, "retained"),
        ({}, False, False, "reads 82.5, which is 82.5 m/s or 2062% of the usual speed; it is over"),
        ({"speed_path": "sped"}, False, False, "check speed_path"),
        ({"speed_topic": "elsewhere"}, False, False, "has not arrived"),
    ],
)
def test_the_plcs_value_is_shown(tmp_path, monkeypatch, keys, retain, good, words):
    monkeypatch.setattr(link_checks, "RETAINED_WAIT_S", 0)
    if "reads" not in words and not retain:
        monkeypatch.setattr(link_checks, "PLC_WAIT_S", 2)
    plc = {"speed_topic": "plc", "speed_path": "speed"} | keys
    with Mosquitto() as broker, Subscriber(broker, "none") as gateway, ThreadPoolExecutor() as pool:
        gateway.publish("plc", '{"speed": 82.5}', retain)
        checking = pool.submit(check_links, site_config(tmp_path, broker.url, plc=plc))
        wait_until(
            lambda: (retain or gateway.publish("plc", '{"speed": 82.5}'), checking.done())[1]
        )
    subject, found_good, detail = checking.result()[-1]
    assert (subject, found_good, words in detail) == ("cv01 PLC speed", good, True), detail
