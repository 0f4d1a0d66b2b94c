import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.simulation.dataset import write_dataset
from idlerwatch_training.augment import FaultLayer
from idlerwatch_training.evaluate import Evaluation, LabelledWindow, evaluate
from idlerwatch_training.labels import Spellings
from idlerwatch_training.manifest import Recording, read_manifest
from idlerwatch_training.recordings import (
    find_recordings,
    held_out_groups,
    normalise,
    usable_windows,
)
from idlerwatch_training.report import write_page


def simulate(out, seed=0):
    return list(write_dataset(out, PAPER_IDLER, sites=2, seconds=1, seed=seed))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    simulate(folder)
    return folder


def manifest(tmp_path, text):
    path = tmp_path / "list.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_a_simulated_set_reads_the_same_as_folder_and_as_manifest(data):
    recordings = find_recordings(data)
    assert set(recordings) == set(find_recordings(data / "manifest.csv"))
    assert {r.label for r in recordings} == set(CONDITIONS)
    assert len({r.group for r in recordings}) == 2
    assert recordings[0].geometry.fault_rates_hz() == pytest.approx(
        PAPER_IDLER.fault_rates_hz(), rel=1e-3
    )


def test_simulation_repeats_from_its_seed_and_overwrites_nothing(data, tmp_path):
    same, other = simulate(tmp_path / "same")[0], simulate(tmp_path / "other", seed=1)[0]
    assert same.read_bytes() == (data / "A0" / same.name).read_bytes() != other.read_bytes()
    with pytest.raises(UserError, match="not an empty folder"):
        simulate(data)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,group,rpm\nsub/a.wav,Outer race,Left,1797.5\n",
        "\ufeffPath;Label;Group;RPM\r\nsub\\a.wav;outer_race;left;1797,5\r\n;;;\r\n",
        'sep=;\nClips, March\n\npath;label;group;rpm\n"sub/a.wav";OUTER-RACE;left;1.797,5',
        "note\trpm\tgroup\tlabel\tpath\t\nloud, at night\t1 797.5 rpm\tleft\touter_race\tsub/a.wav",
        "path,label,group,rpm\nsub/a.wav,outer_race,left,1.7975E+03",
        "path,label,group,rpm\nsub/a.wav,\uff2futer race.,left,1797.5",
        'path, label, group, rpm\rsub/a.wav , outer_race , left, "1,797.5"\r',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    recordings = normalise(read_manifest(manifest(tmp_path, text)), Geometry(), Spellings())
    assert recordings == [
        Recording(tmp_path / "sub/a.wav", "outer_race", "left", Geometry(rpm=1797.5))
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("file,class\na.wav,ok", "no header row"),
        ("path,label\n", "lists no recordings"),
        ("path,label,label\na.wav,x,y", "two columns named label"),
        ("path,label\na.wav,ok\nb.wav,", "row 3, column label: is empty"),
        ("path,label,rpm\na.wav,ok,fast", "row 2, column rpm: is 'fast'"),
        ("path,label,rpm\na.wav,ok,nan", "row 2, column rpm: is 'nan'"),
        ("path,label,rpm\na.wav,ok,343,5", "row 2: more cells"),
        ("path,label,bearing\na.wav,ok,9999", "row 2, column bearing: '9999' is not in the cat"),
        ("path,label,orders\na.wav,ok,3.5", "row 2, column orders: write it as"),
        ("path,label,orders\na.wav,ok,outer_race=0", "row 2, column orders: .*0.2"),
        ("path,label\né.wav,ok".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_manifest(manifest(tmp_path, text))


def test_an_empty_class_is_named(tmp_path):
    (tmp_path / "cage").mkdir()
    (tmp_path / "cage" / "notes.txt").write_text("to do")
    with pytest.raises(UserError, match="cage: holds no recordings"):
        find_recordings(tmp_path)


def test_a_copy_counts_once_and_may_not_have_two_labels(data, tmp_path):
    original = next((data / "A0").iterdir())
    copy = Path(shutil.copy(original, tmp_path / "copy.wav"))
    assert (
        len(normalise([Recording(original, "ok"), Recording(copy, "OK")], Geometry(), Spellings()))
        == 1
    )
    with pytest.raises(UserError, match=r"both ok and cage \(as .*copy.wav"):
        normalise([Recording(original, "ok"), Recording(copy, "cage")], Geometry(), Spellings())


def test_a_row_keeps_its_own_speed_and_bearing_and_is_given_those_it_lacks(tmp_path):
    rows = ["a.wav,ok,,,", "b.wav,ok,600,,", "c.wav,ok,,6308,", 'd.wav,ok,900,,"Cage=0.4"']
    listed = read_manifest(manifest(tmp_path, "\n".join(["path,label,rpm,bearing,orders", *rows])))
    cages_hz = [
        r.geometry.fault_rates_hz()["cage"] for r in normalise(listed, PAPER_IDLER, Spellings())
    ]
    assert cages_hz == pytest.approx([0.6167 * 5.722, 6.167, 0.6160 * 5.722, 6], rel=1e-3)


def test_a_recording_that_was_cut_short_is_used_with_a_warning(tmp_path, capsys):
    write_sound(tmp_path / "cut.wav", np.random.default_rng(0).normal(0, 0.1, (4, RATE_HZ)))
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[: 5 * RATE_HZ])
    assert len(list(usable_windows(tmp_path / "cut.wav"))) == 2
    assert "first 2 s are used" in capsys.readouterr().err


def test_a_silent_recording_is_named(tmp_path):
    write_sound(tmp_path / "dead.wav", [np.zeros(2 * RATE_HZ)])
    with pytest.raises(UserError, match=r"dead\.wav: the first channel is silent"):
        list(usable_windows(tmp_path / "dead.wav"))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("uvwxyz"), st.integers(1, 99))))
