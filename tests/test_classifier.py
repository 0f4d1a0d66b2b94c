import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
import scipy.fft
import scipy.signal
from benchmarks.classifier_starter import as_m4a

from format1 import sound as format1_sound
from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.classifier import STARTER, Classifier
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp import features_lines
from idlerwatch.dsp.bands import split_bands
from idlerwatch.simulation.dataset import recording
from idlerwatch.simulation.idler import SimulatedIdler, Site

FORMAT_1 = Path(__file__).with_name("format1")
MOTOR = Geometry(rpm=1100, orders={"outer_race": 3.585, "inner_race": 5.415, "cage": 0.398})
ROLLERS = [
    {"name": "wing", "diameter_mm": 152, "bearing": "6308"},
    {"name": "centre", "diameter_mm": 178, "bearing": "6310"},
]
BELT = Geometry(belt_speed_m_s=4, rollers=ROLLERS)


@pytest.fixture(scope="module")
def starter():
    return Classifier()


def hear(model, windows, geometry=PAPER_IDLER, speed_ratio=1):
    windows = np.array(list(windows), np.float32)
    rows = np.zeros(len(windows), int)
    return model.labeller([geometry]).label(rows, windows, split_bands(windows), speed_ratio)


def trusted_faults(opinions):
    return [fault_of(o.label) for o in opinions if o.trusted and fault_of(o.label)]


def motor_knocks(part, speed, seed):
    """Four seconds from outside both simulators. The shaft turns, so its defect swells."""
    rng, turn_hz = np.random.default_rng(seed), MOTOR.turn_hz * speed
    rate_hz = MOTOR.orders[part] * turn_hz
    times_s = np.cumsum(rng.normal(1, 0.005, int(3.95 * rate_hz))) / rate_hz
    train = np.zeros(4 * RATE_HZ)
    swell = np.cos(2 * np.pi * turn_hz * times_s) * (part == "inner_race")
    train[(times_s * RATE_HZ).astype(int)] = 1 + 0.8 * swell
    rung = scipy.signal.lfilter(*scipy.signal.iirpeak(rng.uniform(2e3, 6e3), 12, RATE_HZ), train)
    return (rung / rung.std() + rng.normal(size=len(rung))).reshape(4, -1)


def test_the_starter_is_small_and_knows_the_18_conditions(starter):
    assert STARTER.stat().st_size < 1_000_000
    assert set(starter.labels) == {*CONDITIONS, "unidentified"}


def test_the_starter_names_unseen_idlers_and_trusts_only_what_carries_over(starter):
    heard = [
        (label, opinion)
        for site in range(5)
        for label in CONDITIONS
        for opinion in hear(starter, recording(label, PAPER_IDLER, site, 2))
    ]
    assert np.mean([opinion.label == label for label, opinion in heard]) > 0.9
    named = trusted_faults(opinion for _, opinion in heard)
    assert set(named) == {"outer_race", "inner_race", "rolling_element"}


def test_the_manuals_example_gets_a_trusted_name(starter):
    idler = SimulatedIdler(PAPER_IDLER, Site.draw(1), seed=1)
    idler.fail("A22")
    named = trusted_faults(hear(starter, [idler.window() for _ in range(20)]))
    assert named.count("outer_race") == len(named) >= 17


@pytest.mark.parametrize("part", ["outer_race", "inner_race"])
@pytest.mark.parametrize("speed", [0.96, 1, 1.04])
def test_a_motors_race_is_named_with_the_speed_a_few_percent_off(starter, part, speed):
    assert trusted_faults(hear(starter, motor_knocks(part, speed, 1), MOTOR)) == [part] * 4


@pytest.mark.parametrize("part", ["outer_race", "inner_race"])
@pytest.mark.parametrize("speed", [0.5, 0.8, 1.2, 2])
def test_a_speed_that_is_far_off_is_untrusted_until_it_is_known(starter, part, speed):
    sound = motor_knocks(part, speed, 2)
    assert not any(opinion.trusted for opinion in hear(starter, sound, MOTOR))
    assert set(trusted_faults(hear(starter, sound, MOTOR, speed))) == {part}


@pytest.mark.parametrize("geometry", [Geometry(), Geometry(rpm=1100)])
def test_without_the_bearing_no_part_is_named(starter, geometry):
    opinions = hear(starter, motor_knocks("outer_race", 1, 3), geometry)
    assert {(opinion.label, opinion.trusted) for opinion in opinions} == {("unidentified", False)}


