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
from idlerwatch.service.config import load_config, load_hub_config
from idlerwatch.service.config_file import MAX_BYTES, find_data_dir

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
ONE_ROLLER = 'roller_diameter_mm = 89\nbearing = "6204"'
TWO_ROLLERS = """rollers = [
  { name = "wing", diameter_mm = 152, bearing = "6308" },
  { name = "centre", diameter_mm = 178, bearing = "6310" },
]"""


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


def test_an_idler_replaces_its_conveyors_rollers_only_with_a_whole_roller(tmp_path):
    text = SITE.replace(ONE_ROLLER, TWO_ROLLERS)
    (conveyor,) = load(tmp_path, text + ONE_ROLLER).conveyor
    left, right = conveyor.layout().microphones
    assert [roller.name for roller in left.geometry.rollers] == ["wing", "centre"]
    assert right.geometry == PAPER_IDLER
    for half in ONE_ROLLER.splitlines():
        with pytest.raises(UserError, match=f"042-right: {half.split()[0]} alone does not say"):
            load(tmp_path, text + half)


def test_positions_set_the_order_along_the_belt(tmp_path):
    text = SITE.replace('-left"', '-left"\nposition_m = 0') + "position_m = -1.5"
    microphones = load(tmp_path, text).conveyor[0].layout().microphones
    assert [(m.name, m.position_m) for m in microphones] == [("042-right", -1.5), ("042-left", 0)]


def microphones_at(folder, *urls):
    tables = (
        f'[[conveyor.idler]]\nname = "m{n}"\nurl = "{url}"\nchannel = {n + 1}\n'
        for n, url in enumerate(urls)
    )
    text = 'site = "s"\n[[conveyor]]\nname = "c"\n' + "".join(tables)
    return load(folder, text).conveyor[0].layout().microphones


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:{secret}@camera/audio{number}",
        "http://camera/audio.cgi?user=admin&pwd={secret}&input={number}",
        "rtsp://camera/user=admin_password={secret}_channel={number}_stream=0.sdp",
    ],
)
def test_a_microphone_is_the_same_under_a_new_password_but_not_on_another_path(tmp_path, url):
    (old,), (rotated,), (other,) = (
        microphones_at(tmp_path, url.format(secret=secret, number=number))
        for secret, number in [("hunter2", 1), ("swordfish", 1), ("hunter2", 2)]
    )
    assert old.identity == rotated.identity != other.identity
    assert "hunter2" not in repr(old)


def test_only_channels_of_one_stream_share_a_clock(tmp_path):
    a, b, c = microphones_at(tmp_path, *(f"rtsp://camera/hunter2/{path}" for path in "xyx"))
    assert a.clock == c.clock != b.clock
    assert "hunter2" not in repr(a)


def test_a_hub_has_a_site_file_without_conveyors_and_its_own_data_folder(tmp_path):
    path = tmp_path / "hub.toml"
    path.write_text('site = "north-pit"\n[mqtt]\nurl = "mqtt://127.0.0.1"')
    assert load_hub_config(path).data_dir == find_data_dir(path) == Path("/var/lib/idlerwatch-hub")
    with pytest.raises(UserError, match="run this file with `idlerwatch hub`"):
        load_config(path)
    path.write_text(SITE)
    with pytest.raises(UserError, match="without \\[\\[conveyor"):
        load_hub_config(path)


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
        ("channel = 2", 'channel = 2\nregister = "m"', "it belongs at the top of the file"),
        ("[[conveyor]]", "[conveyor]", "double brackets"),
        ('name = "042-right"', "", "idler number 2: name is missing"),
        ("1.6", "160", "cv01: belt_speed_m_s: should be less than or equal to 15"),
        ("1.6", "-1.6", "belt_speed_m_s: should be greater than"),
        (" 1.6", "\N{NO-BREAK SPACE}1.6", "line 9, column 17); the file has no-break spaces"),
        pytest.param("1.6", "9" * 5000, "thousands of digits", id="5000 digits"),
        pytest.param('"6204"', "0x" + "f" * 5000, "'bearing' is far too large", id="5000 in hex"),
        ("channel = 2", "channel = 2\nposition_m = 3", "042-left has no position_m; give it for"),
        ("channel = 2", 'channel = 2\nrenamed_from = "042-left"', "is still the name of an idler"),
        ("device =", 'renamed_from = "old"\ndevice =', "and so is 042-left; only one"),
        (ONE_ROLLER, 'rollers = [{ name = "a", diameter = 89 }]', "did you mean diameter_mm?"),
        (ONE_ROLLER, 'rollers = "wing:89:6204"', "rollers: should be a list"),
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
    st.sampled_from(
        [
            *KEYS.split(),
            "url",
            "file",
            "device",
            "channel",
            "orders.cage",
            "register",
            "rollers",
            "position_m",
            '"a\\nb"',
        ]
    ),
    st.sampled_from([*VALUES, "{ balls = 1 }", "2020-01-01"]),
)
def test_any_edit_gives_a_site_or_one_line(tmp_path_factory, place, key, value):
    lines = SITE.splitlines()
    lines[place] = f"{key} = {value}"
    try:
        assert load(tmp_path_factory.getbasetemp(), "\n".join(lines)).sources()
    except UserError as error:
        assert "\n" not in str(error)
