import contextlib
import sqlite3
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from full_disk import full_disk
from idlerwatch.storage.outbox import Outbox


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.sqlite"


def payloads(outbox):
    return [queued.payload for queued in outbox.all()]


def filled(path, *messages):
    outbox = Outbox(path, 1000)
    for message in messages:
        outbox.put("topic", message, urgent=False)
    return outbox


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(["routine", "routine", "urgent", "deliver", "restart"]), min_size=9)
)
def test_behaves_as_a_bounded_list_that_drops_alarms_last(steps):
    with tempfile.TemporaryDirectory() as folder:
        path, expected = Path(folder, "outbox.sqlite"), []
        outbox = Outbox(path, 3)
        for number, step in enumerate(steps):
            if step == "restart":
                outbox.close()
                outbox = Outbox(path, 3)
            elif step != "deliver":
                expected.append(f"{step} {number}".encode())
                outbox.put("topic", expected[-1], urgent=step == "urgent")
                if len(expected) > 3:
                    expected.remove(min(expected, key=lambda text: text.startswith(b"urgent")))
            elif expected:
                outbox.remove(outbox.after(0).id)
                del expected[0]
            assert payloads(outbox) == expected
        outbox.close()


def test_overflow_is_counted_and_logged_once(path, caplog):
    outbox = Outbox(path, 2)
    for _ in range(7):
        outbox.put("topic", b"", urgent=False)
    assert outbox.status() == {"queued": 2, "dropped": 5, "disk_error": None}
    assert caplog.text.count("is full") == 1


def test_a_full_disk_loses_nothing_and_is_caught_up_afterwards(path):
    outbox = filled(path, b"1", b"2")
    with full_disk():
        outbox.put("topic", b"3", urgent=True)
        outbox.remove(outbox.after(0).id)
    assert outbox.status()["disk_error"]
    assert payloads(outbox) == [b"2", b"3"]
    outbox.retry()
    assert not outbox.status()["disk_error"]
    assert payloads(Outbox(path, 10)) == [b"2", b"3"]


def test_a_restart_on_a_full_disk_keeps_the_order(path):
    filled(path, b"1", b"2").close()
    with full_disk():
        outbox = filled(path, b"3")
    assert payloads(outbox) == [b"1", b"2", b"3"]
    outbox.close()
    assert payloads(Outbox(path, 10)) == [b"1", b"2", b"3"]


def test_a_changed_byte_costs_only_its_own_message(path):
    filled(path, b"first", b"second", b"third").close()
    damaged = path.read_bytes().replace(b"second", b"sec0nd")
    path.write_bytes(damaged)
    Outbox(path, 10).close()
    assert payloads(Outbox(path, 10)) == [b"first", b"third"]
    assert b"sec0nd" in Path(f"{path}.damaged-1").read_bytes()


@pytest.mark.parametrize("text", [b"SQLite format", b"CREATE TABLE message", b"payload BLOB"])
def test_damage_to_the_header_or_the_schema_costs_no_message(path, text):
    filled(path, b"first", b"second").close()
    path.write_bytes(path.read_bytes().replace(text, b"\xd3" + text[1:]))
    Outbox(path, 10).close()
    assert payloads(Outbox(path, 10)) == [b"first", b"second"]
    assert Path(f"{path}.damaged-1").exists()


@pytest.mark.parametrize("page", range(8))
def test_any_ruined_page_leaves_a_working_outbox_in_order(path, page):
    messages = [b"%03d" % n * 100 for n in range(100)]
    filled(path, *messages).close()
    with open(path, "r+b") as file:
        file.seek(4096 * page)
        file.write(b"\xa5" * 4096)
    filled(path, b"new").close()
    *rescued, last = payloads(Outbox(path, 1000))
    assert (rescued, last) == (messages[: len(rescued)], b"new")
    assert Path(f"{path}.damaged-1").exists()


def test_a_newer_format_is_reported_and_left_untouched_while_events_wait_in_memory(path):
    filled(path, b"1").close()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE later (value); PRAGMA user_version = 2")
    before = path.read_bytes()
    outbox = filled(path, b"2")
    assert payloads(outbox) == [b"2"]
    assert "newer" in outbox.problems()[0]
    outbox.close()
    assert path.read_bytes() == before