def test_a_fault_in_the_second_type_of_roller_is_named(starter):
    centre = Geometry(belt_speed_m_s=4, roller_diameter_mm=178, bearing="6310")
    heard = [o for site in range(3) for o in hear(starter, recording("A31", centre, site, 4), BELT)]
    named = trusted_faults(heard)
    assert named.count("inner_race") == len(named) >= 9


@pytest.mark.parametrize("geometry", [PAPER_IDLER, MOTOR])
@pytest.mark.parametrize("part", ["outer_race", "inner_race"])
@pytest.mark.parametrize("sharpness", [1, 5, 40])
def test_the_faint_lines_of_a_healthy_bearing_are_no_trusted_fault(
    starter, geometry, part, sharpness
):
    def pulses(cycles):
        return np.exp(sharpness * (np.cos(2 * np.pi * cycles) - 1))

    lines = np.abs(np.fft.rfft(pulses(np.arange(512) / 512), norm="forward"))
    swell = pulses(geometry.fault_rates_hz()[part] * np.arange(6 * RATE_HZ) / RATE_HZ) - lines[0]
    gain = 1 + 0.24 * swell / np.linalg.norm(2 * lines[1:5])
    sound = gain * np.random.default_rng(0).normal(size=len(gain))
    assert not trusted_faults(hear(starter, sound.reshape(6, -1), geometry))


def test_healthy_is_trusted_on_a_sound_belt_but_never_on_a_jam_through_a_phone(starter, tmp_path):
    healthy = [o for site in range(6) for o in hear(starter, recording("A0", PAPER_IDLER, site, 3))]
    assert np.mean([opinion.trusted for opinion in healthy]) > 0.6
    for site in range(6):
        jam = as_m4a(np.stack(list(recording("D1", PAPER_IDLER, site, 3))), tmp_path / "jam.m4a")
        assert not any(opinion.trusted for opinion in hear(starter, jam))


