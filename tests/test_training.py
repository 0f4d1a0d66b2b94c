import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmarks.reference import Literal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from typer.testing import CliRunner

from idlerwatch.audio.encode import write_sound
from idlerwatch.cli import app
from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.classifier import STARTER, Classifier
from idlerwatch.diagnosis.classifier_inputs import InputMaker
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.dsp.bands import split_bands
from idlerwatch.simulation.dataset import recording
from idlerwatch_training import fitting, starter
from idlerwatch_training.calibration import best_belief
from idlerwatch_training.export import export, load_weights
from idlerwatch_training.linear_expert import SHRINKAGE, discriminant
from idlerwatch_training.model import Model
from idlerwatch_training.networks import Shape
from idlerwatch_training.presets import DEFAULT, PAPER, paper_loss

GEOMETRY = ("--bearing", "6204", "--belt-speed", "1.6", "--roller-diameter", "89")
CODES = {"healthy": "A0", "outer_race": "A32", "jammed": "D1"}

torch.set_num_threads(1)


def idlerwatch(*arguments):
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def lay_out(folder, sites, seconds, codes=CODES):
    for label, code in codes.items():
        (folder / label).mkdir(parents=True)
        for site in sites:
            sound = recording(code, PAPER_IDLER, site, seconds, noise_db=-6)
            write_sound(folder / label / f"{site}.wav", sound)
    return folder


def batch_of(front_end, seconds=1):
    windows = np.stack(list(recording("A32", PAPER_IDLER, 0, seconds)))
    maker = InputMaker(front_end, [PAPER_IDLER])
    inputs = maker.inputs(np.zeros(seconds, int), windows, split_bands(windows))
    return inputs, {name: torch.tensor(value) for name, value in inputs.items()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("data"), sites=range(5), seconds=1)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("unseen"), sites=range(10, 14), seconds=2)


def scores(model, data):
    return json.loads(idlerwatch("evaluate", model, data, "--json", *GEOMETRY).stdout)


def named(model, data, label):
    """How many windows of a label got it, and were trusted."""
    summary = scores(model, data)
    index = summary["labels"].index(label)
    return summary["trusted_confusion"][index][index]


@pytest.mark.parametrize("shape", [Shape(), Shape(heads=4, iterations=2)])
def test_the_reordered_network_is_the_papers(shape):
    torch.manual_seed(0)
    network = Model(PAPER.front_end, shape, 18).network
    network.unit.fill_(0.3)
    _, batch = batch_of(PAPER.front_end)
    with torch.no_grad():
        ours, literal = network(batch)[0][0, 0], Literal(network)(batch["spectrogram"][0])
    torch.testing.assert_close(ours / literal.std(), literal / literal.std(), atol=1e-3, rtol=0)
    assert (network.bands.bands, network.head.in_features) == (31, 977)


def test_the_papers_loss_is_binary_cross_entropy_over_softmax():
    logits, targets = torch.linspace(-3, 3, 15).sin().view(3, 5), torch.tensor([0, 4, 2])
    one_hot = torch.eye(5)[targets]
    expected = torch.nn.functional.binary_cross_entropy(logits.softmax(1), one_hot, reduction="sum")
    assert paper_loss(logits, targets) == pytest.approx(expected / 3)
    assert paper_loss(1000 * logits, targets).isfinite()


def test_the_default_network_ignores_where_the_window_starts():
    torch.manual_seed(0)
    model = Model(DEFAULT.front_end, replace(DEFAULT.shape, multi_frequency=False), 3).eval()
    _, batch = batch_of(DEFAULT.front_end)
    shifted = batch | {"spectrogram": batch["spectrogram"].roll(7, dims=1)}
    torch.testing.assert_close(model(batch)[0], model(shifted)[0])


@pytest.mark.parametrize(
    ("front_end", "shape"),
    [(DEFAULT.front_end, Shape()), (replace(PAPER.front_end, hop=1024), Shape(4, 2))],
)
def test_torch_and_onnx_runtime_agree_and_the_weights_come_back(tmp_path, front_end, shape):
    torch.manual_seed(0)
    model, labels = Model(front_end, shape, 3), ["a", "b", "c"]
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += 0.02 * torch.rand_like(value)
    export(model, labels, tmp_path / "model.onnx", "nothing")
    classifier, (inputs, batch) = Classifier(tmp_path / "model.onnx"), batch_of(front_end, 3)
    outputs = classifier.run(inputs, "probabilities", "support", "attention")
    with torch.no_grad():
        for theirs, ours in zip(outputs, model(batch), strict=True):
            np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-5)
        again = Model(front_end, shape, 3).eval()
        load_weights(again, labels[::-1], classifier)
        deep, deep_again = (each.network(batch).logits[:, 0] for each in (model, again))
        torch.testing.assert_close(deep_again.flip(-1), deep)
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()


