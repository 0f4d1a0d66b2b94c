import os
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from idlerwatch.core.messages import BaselineOpinion
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.metrics import Metrics
from idlerwatch.outputs.mqtt import MqttOutput
from scada import HELD, change, verdict


def families(metrics):
    return list(text_string_to_metric_families(metrics.render().decode()))


def values(metrics, **labels):
    return {
        sample.name.removeprefix("idlerwatch_"): sample.value
        for family in families(metrics)
        for sample in family.samples
        if sample.labels == labels
    }


def test_an_idler_with_a_held_alarm():
    metrics = Metrics()
    metrics.publish(verdict(baseline=BaselineOpinion(score=2.5, deviates=False)), None)
    assert values(metrics, conveyor="cv01", idler="042")["baseline_score"] == 2.5
    change(metrics, **HELD, roller="wing", position_m=43.5, asset="A-1", plc="stale")
    metrics.dropped("cv01", "042", 3)
    idler = values(metrics, conveyor="cv01", idler="042")
    assert idler.pop("verdict_age_seconds") >= 0
    assert idler == {
        "alarm": 1,
        "watch": 0,
        "not_judged": 1,
        "fault_code": 1,
        "position_meters": 43.5,
        "findings": 0,
        "sensor_ne107": 1,
        "learning": 0,
        "plc_trouble": 1,
        "severity": 70,
        "sensor_ok": 0,
        "windows_total": 2,
        "events_total": 1,
        "dropped_windows_total": 3,
    }
    texts = {"asset": "A-1", "fault": "outer_race", "roller": "wing", "trend": ""}
    assert values(metrics, conveyor="cv01", idler="042", **texts) == {"idler_info": 1}
    for condition, value in [("unknown", 1), ("ok", 0), ("alarm", 0)]:
        labels = {"conveyor": "cv01", "idler": "042", "condition": condition}
        assert values(metrics, **labels) == {"condition": value}


def test_names_stay_text_and_a_removed_idler_goes():
    metrics, name = Metrics(), 'a"} 1 \\n \n ü'
    change(metrics, name)
    change(metrics, "removed")
    metrics.keep_only({("cv01", name)})
    assert values(metrics, conveyor="cv01", idler=name)["alarm"] == 0
    assert not values(metrics, conveyor="cv01", idler="removed")


def test_a_link_that_is_down_shows_its_queue(tmp_path):
    metrics = Metrics()
    output = MqttOutput(MqttSettings(url="mqtt://127.0.0.1"), "pit", "pc1", tmp_path)
    metrics.links = {"mqtt": output.status}
    change(output)
    assert values(metrics, link="mqtt") == {
        "link_up": 0,
        "link_connections_total": 0,
        "outbox_events": 1,
        "outbox_dropped_total": 0,
    }
    output.close()


def test_each_worker_has_its_own_figures_and_one_that_has_gone_has_none():
    metrics = Metrics()
    metrics.worker_pids = lambda: {0: os.getpid(), 1: 2**30}
    worker = values(metrics, worker="0")
    assert worker["worker_cpu_seconds_total"] > 0
    assert worker["worker_resident_memory_bytes"] > 1e6
    assert not values(metrics, worker="1")


def test_the_guide_lists_every_metric():
    guide = (Path(__file__).parents[1] / "docs/scada.md").read_text()
    names = [family.name for family in families(Metrics()) if family.name.startswith("idlerwatch")]
    assert not [name for name in names if f"`{name}" not in guide and "_created" not in name]
