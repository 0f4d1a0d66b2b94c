import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch.audio.device import Device
from idlerwatch.audio.sources import LoopedFile
from idlerwatch.audio.stream import Stream
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.service.config import load_config
from idlerwatch.service.config_file import MAX_BYTES

SITE = """\
site = "north-pit"
data_dir = "data"

[mqtt]
url = "mqtt://user:hunter2@127.0.0.1:1883"

[[conveyor]]
name = "cv01"
belt_speed_m_s = 1.6
roller_diameter_mm = 89
bearing = "6204"

[[conveyor.idler]]
name = "042-left"
device = "UMC1820"

[[conveyor.idler]]
name = "042-right"
device = "UMC1820"
channel = 2
"""
LAST = 'device = "UMC1820"\nchannel = 2'


def load(folder, text):
    path = folder / "site.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path)


def test_defaults(tmp_path):
    config = load(tmp_path, SITE)
    assert (config.node, config.model) == (socket.gethostname(), None)
    assert config.conveyor[0].geometry_of(config.conveyor[0].idler[0]) == PAPER_IDLER
    left, right = config.idlers()
    assert config.sources() == {Device("UMC1820"): {left: 1, right: 2}}


def test_relative_paths_start_from_the_file(tmp_path, monkeypatch):
    text = SITE.replace(LAST, 'file = "x.wav"').replace('device = "UMC1820"', 'url = "a.sdp"')
    text = text.replace("user:hunter2@127.0.0.1:1883", 'user@127.0.0.1"\npassword_file = "secret')
    load(tmp_path, f'model = "/m.onnx"\n{text}')
    monkeypatch.chdir(tmp_path.parent)
    config = load_config(Path(tmp_path.name, "site.toml"))
    assert (config.data_dir, config.model) == (tmp_path / "data", Path("/m.onnx"))
    assert config.mqtt.password_file == tmp_path / "secret"
    assert list(config.sources()) == [Stream(f"{tmp_path}/a.sdp"), LoopedFile(tmp_path / "x.wav")]


def test_an_idler_overrides_its_conveyor(tmp_path):
    (conveyor,) = load(tmp_path, SITE + "rpm = 600\norders = { outer_race = 3 }").conveyor
    left, right = map(conveyor.geometry_of, conveyor.idler)
    assert left == PAPER_IDLER
    assert right.fault_rates_hz() == {"outer_race": 30, "eccentric": 10}


def test_geometry_may_be_split_between_conveyor_and_idlers(tmp_path):
    diameter = "roller_diameter_mm = 89\n"
    text = SITE.replace(diameter, "").replace("device =", f"{diameter}device =")
    (conveyor,) = load(tmp_path, text).conveyor
    assert conveyor.geometry_of(conveyor.idler[1]) == PAPER_IDLER


def test_a_file_from_notepad_gives_the_same_site(tmp_path):
    assert load(tmp_path, "\ufeff" + SITE.replace("\n", "\r\n")) == load(tmp_path, SITE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("belt_speed_m_s", "belt_sped_m_s", "cv01: unknown key belt_sped_m_s; did you mean belt_s"),
        ("belt_speed_m_s", "speed", "did you mean belt_speed_m_s?"),
        ("site =", "Site =", "unknown key Site; did you mean site?"),
        ("url =", "ulr =", "mqtt: unknown key ulr; did you mean url?"),
        ("channel", "chanel", "idler 042-right: unknown key chanel; did you mean channel?"),
        ("conveyor.idler", "conveyor.idlers", "did you mean idler?"),
        ("channel = 2", 'channel = 2\nmodel = "m"', "it belongs at the top of the file"),
        ("[[conveyor]]", "[conveyor]", "double brackets"),
        ('name = "042-right"', "", "idler number 2: name is missing"),
        ("1.6", "160", "cv01: belt_speed_m_s: should be less than or equal to 15"),
        ("1.6", "-1.6", "belt_speed_m_s: should be greater than"),
        (" 1.6", "\N{NO-BREAK SPACE}1.6", "line 9, column 17); the file has no-break spaces"),
        ("1.6", "nan", "belt_speed_m_s: should be a finite number"),
        ("1.6", "1,6", "not valid TOML: Expected newline or end of document after a statement (at"),
        ("roller_diameter_mm = 89", "", "cv01: the belt speed and the roller diameter go together"),
        ('"6204"', '"9999"', "not in the catalogue"),
        ("042-right", "042-LEFT", "duplicate idler '042-left'"),
        ("042-right", "042/right", "would break an MQTT topic"),
        ("north-pit", "north#pit", "site: 'north#pit' would break an MQTT topic"),
        ("channel = 2", "channel = 1", "both use channel 1 of device UMC1820"),
        ("channel = 2", "channel = 0", "channel: should be greater than or equal to 1"),
        (LAST, "", "exactly one of device, url and file"),
        (LAST, 'device = "hw:1,0"', "use a name from `idlerwatch devices`"),
        (LAST, 'url = "ftp://user:hunter2@camera"', "give an address such as rtsp://"),
        (LAST, 'url = "rtsp://user:hunter2/x@camera"', "%2F"),
        (":1883", ":port", "mqtt: url: "),
        ("site =", "version = 2\nnew_key = 1\nsite =", "newer idlerwatch (version 2)"),
        ('"6204"', '"6204"\nplc.speed_topic = "a/#"', "plc: speed_topic: give one whole topic"),
    ],
)
def test_a_mistake_is_named_in_one_line_without_secrets(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, SITE.replace(old, new))
    assert message in str(error.value)
    assert "\n" not in str(error.value)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "site is missing"), (SITE.encode("utf-16"), "UTF-8"), (b"#" * MAX_BYTES * 2, "over 4")],
    ids=["empty", "utf-16", "huge"],
)
def test_a_file_that_is_no_configuration(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


VALUES = ["0", "-1", "1e99", "true", '""', '"x"', '"a\\n"', '"\\u0000"', "[]", "[1]", "[{}]", "{}"]
KEYS = "site node version model web history sparkplug conveyor idler plc name rpm orders bearing"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.integers(0, SITE.count("\n") - 1),
    st.sampled_from([*KEYS.split(), "url", "file", "device", "channel", "orders.cage", '"a\\nb"']),
    st.sampled_from([*VALUES, "{ balls = 1 }", "2020-01-01"]),
)
def test_any_edit_gives_a_site_or_one_line(tmp_path_factory, place, key, value):
    lines = SITE.splitlines()
    lines[place] = f"{key} = {value}"
    try:
        assert load(tmp_path_factory.getbasetemp(), "\n".join(lines)).sources()
    except UserError as error:
        assert "\n" not in str(error)