def test_calibration_tames_an_overconfident_expert_and_ignores_a_useless_one():
    torch.manual_seed(0)
    true = 2 * torch.randn(3000, 4)
    targets = true.softmax(1).multinomial(1)[:, 0]
    logits = torch.stack([3 * true, 3 * torch.randn(3000, 4)], dim=1)
    belief, _ = best_belief(logits, targets, prior=None)
    assert belief.tolist() == pytest.approx([1 / 3, 0], abs=0.06)


def test_an_interrupted_run_spares_the_old_model_and_resumes_to_the_same_bytes(
    data, unseen, tmp_path, monkeypatch
):
    def train(out):
        return idlerwatch("train", data, "--out", out, "--epochs", 5, *GEOMETRY)

    whole, broken = tmp_path / "whole.onnx", tmp_path / "broken.onnx"
    assert "Holding out 3 of 15 groups" in train(whole).stderr
    assert scores(whole, unseen)["balanced_accuracy"] > 0.8

    def unplug(message):
        if message.startswith("Epoch 2"):
            raise UserError("unplugged")

    shutil.copy(STARTER, broken)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="unplugged"):
        patch.setattr(fitting, "tell_user", unplug)
        train(broken)
    assert broken.read_bytes() == STARTER.read_bytes()
    assert "Resuming after epoch 2" in train(broken).stderr
    assert broken.read_bytes() == whole.read_bytes()
    assert sorted(tmp_path.iterdir()) == [broken, whole]


@pytest.mark.parametrize("known", [(), ("--rpm", 343.3)], ids=["nothing", "the speed"])
def test_a_model_is_not_misled_by_geometry_that_it_was_trained_without(
    data, unseen, tmp_path, known
):
    out = tmp_path / "model.onnx"
    idlerwatch("train", data, "--out", out, "--epochs", 2, *known)
    as_trained = json.loads(idlerwatch("evaluate", out, unseen, "--json", *known).stdout)
    on_site = scores(out, unseen)
    assert on_site["trusted_confusion"] == as_trained["trusted_confusion"]
    assert on_site["calibration_error"] == pytest.approx(as_trained["calibration_error"], abs=0.01)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "model").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "model") as partial:
        partial.write_text("ne")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_paper_preset_trains_and_stops_early(data, tmp_path):
    swapped = shutil.copytree(data, tmp_path / "data")
    rows = [
        f"{path},{'ab'[(n + (path.stem == '0')) % 2]},{path.stem == '0'}"
        for n, label in enumerate(("healthy", "jammed"))
        for path in sorted((swapped / label).iterdir())
    ]  # one group's labels contradict the other's, so validation cannot go on improving
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    options = ("--preset", "paper", "--hop", 4096, "--weighting", "C", "--no-multi-frequency")
    out = tmp_path / "model.onnx"
    result = idlerwatch("train", tmp_path / "list.csv", "--out", out, "--epochs", 30, *options)
    assert "stopping early" in result.stderr
    assert result.stderr.count("Epoch") < 30
    card = Classifier(out).card
    assert (card.front_end.weighting, card.network["multi_frequency"]) == ("C", False)


def test_a_model_from_healthy_sound_names_faults_and_keeps_them_when_tuned(unseen, tmp_path):
    healthy = lay_out(tmp_path / "site", range(20, 28), 2, {"healthy": "A0"})
    site, tuned = tmp_path / "site.onnx", tmp_path / "tuned.onnx"
    idlerwatch("train", "--healthy", healthy, *GEOMETRY, "--out", site, "--epochs", 6)
    assert named(site, unseen, "outer_race") >= named("starter", unseen, "outer_race") >= 6
    assert scores(site, unseen)["trusted_wrong"] < 0.1
    worn = lay_out(tmp_path / "worn", [30, 31], 3, {"outer_race": "C3"})
    assert named(site, worn, "outer_race") >= 5
    elsewhere = ("--bearing", "6308", "--belt-speed", "4", "--roller-diameter", "152")
    result = idlerwatch("evaluate", site, unseen, "--json", *elsewhere)
    assert json.loads(result.stdout)["trusted_share"] == 0
    assert "another bearing or speed" in result.stderr

    clips = lay_out(tmp_path / "clips", [40], 3, {"Normal": "A0", "squeal": "B2"})
    result = idlerwatch("train", clips, "--init", site, "--out", tuned, "--epochs", 3)
    assert "No recordings can be set aside" in result.stderr
    assert set(Classifier(tuned).labels) == {*Classifier(site).labels, "squeal"}
    assert scores(tuned, unseen)["classes"]["outer_race"]["recall"] > 0.7
    assert scores(tuned, clips)["classes"]["squeal"]["recall"] > 0.7


