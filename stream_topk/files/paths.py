"""From paths, globs, folders, URLs and standard input to the files they mean, each once."""

import glob
import logging
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, TypeAlias
from urllib.parse import unquote, urlsplit

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.detect import BINARY_SUFFIXES, TEXT_SUFFIXES, suffix_of
from stream_topk.files.formats.table import File, reading
from stream_topk.files.infer.columns import natural

log = logging.getLogger(__name__)

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STANDARD_INPUT = "standard input"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(paths: Paths, scratch: Path) -> list[File]:
    found: dict[str, File] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for file in _expand(os.fspath(path), scratch):
            if found.setdefault(file.path, file) is not file:
                log.warning("%s: given more than once, and read once", file.name)
    if not found:
        raise InputError("give at least one file, or - for standard input")
    return list(found.values())


def partition_values(file: File) -> dict[str, str | None]:
    """The values in folder names such as region=eu."""
    pairs = (folder.partition("=") for folder in Path(file.name).parent.parts)
    return {
        name: None if value == _NULL_PARTITION else unquote(value)
        for name, equals, value in pairs
        if equals
    }


def _expand(name: str, scratch: Path) -> Iterator[File]:
    if name.startswith("file://"):
        name = unquote(urlsplit(name).path)
    path = Path(name).expanduser()
    if name == "-":
        yield _copy(STANDARD_INPUT, sys.stdin.buffer, scratch)
    elif "://" in name:
        yield from _remote(name)
    elif path.is_dir():
        yield from _folder(path)
    elif path.is_file():
        yield File(name, str(path.resolve()))
    elif path.exists():
        with path.open("rb") as pipe:
            yield _copy(name, pipe, scratch)
    elif matches := glob.glob(str(path), recursive=True):  # noqa: PTH207
        for match in sorted(matches, key=natural):
            yield from _expand(match, scratch)
    else:
        raise InputError("no such file", name)


def _folder(folder: Path) -> list[File]:
    known, unknown = [], []
    for path in sorted(folder.rglob("*"), key=lambda path: natural(str(path))):
        # Markers such as _SUCCESS, hidden files, and the lock files of Excel.
        aside = any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
        if path.is_dir() or aside:
            continue
        if suffix_of(path.name) in BINARY_SUFFIXES + TEXT_SUFFIXES:
            known.append(File(str(path), str(path.resolve())))
        else:
            unknown.append(path.name)
    if not known:
        raise InputError("holds no file with a known suffix, such as .parquet", str(folder))
    if unknown:
        names = ", ".join(unknown[:5])
        log.warning("%s: left out %d without a known suffix: %s", folder, len(unknown), names)
    return known


def _remote(url: str) -> list[File]:
    if "*" not in url and not url.endswith("/"):
        return [File(url, url)]
    # Polars lists a store only as part of a scan.
    with reading(url):
        scan = pl.scan_parquet(
            url,
            include_file_paths="\0path",
            hive_partitioning=False,
            extra_columns="ignore",
            missing_columns="insert",
        )
        urls = scan.select("\0path").unique().collect().to_series()
    return [File(each, each) for each in sorted(urls, key=natural)]


def _copy(name: str, stream: IO[bytes], scratch: Path) -> File:
    with NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(stream, copy)
    return File(name, copy.name)
