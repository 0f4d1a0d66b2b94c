"""The dashboard in a real browser."""

import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from browser import PHONE, chromium, fits, new_page, play
from fake_site import ALARM, MARKUP, FakeSite, serving, verdict
from idlerwatch.diagnosis.classifier import Classifier
from rig import Daemon, idlerwatch, simulate, write_site, write_wav

IDLER_PAGE = "/idler?conveyor=cv01&idler=002"
DRAWN = ".plot:not([data-empty]):has(*)"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture
def site(tmp_path):
    site = FakeSite(tmp_path)
    site.tell("001")
    site.tell("002", **ALARM)
    return site


@pytest.fixture
def url(site):
    with serving(site) as server:
        yield server.url


def test_a_fault_is_followed_from_the_overview_to_a_trained_model(page, tmp_path):
    """The real daemon on simulated sound, in real time."""
    idlers = {
        "good": {"file": write_wav(tmp_path / "good.wav", simulate(30, seed=1))},
        "bad": {"file": write_wav(tmp_path / "bad.wav", simulate(60, "A32", seed=2))},
    }
    with Daemon(write_site(tmp_path, idlers)) as daemon:
        page.goto(daemon.status()["dashboard"])
        page.locator(".idler", has=page.locator(".alarm")).click(timeout=180_000)
        expect(page.locator("h1")).to_have_text("cv01 / bad")
        expect(page.locator("#verdict")).to_contain_text("Outer race")
        expect(page.locator(DRAWN)).to_have_count(3)
        alarm = page.locator("#entries .row", has=page.locator("audio")).last
        assert play(alarm.locator("audio")) >= 5
        alarm.get_by_role("button", name="Confirmed as").click()
        expect(alarm).to_contain_text("Confirmed as outer race")

        page.get_by_role("button", name="Roller replaced").click()
        page.get_by_role("button", name="Reset the baseline").click()
        expect(page.locator("#entries")).to_contain_text("Roller replaced")

        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name="good: OK").click()
        page.get_by_role("button", name="Record a clip").click()
        page.get_by_role("button", name="Healthy").click()
        expect(page.locator(".labelled")).to_be_visible()

        page.get_by_role("link", name="Events").click()
        expect(page.locator("#labelled")).to_have_text("Labelled clips: 2.")
        with page.expect_download() as download:
            page.get_by_role("link", name="Clips and manifest").click()
        assert download.value.suggested_filename == "training.zip"
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "export")
    page.close()

    daemon.data_dir.rename(tmp_path / "on-another-machine")
    model = tmp_path / "model.onnx"
    trained = idlerwatch("train", tmp_path / "export/manifest.csv", "--out", model, "--epochs", 1)
    assert trained.returncode == 0, trained.stderr
    assert sorted(Classifier(model).labels) == ["healthy", "outer_race"]


def test_the_overview_follows_held_alarms_sources_and_sensor_faults(page, site, url):
    page.goto(url)
    expect(page.locator("#work .row")).to_have_count(1)
    site.tell("003", condition="unknown", sensor="muffled")
    site.tell("004", **ALARM | {"condition": "watch", "severity": 30, "source": "002"})
    site.tell("005", **ALARM | {"condition": "stopped", "held": "alarm", "severity": 90})
    expect(page.locator("#work .row")).to_contain_text(
        ["Held: the belt is stopped", "Also heard by 004", "Microphone muffled"]
    )
    shapes = page.locator(".idler .symbol:first-child")
    expect(shapes).to_have_class(
        [f"symbol {c}" for c in ("ok", "alarm", "unknown", "watch", "alarm")]
    )
    expect(page).to_have_title("(2) Alarm: north-pit · idlerwatch")


def test_nothing_looks_healthy_once_the_daemon_hangs_or_is_lost(page, site):
    def expect_lost(cause):
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(page.locator(".idler .ok")).to_have_count(0)
        expect(page.locator("#work .row")).to_contain_text(["Held: not heard"])

    with serving(site) as server:
        page.goto(server.url)
        expect(page.locator(".idler .ok")).to_have_count(1)
        site.progressing = False
        expect_lost("hung")
        site.progressing = True
        expect(page.locator(".idler .ok")).to_have_count(1)
    expect_lost("does not answer")
    with serving(site, listen=server.url.removeprefix("http://")):
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator(".idler .ok")).to_have_count(1)


