"""A copy of a data folder as of one commit, taken while its daemon may be writing.

The history and waiting files are opened first, and then the database's last commit is held. If the
same files still bear those names, they are the ones of that commit: history is replaced only by
rename, and waiting cases are only appended. An open file stays readable whatever the daemon does.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from stream_topk.atomic import replacing, sync_folder
from stream_topk.database.folder import DATABASE, HISTORY, WAITING, file_mark, lock
from stream_topk.database.sqlite import Contents, check_structure, holding_commit, read_contents
from stream_topk.errors import InputError, StoreError
from stream_topk.store.history import sealed

_OF_THE_COMMIT = (f"{HISTORY}/*.parquet", f"{WAITING}/*/*.log")
_PUBLISHED = "*.parquet"
_ATTEMPTS, _PAUSE_SECONDS = 200, 0.05


def back_up(source: Path, target: Path) -> Contents:
    """Make `target`, which appears only once it is whole and checked. Returns what it holds."""
    if not (source / DATABASE).is_file():
        raise InputError(f"{source} is not a data folder: it has no {DATABASE}")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists; a backup replaces nothing, so choose a new folder")
    target = target.resolve()
    # A fixed name, so that the next attempt clears away what a killed one left.
    draft = target.with_name(f".{target.name}.draft")
    with lock(draft):
        try:
            # It holds ids, so it is no more open to others than its source.
            draft.chmod(source.stat().st_mode & 0o077 | 0o700)
            for leftover in draft.iterdir():
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            _copy(source, draft)
            check_structure(draft)
            contents = read_contents(draft)
            draft.replace(target)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
    sync_folder(target.parent)
    return contents


def _copy(source: Path, target: Path) -> None:
    for _ in range(_ATTEMPTS):
        with ExitStack() as opened:
            if held := _hold(source, opened):
                copy_database, files = held
                copy_database(target)
                for path, file in files.items():
                    _copy_file(path, file, target / path.relative_to(source))
                for folder in [target / WAITING, target]:
                    if folder.exists():
                        sync_folder(folder)
                return
        time.sleep(_PAUSE_SECONDS)
    raise StoreError(f"the files in {source} never stood still for a moment; try again")


def _hold(
    source: Path, opened: ExitStack
) -> tuple[Callable[[Path], None], dict[Path, BinaryIO]] | None:
    """One commit and its files; None if the daemon replaced one in between."""

    def listed() -> list[Path]:
        return sorted(path for pattern in _OF_THE_COMMIT for path in source.glob(pattern))

    with suppress(FileNotFoundError):
        paths = [*source.glob(_PUBLISHED), *(of_the_commit := listed())]
        files: dict[Path, BinaryIO] = {
            path: opened.enter_context(path.open("rb")) for path in paths
        }
        copy_database = opened.enter_context(holding_commit(source))
        inodes = [os.fstat(files[path].fileno()).st_ino for path in of_the_commit]
        if inodes == [(file_mark(path) or [0])[0] for path in listed()]:
            return copy_database, files
    return None


def _copy_file(path: Path, file: BinaryIO, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.match(f"{HISTORY}/days-*"):
        content = sealed.checked(file.read(), path)[0]
        sealed.write(target, content, len(content))
    else:
        with replacing(target) as copy:
            shutil.copyfileobj(file, copy)
