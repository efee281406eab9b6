"""The durable state: named parts and the history outbox in SQLite, changed one commit at a time.

Each row carries a checksum, and the head carries the sum of the parts' checksums, so a changed or
a missing part is noticed. A file is verified through a read-only connection before any write.
"""

import logging
import os
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import msgspec

from stream_topk.atomic import write_bytes
from stream_topk.database.folder import (
    DATABASE,
    JOURNALS,
    LOCK,
    companions,
    file_mark,
    note_commit,
    noted_commit,
    set_aside,
)
from stream_topk.errors import StoreError

DATABASE_VERSION = 1
APPLICATION_ID = int.from_bytes(b"topk")

log = logging.getLogger(__name__)

Parts: TypeAlias = dict[str, bytes]
Changes: TypeAlias = Mapping[tuple[str, str], bytes | None]
"""New values by owner and name; None deletes."""

_LARGEST_INDEX_BYTES = 1 << 20
_TABLES = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {DATABASE_VERSION};
CREATE TABLE head (identity TEXT, commits INTEGER, digest INTEGER);
CREATE TABLE parts (
    owner TEXT, name TEXT, written INTEGER, checksum INTEGER, value BLOB, PRIMARY KEY (owner, name)
);
CREATE TABLE outbox (number INTEGER PRIMARY KEY, checksum INTEGER, value BLOB);
"""


class Contents(msgspec.Struct):
    """A database as of one commit."""

    identity: str
    """Drawn when the database is made, so a wiped folder is another store."""
    commits: int
    parts: dict[str, Parts]
    """By owner."""
    unchanged: list[tuple[str, str]] = []
    """The owner and name of each part left out because the reader has it."""


class Database:
    """The one writing connection. Whoever opens it holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damage: list[str] = []
        if not (folder / DATABASE).exists():
            # What belonged to the old counts must not mix with the new.
            if leftovers := companions(folder):
                aside = set_aside(folder, leftovers)
                self.damage.append(
                    f"{folder / DATABASE} was missing, so the counts began again from zero;"
                    f" the old files are in {aside}"
                )
                log.error("%s", self.damage[0])
            _create(folder / DATABASE)
        check_structure(folder)
        contents = read_contents(folder)
        self.identity, self.commits, self.parts = (
            contents.identity,
            contents.commits,
            contents.parts,
        )
        self._checksums = _checksums(contents.parts)
        self._digest = sum(self._checksums.values())
        self._connection: sqlite3.Connection | None = None
        self._open_files: dict[Path, tuple[int, int]] = {}
        """The inode and least size of each file that the connection has open."""

    def commit(self, changes: Changes, history: bytes | None, published: int = 0) -> None:
        """Apply changes, queue `history` and forget the outbox up to `published`: all or nothing.

        After an OSError, call it again with the same changes and any later ones.
        """
        self.check_files()
        number = self.commits + 1
        sums = {key: _checksum(key, value) for key, value in changes.items() if value is not None}
        digest = self._digest + sum(sums.values())
        digest -= sum(self._checksums.get(key, 0) for key in changes)
        try:
            with self._connect() as connection:
                connection.executemany(
                    "REPLACE INTO parts VALUES (?, ?, ?, ?, ?)",
                    [(*key, number, checksum, changes[key]) for key, checksum in sums.items()],
                )
                connection.executemany(
                    "DELETE FROM parts WHERE owner = ? AND name = ?", changes.keys() - sums.keys()
                )
                connection.execute("DELETE FROM outbox WHERE number <= ?", (published,))
                if history is not None:
                    queued = (number, zlib.crc32(history, number), history)
                    connection.execute("REPLACE INTO outbox VALUES (?, ?, ?)", queued)
                connection.execute("UPDATE head SET commits = ?, digest = ?", (number, digest))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write {self.folder / DATABASE}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise _damaged(self.folder, error) from error
        for key in changes:
            self._checksums.pop(key, None)
        self._checksums |= sums
        self.commits, self._digest = number, digest
        note_commit(self.folder, self.identity, number)
        if not self._open_files:
            paths = [self.folder / name for name in (DATABASE, *JOURNALS[:2])]
            self._open_files = {path: mark[:2] for path in paths if (mark := file_mark(path))}

    def check_files(self) -> None:
        """Refuse to go on if a file was deleted or cut. SQLite itself would not notice."""
        problem = None if (self.folder / DATABASE).exists() else (DATABASE, "deleted or moved")
        for path, (inode, least) in self._open_files.items():
            mark = file_mark(path)
            if mark is None or mark[0] != inode:
                problem = problem or (path.name, "deleted or moved")
            elif mark[1] < least and path.name.endswith("-shm"):
                # It is mapped, so even closing would end in SIGBUS. Zeros make SQLite rebuild it.
                os.truncate(path, 0)
                os.truncate(path, max(least, _LARGEST_INDEX_BYTES))
        if problem:
            raise StoreError(f"{self.folder / problem[0]} was {problem[1]} while in use")

    def keys(self) -> list[tuple[str, str]]:
        """The owner and name of each part, as of the last commit."""
        return list(self._checksums)

    def outbox(self, after: int, through: int) -> Iterator[tuple[int, bytes]]:
        """Queued history by commit number. Safe in another thread, beside a commit."""
        self.check_files()
        with _reading(self.folder) as connection:
            for number, checksum, value in connection.execute(
                "SELECT number, checksum, value FROM outbox WHERE number > ? AND number <= ?",
                (after, through),
            ):
                if not isinstance(value, bytes) or zlib.crc32(value, number) != checksum:
                    raise _damaged(self.folder, "queued history fails its checksum")
                yield number, value

    def close(self) -> None:
        """Leave one plain file, which can be copied, or read on a read-only disk."""
        if self._connection is not None:
            with suppress(StoreError):
                self.check_files()
            self._open_files = {}
            with closing(self._connection), suppress(sqlite3.DatabaseError):
                self._connection.execute("PRAGMA journal_mode = DELETE")
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        # Opened by the first commit, so a store whose parts are refused stays as it was found.
        if self._connection is None:
            connection = sqlite3.connect(self.folder / DATABASE, check_same_thread=False)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                # On macOS a plain fsync stops at the drive's cache.
                "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;"
                f"PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = {64 << 20}"
            )
            self._connection = connection
        return self._connection


