import base64
import csv
import http.client
import io
import json
import re
import socket
import ssl
import zipfile
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode, urlsplit

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fake_site import ALARM, FakeSite, finding, hearing, serving
from idlerwatch.core.errors import UserError
from idlerwatch.reports.spreadsheets import csv_text
from idlerwatch.storage import clips, history
from idlerwatch.web import exports
from idlerwatch.web.server import WebSettings
from idlerwatch_training.manifest import read_manifest

IDLER = {"conveyor": "cv01", "idler": "001"}
PASSWORD = "correct horse é"


def ask(server, path, query=None, post=None, headers=None, tls=None):
    port = urlsplit(server.url).port
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": "application/json", **(headers or {})}
    url = f"{path}?{urlencode(query or {})}"
    connection.request("POST" if post else "GET", url, post and json.dumps(post), headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def clip_query(path, site):
    return {"id": site.alarm} if path == "/clip.flac" else {}


def table(response):
    return list(csv.DictReader(io.StringIO(response.body.decode("utf-8-sig"), newline="")))


@pytest.fixture
def site(tmp_path):
    site = FakeSite(tmp_path / "data")
    site.alarm = site.tell(**ALARM)
    return site


@pytest.fixture
def server(site):
    with serving(site) as server:
        yield server


@pytest.fixture
def password_file(tmp_path):
    path = tmp_path / "password"
    path.write_text(f"\ufeff{PASSWORD}\r\n", "utf-8")
    return path


def test_it_listens_on_loopback_unless_it_has_a_password(password_file):
    assert WebSettings().endpoint()[0].is_loopback
    assert WebSettings(listen="[::1]:80").endpoint()[1] == 80
    assert WebSettings(listen="localhost:80").endpoint()[0].is_loopback
    for exposed in ({"listen": "0.0.0.0:80"}, {"listen": "[::]:80"}, {"hosts": ["proxy.test"]}):
        with pytest.raises(ValidationError, match="password_file"):
            WebSettings(**exposed)
        WebSettings(**exposed, password_file=password_file, allow_plaintext=True)


def test_other_machines_are_served_over_tls_unless_plaintext_is_accepted(password_file):
    exposed = {"listen": "0.0.0.0:80", "password_file": password_file}
    with pytest.raises(ValidationError, match=r"set certificate .* allow_plaintext = true"):
        WebSettings(**exposed)
    WebSettings(**exposed, enabled=False)
    WebSettings(password_file=password_file, hosts=["behind-a-local-proxy.test"])
    with pytest.raises(UserError, match=r"certificate .*missing\.pem"):
        WebSettings(**exposed, certificate=password_file.with_name("missing.pem")).check()


@pytest.mark.parametrize("listen", ["8080", ":8080", "127.0.0.1", "127.0.0.1:99999", "pc:80", ""])
def test_a_bad_address_is_explained(listen):
    with pytest.raises(ValidationError, match="an IP address and a port"):
        WebSettings(listen=listen)


def test_what_stops_it_starting_is_named(site, tmp_path):
    (tmp_path / "short").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in (
            ({"listen": f"127.0.0.1:{taken.getsockname()[1]}"}, "already in use"),
            ({"password_file": tmp_path / "missing"}, "No such file"),
            ({"password_file": tmp_path / "short"}, "at least 12"),
            ({"certificate": tmp_path / "short"}, "not PEM"),
        ):
            with pytest.raises(UserError, match=cause), serving(site, **options):
                pass


def test_health_and_metrics(site, server):
    assert ask(server, "/healthz").status == 200
    assert ask(server, "/metrics").body == b"idlerwatch_up 1\n"
    site.overloaded = True
    assert ask(server, "/healthz").status == 503
    assert ask(server, "/export/work-list.csv").status == 200
    site.progressing = False
    assert ask(server, "/export/work-list.csv").status == 503
    assert ask(server, "/api/replaced", post=IDLER).status == 503


def test_the_password_guards_everything_but_health_over_tls(site, tmp_path, password_file):
    authority, tls, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(tls)
    basic = "Basic " + base64.b64encode(f"anyone:{PASSWORD}".encode()).decode()
    with serving(site, password_file=password_file, certificate=pem) as server:

        def status(path, authorization):
            headers = {"Authorization": authorization}
            return ask(server, path, clip_query(path, site), headers=headers, tls=tls).status

        assert server.url.startswith("https://")
        assert status("/healthz", "") == 200
        for path in ("/", "/metrics", "/planner", "/clip.flac", "/export/training.zip"):
            assert status(path, basic) == status(path, f"Bearer {PASSWORD}".encode()) == 200
            for wrong in ("", "Bearer ", "Bearer correct horse", "Basic é", "Basic Og=="):
                assert status(path, wrong) == 401


def test_a_foreign_host_name_is_refused(site, server, password_file):
    for host in ("elsewhere.test", "127.0.0.1.elsewhere.test", "192.0.2.1", "[", ""):
        assert ask(server, "/api/site", headers={"Host": host}).status == 400
    assert ask(server, "/api/site", headers={"Host": "localhost:9000"}).status == 200
    with serving(site, password_file=password_file, hosts=["Plant.test"]) as named:
        assert ask(named, "/healthz", headers={"Host": "plant.test:443"}).status == 200


def test_changes_come_only_from_its_own_pages(site, server):
    for headers in (
        {"Origin": "http://elsewhere.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
    ):
        assert ask(server, "/api/replaced", post=IDLER, headers=headers).status == 403
    assert ask(server, "/api/replaced", IDLER).status == 405
    assert ask(server, "/api/replaced", post=IDLER | {"note": "x" * 20_000}).status == 413
    assert site.replaced == []
    assert ask(server, "/api/replaced", post=IDLER, headers={"Origin": server.url}).status == 200
    assert site.replaced == [("cv01", "001")]


def test_no_name_reaches_a_file(site, server, tmp_path):
    event_id = site.tell("../../up", conveyor="/tmp", **ALARM)
    assert {path.parent.name for path in tmp_path.rglob("*.flac")} == {"clips"}
    assert ask(server, "/clip.flac", {"id": event_id}).body.startswith(b"fLaC")
    assert ask(server, "/clip.flac", {"id": "../history.sqlite"}).status == 404
    for path in ("/static/../routes.py", "/static/%2e%2e/routes.py", "/bokeh/../../../__init__.py"):
        assert ask(server, path).status == 404


def test_bad_requests_are_explained(site, server):
    assert b"span" in ask(server, "/api/trend", IDLER | {"span": "century"}).body
    assert ask(server, "/api/log", {"before": 10**30}).status == 400
    assert ask(server, "/api/record", post=IDLER | {"idler": "nobody"}).status == 404
    assert b"swap" in ask(server, "/planner", {"from": "2027-02-01", "to": "2027-01-01"}).body
    assert ask(server, "/export/events.csv", {"to": "9999-12-31"}).status == 400
    assert ask(server, "/api/spectrum", {"id": "none"}).status == 404
    assert ask(server, "/api/replaced", post=IDLER | {"note": "\ud800"}).status == 400
    assert b"outer_race" in ask(server, "/api/label", post={"id": site.alarm, "label": "?"}).body


def test_with_clips_off_no_sound_is_served_even_of_earlier_alarms(site, tmp_path):
    site.history.clips.label(site.alarm, "cage")
    quiet = FakeSite(tmp_path / "data", clips=False)
    quiet.tell()
    with serving(quiet) as server:
        for path in ("/clip.flac", "/export/training.zip", "/export/manifest.csv"):
            assert ask(server, path, clip_query(path, site)).status == 403
        assert ask(server, "/api/record", post=IDLER).status == 403
        entries = json.loads(ask(server, "/api/log").body)["entries"]
        assert {entry["id"]: entry["clip"] for entry in entries}[site.alarm] is None
        spectrogram = json.loads(ask(server, "/api/idler", IDLER).body)["spectrogram"]
        assert spectrogram["shape"][1] <= 2.1 * spectrogram["seconds"]


def test_the_work_list_ranks_what_needs_a_visit(site, server):
    site.tell("fine")
    site.tell("resting", condition="stopped")
    site.tell("deaf", condition="unknown", sensor="silent")
    site.tell("=1+1", condition="watch", severity=30)
    site.tell("held", **ALARM | {"condition": "stopped", "held": "alarm", "severity": 90})
    rows = table(ask(server, "/export/work-list.csv"))
    assert [row["idler"] for row in rows] == ["held", "001", "'=1+1", "deaf"]
    assert (rows[0]["held"], rows[0]["severity"], rows[3]["sensor"]) == ("alarm", "90", "silent")
    assert [row["idler"] for row in rows if row["condition"] == "alarm"] == ["held", "001"]
    assert [row["alarm"] for row in rows] == ["true", "true", "false", "false"]
    assert (rows[0]["held_because"], rows[1]["full_name"]) == ("stopped", "cv01 / 001")


def test_both_tables_carry_the_roller_its_place_and_the_state_of_the_belt(site, server):
    since = datetime(2027, 1, 1, tzinfo=UTC)
    first = finding(roller="wing", position_m=42, position_error_m=1.5, since=since, severity=99)
    second = finding("cage", condition="watch", roller="centre", position_m=39, trend="steady")
    speed = {"source": "heard", "ratio": 0.8, "belt_speed_m_s": 3.2}
    around = {"asset": "IDL-28", "plc": "stale", "notice": "Too slow.", "learning": True}
    site.tell("m07", speed=speed, **around, **hearing(first, second))
    expected = around | {
        "learning": "true",
        "roller": "wing",
        "position_m": "42.0",
        "position_error_m": "1.5",
        "since": "2027-01-01T00:00:00.000Z",
        "speed_source": "heard",
        "belt_speed_m_s": "3.2",
    }
    response = ask(server, "/export/work-list.csv")
    assert re.search(
        r'"north-pit-work-list-[\d-]{10}\.csv"', response.headers["Content-Disposition"]
    )
    work, events = table(response), table(ask(server, "/export/events.csv"))
    assert expected.items() <= work[0].items() and expected.items() <= events[0].items()
    assert (work[2]["roller"], work[2]["trend"], work[2]["alarm"]) == ("centre", "steady", "false")
    assert events[0]["further_findings"] == "watch: cage centre roller at 39\xa0m"


def test_the_log_is_filtered_by_date_idler_condition_and_label(site, server):
    def found(**query):
        return [row["id"] for row in table(ask(server, "/export/events.csv", query))]

    march = datetime(2026, 3, 9, 23, 30, tzinfo=UTC)
    old = site.tell("002", time=march, **ALARM)
    held = site.tell("002", time=march, **ALARM | {"condition": "stopped", "held": "alarm"})
    replaced = site.tell("002", conveyor="cv02", replaced=True)
    site.history.clips.label(old, "cage")
    assert found(to="2026-03-09") == found(conveyor="cv01", idler="002") == [held, old]
    assert found(to="2026-03-09", zone="Europe/Berlin") == []
    assert found(**{"from": "2026-03-10"}) == [replaced, site.alarm]
    assert found(condition="alarm") == [held, old, site.alarm]
    assert found(condition="replaced") == found(conveyor="cv02") == [replaced]
    assert found(label="cage") == found(label="labelled", idler="002") == [old]
    assert (found(label="unlabelled"), found(label="healthy")) == ([site.alarm], [])


def test_a_clip_is_recorded_once_and_only_if_it_can_be_heard_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SAME_CLIP_S", 60)
    site = FakeSite(tmp_path)
    site.set("stopped", condition="stopped")
    site.set("silent", condition="unknown", sensor="silent")
    site.set("001")
    site.set("002")
    with serving(site) as server:
        for idler in ("stopped", "silent"):
            assert ask(server, "/api/record", post=IDLER | {"idler": idler}).status == 409
        first, second = (ask(server, "/api/record", post=IDLER) for _ in range(2))
        assert (first.status, first.body) == (200, second.body)
        monkeypatch.setattr(clips, "RESERVE_BYTES", 1e18)
        refusal = ask(server, "/api/record", post=IDLER | {"idler": "002"})
    assert (refusal.status, refusal.body) == (503, b"No clip was kept: the disk is nearly full.")
    assert len(site.history.entries()) == len(site.history.clips.all()) == 1


def test_an_earlier_clip_of_a_stopped_belt_is_no_training_data(site, server):
    stopped = site.history.record_clip(site.set("002", condition="stopped"))
    site.history.clips.label(stopped, "cage")
    assert table(ask(server, "/export/manifest.csv")) == []
    assert ask(server, "/api/label", post={"id": stopped, "label": "healthy"}).status == 409
    assert ask(server, "/api/label", post={"id": stopped, "label": None}).status == 200


def test_a_hub_serves_every_list_but_changes_nothing_and_has_no_sound(tmp_path):
    site = FakeSite(tmp_path, is_hub=True)
    site.frozen.add("001")
    site.tell(time=datetime.now(UTC) - timedelta(seconds=25), **ALARM)
    with serving(site) as server:
        assert table(ask(server, "/export/work-list.csv"))[0]["held"] == ""
        for path in ("/planner", "/export/planner.xlsx", "/export/work-list.xlsx"):
            assert ask(server, path).status == 200
        for path in ("/api/replaced", "/api/record"):
            assert ask(server, path, post=IDLER).status == 403
        assert ask(server, "/export/training.zip").status == 403
        site.dashboard = "javascript:alert(1)//"
        assert json.loads(ask(server, "/api/idler", IDLER).body)["page_on_its_pc"] is None


def test_the_overview_of_5000_microphones_is_small_once_the_page_has_the_layout(site, server):
    for number in range(5000):
        site.set(f"m{number}", conveyor=f"cv{number % 25}", microphone_m=number)
    first = json.loads(ask(server, "/api/site").body)
    assert sum(len(line["idlers"]) for line in first["layout"]) == 5001
    assert len(ask(server, "/api/site", {"layout": first["layout_id"]}).body) < 12_000
    site.set("one more")
    assert json.loads(ask(server, "/api/site", {"layout": first["layout_id"]}).body)["layout"]


def test_without_the_history_the_planner_lists_what_stands_and_says_so(tmp_path):
    (tmp_path / "history.sqlite").mkdir()
    site = FakeSite(tmp_path)
    site.tell("005", **ALARM)
    with serving(site) as server:
        page = ask(server, "/planner").body.decode()
        assert "only the faults that stand now" in page and ">005<" in page
        assert ask(server, "/export/events.csv").status == 503


def test_the_events_export_is_whole_and_notes_stay_text(site, server, monkeypatch):
    monkeypatch.setattr(exports, "ROWS_PER_BATCH", 2)
    others = [site.tell("002", condition=c) for c in ("ok", "stopped", "ok", "watch")]
    ask(server, "/api/replaced", post=IDLER | {"note": '@SUM(1), "ü"\nmore'})
    replaced, *rows = table(ask(server, "/export/events.csv"))
    assert (replaced["kind"], replaced["note"]) == ("replaced", '\'@SUM(1), "ü"\nmore')
    assert [row["id"] for row in rows[::-1]] == [site.alarm, *others]
    assert len(table(ask(server, "/export/events.csv", IDLER))) == 2


@settings(max_examples=200)
@given(st.text("=+-@\t\r\n ,;\"'aé"))
def test_no_cell_becomes_a_formula_or_loses_text(text):
    ((cell, number),) = csv.reader(io.StringIO(csv_text([[text, -1]]), newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert cell in (text, f"'{text}")
    assert number == "-1"


def test_both_manifests_list_the_labelled_clips_as_training_reads_them(site, server, tmp_path):
    false_alarm, withdrawn = site.tell("002, left", **ALARM), site.tell("003", **ALARM)
    for event_id, label in (
        *((site.alarm, "cage"), (false_alarm, "healthy")),
        *((withdrawn, "cage"), (withdrawn, None)),
    ):
        assert ask(server, "/api/label", post={"id": event_id, "label": label}).status == 200
    (tmp_path / "here.csv").write_bytes(ask(server, "/export/manifest.csv").body)
    zipfile.ZipFile(io.BytesIO(ask(server, "/export/training.zip").body)).extractall(tmp_path / "z")

    here, moved = read_manifest(tmp_path / "here.csv"), read_manifest(tmp_path / "z/manifest.csv")
    for recordings in (here, moved):
        assert [(r.label, r.group, r.geometry.rpm) for r in recordings] == [
            ("cage", "cv01/001", 342),
            ("healthy", "cv01/002, left", 342),
        ]
    assert all(r.path.is_relative_to(tmp_path / "z") for r in moved)
    assert [r.path.read_bytes() for r in moved] == [r.path.read_bytes() for r in here]
