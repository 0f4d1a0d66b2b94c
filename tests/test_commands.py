"""check, devices, record, status and schema, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import read_windows
from idlerwatch.service.config import config_schema
from mosquitto import Mosquitto, free_port
from rig import idlerwatch, simulate, write_site, write_wav


def refusal(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def without_torch_or_portaudio(folder):
    """An environment that looks for modules in `folder` first."""
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    (folder / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    return {"PYTHONPATH": str(folder)}


def test_check_passes_a_working_site(tmp_path, sound_system):
    sound_system.plug("mic0", simulate(5).reshape(1, -1), repeats=20)
    with Mosquitto() as broker:
        config = write_site(tmp_path, {"a": {"device": "mic0"}}, broker)
        result = idlerwatch("check", "--config", config)
    assert (result.returncode, result.stderr) == (0, "")
    assert "dBFS" in result.stdout
    assert not (tmp_path / "data").exists()


def test_check_names_every_failure(tmp_path, sound_system):
    (tmp_path / "data").touch()
    write_wav(tmp_path / "silent.wav", np.zeros(RATE_HZ))
    idlers = {
        "a": {"device": "mic"},
        "b": {"device": "UMC1820"},
        "c": {"url": f"rtsp://127.0.0.1:{free_port()}/x"},
        "d": {"file": "silent.wav"},
    }
    config = write_site(tmp_path, idlers, top=f'[mqtt]\nurl = "mqtt://127.0.0.1:{free_port()}"')
    result = idlerwatch("check", "--config", config)
    assert "cv01/a: device mic: the name is ambiguous; use one of mic0, mic1" in refusal(result)
    causes = ["ambiguous", "no such device", "refused", "is silent", "cannot write", "refused"]
    for cause, row in zip(causes, result.stdout.splitlines()[2:], strict=True):
        assert "FAILED" in row
        assert cause in row


@pytest.mark.parametrize(
    ("keys", "top", "cause"),
    [
        ({"file": "site.toml"}, "", "not an audio file"),
        ({"file": "x.wav", "channel": 2}, "", "no channel 2"),
        ({"file": "x.wav"}, 'model = "x.wav"', "not an idlerwatch model"),
    ],
)
def test_run_refuses_a_bad_file_before_it_starts(tmp_path, keys, top, cause):
    write_wav(tmp_path / "x.wav", simulate(1))
    config = write_site(tmp_path, {"a": keys}, top=top)
    assert cause in refusal(idlerwatch("run", "--config", config))


def test_check_refuses_a_missing_certificate(tmp_path):
    write_wav(tmp_path / "x.wav", simulate(1))
    config = write_site(tmp_path, {"a": {"file": "x.wav"}})
    config.write_text(config.read_text().replace("[web]", '[web]\ncertificate = "gone.pem"'))
    assert "gone.pem" in refusal(idlerwatch("check", "--offline", "--config", config))


def test_devices_lists_names_but_not_the_default(sound_system):
    assert [row.split()[0] for row in idlerwatch("devices").stdout.splitlines()[1:]] == [
        "mic0",
        "mic1",
    ]


def test_devices_says_how_to_get_portaudio(tmp_path):
    environment = without_torch_or_portaudio(tmp_path)
    assert "libportaudio2" in refusal(idlerwatch("devices", environment=environment))


def test_record_lays_out_a_data_set(tmp_path):
    sounds = simulate(2), simulate(2, seed=1)
    write_wav(tmp_path / "x.wav", *sounds)
    config = write_site(tmp_path, {"a": {"file": "x.wav"}, "b": {"file": "x.wav", "channel": 2}})
    options = ["--config", config, "--label", "healthy", "--seconds", 2]
    assert idlerwatch("record", tmp_path / "set", *options).returncode == 0
    for path, sound in zip(sorted(tmp_path.glob("set/healthy/cv01_*.wav")), sounds, strict=True):
        np.testing.assert_allclose(np.vstack(list(read_windows(path))), sound, atol=2e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--label ../x --device mic0", "--label"),
        ("--label x --device 0", "--device: '0' may refer to another"),
        ("--label x --device absent", "no such device"),
    ],
)
def test_record_refuses_and_leaves_nothing(tmp_path, sound_system, options, cause):
    assert cause in refusal(idlerwatch("record", tmp_path / "set", *options.split()))
    assert not list(tmp_path.iterdir())


def test_status_without_a_daemon(tmp_path):
    assert "no daemon" in refusal(idlerwatch("status", "--config", write_site(tmp_path, {})))


def test_schema_is_the_configurations():
    assert json.loads(idlerwatch("schema").stdout) == config_schema()


def test_the_installed_wheel_runs_the_demo_and_analyze_without_torch_or_portaudio(tmp_path):
    site = tmp_path / "site-packages"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", site, Path(__file__).parent.parent], check=True)
    environment = without_torch_or_portaudio(site)
    for part in ("diagnosis/starter.onnx", "web/static"):
        assert (site / "idlerwatch" / part).exists()

    recording = write_wav(tmp_path / "x.wav", simulate(3))
    analysed = idlerwatch("analyze", recording, "--json", environment=environment)
    assert json.loads(analysed.stdout)["sensor"] == "ok"
    trained = idlerwatch("train", tmp_path, "--out", tmp_path / "m.onnx", environment=environment)
    assert "[train]" in refusal(trained)
    with subprocess.Popen(
        [sys.executable, "-m", "idlerwatch", "demo", "--seconds", "60"],
        env=environment,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as demo:
        assert any(line.startswith("Dashboard:  http://127.0.0.1:") for line in demo.stdout)
        assert any("cv01/043  ok" in line for line in demo.stdout)
        demo.terminate()
        demo.communicate()
    assert demo.returncode == 0
