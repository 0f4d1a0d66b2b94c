"""`idlerwatch run` as a process, with real microphones, mosquitto and signals."""

import gzip
import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil
import pytest

from idlerwatch.diagnosis.classifier import STARTER
from idlerwatch.service.streaming import SoundServer
from live_belt import (
    TWO_ROLLERS,
    alarms_raised,
    conveyor,
    hear_live,
    record,
    simulated_belt,
    write_plant,
)
from mosquitto import Subscriber, free_port, wait_until
from rig import (
    GEOMETRY,
    Daemon,
    SteppedClock,
    accelerated,
    idlerwatch,
    simulate,
    topic,
    write_site,
    write_wav,
)

FILE = {"file": "healthy.wav"}
OTHER_MODEL = next(Path(__file__).with_name("version_1").rglob("*.onnx"))


@pytest.fixture
def folder(tmp_path):
    write_wav(tmp_path / "healthy.wav", simulate(10))
    return tmp_path


def next_window(seen, idler, where=lambda verdict: True):
    since = time.time()
    return seen.wait_for(topic(idler, "window"), lambda m: m.time > since and where(m.json)).json


def test_from_microphone_to_an_alarm_that_survives_a_kill(tmp_path, sound_system, broker):
    sound = np.array([simulate(60, "A31").ravel(), simulate(60, seed=1).ravel()])
    sound_system.plug("mic0", sound, repeats=3)
    idlers = {
        "bad": {"device": "mic0", "channel": 1},
        "good": {"device": "mic0", "channel": 2},
        "absent": {"device": "mic1"},
    }
    config = write_site(tmp_path, idlers, broker)
    with Subscriber(broker) as seen, Daemon(config) as daemon:
        seen.wait_for(topic("bad", "event"), lambda m: m.json["condition"] == "alarm", 150)
        daemon.wait_for("bad", condition="alarm")
        command = (
            f"mosquitto_sub -h 127.0.0.1 -p {broker.port} -C 1 -W 30 -t {topic('bad', 'state')}"
        )
        seen.wait_for(topic("bad", "state"), lambda m: m.json["condition"] == "alarm")
        assert json.loads(subprocess.check_output(command.split()))["fault"] == "inner_race"

        daemon.wait_for("good", condition="ok")
        healthy = {m.json["condition"] for m in seen.on(topic("good", "+"))}
        assert "alarm" not in healthy
        assert {m.json["condition"] for m in seen.on(topic("absent", "+"))} == {"unknown"}
        assert "device mic1" in daemon.idlers()["absent"]["reason"]
        assert daemon.log().count("<4>device mic1: ") == 1
        process = psutil.Process(daemon.process.pid)
        (worker,) = daemon.workers()
        assert not any(
            "torch" in each.path for each in process.memory_maps() + worker.memory_maps()
        )
        assert {each.raddr.port for each in process.net_connections() if each.raddr} == {
            broker.port
        }

        checked = idlerwatch("check", "--config", config)
        assert "channel 2: heard by the running daemon" in checked.stdout

        children = process.children(recursive=True)
        daemon.kill()
        seen.wait_for("idlerwatch/pit/pc/status", lambda m: m.payload == b"offline")
        wait_until(lambda: not any(map(is_alive, children)), 60, "its processes to end")
        seen.messages.clear()
        daemon.start()
        restored = next_window(seen, "bad")
        assert (restored["alarm"], restored["fault"]) == (True, "inner_race")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_systemd_hears_of_readiness_progress_and_stop(folder):
    address = f"idlerwatch-test-{os.getpid()}"
    config = write_site(folder, {"a": FILE}, top=f'[mqtt]\nurl = "mqtt://127.0.0.1:{free_port()}"')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + address)
        manager.settimeout(30)
        with Daemon(config, {"NOTIFY_SOCKET": "@" + address}) as daemon:
            assert manager.recv(999).startswith(b"READY=1\nSTATUS=watching 1 idler")
            assert manager.recv(999) == b"WATCHDOG=1"

            second = idlerwatch("run", "--config", config)
            assert second.returncode == 1
            assert "already running" in second.stderr
            shown = idlerwatch("status", "--config", config).stdout
            assert "NOT CONNECTED" in shown
            assert "cv01/a  " in shown
            assert daemon.data_dir.stat().st_mode & 0o077 == 0

            # Reading a pipe that nobody writes to blocks the loop, and no other thread.
            text = config.read_text()
            config.unlink()
            os.mkfifo(config)
            daemon.process.send_signal(signal.SIGHUP)
            while not manager.recv(999).startswith(b"RELOADING=1"):
                pass
            manager.settimeout(2.2)
            with pytest.raises(TimeoutError):
                manager.recv(999)
            config.write_text(text)
            manager.settimeout(30)
            assert manager.recv(999).startswith(b"READY=1")
            assert manager.recv(999) == b"WATCHDOG=1"

            assert daemon.stop() == 0
            while manager.recv(999) != b"STOPPING=1":
                pass
    assert all(line[:3] in ("<3>", "<4>", "<6>") for line in daemon.log().splitlines())