def read_contents(folder: Path, known_identity: str = "", known_commits: int = 0) -> Contents:
    """The last commit, verified, less what a reader knows already. Safe beside a running daemon."""
    noted = noted_commit(folder)
    with _reading(folder) as connection:
        match connection.execute("SELECT identity, commits, digest FROM head").fetchall():
            case [(str(identity), int(commits), int(digest))]:
                known = known_commits * (identity == known_identity and known_commits <= commits)
            case _:
                raise _damaged(folder, "its head is missing")
        rows = connection.execute(
            "SELECT owner, name, checksum, CASE WHEN written > ? THEN value END FROM parts",
            (known,),
        ).fetchall()
    if noted[0] == identity and noted[1] > commits:
        raise StoreError(
            f"{folder / DATABASE} lacks its last {noted[1] - commits:,} commits: {JOURNALS[0]} was"
            " lost or damaged, or an older file was put back. Nothing was changed: restore the"
            f" folder from a backup, or delete {folder / LOCK} to go on without those counts"
        )
    contents = Contents(identity, commits, {})
    for owner, name, checksum, value in rows:
        if value is None and known:
            contents.unchanged.append((owner, name))
        elif isinstance(value, bytes) and _checksum((owner, name), value) == checksum:
            contents.parts.setdefault(owner, {})[name] = value
        else:
            raise _damaged(folder, f"part {name!r} of {owner!r} fails its checksum")
        digest -= checksum
    if digest:
        raise _damaged(folder, "parts are missing")
    return contents


def check_structure(folder: Path) -> None:
    """Have SQLite check its own pages and indexes."""
    with _reading(folder) as connection:
        if (verdict := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise _damaged(folder, verdict)


@contextmanager
def holding_commit(folder: Path) -> Iterator[Callable[[Path], None]]:
    """Hold on to the last commit. Gives a function that copies it into another folder."""

    def copy(target: Path) -> None:
        try:
            with closing(sqlite3.connect(target / DATABASE)) as destination:
                connection.backup(destination)
                destination.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write {target / DATABASE}: {error}") from error

    with _reading(folder) as connection:
        yield copy


@contextmanager
def _reading(folder: Path) -> Iterator[sqlite3.Connection]:
    path = (folder / DATABASE).resolve()
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("BEGIN")
            if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise _damaged(folder, "it is empty, or another program's")
            if (
                version := connection.execute("PRAGMA user_version").fetchone()[0]
            ) != DATABASE_VERSION:
                raise StoreError(
                    f"{path} has format {version} and this release reads format {DATABASE_VERSION};"
                    " upgrade stream-topk. Nothing was changed"
                )
            yield connection
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        # Only these say nothing about the file's contents.
        passing = ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
        if getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(passing):
            raise OSError(f"cannot read {path}: {error}") from error
        raise _damaged(folder, error) from error


def _create(path: Path) -> None:
    # Put in place whole, so that an empty or partial file is always damage and never a new store.
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_TABLES)
        with connection:
            connection.execute("INSERT INTO head VALUES (?, 0, 0)", (uuid.uuid4().hex,))
        write_bytes(connection.serialize(), path)


def _checksum(key: tuple[str, str], value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32("\0".join(map(str, key)).encode()))


def _checksums(parts: dict[str, Parts]) -> dict[tuple[str, str], int]:
    return {
        (owner, name): _checksum((owner, name), value)
        for owner, owned in parts.items()
        for name, value in owned.items()
    }


def _damaged(folder: Path, cause: object) -> StoreError:
    return StoreError(
        f"{folder / DATABASE} is damaged ({cause}). Nothing was changed:"
        " restore the folder from a backup, or move it away to count from zero"
    )