def test_a_split_leaves_every_label_something_to_learn_from(rows):
    seconds = {Recording(Path(str(n)), *row[:2]): row[2] for n, row in enumerate(rows)}
    held = held_out_groups(seconds, seed=0)

    def labels_without(groups):
        return {r.label for r in seconds if r.group not in groups}

    assert labels_without(held) == labels_without(set())
    possible = any(labels_without({r.group}) == labels_without(set()) for r in seconds)
    assert bool(held) == possible


def test_only_the_parts_whose_orders_are_given_are_simulated():
    layer = FaultLayer(Geometry(rpm=900, orders={"inner_race": 5.4}), np.random.default_rng(0))
    assert {"inner_race", "jammed"} <= set(layer.parts)
    assert not {"outer_race", "rolling_element", "cage", "raceway_wear"} & set(layer.parts)


def test_evaluation_counts_by_part_and_carries_on_past_a_bad_file(data, tmp_path):
    (tmp_path / "<b>.wav").write_text("not sound")
    rows = [
        f"{data}/A0/site-0-001.wav,Healthy",
        f"{data}/A32/site-0-001.wav,outer_race",
        f"{data}/A32/site-0-002.wav,healthy",
        "<b>.wav,healthy",
    ]
    listed, starter = manifest(tmp_path, "\n".join(["path,label", *rows])), Classifier()
    result = evaluate(starter, listed, PAPER_IDLER)
    summary = result.summary()
    assert summary["accuracy"] == pytest.approx(2 / 3)
    assert summary["balanced_accuracy"] == 0.75
    assert summary["healthy_false_positive_rate"] == 0.5
    assert summary["classes"]["outer_race"] == {
        "precision": 0.5,
        "recall": 1,
        "trusted": 1,
        "windows": 1,
    }
    assert summary["classes"]["cage"]["recall"] is None
    write_page(result, starter, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;.wav: not an audio file" in page
    assert "<b>" not in page


def test_the_page_names_its_data_and_warns_and_explains_the_worst_confusion(data, tmp_path):
    rows = [f"{data}/A32/site-0-001.wav,A31,343", f"{data}/A0/site-0-001.wav,A0,"]
    listed = manifest(tmp_path, "\n".join(["path,label,rpm", *rows]))
    bearing_alone = PAPER_IDLER.model_copy(update={"belt_speed_m_s": None})
    result = evaluate(Classifier(), listed, bearing_alone)
    assert result.confusions()[0] == ("A31", "A32", 1, 1)
    write_page(result, Classifier(), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert str(listed) in page
    assert "1 of 2 recordings have no speed" in page
    worst = page[page.index("Worst confusions") : page.index("<h2>Labels")]
    assert "3 mm pit on the inner ring" in worst and "3 mm pit on the outer ring" in worst


def test_an_untrusted_window_does_not_count_as_heard_healthy():
    result = Evaluation.empty(Path(), ["healthy", "cage"])
    for label, trusted in [("healthy", False)] * 3 + [("cage", True)]:
        opinion = ModelOpinion(label=label, confidence=0.9, trusted=trusted)
        result.add("healthy", label, LabelledWindow(None, 0, opinion))
    summary = result.summary()
    assert (summary["trusted_healthy_rate"], summary["trusted_false_positive_rate"]) == (0, 0.25)


def test_unfamiliar_sound_is_right_when_it_is_not_trusted(data, tmp_path):
    write_sound(tmp_path / "hum.wav", [0.1 * np.sin(np.arange(RATE_HZ) ** 1.5 / 1e3)])
    rows = ["hum.wav,Unfamiliar", f"{data}/A32/site-0-001.wav,unfamiliar"]
    listed = manifest(tmp_path, "\n".join(["path,label", *rows]))
    summary = evaluate(Classifier(), listed, PAPER_IDLER).summary()
    assert summary["classes"]["unfamiliar"]["recall"] == summary["trusted_wrong"] == 0.5


def test_a_label_that_the_model_does_not_know_is_named(tmp_path):
    with pytest.raises(UserError, match="does not know the label looseness"):
        evaluate(Classifier(), manifest(tmp_path, "path,label\na.wav,looseness"))