def test_a_verdict_that_is_not_renewed_becomes_unknown(page, site, url):
    page.goto(url)
    expect(page.locator(".idler .ok")).to_have_count(1)
    site.frozen.add("001")
    site.set("001", time=datetime.now(UTC) - timedelta(seconds=10))
    expect(page.locator("#work .row")).to_contain_text(["Alarm", "No live verdict"])
    expect(page.locator(".idler .ok")).to_have_count(0)


def test_the_idler_page_draws_its_evidence_and_withdraws_it_when_lost(page, site, url):
    for days in (200, 100, 0):
        time = datetime.now(UTC) - timedelta(days=days, seconds=30)
        site.history.publish(verdict("002", time=time, severity=days // 4), None)
    site.tell("002", **ALARM)
    page.goto(url + IDLER_PAGE)
    expect(page.locator("#verdict")).to_contain_text(ALARM["reason"])
    expect(page.locator(".detector")).to_contain_text(["confidence 0.93", "17.5 Hz", "has changed"])
    expect(page.locator(DRAWN)).to_have_count(3)
    page.get_by_role("button", name="Year").click()
    plotted = "Bokeh.documents.flatMap(d => [...d.all_models]).map(m => m.data ?? {})"
    page.wait_for_function(f"() => {plotted}.some(d => d.peak?.includes(50))")
    assert page.evaluate(f"{plotted}.some(d => d.text?.includes('outer race 17.5'))")

    site.progressing = False
    expect(page.locator(".pair [data-empty='No live data']")).to_have_count(2)
    expect(page.locator(".detector")).to_have_count(0)


def test_a_clip_plays_on_while_events_arrive_and_labels_can_be_undone(page, site, url):
    page.goto(url + IDLER_PAGE)
    assert play(page.locator("audio")) == 3
    playing = page.locator("audio").element_handle()
    site.tell("002", condition="watch")
    expect(page.locator("#entries .row")).to_have_count(2)
    page.get_by_label("The fault found").select_option("cage")
    page.get_by_role("button", name="Confirmed as").click()
    expect(page.locator(".labelled")).to_contain_text("Confirmed as cage")
    assert playing.evaluate("a => a.isConnected && a.currentTime > 0")
    page.get_by_role("button", name="Remove label").click()
    page.get_by_role("button", name="False alarm").click()
    expect(page.locator(".labelled")).to_contain_text("False alarm")
    assert [clip.label for clip in site.history.clips.all()] == ["healthy"]


def test_on_a_phone_with_a_password_names_and_notes_stay_text(browser, site, tmp_path):
    (tmp_path / "password").write_text("correct horse")
    name = f"{MARKUP}&#?/" + "x" * 60
    site.name = MARKUP
    site.tell(name, **ALARM | {"conveyor": MARKUP, "fault": MARKUP, "severity": 99})
    login = {"username": "fitter", "password": "correct horse"}
    with (
        serving(site, password_file=tmp_path / "password") as server,
        new_page(browser, viewport=PHONE, http_credentials=login) as page,
    ):
        page.goto(server.url)
        expect(page.locator("#work .row").first).to_contain_text(name)
        assert fits(page)
        page.locator("#work .row").first.click()
        for answer in ("Cancel", "Reset the baseline"):
            page.get_by_role("button", name="Roller replaced").click()
            page.get_by_label("Note").fill(MARKUP)
            page.get_by_role("button", name=answer).click()
        expect(page.locator(".note")).to_have_text(MARKUP)
        assert site.replaced == [(MARKUP, name)]
        assert fits(page)
        page.get_by_role("link", name="Events").click()
        expect(page.locator(".note")).to_have_text(MARKUP)
        assert fits(page)
        assert page.locator("img").count() == 0
