"""No retained alarm outlives its idler."""

import pytest

from idlerwatch.outputs.topics import NodeInfo
from mosquitto import Mosquitto, Subscriber, wait_until
from mqtt_rig import STATE, STATUS
from scada import ALARM, change


def alarmed_and_stopped(start, seen, url, **options):
    output = start(url, idlers=["042"], **options)
    output.describe(NodeInfo(node="pc1"))
    change(output, **ALARM)
    seen.wait_for(STATE)
    seen.wait_for("+/+/+/info")
    output.close()


WRITE_ONLY = "user pc1\ntopic write idlerwatch/#\nuser scada\ntopic #\n"


@pytest.mark.parametrize("renamed", [{"idlers": ["43"]}, {"idlers": ["042"], "site": "quarry"}])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_alarm_is_not_left_behind_by_a_renaming_while_stopped(start, renamed, protocol):
    scada, login = ("scada", ""), {"username": "pc1", "protocol": protocol}
    with Mosquitto(rules=WRITE_ONLY) as broker, Subscriber(broker, login=scada) as seen:
        alarmed_and_stopped(start, seen, broker.url, **login)
        start(broker.url, **login, **renamed)
        last = seen.wait_for(STATE, lambda m: not m.json["alarm"]).json
        assert (last["condition"], last["held"]) == ("unknown", None)
        if "site" in renamed:
            wait_until(
                lambda: not {STATUS, "idlerwatch/pit/pc1/info"} & set(broker.retained(scada))
            )


@pytest.mark.parametrize("memory", [b"", b"\xff garbage"])
def test_without_its_file_a_node_finds_its_old_alarms_on_the_broker(
    broker, seen, start, tmp_path, memory
):
    alarmed_and_stopped(start, seen, broker.url)
    (tmp_path / "pc1/retained.json").write_bytes(memory)
    start(broker.url, idlers=["43"])
    seen.wait_for(STATE, lambda m: not m.json["alarm"])


def test_an_idler_that_moved_to_another_node_keeps_its_alarm(broker, seen, start):
    alarmed_and_stopped(start, seen, broker.url)
    change(start(broker.url, node="pc2", idlers=["042"]), **ALARM)
    seen.wait_for(STATE, lambda m: m.json["node"] == "pc2")
    change(start(broker.url, idlers=["43"]), "43")
    seen.wait_for("+/+/+/43/window")
    assert broker.retained()[STATE].json["alarm"]


def test_an_old_alarm_is_cleared_on_a_broker_that_was_down_at_the_time(start):
    with Mosquitto(persistent=True) as first, Mosquitto() as second, Subscriber(first) as seen:
        urls = [first.url, second.url]
        alarmed_and_stopped(start, seen, urls)
        first.process.terminate()
        first.process.wait()
        start(urls, idlers=["43"]).close()
        first.start()
        assert first.retained()[STATE].json["alarm"]
        start(urls, idlers=["43"])
        wait_until(lambda: not first.retained()[STATE].json["alarm"])