def test_reload_takes_up_what_is_good_and_keeps_the_rest(folder, broker):
    (model := folder / "model.onnx").write_bytes(STARTER.read_bytes())
    top = 'model = "model.onnx"'
    config = write_site(folder, {"a": FILE, "b": FILE}, broker, top)
    with Subscriber(broker) as seen, Daemon(config) as daemon:
        seen.wait_for(topic("b", "state"))
        dashboard = daemon.status()["dashboard"]

        model.write_bytes(STARTER.read_bytes()[:-100])
        assert not daemon.reload()
        assert "damaged" in daemon.status()["reload_error"]
        model.write_bytes(STARTER.read_bytes())
        write_site(folder, {"a": FILE | {"chanel": 1}}, broker, top)
        assert not daemon.reload()
        assert "did you mean channel" in idlerwatch("status", "--config", config).stdout
        assert daemon.status()["dashboard"] == dashboard
        assert next_window(seen, "b", lambda verdict: verdict["model"])

        write_site(folder, {"a": FILE, "c": FILE}, broker, top)
        assert daemon.reload()
        seen.wait_for(topic("b", "event"), lambda m: "removed" in m.json["reason"])
        assert next_window(seen, "c")["sensor"] == "ok"
        status = daemon.status()
        assert (status["reload_error"], status["links"]["mqtt"]["connections"]) == (None, 1)
        assert len({m.payload for m in seen.on(topic("a", "event")) if not m.json["previous"]}) == 1


def test_a_plc_stops_the_belt_and_garbage_does_not(folder, broker):
    keys = f'{GEOMETRY}\nplc.running_topic = "plc/running"'
    with Subscriber(broker) as seen:

        def stops(payload):
            seen.publish("plc/running", payload)
            return "not running" in next_window(seen, "a")["reason"]

        with Daemon(write_site(folder, {"a": FILE}, broker, conveyor=keys)):
            wait_until(lambda: stops(b"false"), 60)
            wait_until(lambda: not stops(b"\xff" * 2000), 60)


def test_a_clock_step_moves_the_dates_and_nothing_else(folder, broker):
    clock = SteppedClock(folder)
    config = write_site(folder, {"a": FILE}, broker)
    with Subscriber(broker) as seen, Daemon(config, clock.environment) as daemon:
        for offset_s in (0, 86_400, -86_400):
            clock.set(offset_s)

            def dated_by_the_clock(verdict, offset_s=offset_s):
                dated_s = datetime.fromisoformat(verdict["time"]).timestamp()
                return abs(dated_s - time.time() - offset_s) < 60

            assert next_window(seen, "a", dated_by_the_clock)["sensor"] == "ok"
        assert daemon.status()["healthy"]
        assert daemon.stop() == 0


@pytest.fixture(scope="module")
def faulty():
    return simulate(60, "A32")


def health(daemon):
    try:
        return urllib.request.urlopen(daemon.status()["dashboard"] + "/healthz").status
    except urllib.error.HTTPError as error:
        return error.code


