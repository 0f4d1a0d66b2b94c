import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import scipy.fft

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis import classifier as classifier_module
from idlerwatch.diagnosis.classifier import STARTER, Classifier
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch.simulation.dataset import recording


@pytest.fixture(scope="module")
def hear():
    starter = Classifier()
    return lambda window, turn_hz=PAPER_IDLER.turn_hz: starter.classify(
        window, split_bands(window), turn_hz
    )


def test_the_starter_is_small_and_knows_the_18_conditions():
    assert STARTER.stat().st_size < 5_000_000
    assert sorted(Classifier().labels) == sorted(CONDITIONS)


def test_the_starter_names_unseen_simulated_idlers(hear):
    opinions = [
        (label, hear(window))
        for site in range(5)
        for label in CONDITIONS
        for window in recording(label, PAPER_IDLER, site, 1)
    ]
    assert np.mean([opinion.label == label for label, opinion in opinions]) > 0.9
    assert np.mean([opinion.trusted for _, opinion in opinions]) > 0.9


@pytest.mark.parametrize("turn_hz", [9.0, None])
def test_the_starter_leaves_healthy_idlers_of_another_kind_alone(hear, turn_hz):
    geometry = Geometry(bearing="6308", rpm=540)
    opinions = [hear(w, turn_hz) for site in range(20) for w in recording("A0", geometry, site, 2)]
    assert not [o for o in opinions if o.label != "A0" and o.trusted and o.confidence > 0.7]


@pytest.mark.parametrize("slope", [0, 0.5, 1])
@pytest.mark.parametrize("tails", [1.5, 1000])
def test_the_starter_does_not_trust_itself_on_plain_noise(hear, slope, tails):
    noise = np.random.default_rng(0).standard_t(tails, (5, RATE_HZ))
    coloured = scipy.fft.irfft(scipy.fft.rfft(noise) / np.arange(1, RATE_HZ // 2 + 2) ** slope)
    assert not any(hear(window).trusted for window in coloured.astype(np.float32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_what_is_not_sound_is_not_trusted(hear, value):
    opinion = hear(np.full(RATE_HZ, value, np.float32))
    assert not opinion.trusted
    assert 0 <= opinion.confidence <= 1


def flipped(model):
    return model[:400_000] + bytes([model[400_000] ^ 1]) + model[400_001:]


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
        (with_card(lambda card: {"format": 2}), "newer idlerwatch"),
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
    original = classifier_module.features
    monkeypatch.setattr(
        classifier_module,
        "features",
        lambda *given: {name: value * np.float32(1.1) for name, value in original(*given).items()},
    )
    with pytest.raises(UserError, match="other results here"):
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
