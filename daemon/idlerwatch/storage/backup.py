"""A data folder as one ZIP file, and back again. docs/backup.md describes the format."""

import fcntl
import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from pydantic import BaseModel

from idlerwatch.core.errors import UserError
from idlerwatch.core.files import replacing

FORMAT = 1
CONTENTS = "idlerwatch-backup.json"
DATA = "data/"
MAX_CONTENTS_BYTES = 200_000_000
"""Room to list millions of files. It bounds the memory that a damaged archive can take."""
LEFT_OUT = (
    "partial",
    "*.partial",
    "*.sqlite-wal",
    "*.sqlite-shm",
    "before-restore-*",
    "lost+found",
)
"""Half-written files, what the copy of a database already includes, and what is not ours."""
COMPRESSED = (".flac", ".gz")


class Contents(BaseModel):
    format: int = FORMAT
    made: datetime
    origin: str
    """The site and PC."""
    files: dict[str, int] = {}
    """The size in bytes of each file, by its path in the data folder."""
    damaged: list[str] = []
    """Databases that could not be opened, and were copied byte for byte."""


def back_up(data_dir: Path, target: Path, origin: str) -> Contents:
    """Safe beside a running daemon: each database is copied as of one moment, and every other
    file is only ever replaced whole."""
    if target.resolve().is_relative_to(data_dir.resolve()):
        raise UserError(f"{target} would be lost with the data folder; put it somewhere else")
    if not (paths := list(_files(data_dir))):
        raise UserError(f"{data_dir} holds nothing to back up; is data_dir right?")
    if broken := [path for path in _entries(data_dir) if path.is_symlink() and not path.exists()]:
        raise UserError(f"{broken[0]} is a link that leads nowhere; mount its disk, or remove it")
    contents = Contents(made=datetime.now(UTC), origin=origin)
    with replacing(target) as partial, tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial.touch(mode=0o600)  # clips may hold speech
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
            for path in paths:
                name = path.relative_to(data_dir).as_posix()
                with suppress(FileNotFoundError):  # a clip may expire meanwhile
                    if path.suffix == ".sqlite":
                        _add_database(archive, contents, path, name, Path(scratch))
                    else:
                        _add(archive, contents, path, name)
            archive.writestr(CONTENTS, contents.model_dump_json(), zipfile.ZIP_DEFLATED)
    return contents


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, since a site may keep its clips on another disk."""
    if not folder.is_dir() or folder.resolve() in above:
        return
    for path in _entries(folder):
        if path.is_file():
            yield path
        else:
            yield from _files(path, (*above, folder.resolve()))


def _entries(folder: Path) -> list[Path]:
    def left_out(name: str) -> bool:
        return not name.endswith((".conveyor", ".gz")) and any(fnmatch(name, p) for p in LEFT_OUT)

    return sorted(path for path in folder.iterdir() if not left_out(path.name))


def _add(archive: zipfile.ZipFile, contents: Contents, path: Path, name: str) -> None:
    method = zipfile.ZIP_STORED if path.suffix in COMPRESSED else zipfile.ZIP_DEFLATED
    archive.write(path, DATA + name, method, compresslevel=1)
    contents.files[name] = archive.getinfo(DATA + name).file_size


def _add_database(
    archive: zipfile.ZipFile, contents: Contents, path: Path, name: str, scratch: Path
) -> None:
    copy = scratch / "copy.sqlite"
    try:
        with (
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as destination,
        ):
            destination.execute("PRAGMA synchronous = OFF")
            source.backup(destination)
        _add(archive, contents, copy, name)
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise UserError(f"{path} cannot be copied to {scratch.parent} ({error})") from None
        contents.damaged.append(name)
        _add(archive, contents, path, name)
        _add(archive, contents, Path(f"{path}-wal"), f"{name}-wal")
    finally:
        copy.unlink(missing_ok=True)


def restore(source: Path, data_dir: Path, replace: bool) -> tuple[Contents, Path | None]:
    """Unpack a backup, and return the folder in which what was there before is kept.

    The data folder is not touched until every file has been unpacked and found whole.
    """
    with _opened(source) as (archive, contents), _locked(data_dir):
        if next(_files(data_dir), None) and not replace:
            raise UserError(
                f"{data_dir} already holds a site's data; add --force to put the backup in its "
                "place, which moves that data to a before-restore folder"
            )
        if (size := sum(contents.files.values())) > shutil.disk_usage(data_dir).free:
            raise UserError(f"{data_dir} has no room for the backup's {size / 1e6:,.0f} MB")
        with tempfile.TemporaryDirectory(suffix=".partial", dir=data_dir) as unpacked:
            for name in contents.files:
                _unpack(archive, name, Path(unpacked))
            _give_to_owner_of(data_dir, list(Path(unpacked).rglob("*")))
            os.sync()
            kept = _set_aside(data_dir)
            for path in Path(unpacked).iterdir():
                path.rename(data_dir / path.name)
        os.sync()
    return contents, kept


@contextmanager
def _opened(source: Path) -> Iterator[tuple[zipfile.ZipFile, Contents]]:
    """The archive and what it should hold. Damage found while it is open is a UserError too."""
    try:
        with source.open("rb") as file, zipfile.ZipFile(file) as archive:
            _check_directory(archive, source.stat().st_size)
            yield archive, _contents(archive, source)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
        raise UserError(
            f"{source} is damaged, or is not an idlerwatch backup; nothing was changed"
        ) from None


def _check_directory(archive: zipfile.ZipFile, size_bytes: int) -> None:
    """zipfile meets a wrong offset or method with an OSError, which would blame the disk."""
    for entry in archive.infolist():
        known_method = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not (known_method and 0 <= entry.header_offset < size_bytes):
            raise zipfile.BadZipFile


def _contents(archive: zipfile.ZipFile, source: Path) -> Contents:
    with archive.open(CONTENTS) as file:
        listed = json.loads(file.read(MAX_CONTENTS_BYTES))
    version = listed.get("format") if isinstance(listed, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{source} was written by a newer idlerwatch; upgrade, then restore it")
    contents = Contents.model_validate(listed)
    for name, size in contents.files.items():
        if {"", ".", ".."} & set(name.split("/")):
            raise UserError(f"{source} is refused: {name!r} would land outside the data folder")
        if archive.getinfo(DATA + name).file_size != size:
            raise zipfile.BadZipFile
    return contents


@contextmanager
def _locked(data_dir: Path) -> Iterator[None]:
    """Hold the lock that a daemon holds on its data folder, so that none runs meanwhile."""
    if missing := [path for path in (data_dir, *data_dir.parents) if not path.exists()]:
        data_dir.mkdir(mode=0o700, parents=True)
        _give_to_owner_of(missing[-1].parent, missing)
    descriptor = os.open(data_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"idlerwatch is running on {data_dir}; stop it first (systemctl stop idlerwatch)"
            ) from None
        yield
    finally:
        os.close(descriptor)


def _unpack(archive: zipfile.ZipFile, name: str, folder: Path) -> None:
    """Always as a plain file, whatever the archive says of links and permissions."""
    path = folder / name
    for parent in reversed(Path(name).parents):
        (folder / parent).mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600)
    with archive.open(DATA + name) as packed, path.open("wb") as file:
        shutil.copyfileobj(packed, file)


def _set_aside(data_dir: Path) -> Path | None:
    """A database's side files go with it, or SQLite would apply them to the restored one."""
    side_files = [*data_dir.glob("*.sqlite-wal"), *data_dir.glob("*.sqlite-shm")]
    if not (old := [*_entries(data_dir), *side_files]):
        return None
    prefix = f"before-restore-{datetime.now():%Y%m%d}-"
    kept = Path(tempfile.mkdtemp(prefix=prefix, dir=data_dir))
    for path in old:
        path.rename(kept / path.name)
    _give_to_owner_of(data_dir, [kept])
    return kept


def _give_to_owner_of(folder: Path, paths: list[Path]) -> None:
    """What root unpacks under sudo must belong to the service's user."""
    if os.geteuid() == 0:
        owner = folder.stat()
        for path in paths:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