def test_live_verdicts_equal_analyzes(tmp_path, broker, faulty):
    recording = write_wav(tmp_path / "x.wav", faulty[:40])
    geometry = ["--belt-speed", 1.6, "--roller-diameter", 89, "--bearing", 6204]
    analysed = idlerwatch("analyze", recording, *geometry, "--windows", "--json").stdout
    config = write_site(tmp_path, {"a": {"file": recording}}, broker)
    with Subscriber(broker) as seen, Daemon(config, command=accelerated(4)) as daemon:
        wait_until(lambda: len(seen.on(topic("a", "window"))) >= 40, 120)
        assert daemon.idlers()["a"]["dropped"] == 0

    def facts(verdict):
        keys = ("condition", "fault", "severity", "sensor", "model", "cross_check", "baseline")
        return {key: verdict[key] for key in keys}

    offline = [facts(json.loads(line)) for line in analysed.splitlines()]
    live = [facts(message.json) for message in seen.on(topic("a", "window"))]
    assert offline[-1]["condition"] == "alarm"
    # Windows are not kept for a broker that is still being connected to.
    assert any(live[: 40 - missed] == offline[missed:] for missed in range(10))


def test_an_alarm_outlasts_a_dead_worker_a_hung_one_a_rename_and_a_restart(
    tmp_path, broker, faulty
):
    failing = {"file": write_wav(tmp_path / "x.wav", faulty)}
    config = write_site(tmp_path, {"a": failing}, broker)
    command = accelerated(8, HUNG_S=8)
    with Subscriber(broker) as seen, Daemon(config, command=command) as daemon:
        seen.wait_for(topic("a", "window"), lambda m: m.json["condition"] == "alarm", 120)
        for number in (signal.SIGKILL, signal.SIGSTOP):
            seen.messages.clear()
            (worker,) = daemon.workers()
            worker.send_signal(number)
            seen.wait_for(topic("a", "event"), lambda m: "not being judged" in m.json["reason"])
            if number == signal.SIGSTOP:
                assert health(daemon) == 503
                assert "The diagnosis of cv01 is not running." in daemon.status()["problems"]
            daemon.wait_for("a", 120, condition="alarm")
            assert all(m.json["alarm"] for m in seen.on(topic("a", "window")))
            assert not is_alive(worker)

        write_site(tmp_path, {"b": failing | {"renamed_from": "a"}}, broker)
        assert daemon.reload()
        assert daemon.idlers()["b"]["alarm"]
        seen.wait_for(topic("b", "event"), lambda m: m.json["condition"] == "alarm", 120)
        wait_until(lambda: not daemon.status()["links"]["mqtt"]["queued"])
        assert daemon.stop() == 0
        assert [path.name for path in daemon.data_dir.glob("state/*/*")] == ["b.json.gz"]

        daemon.start()
        daemon.wait_until_ready()
        seen.messages.clear()
        assert daemon.idlers()["b"]["alarm"]
        seen.wait_for(topic("b", "state"), lambda m: m.json["condition"] == "alarm", 120)
        assert not seen.on(topic("b", "event"))

        write_site(tmp_path, {"b": failing, "c": failing}, broker)
        assert daemon.reload()
        write_site(tmp_path, {"c": failing | {"renamed_from": "b"}}, broker)
        assert daemon.reload()
        assert any("renamed_from is ignored" in each for each in daemon.status()["problems"])

        asked = json.dumps({"conveyor": "cv01", "idler": "c", "note": "seized"}).encode()
        url, headers = daemon.status()["dashboard"], {"Content-Type": "application/json"}
        daemon.wait_for("c", 120, condition="alarm")
        urllib.request.urlopen(urllib.request.Request(f"{url}/api/replaced", asked, headers))
        replaced = seen.wait_for(topic("c", "event"), lambda m: m.json["replaced"]).json
        assert (replaced["alarm"], replaced["note"]) == (False, "seized")


def test_one_fault_on_a_belt_whose_speed_is_set_wrong_is_one_alarm_at_its_frame(tmp_path):
    belt = simulated_belt(4, seed=1)
    healthy = record(belt, 30)
    fault = belt.fail("A32", 19.5, "centre", level_db=3)
    sound = np.concatenate([healthy, record(belt, 80)])
    events = hear_live(tmp_path, sound, TWO_ROLLERS | {"belt_speed_m_s": 4.8}, speed=10)
    assert [each["position_m"] for each in alarms_raised(events)] == [fault.position_m]


