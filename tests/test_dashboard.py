"""The dashboard in a real browser."""

import re
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from browser import PHONE, SCREEN, chromium, fits, new_page, play
from fake_site import ALARM, MARKUP, FakeSite, finding, hearing, serving, verdict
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
    counts = ["2 Alarm (1 held)", "1 Watch", "1 Unknown", "0 Stopped", "1 OK"]
    expect(page.locator("#counts .status")).to_have_text(counts)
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
    for days in (200, 100, 3, 0):
        time = datetime.now(UTC) - timedelta(days=days, seconds=30)
        site.history.publish(verdict("002", time=time, condition="watch", severity=days // 4), None)
    site.tell("002", replaced=True)
    site.tell("002", **ALARM)
    page.goto(url + IDLER_PAGE)
    expect(page.locator("#verdict")).to_contain_text(ALARM["reason"])
    expect(page.locator(".detector")).to_contain_text(["confidence 0.93", "17.5 Hz", "has changed"])
    expect(page.locator(DRAWN)).to_have_count(3)
    for view in ("Day", "ENVSI", "Week", "Hour", "Severity", "Year"):
        with page.expect_response(re.compile("api/trend")):
            page.get_by_role("button", name=view).click()
    plotted = "Bokeh.documents.flatMap(d => [...d.all_models]).map(m => m.data ?? {})"
    page.wait_for_function(f"() => {plotted}.some(d => d.peak?.includes(50))")
    assert page.evaluate(f"{plotted}.some(d => d.text?.includes('outer race 17.5'))")
    assert page.evaluate(f"{plotted}.some(d => d.text?.includes('replaced'))")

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


def centre_px(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def test_the_belt_is_drawn_to_scale_with_the_failing_frame_and_its_uncertainty(page, tmp_path):
    site = FakeSite(tmp_path)
    speed = {"source": "heard", "ratio": 0.8, "belt_speed_m_s": 3.2}
    for at_m in (30, 0, 6):
        site.set(f"m{at_m}", microphone_m=at_m, speed=speed, plc="stale", learning=at_m == 0)
    site.set("unplaced", notice="The rollers turn as at 3.2 m/s, not 4.0.")
    fault = finding(roller="wing", position_m=9, position_error_m=1.5, trend="growing")
    site.tell("m6", microphone_m=6, asset="IDL-6", **hearing(fault, finding("cage")))
    site.troubles = ["The outbox cannot be saved."]
    with serving(site) as server:
        page.goto(server.url)
        expect(page.locator(".fault")).to_have_text("9 m")
        start, near, end = (centre_px(page.locator(f".idler[data-key=m{n}]")) for n in (0, 6, 30))
        px_per_m = (end - start) / 30
        assert near - start == pytest.approx(6 * px_per_m, abs=1)
        assert centre_px(page.locator(".fault")) - start == pytest.approx(9 * px_per_m, abs=1)
        assert page.locator(".reach").bounding_box()["width"] == pytest.approx(3 * px_per_m, abs=1)
        for words in ("3.2 m/s, as heard", "PLC's signal is stale", "1 still learning", "not 4.0"):
            expect(page.locator("#conveyors")).to_contain_text(words)
        expect(page.get_by_role("link", name="unplaced: OK")).to_be_visible()
        expect(page.locator("#problems")).to_have_text("The outbox cannot be saved.")
        expect(page.locator("#work .row")).to_contain_text(["wing roller at 9 m ± 1.5 m", "Cage"])
        page.locator(".fault").click()
        expect(page.locator("#verdict .further")).to_contain_text("Cage")
        expect(page.locator("#facts")).to_contain_text("Asset IDL-6")


def test_a_long_belt_fits_a_phone_and_any_microphone_can_be_reached(browser, tmp_path):
    site = FakeSite(tmp_path)
    for number in range(200):
        site.set(f"{number:03}", microphone_m=6 * number)
    site.set("199", microphone_m=1194, **hearing(finding(position_m=1195.5)))
    site.set("100", microphone_m=600, condition="unknown", sensor="silent")
    with serving(site) as server, new_page(browser, viewport=PHONE) as page:
        page.goto(server.url)
        expect(page.locator(".fault")).to_have_text("1195.5 m")
        expect(page.locator("#conveyors")).to_contain_text("1 of 200 unknown")
        expect(page.locator("#work .row").first).to_be_in_viewport()
        assert fits(page)
        page.get_by_role("button", name="Show 200 microphones").click()
        page.get_by_role("link", name="150: OK").click()
        expect(page.locator("h1")).to_have_text("cv01 / 150")


@pytest.mark.parametrize("viewport", [PHONE, SCREEN], ids=["phone", "screen"])
def test_the_work_list_is_on_the_first_screen_and_holds_still(browser, tmp_path, viewport):
    site = FakeSite(tmp_path)

    def alarms(*severities):
        for number, severity in enumerate(severities):
            site.set(f"a{number}", **ALARM | {"severity": severity})

    for number in range(60):
        site.set(f"m{number}")
    alarms(74, 73, 72, 71, 70)
    with serving(site) as server, new_page(browser, viewport=viewport) as page:
        page.goto(server.url)
        rows = page.locator("#work .row")
        expect(rows.first).to_be_in_viewport()
        rows.nth(3).focus()
        top = page.evaluate("scrollTo(0, 300), scrollY")
        alarms(70, 71, 72, 73, 74)
        expect(rows.locator(".meter")).to_have_text(["70", "71", "72", "73", "74"])
        alarms(70, 71, 72, 99, 74)
        expect(rows.first).to_contain_text("a3")
        expect(rows.first).to_be_focused()
        assert page.evaluate("scrollY") == top


def test_an_export_in_an_outage_leaves_the_page_to_recover(page, site):
    with serving(site) as server:
        page.goto(server.url)
        export = page.get_by_role("link", name="Export CSV")
        with page.expect_download() as download:
            export.click()
        assert download.value.suggested_filename.startswith("north-pit-work-list-")
        site.progressing = False
        export.click()
        expect(page.locator("#toast")).to_contain_text("stopped making progress")
    export.click()
    expect(page.locator("#toast")).to_contain_text("does not answer")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.get_by_role("link", name="Events").click()
    site.progressing = True
    with serving(site, listen=server.url.removeprefix("http://")):
        expect(page.locator(".idler .ok")).to_have_count(1)


def test_an_old_event_of_a_removed_idler_is_found_by_filters_kept_in_the_address(page, site, url):
    site.tell("gone", time=datetime(2026, 3, 9, 12, tzinfo=UTC), **ALARM)
    del site.latest["cv01", "gone"]
    for number in range(30):
        site.tell(f"m{number}", condition="watch")
    page.goto(url + "/events")
    rows = page.locator("#entries .row")
    expect(rows).to_have_count(25)
    page.get_by_label("Condition").select_option("alarm")
    expect(rows).to_have_count(2)
    page.get_by_label("To", exact=True).fill("2026-03-31")
    expect(page).to_have_url(f"{url}/events?to=2026-03-31&condition=alarm")
    page.go_back()
    expect(rows).to_have_count(2)
    page.go_forward()
    page.reload()
    expect(page.get_by_label("Condition")).to_have_value("alarm")
    expect(rows).to_contain_text(["cv01 / gone"])
    rows.get_by_role("button", name="Spectrum").click()
    expect(page.get_by_role("dialog").locator(DRAWN)).to_be_visible()
    page.get_by_role("button", name="Close").click()
    rows.get_by_role("link").click()
    expect(page.locator("#verdict")).to_contain_text("No idler of this name is being watched")
    expect(rows.get_by_role("button", name="Spectrum")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_buttons_keep_one_clip_play_one_at_a_time_and_never_lose_a_note(page, site, url):
    page.goto(url + IDLER_PAGE)
    record, players = page.get_by_role("button", name="Record a clip"), page.locator("audio")
    record.dblclick()
    expect(players).to_have_count(2)
    players.first.evaluate("a => a.loop = true")
    play(players.first)
    play(players.last)
    assert players.first.evaluate("a => a.paused")
    assert len(site.history.clips.all()) == 2

    page.get_by_role("button", name="Roller replaced").click()
    page.get_by_label("Note").fill("WO 17")
    site.progressing = False
    page.get_by_role("button", name="Reset the baseline").click()
    expect(page.get_by_role("dialog")).to_contain_text("Not saved")
    site.progressing = True
    page.get_by_role("button", name="Reset the baseline").click()
    expect(page.locator(".note")).to_have_text("WO 17")
    site.set("002", condition="stopped")
    expect(record).to_be_disabled()


def test_on_a_hub_a_fault_is_followed_to_its_pc_and_to_the_planners_list(browser, tmp_path):
    site = FakeSite(tmp_path, is_hub=True)
    site.dashboard = "https://pc2.test:8443/"
    site.tell("005", microphone_m=48, asset=MARKUP, **hearing(finding(position_m=46.5)))
    site.tell("1-2", microphone_m=6, **hearing(finding("cage", condition="watch")))
    with (
        serving(site) as server,
        new_page(browser, viewport=PHONE, timezone_id="Australia/Perth") as page,
    ):
        page.goto(server.url)
        expect(page.locator("#site")).to_have_text("north-pit, all PCs")
        page.locator("#work .row").first.click()
        expect(page.get_by_role("link", name="Sound and clips")).to_have_attribute(
            "href", "https://pc2.test:8443/idler?conveyor=cv01&idler=005"
        )
        for name in ("Roller replaced", "Record a clip", "Hour"):
            expect(page.get_by_role("button", name=name)).to_have_count(0)
        page.get_by_role("link", name="Planner").click()
        rows = page.locator("#planner tbody tr")
        expect(rows).to_contain_text([MARKUP, "1-2"])
        expect(page.locator("main")).to_contain_text("Times are in Australia/Perth")
        page.get_by_label("Order").select_option("walk")
        page.get_by_role("button", name="Show").click()
        expect(rows).to_contain_text(["near 6 m", "at 46.5 m"])
        assert fits(page)
        with page.expect_download() as download:
            page.get_by_role("link", name="Spreadsheet").click()
        name = download.value.suggested_filename
        assert re.fullmatch(r"north-pit-planner-[\d-]{10}-to-[\d-]{10}\.xlsx", name)
