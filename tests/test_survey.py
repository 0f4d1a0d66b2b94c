import os
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from browser import PHONE, chromium, fits, new_page, play
from fake_site import ALARM, MARKUP, evidence, sound, verdict
from idlerwatch.recordings.analysis import Analysis
from idlerwatch.reports.survey import write_survey


def result(name, channel=1, heard=True, **fields):
    excerpt = (sound() * 32767).astype(np.int16) if fields else np.zeros(0, np.int16)
    found = evidence() if heard else None
    return Analysis(Path("walk", name), channel, 12, verdict(**fields), found, excerpt)


def test_the_page_ranks_shows_plays_and_prints_with_nothing_else(tmp_path):
    results = [
        result("fine.m4a"),
        result("north/2.wav", 1, condition="unknown", sensor="clipping", reason="It clips."),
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
                *("north/2.wav, channel 2", "north/2.wav, channel 1", "fine.m4a"),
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


def test_a_survey_in_which_nothing_could_be_read_says_so(tmp_path):
    write_survey([], tmp_path / "survey.html", ["a.txt: not an audio file"])
    assert "a.txt: not an audio file" in (tmp_path / "survey.html").read_text()


def test_an_interrupted_survey_leaves_the_earlier_page(tmp_path):
    def interrupted():
        yield result("a.wav", **ALARM)
        raise KeyboardInterrupt

    (out := tmp_path / "survey.html").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_survey(interrupted(), out)
    assert out.read_text() == "earlier"
