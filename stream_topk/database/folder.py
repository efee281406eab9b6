"""What lies where in a data folder, and who may write there."""

import fcntl
import logging
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from stream_topk.errors import InputError, StoreError

DATABASE = "state.sqlite"
JOURNALS = (f"{DATABASE}-wal", f"{DATABASE}-shm", f"{DATABASE}-journal")
SNAPSHOT = "snapshot.parquet"
HISTORY = "history"
WAITING = "waiting"

log = logging.getLogger(__name__)


def lock(folder: Path) -> BinaryIO:
    """Become the folder's only writer, until the returned file is closed or the process ends."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder, which is made if it is missing")
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise StoreError(
            f"{folder} is in use: another stream-topk process holds its lock."
            " Stop that one, or choose another folder"
        ) from None
    return file


def waiting_folder(folder: Path, stream: str) -> Path:
    """Where a stream's waiting cases lie. Its name is a user's text, so it is never a path."""
    return folder / WAITING / sha256(stream.encode()).hexdigest()[:32]


def companions(folder: Path) -> list[Path]:
    """What belongs to a folder's database. A user's own folder of the same name does not."""
    signs = [*JOURNALS, f"{HISTORY}/days-??.parquet", f"{WAITING}/*/entries-*.log"]
    return [folder / Path(sign).parts[0] for sign in signs if any(folder.glob(sign))]


def set_aside_leftovers(folder: Path) -> None:
    """Move away what belonged to a database that is gone, so new counts do not mix with it."""
    if leftovers := companions(folder):
        aside = Path(tempfile.mkdtemp(prefix="set-aside-", dir=folder))
        for path in leftovers:
            path.rename(aside / path.name)
        log.warning("%s is missing: counting from zero, with the old files in %s", DATABASE, aside)