@pytest.mark.parametrize("slope", [0, 0.5, 1])
@pytest.mark.parametrize("tails", [1.5, 1000])
def test_plain_noise_is_not_trusted(starter, slope, tails):
    noise = np.random.default_rng(0).standard_t(tails, (5, RATE_HZ))
    coloured = scipy.fft.irfft(scipy.fft.rfft(noise) / np.arange(1, RATE_HZ // 2 + 2) ** slope)
    assert not any(opinion.trusted for opinion in hear(starter, coloured))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_what_is_not_sound_is_not_trusted(starter, value):
    [opinion] = hear(starter, [np.full(RATE_HZ, value)])
    assert not opinion.trusted
    assert 0 <= opinion.confidence <= 1


def test_microphones_together_get_what_each_gets_alone(starter):
    geometries = [BELT, Geometry(), PAPER_IDLER]
    sounds = np.array([list(recording(k, PAPER_IDLER, 3, 6)) for k in ("B1", "A31", "A12")])
    present = [[0, 1, 2], [0, 2], [], [2, 1, 0], [1], [0, 1, 2]]
    labeller, together = starter.labeller(geometries), [[], [], []]
    for second, rows in enumerate(present):
        windows = sounds[rows, second]
        bands = split_bands(windows) if rows else None
        for row, opinion in zip(rows, labeller.label(np.array(rows), windows, bands), strict=True):
            together[row].append(opinion)
    for row, geometry in enumerate(geometries):
        own = [sounds[row, second] for second, rows in enumerate(present) if row in rows]
        for ours, alone in zip(together[row], hear(starter, own, geometry), strict=True):
            assert (ours.label, ours.trusted) == (alone.label, alone.trusted)
            assert ours.confidence == pytest.approx(alone.confidence, abs=0.002)


@pytest.mark.parametrize("how", ["forget", "new speed", "neither"])
def test_an_earlier_fault_is_looked_back_on_unless_it_is_forgotten(starter, how):
    labeller, knocks = starter.labeller([MOTOR]), motor_knocks("outer_race", 1, 4).astype("f")
    labeller.label(np.zeros(4, int), knocks, split_bands(knocks))
    if how == "forget":
        labeller.forget(0)
    quiet = np.random.default_rng(0).normal(size=(1, RATE_HZ)).astype("f")
    ratio = 1.04 if how == "new speed" else 1
    [opinion] = labeller.label(np.zeros(1, int), quiet, split_bands(quiet), ratio)
    assert (fault_of(opinion.label) == "outer_race") == (how == "neither")


def test_a_microphone_costs_under_100_kb(starter):
    tracemalloc.start()
    labeller = starter.labeller([BELT] * 50)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert labeller and kept < 50 * 100_000


def test_a_format_1_model_gives_the_labels_that_it_gave():
    model = Classifier(FORMAT_1 / "model.onnx")
    stored = json.loads((FORMAT_1 / "opinions.json").read_text())
    windows, turns_hz = zip(*format1_sound.cases(), strict=True)
    labeller = model.labeller([Geometry(rpm=hz and 60 * hz) for hz in turns_hz])
    windows = np.stack(windows)
    opinions = labeller.label(np.arange(len(windows)), windows, split_bands(windows))
    for opinion, then in zip(opinions, stored, strict=True):
        assert opinion.label == then["label"]
        assert opinion.confidence == pytest.approx(then["confidence"], abs=0.002)
        assert opinion.trusted == (then["trusted"] and then["confidence"] >= 0.7)


@pytest.mark.parametrize(
    ("geometry", "speed_ratio", "trusted"),
    [
        ({"bearing": "6204", "rpm": 360}, 1, True),
        ({"bearing": "6204-2RS", "belt_speed_m_s": 1.6, "roller_diameter_mm": 89}, 1.05, True),
        ({"orders": {"outer_race": 3.07}, "rpm": 360}, 1, True),
        ({"rpm": 360}, 1, True),
        ({"bearing": "6205", "rpm": 360}, 1, False),
        ({"bearing": "6308", "rpm": 360}, 1, False),  # the same orders, in a far larger bearing
        ({"bearing": "6204", "rpm": 720}, 0.5, False),
    ],
)
def test_a_sites_model_is_trusted_only_on_its_own_geometry(geometry, speed_ratio, trusted):
    model, sound = Classifier(FORMAT_1 / "model.onnx"), [format1_sound.window("outer_race", 1000)]
    [opinion] = hear(model, sound, Geometry(**geometry), speed_ratio)
    assert (opinion.label, opinion.trusted) == ("outer_race", trusted)


def flipped(model):
    return model[:200_000] + bytes([model[200_000] ^ 1]) + model[200_001:]


def with_card(change):
    def edit(model):
        proto = onnx.load_from_string(model)
        card = change(json.loads(proto.metadata_props[0].value))
        onnx.helper.set_model_props(proto, {"idlerwatch": json.dumps(card)} if card else {})
        return proto.SerializeToString()

    return edit


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: b"", "damaged"),
        (lambda model: b"path,label\n", "damaged"),
        (lambda model: model[: len(model) // 2], "damaged"),
        (flipped, "damaged"),
        (with_card(lambda card: None), "not an idlerwatch model"),
        (with_card(lambda card: card | {"labels": card["labels"][::-1]}), "damaged"),
        (with_card(lambda card: {"format": 3}), "newer idlerwatch"),
    ],
)
def test_a_bad_model_is_refused_in_one_line(tmp_path, capfd, spoil, message):
    path = tmp_path / "bad.onnx"
    path.write_bytes(spoil(STARTER.read_bytes()))
    with pytest.raises(UserError, match=f"bad.onnx: .*{message}") as error:
        Classifier(path)
    assert "\n" not in str(error.value)
    assert capfd.readouterr().err == ""


def test_a_model_is_refused_if_the_front_end_has_changed_under_it(monkeypatch):
    monkeypatch.setattr(features_lines, "HIGHEST_PEAK", 2)
    with pytest.raises(UserError, match="does not give the results"):
        Classifier()


def test_without_torch_only_train_is_missing(tmp_path):
    def run(*arguments):
        hide = "import sys; sys.modules['torch'] = None; from idlerwatch.cli import main; main()"
        command = [sys.executable, "-c", hide, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run("simulate", "data", "--sites", "1", "--seconds", "1").returncode == 0
    assert "Balanced accuracy" in run("evaluate", "starter", "data").stdout
    assert "data:image/png" in (tmp_path / "starter.evaluation.html").read_text()
    refused = run("train", "data", "--out", "model.onnx")
    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert 'pip install ".[train]"' in refused.stderr
