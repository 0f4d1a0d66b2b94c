import io
import json
import os
import re
import shutil
import sqlite3
import threading
import zipfile
from contextlib import closing

import pytest
from typer.testing import CliRunner

from idlerwatch.cli import app
from idlerwatch.core.errors import UserError
from idlerwatch.service.status import claim
from idlerwatch.storage.backup import CONTENTS, back_up, restore

FILES = {
    "state/cv01.conveyor/005.json.gz": b"baseline",
    "state/before-restore-1.conveyor/a\\b: c.json.gz": b"an odd name",
    "clips/one.flac": b"sound" * 100,
    "clips/clock": b"{}",
}


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def data(tmp_path):
    for name, content in {**FILES, "clips/.two.flac.7.partial": b"half"}.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(content)
    return tmp_path / "data"


@pytest.fixture
def saved(data):
    back_up(data, data.with_name("saved.zip"), "north-pit/pc1")
    return data.with_name("saved.zip")


def database(path):
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS pair (n)")
    return closing(connection)


def test_everything_comes_back_and_stays_private(saved, tmp_path):
    restore(saved, tmp_path / "new/data", replace=False)
    assert files_in(tmp_path / "new/data") == FILES
    assert not any(p.stat().st_mode & 0o077 for p in [saved, *tmp_path.glob("new/data/**/*")])


def test_a_database_that_is_being_written_is_saved_as_of_one_moment(data, tmp_path):
    stop = threading.Event()
    with database(data / "history.sqlite") as live:

        def write():
            while not stop.is_set():
                live.executescript(
                    "BEGIN; INSERT INTO pair VALUES (1); INSERT INTO pair VALUES (-1); COMMIT"
                )

        live.execute("INSERT INTO pair VALUES (7)")  # only in the log, not yet in the file
        (writer := threading.Thread(target=write)).start()
        try:
            for number in range(5):
                back_up(data, tmp_path / f"{number}.zip", "")
        finally:
            stop.set()
            writer.join()
    for number in range(5):
        restore(tmp_path / f"{number}.zip", tmp_path / str(number), replace=False)
        with database(tmp_path / f"{number}/history.sqlite") as copy:
            assert copy.execute("SELECT sum(n) FROM pair").fetchone() == (7,)


def test_a_damaged_database_does_not_cost_the_rest(data, tmp_path):
    (data / "history.sqlite").write_bytes(b"not a database" * 99)
    assert back_up(data, tmp_path / "b.zip", "").damaged == ["history.sqlite"]
    restore(tmp_path / "b.zip", tmp_path / "new", replace=False)
    assert files_in(tmp_path / "new") == {**FILES, "history.sqlite": b"not a database" * 99}


def test_clips_on_another_disk_are_saved(data, tmp_path):
    (data / "clips").rename(tmp_path / "disk")
    (data / "clips").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(data)
    assert set(back_up(data, tmp_path / "b.zip", "").files) == set(FILES)
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    with pytest.raises(UserError, match="mount its disk"):
        back_up(data, tmp_path / "b.zip", "")


def test_present_data_is_replaced_only_when_asked_and_then_kept(saved, data):
    (data / "clips/clock").write_bytes(b"later")
    (data / "history.sqlite-wal").write_bytes(b"log")
    with pytest.raises(UserError, match="add --force"):
        restore(saved, data, replace=False)
    _, kept = restore(saved, data, replace=True)
    old = files_in(kept)
    assert (old["clips/clock"], old["history.sqlite-wal"]) == (b"later", b"log")
    assert {n: c for n, c in files_in(data).items() if not n.startswith(kept.name)} == FILES
    assert set(back_up(data, saved, "").files) == set(FILES)


def test_nothing_is_restored_under_a_running_daemon(saved, data):
    with claim(data, dict), pytest.raises(UserError, match="stop it first"):
        restore(saved, data, replace=True)


def damaged_copies(whole):
    """Cut short, and with one bit flipped: every bit that says where or how an entry is stored,
    and one in each seventh byte."""
    yield from (whole[:length] for length in range(0, len(whole), 50))
    method_at = whole.rindex(b"PK\x01\x02") + 10
    directory_offset = range(len(whole) - 6, len(whole) - 2)
    flips = [(at, bit) for at in (method_at, *directory_offset) for bit in range(8)]
    for at, bit in flips + [(at, at % 8) for at in range(0, len(whole), 7)]:
        yield whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]


def test_a_damaged_backup_is_restored_right_or_changes_nothing(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sync", lambda: None)
    undated, folder, outcomes = io.BytesIO(), tmp_path / "new", []
    with zipfile.ZipFile(saved) as archive, zipfile.ZipFile(undated, "w") as same_each_run:
        for entry in archive.infolist():
            content = re.sub(rb'"made":"[^"]+"', b'"made":0', archive.read(entry))
            same_each_run.writestr(zipfile.ZipInfo(entry.filename), content, entry.compress_type)
    for damaged in damaged_copies(undated.getvalue()):
        saved.write_bytes(damaged)
        try:
            restore(saved, folder, replace=False)
        except UserError:
            outcomes.append("refused")
            assert not list(folder.glob("*"))
        else:
            outcomes.append("restored")
            assert files_in(folder) == FILES
            shutil.rmtree(folder)
    assert outcomes.count("refused") > outcomes.count("restored") > 0


def test_a_missing_backup_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        restore(tmp_path / "mistyped.zip", tmp_path / "new", replace=False)


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        ("../../out", 1, "outside the data folder"),
        ("{folder}/out", 1, "outside the data folder"),
        ("out", 2, "newer idlerwatch"),
    ],
)
def test_an_archive_that_is_not_ours_to_unpack(tmp_path, name, version, message):
    name = name.format(folder=tmp_path)
    contents = {"format": version, "made": 0, "origin": "", "files": {name: 1}}
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr(CONTENTS, json.dumps(contents))
        archive.writestr(f"data/{name}", "x")
    with pytest.raises(UserError, match=message):
        restore(tmp_path / "b.zip", tmp_path / "data", replace=True)
    assert list(files_in(tmp_path)) == ["b.zip"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_under_sudo_the_data_goes_to_the_service_and_the_backup_to_the_user(data, tmp_path):
    with database(data / "history.sqlite"):
        pass
    for path in [data, *data.rglob("*")]:
        os.chown(path, 901, 902)
    (tmp_path / "site.toml").write_text('site = "s"\ndata_dir = "data"')
    arguments = [str(tmp_path / "b.zip"), "--config", str(tmp_path / "site.toml"), "--force"]
    for command in ("backup", "restore"):
        result = CliRunner().invoke(app, [command, *arguments], env={"SUDO_UID": "1000"})
        assert "5 files" in result.output
        assert {(p.stat().st_uid, p.stat().st_gid) for p in data.rglob("*")} == {(901, 902)}
    assert (tmp_path / "b.zip").stat().st_uid == 1000


def test_a_good_backup_is_not_replaced_by_accident(saved, tmp_path):
    before = saved.read_bytes()
    (tmp_path / "site.toml").write_text('site = "s"\ndata_dir = "mistyped"')
    arguments = ["backup", str(saved), "--config", str(tmp_path / "site.toml")]
    assert "add --force" in str(CliRunner().invoke(app, arguments).exception)
    assert "nothing to back up" in str(CliRunner().invoke(app, [*arguments, "--force"]).exception)
    assert saved.read_bytes() == before