def test_a_format_1_model_can_be_tuned_and_keeps_its_geometry(tmp_path):
    old, out = Path(__file__).parent / "format1/model.onnx", tmp_path / "model.onnx"
    clips = lay_out(tmp_path / "clips", [40], 1, {"healthy": "A0"})
    result = idlerwatch("train", clips, "--init", old, "--out", out, "--epochs", 1)
    assert "its weights cannot be used" in result.stderr
    assert Classifier(out).card.geometry == Classifier(old).card.geometry
    assert set(Classifier(out).labels) > set(Classifier(old).labels)


def test_the_linear_expert_is_scikit_learns_discriminant():
    rng = np.random.default_rng(0)
    targets = np.arange(600) % 3
    x = (rng.normal(size=(600, 8)) + rng.normal(size=(3, 8))[targets]) @ rng.normal(size=(8, 8))
    weights, biases = discriminant(x, targets, 3)
    scaled = x / x.std(axis=0)
    theirs = LinearDiscriminantAnalysis("lsqr", SHRINKAGE).fit(scaled, targets)
    ours, theirs = (np.diff(z) for z in (x @ weights + biases, theirs.decision_function(scaled)))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=0.01)


def test_the_starter_can_be_rebuilt(tmp_path):
    starter.main(tmp_path / "starter.onnx", clips=40)
    assert {"A0", "unidentified"} <= set(Classifier(tmp_path / "starter.onnx").labels)
    assert list(tmp_path.iterdir()) == [tmp_path / "starter.onnx"]


def test_two_processes_train_one_model(data, unseen, tmp_path):
    out = tmp_path / "model.onnx"
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    train = ["-m", "idlerwatch", "train", data, "--out", out, "--epochs", "5", *GEOMETRY]
    result = subprocess.run(
        [sys.executable, *torchrun, *loopback, *train],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == result.stderr.count("Epoch 1 of") == 1
    assert scores(out, unseen)["balanced_accuracy"] > 0.8


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: (d / "jammed/x.wav").write_text("text"), ["."], "x.wav: not an audio file"),
        (lambda d: (d / "cage").mkdir(), ["."], "cage: holds no recordings"),
        (lambda d: shutil.copy(d / "healthy/0.wav", d / "jammed/y.wav"), ["."], "both healthy and"),
        (lambda d: (d / "m.csv").write_text("path,label\nx,ok"), ["m.csv"], "ok is the only label"),
        (lambda d: None, ["--healthy", "healthy"], "--healthy needs the geometry"),
        (lambda d: None, ["--healthy", ".", *GEOMETRY], "is filed under jammed"),
        (lambda d: None, [".", "--init", "healthy/0.wav"], "not an idlerwatch model"),
        (lambda d: None, [".", "--out", "healthy/0.wav"], "exists and is not a model"),
        (lambda d: None, [".", "--out", "missing/model.onnx"], "cannot be written"),
        (lambda d: (d / "model.onnx.checkpoint").write_text("x"), ["."], "checkpoint: damaged"),
        (lambda d: torch.save({"format": 2}, d / "model.onnx.checkpoint"), ["."], "newer"),
    ],
)
def test_bad_input_is_named_and_spares_the_old_model(
    data, tmp_path, monkeypatch, spoil, options, message
):
    folder = shutil.copytree(data, tmp_path / "data")
    monkeypatch.chdir(folder)
    (folder / "model.onnx").write_text("old")
    spoil(folder)
    with pytest.raises(UserError, match=message):
        idlerwatch("train", "--out", "model.onnx", *options)
    assert (folder / "model.onnx").read_text() == "old"