def test_a_conveyor_has_its_own_model_even_after_the_file_has_gone(folder, broker):
    (model := folder / "own.onnx").write_bytes(OTHER_MODEL.read_bytes())
    own, *others = (conveyor(name, [FILE]) for name in ("own", "first", "second"))
    config = write_plant(folder, [own | {"model": model}, *others], broker)

    def opinions(name):
        heard = [m.json["model"] for m in seen.on(f"idlerwatch/pit/{name}/+/window")]
        return list(filter(None, heard))[:10]

    with Subscriber(broker) as seen, Daemon(config, command=accelerated(10)) as daemon:
        model.unlink()
        daemon.workers()[0].kill()
        wait_until(lambda: "starting it again" in daemon.log())
        seen.messages.clear()
        wait_until(
            lambda: all(len(opinions(each)) == 10 for each in ("own", "first", "second")), 60
        )
    assert opinions("first") == opinions("second") != opinions("own")


def test_an_overloaded_daemon_says_so_and_calls_nothing_ok(tmp_path, faulty):
    failing = {"file": write_wav(tmp_path / "x.wav", faulty)}
    config = write_site(tmp_path, {"a": failing})
    config.write_text(config.read_text() + SECOND_CONVEYOR)
    with Daemon(config, command=accelerated(2000)) as daemon:
        resting = wait_until(
            lambda: [each for each in daemon.idlers().values() if "overloaded" in each["reason"]],
            60,
        )
        assert [each["condition"] for each in resting] == ["unknown"]
        assert resting[0]["dropped"]
        assert health(daemon) == 503
        assert "overloaded" in idlerwatch("status", "--config", config).stdout


SECOND_CONVEYOR = """
[[conveyor]]
name = "cv02"
[[conveyor.idler]]
name = "b"
file = "x.wav"
"""


def test_a_fast_stream_is_the_equipments_fault_and_a_mute_one_holds_up_no_other(tmp_path):
    sound, released = simulate(10), threading.Event()

    def mute():
        yield from sound[:2]
        released.wait()

    sounds = {
        "true": lambda: itertools.cycle(sound),
        "fast": lambda: itertools.cycle(np.hstack([sound, sound[:, :8820]])),
        "mute": mute,
    }
    with SoundServer(sounds) as server:
        config = write_site(tmp_path, {name: {"url": f"{server.url}/{name}"} for name in sounds})
        with Daemon(config) as daemon:
            wait_until(lambda: "wrong sample rate" in daemon.idlers()["fast"]["reason"], 90)
            assert daemon.idlers()["fast"]["condition"] == "unknown"
            daemon.wait_for("true", condition="ok")
            assert daemon.stop() == 0  # with a reader inside FFmpeg
        released.set()


@pytest.mark.parametrize("trouble", ["read-only", "no folder", "baselines"])
def test_trouble_with_the_data_folder_is_reported_and_stops_no_verdict(folder, broker, trouble):
    config, state = write_site(folder, {"a": FILE, "b": FILE}, broker), folder / "data/state"
    newer = gzip.compress(b'{"format": 99}')
    if trouble == "no folder":
        state.parent.touch()
    else:
        (state / "cv01.conveyor/a.json.gz").mkdir(parents=True)
        (state / "cv01.conveyor/b.json.gz").write_bytes(newer)
    command = accelerated(10)
    if trouble == "read-only":
        for each in (state / "cv01.conveyor", state, state.parent):
            each.chmod(0o500)
        if os.getuid() == 0:  # whom permissions do not bind
            command = ["setpriv", "--bounding-set=-dac_override", *command]
    with Subscriber(broker) as seen, Daemon(config, command=command) as daemon:
        seen.wait_for(topic("a", "event"), lambda m: m.json["condition"] == "ok", 60)
        if trouble == "no folder":
            wait_until(lambda: "baselines and alarms" in daemon.status()["disk_problems"], 60)
        else:
            shown = idlerwatch("status", "--config", config).stdout
            assert "a.json.gz cannot be read" in shown
            assert "b.json.gz is from a newer" in shown
        assert daemon.stop() == 0
    assert trouble == "no folder" or (state / "cv01.conveyor/b.json.gz").read_bytes() == newer
