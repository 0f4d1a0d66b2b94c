"""Starting and reloading the outputs: nothing that is only a convenience may stop an alarm."""

import contextlib
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.core.events import new_event
from idlerwatch.service import outputs as outputs_module
from idlerwatch.service.outputs import Outputs
from idlerwatch.service.plc import Plc
from mosquitto import Mosquitto, Subscriber, wait_until
from scada import ALARM, Authority, change, site_config, verdict

STATE, EVENT = (f"idlerwatch/pit/cv01/042/{kind}" for kind in ("state", "event"))
INFO = "idlerwatch/pit/pc1/info"
SITE = SimpleNamespace(
    name="pit",
    is_hub=False,
    problems=lambda: ["The PC is overloaded."],
    verdicts=list,
    healthy=lambda: True,
    evidence=lambda *_: None,
    recent_sound=lambda *_: [],
)


@pytest.fixture
def seen(broker):
    with Subscriber(broker) as seen:
        yield seen


@pytest.fixture
def outputs(monkeypatch):
    monkeypatch.setattr(outputs_module, "TEND_S", 0.05)
    with contextlib.closing(Outputs(SITE, Plc())) as outputs:
        yield outputs


def alarm_goes_out(outputs, seen):
    event = change(outputs, **ALARM)
    seen.wait_for(EVENT, lambda message: message.json["id"] == event.id)


def answer(outputs, password, context=None):
    url, header = outputs.status()["dashboard"], {"Authorization": f"Bearer {password}"}
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        with opener.open(urllib.request.Request(f"{url}/metrics", headers=header)) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_port_in_use_is_reported_to_the_hub_and_taken_once_free(outputs, broker, seen, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        listen = f"127.0.0.1:{squatter.getsockname()[1]}"
        outputs.configure(site_config(tmp_path, broker.url, web={"listen": listen}))
        alarm_goes_out(outputs, seen)
        (problem,) = outputs.problems()
        assert listen in problem
        info = seen.wait_for(INFO).json
        assert (info["dashboard"], info["idlers"]) == (None, [["cv01", "042"]])
        assert info["problems"] == ["The PC is overloaded.", problem]
    seen.wait_for(INFO, lambda message: message.json["dashboard"] == f"http://{listen}")
    wait_until(lambda: not outputs.problems())


def test_a_data_folder_that_cannot_be_written_stops_nothing(outputs, broker, seen, tmp_path):
    (tmp_path / "data").write_text("a file where the folder should be")
    mqtt = {"heartbeat_s": 1}
    outputs.configure(site_config(tmp_path, broker.url, mqtt=mqtt, sparkplug={}))
    alarm_goes_out(outputs, seen)
    seen.wait_for("spBv1.0/pit/DBIRTH/pc1/cv01_042")
    for name in ("outbox.sqlite", "sparkplug.sqlite", "history"):
        wait_until(lambda name=name: name in " ".join(outputs.problems()).lower(), what=name)
    assert outputs.status()["dashboard"]
    (tmp_path / "data").unlink()
    wait_until(lambda: change(outputs) and not outputs.problems())


def test_a_history_that_fails_to_start_is_retried(outputs, broker, seen, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outputs_module, "History", lambda *_: 1 / 0)
        outputs.configure(site_config(tmp_path, broker.url))
        alarm_goes_out(outputs, seen)
        assert outputs.problems()[0].startswith("The history is not running: ZeroDivisionError")
    wait_until(lambda: outputs.status()["dashboard"] and not outputs.problems())


def test_a_reload_takes_up_the_dashboards_new_password_and_certificate(outputs, broker, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    certificate, key = old.issue("web")
    (password := tmp_path / "password").write_text("last year's word")
    web = {
        "listen": "127.0.0.1:0",
        "password_file": password,
        "certificate": certificate,
        "key": key,
    }
    config = site_config(tmp_path, broker.url, web=web)
    outputs.configure(config)
    key.write_text("half written")
    with pytest.raises(UserError, match="certificate"):
        outputs.configure(config)
    assert answer(outputs, "last year's word", old.context()) == 200
    new.issue("web")
    password.write_text("this year's word")
    outputs.configure(config)
    assert answer(outputs, "last year's word", new.context()) == 401
    assert answer(outputs, "this year's word", new.context()) == 200
    with pytest.raises(urllib.error.URLError) as raised:
        answer(outputs, "this year's word", old.context())
    assert isinstance(raised.value.reason, ssl.SSLCertVerificationError)


def test_a_reload_logs_in_again_only_if_the_brokers_password_has_changed(outputs, tmp_path):
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "pc1", "right"], check=True)
    (password := tmp_path / "password").write_text("right")

    def links():
        return [(x["connected"], x["connections"]) for x in outputs.status()["links"].values()]

    with Mosquitto(f"allow_anonymous false\npassword_file {tmp_path}/users") as broker:
        login = {"username": "pc1", "password_file": password}
        config = site_config(tmp_path, broker.url, mqtt=login, sparkplug={})
        for _ in range(2):
            outputs.configure(config)
            change(outputs)
            wait_until(lambda: links() == [(True, 1)] * 2)
        password.write_text("wrong")
        outputs.configure(config)
        wait_until(lambda: str(outputs.problems()).count("check username and password") == 2)
        password.write_text("right")
        outputs.configure(config)
        wait_until(lambda: links() == [(True, 2)] * 2)


def test_a_reload_ends_a_removed_idlers_alarm_for_good(outputs, broker, seen, tmp_path):
    outputs.configure(site_config(tmp_path, broker.url))
    last = change(outputs, **ALARM)
    seen.wait_for(STATE)
    outputs.configure(site_config(tmp_path, broker.url, ["043"]))
    gone = verdict().unheard(datetime.now(UTC), "Removed.")
    outputs.retire(gone, new_event(gone, verdict(condition=last.condition)))
    outputs.publish(verdict(**ALARM), None)  # one that was still on its way
    seen.wait_for(EVENT, lambda message: message.json["previous"] == "alarm")
    seen.wait_for(INFO, lambda message: message.json["idlers"] == [["cv01", "043"]])
    wait_until(lambda: not broker.retained()[STATE].json["alarm"])


def test_a_plc_that_says_nothing_usable_is_a_problem(outputs, broker, seen, tmp_path):
    outputs.configure(site_config(tmp_path, broker.url, plc={"speed_topic": "plc"}))
    assert "speed signal for cv01 (plc) has not arrived" in outputs.problems()[0]
    wait_until(lambda: seen.publish("plc", "82.7") or "speed_scale" in outputs.problems()[0])
    seen.publish("plc", "3.9")
    wait_until(lambda: not outputs.problems())
