import sqlite3

import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.storage.database import connect, is_damage, set_aside

SCHEMA = "CREATE TABLE notes (text TEXT)"


def test_rows_survive_reopening_and_only_the_owner_can_read_them(tmp_path):
    path = tmp_path / "new" / "a.sqlite"
    with connect(path, SCHEMA, 1) as db:
        db.execute("INSERT INTO notes VALUES ('kept')")
    assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    db.close()
    assert connect(path, SCHEMA, 1).execute("SELECT * FROM notes").fetchall() == [("kept",)]


def test_a_newer_format_is_refused_untouched(tmp_path):
    path = tmp_path / "a.sqlite"
    db = sqlite3.connect(path)
    db.executescript("CREATE TABLE other (x); PRAGMA user_version = 2")
    db.close()
    before = path.read_bytes()
    with pytest.raises(UserError, match="newer"):
        connect(path, SCHEMA, 1)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_each_damaged_file_is_kept(tmp_path):
    path = tmp_path / "a.sqlite"
    for garbage in (b"first" * 999, b"second" * 999):
        path.write_bytes(garbage)
        with pytest.raises(sqlite3.Error, check=is_damage):
            connect(path, SCHEMA, 1)
        set_aside(path)
        db = connect(path, SCHEMA, 1)
        assert db.execute("SELECT * FROM notes").fetchall() == []
        db.close()
    assert (tmp_path / "a.sqlite.damaged-1").read_bytes() == b"first" * 999
    assert (tmp_path / "a.sqlite.damaged-2").read_bytes() == b"second" * 999
