import os
from pathlib import Path

import jinja2
import numpy as np
import pytest
from playwright.sync_api import expect

from browser import PHONE, chromium, fits, new_page, play
from fake_site import ALARM, MARKUP, evidence, sound, verdict
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.reports.survey import Setup, write_survey


def result(name, channel=1, heard=True, span_s=(None, None), **fields):
    excerpt = (sound() * 32767).astype(np.int16) if fields else np.zeros(0, np.int16)
    found = evidence() if heard else None
    return Analysis(Path("walk", name), channel, 12, verdict(**fields), found, excerpt, *span_s)


def test_the_page_ranks_shows_plays_and_prints_with_nothing_else(tmp_path):
    results = [
        result("fine.m4a"),
        result("north/2.wav", 3, condition="unknown", sensor="clipping", reason="It clips."),
        result("north/2.wav", 2, heard=False, condition="watch", fault="jammed", severity=30),
        result(f"{MARKUP}.m4a", **ALARM),
        result(os.fsdecode(b"worst\xff.m4a"), **ALARM | {"severity": 95}),
    ]
    write_survey(iter(results), out := tmp_path / "survey.html", [f"{MARKUP}: not an audio file"])
    assert list(tmp_path.iterdir()) == [out]

    with chromium() as browser, new_page(browser, viewport=PHONE, offline=True) as page:
        page.goto(out.as_uri())
        expect(page.locator("td.file")).to_have_text(
            [
                *("worst?.m4a", f"{MARKUP}.m4a"),
                *("north/2.wav, channel 2", "north/2.wav, channel 3", "fine.m4a"),
            ]
        )
        expect(page.locator("tbody .status")).to_have_text(
            ["Alarm", "Alarm", "Watch", "Unknown", "OK"]
        )
        expect(page.locator("#failures p")).to_have_text(f"{MARKUP}: not an audio file")
        expect(page.locator("#rank-1 figcaption")).to_contain_text(
            ["Spectrogram", "Envelope spectrum", "NMF component"]
        )
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [480] * 7
        assert play(page.locator("#rank-1 audio")) == pytest.approx(3, abs=0.1)
        assert fits(page)
        assert page.pdf().count(b"/Subtype /Image") >= 3


def test_it_says_how_it_judged_and_takes_a_stereo_file_for_one_roller(tmp_path):
    results = [
        *(result("both.wav", channel, span_s=(45, 60), **ALARM) for channel in (1, 2)),
        result("both.wav", 2, span_s=(135, 150), condition="watch", fault="cage", severity=20),
        *(result("fine.wav", channel, reason="Nothing is wrong.") for channel in (1, 2)),
    ]
    write_survey(results, out := tmp_path / "survey.html", setup=Setup(PAPER_IDLER, Path("m.onnx")))
    with chromium() as browser, new_page(browser, offline=True) as page:
        page.goto(out.as_uri())
        expect(page.locator("td.file")).to_have_text(
            ["both.wav", "both.wav, channel 2", "fine.wav"]
        )
        expect(page.locator("td.when")).to_have_text(["0:45-1:00", "2:15-2:30"])
        expect(page.locator(".counts .status")).to_have_text(["1 Alarm", "1 OK"])
        expect(page.locator("td.finding").last).to_have_text("Nothing is wrong.")
        for words in ("1.6 m/s", "89 mm", "bearing 6204", "m.onnx", "jammed roller"):
            expect(page.locator(".setup")).to_contain_text(words)


def test_a_walk_is_drawn_to_scale_with_no_mark_over_another(tmp_path):
    results = [
        result("walk.m4a", span_s=(at_m, at_m + 4), **ALARM | {"position_m": 200 - at_m})
        for at_m in (50, 53, 150)
    ]
    write_survey(results, out := tmp_path / "survey.html", setup=Setup(walk_m=(200, 0)))
    with chromium() as browser, new_page(browser, viewport=PHONE, offline=True) as page:
        page.goto(out.as_uri())
        belt = page.locator(".belt").bounding_box()
        marks = [page.locator(f'.mark[href="#rank-{n}"]').bounding_box() for n in (1, 2, 3)]
        shares = [(box["x"] + box["width"] / 2 - belt["x"]) / belt["width"] for box in marks]
        assert shares == pytest.approx([0.25, 0.265, 0.75], abs=0.005)
        assert abs(marks[0]["y"] - marks[1]["y"]) >= marks[0]["height"]
        expect(page.locator("audio")).to_have_count(3)
        assert fits(page)


def test_a_survey_of_nothing_leaves_the_earlier_page(tmp_path):
    (out := tmp_path / "survey.html").write_text("earlier")
    with pytest.raises(UserError, match="not written"):
        write_survey([], out, ["wlak: no such file"])
    assert out.read_text() == "earlier"


def test_a_survey_that_is_interrupted_while_writing_leaves_the_earlier_page(tmp_path, monkeypatch):
    def interrupted(template, **context):
        yield "half a page " * 10_000
        written.extend(path.stat().st_size for path in tmp_path.iterdir())
        raise KeyboardInterrupt

    written = []
    monkeypatch.setattr(jinja2.Template, "generate", interrupted)
    (out := tmp_path / "survey.html").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_survey([result("a.wav")], out)
    assert max(written) > 100_000
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"
