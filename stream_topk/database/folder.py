"""What lies where in a data folder, and who may write there."""

import os
import tempfile
import zlib
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

from stream_topk.errors import InputError, StoreError

DATABASE = "state.sqlite"
JOURNALS = (f"{DATABASE}-wal", f"{DATABASE}-shm", f"{DATABASE}-journal")
SNAPSHOT = "snapshot.parquet"
HISTORY = "history"
WAITING = "waiting"
LOCK = "lock"

FileMark: TypeAlias = tuple[int, int, int] | None


def can_lock() -> bool:
    """Windows has no flock, and so runs no daemon."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        return False
    return True


def lock(folder: Path) -> ExitStack:
    """Become the folder's only writer, until the result is closed or the process ends."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder, which is made if it is missing")
    folder.mkdir(parents=True, exist_ok=True)
    if not can_lock():
        return ExitStack()
    import fcntl

    with ExitStack() as held:
        # The first release locks only the file. The folder's lock outlasts its deletion.
        for path, flags in [(folder / LOCK, os.O_WRONLY | os.O_CREAT), (folder, os.O_RDONLY)]:
            held.callback(os.close, descriptor := os.open(path, flags, 0o666))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError(
                    f"{folder} is in use: another stream-topk process holds its lock."
                    " Stop that one, or choose another folder"
                ) from None
        return held.pop_all()


def note_commit(folder: Path, identity: str, commit: int) -> None:
    """Note in the lock file that a commit is durable. SQLite cannot tell a lost log from none."""
    text = f"{identity} {commit:020}".encode()
    with suppress(OSError), (folder / LOCK).open("r+b", buffering=0) as file:
        file.write(b"%s %08x\n" % (text, zlib.crc32(text)))


def noted_commit(folder: Path) -> tuple[str, int]:
    """The identity and commit last noted. It is not synced, so it may be behind, or absent."""
    with suppress(OSError, ValueError), (folder / LOCK).open("rb") as file:
        identity, commit, checksum = file.readline(200).split()
        if zlib.crc32(b"%s %s" % (identity, commit)) == int(checksum, 16):
            return identity.decode(), int(commit)
    return "", 0


def file_mark(path: Path) -> FileMark:
    """Differs once a file has been written, replaced or deleted."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def waiting_folder(folder: Path, stream: str) -> Path:
    """Where a stream's waiting cases lie. Its name is a user's text, so it is never a path."""
    return folder / WAITING / sha256(stream.encode()).hexdigest()[:32]


def companions(folder: Path) -> list[Path]:
    """What belongs to a folder's database. A user's own folder of the same name does not."""
    signs = [*JOURNALS, f"{HISTORY}/days-??.parquet", f"{WAITING}/*/entries-*.log"]
    return [folder / Path(sign).parts[0] for sign in signs if any(folder.glob(sign))]


def set_aside(folder: Path, paths: list[Path]) -> Path:
    """Move what cannot be used, but may be wanted, into a new folder. Returns that."""
    aside = Path(tempfile.mkdtemp(prefix="set-aside-", dir=folder))
    for path in paths:
        path.rename(aside / path.name)
    return aside
