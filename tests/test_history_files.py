"""The history's files: from an earlier or later release, damaged, or not to be written."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fake_site import ALARM, FakeSite, verdict
from idlerwatch.core.errors import UserError
from idlerwatch.storage.history_records import LogFilter
from idlerwatch.storage.history_tables import FORMAT

FORMAT_1 = Path(__file__).with_name("history_format_1.sql")
"""What release 0.1.0 wrote: an alarm, a belt stop and a replacement at 001, and a watch at 002."""
START_S = datetime(2027, 1, 2, tzinfo=UTC).timestamp()
NOBODY = 65534


@pytest.fixture
def format_1(tmp_path):
    path = tmp_path / "history.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; {FORMAT_1.read_text()}")
    return path


def ids(site):
    return [row.entry.event.id for row in site.history.entries()][::-1]


def upgraded(path):
    with FakeSite(path.parent) as site:
        return ids(site)


def test_format_1_opens_whole_and_gains_the_course_of_its_faults(format_1):
    with contextlib.closing(sqlite3.connect(format_1)) as db:
        before = [event_id for (event_id,) in db.execute("SELECT id FROM log ORDER BY number")]
    site = FakeSite(format_1.parent)
    assert ids(site) == before
    assert site.history.troubles() == []
    (day,) = site.history.trend("cv01", "001", "year", START_S + 86_400)
    assert (day["alarm_s"], day["severity_peak"]) == (2, 70)
    assert len(site.history.entries(LogFilter(condition="alarm"))) == 4
    assert site.history.spectrum(before[1])[0].amplitudes == [1, 25]
    replaced, watch = site.history.faults(START_S, START_S + 86_400)
    assert (replaced.outcome, replaced.note, replaced.alarm_s) == ("replaced", "WO 17", 3 * 3600)
    assert (watch.idler, watch.outcome, watch.finding.fault) == ("002", "standing", "cage")


def changes_to_page_1(content):
    """The header's bytes in use, and a seeded sample of the schema's, each with one bit flipped."""
    rng, schema_at = random.Random(0), int.from_bytes(content[105:107])
    row_number_at = content.index(b"tableloglog") - 8
    for at in [
        *range(16, 64),
        *range(92, 116),
        row_number_at,
        *rng.sample(range(schema_at, 4096), 25),
    ]:
        changed = bytearray(content)
        changed[at] ^= 1 << rng.randrange(1, 8)
        yield at, changed


@pytest.mark.parametrize("upgrade_first", [False, True])
def test_no_change_to_page_1_costs_an_entry(format_1, tmp_path, upgrade_first):
    content = format_1.read_bytes()
    whole = upgraded(format_1)
    for at, changed in changes_to_page_1(format_1.read_bytes() if upgrade_first else content):
        folder = tmp_path / f"changed-{at}"
        folder.mkdir()
        (folder / "history.sqlite").write_bytes(changed)
        with FakeSite(folder, clips=False) as site:
            new = site.tell("003", **ALARM)
            with contextlib.suppress(UserError):  # some damage shows only when it is read
                ids(site), site.history.faults(0, START_S + 1e9)
            assert site.history.save() or site.history.save(), at
            assert ids(site) == [*whole, new], at
            assert len(site.history.faults(0, 2 * START_S)) == 3, at
            assert bool(site.history.troubles()) == any(folder.glob("*.damaged-1")), at
        shutil.rmtree(folder)


def test_a_compacted_copy_is_salvaged_too(format_1, tmp_path):
    whole, copy = upgraded(format_1), tmp_path / "restored" / "history.sqlite"
    copy.parent.mkdir()
    with contextlib.closing(sqlite3.connect(format_1)) as db:
        db.execute("VACUUM INTO ?", (str(copy),))
    copy.write_bytes(bytes(4096) + copy.read_bytes()[4096:])
    assert upgraded(copy) == whole


@pytest.mark.parametrize(
    "newer",
    [
        f"PRAGMA user_version = {FORMAT + 1}",
        "PRAGMA user_version = 99",
        f"CREATE TABLE more (x); PRAGMA user_version = {FORMAT + 4}",
    ],
)
def test_a_newer_history_is_left_untouched_and_reported(format_1, newer):
    upgraded(format_1)
    with contextlib.closing(sqlite3.connect(format_1)) as db:
        db.executescript(newer)
    before = format_1.read_bytes()
    with FakeSite(format_1.parent) as site:
        alarm = site.tell(**ALARM)
        assert not site.history.save()
        assert "newer idlerwatch" in site.history.troubles()[0]
        assert format_1.read_bytes() == before
        format_1.rename(format_1.with_name("moved-away"))
        assert site.history.save()
        assert ids(site) == [alarm]


@contextlib.contextmanager
def unprivileged():
    """Root may write anywhere, so it must be someone else to meet a read-only folder."""
    own = os.geteuid()
    os.seteuid(own or NOBODY)
    try:
        yield
    finally:
        os.seteuid(own)


def test_a_read_only_folder_is_reported_and_still_read():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with FakeSite(folder) as site:
            first = site.tell(**ALARM)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555)
        with unprivileged():
            site = FakeSite(folder)
            second = site.tell("002", **ALARM)
            assert set(site.history.problems) == {"history", "clips"}
            assert ids(site) == [first]
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o700)
        assert site.history.save()
        assert ids(site) == [first, second]


def test_foreign_newer_and_damaged_files_among_the_clips_cost_no_other_clip(tmp_path):
    with FakeSite(tmp_path) as site:
        good, *others = [site.tell(name, **ALARM) for name in "abc"]
    newer, damaged = (site.history.clips.path(site.history.clips.get(id)) for id in others)
    untouched = {
        tmp_path / "clips/export.json": '{"format": 2}',
        tmp_path / "clips/notes.json": "{half",
        tmp_path / "clips/clock": '{"format": 2}',
        newer.with_suffix(".json"): '{"format": 2}',
    }
    for path, text in (untouched | {damaged.with_suffix(".json"): "[" * 9999}).items():
        path.write_text(text)
    with FakeSite(tmp_path) as site:
        assert [clip.entry.event.id for clip in site.history.clips.all()] == [good]
        (trouble,) = site.history.troubles()
        assert trouble.startswith("2 file(s)")
    assert {path: path.read_text() for path in untouched} == untouched
    assert damaged.with_suffix(".json.damaged-1").exists() and damaged.exists() and newer.exists()


@pytest.mark.parametrize("value", [5e6, 1e300, -1e9, float("inf"), float("nan")])
@pytest.mark.parametrize("key", ["seconds", "saved_at_s"])
def test_one_wrong_running_time_deletes_no_clip(tmp_path, key, value):
    with FakeSite(tmp_path) as site:
        for name in "abc":
            site.tell(name, **ALARM)
    path = tmp_path / "clips/clock" if key == "seconds" else next(tmp_path.glob("clips/*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    site = FakeSite(tmp_path)
    site.history.tidy(600)
    assert len(list(tmp_path.glob("clips/*.flac"))) == 3
    site.history.tidy(31 * 86_400)
    assert site.history.clips.all() == []


def test_a_rename_carries_everything_once_and_joins_what_the_new_name_has(tmp_path):
    for new_name_first in (False, True):
        folder = tmp_path / str(new_name_first)
        with FakeSite(folder) as site:
            alarm, elsewhere = site.tell("old", **ALARM), site.tell("old", conveyor="cv02")
            site.history.clips.label(alarm, "cage")
            if new_name_first:
                site.history.add_verdict(verdict("new", **ALARM))
        for _ in range(2):
            with FakeSite(folder) as site:
                site.history.rename("cv01", "old", "new")
                site.tell("new", **ALARM)
        history, now_s = FakeSite(folder).history, datetime.now(UTC).timestamp()
        assert history.idlers() == {"cv01": ["new"], "cv02": ["old"]}
        events = [
            row.entry.event for row in history.entries(LogFilter("cv01", "new", routine=False))
        ]
        assert [(event.id, event.idler) for event in events] == [(alarm, "new")]
        assert [r.entry.event.id for r in history.entries(LogFilter(idler="old"))] == [elsewhere]
        assert [(c.entry.event.idler, c.label) for c in history.clips.all()] == [("new", "cage")]
        steps = history.trend("cv01", "new", "year", now_s)
        assert sum(step["alarm_s"] for step in steps) == 3 + new_name_first
        assert [record.idler for record in history.faults(0, now_s)] == ["new"]
