"""One history file: Parquet with a stamp and a checksum in its footer, padded to a steady size.

Parquet checks nothing by itself, so a flipped bit would be a wrong count. The seal is therefore
found and checked as plain bytes, before any parser sees the file. Files are read into memory and
never mapped: a mapped file that is cut, or has holes on a full tmpfs, kills its reader with SIGBUS.
"""

import re
import zlib
from pathlib import Path

import msgspec
import polars as pl

from stream_topk.atomic import replacing
from stream_topk.errors import StoreError
from stream_topk.store.history.rollup import SCHEMA
from stream_topk.store.parquet.sink import parquet_bytes

HISTORY_VERSION = 1
SMALLEST_FILE = 1 << 15

_STAMP_KEY, _SEAL_KEY = "stream_topk", "seal"
_SEAL = re.compile(rb"crc32 ([0-9a-f]{8}) of ([0-9a-f]{12}) bytes")
_BLANK_SEAL = b"crc32 00000000 of 000000000000 bytes"


class DamagedFileError(StoreError):
    """A history file is not as it was written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause})")


class Stamp(msgspec.Struct):
    """What a history file says about itself."""

    format: int
    identity: str
    commit: int
    present: int
    """Epoch seconds from which ages were measured when it was written."""
    sealed: bool = False
    """The first release wrote no seal."""
    lost_before: int = 0
    """Epoch seconds up to which rows are missing, because an earlier file was damaged."""


def encode(rows: pl.DataFrame, stamp: Stamp) -> bytes:
    """A file's content, before padding."""
    text = msgspec.json.encode(msgspec.structs.replace(stamp, sealed=True)).decode()
    content = parquet_bytes(rows, {_STAMP_KEY: text, _SEAL_KEY: _BLANK_SEAL.decode()})
    seal = b"crc32 %08x of %012x bytes" % (zlib.crc32(content), len(content))
    before, _, after = content.rpartition(_BLANK_SEAL)
    return b"".join([before, seal, after])


def write(path: Path, content: bytes, room: int) -> None:
    """Write it with a copy of its footer ending at each size that the file may have had."""
    footer = content[-_footer_length(content) :]
    smallest, largest = _size_for(len(content)), _size_for(room)
    with replacing(path) as file:
        file.write(content[: -len(footer)])
        for power in range(smallest.bit_length() - 1, largest.bit_length()):
            file.seek((1 << power) - len(footer))
            file.write(footer)


def read(path: Path) -> tuple[bytes, Stamp]:
    """A file's content, checked and without its padding, and its stamp."""
    return checked(path.read_bytes(), path)


def checked(content: bytes, path: Path) -> tuple[bytes, Stamp]:
    """As `read`, for bytes that came from `path`."""
    footer = content[-_footer_length(content) :]
    if seal := _SEAL.search(footer):
        body = memoryview(content)[: max(int(seal[2], 16) - len(footer), 0)]
        if zlib.crc32(footer.replace(seal[0], _BLANK_SEAL), zlib.crc32(body)) != int(seal[1], 16):
            raise DamagedFileError(path, "it fails its checksum")
        content = b"".join([body, footer])
    elif b'"sealed"' in content[-SMALLEST_FILE:]:
        raise DamagedFileError(path, "its checksum is unreadable")
    try:
        stamp = msgspec.json.decode(pl.read_parquet_metadata(content)[_STAMP_KEY], type=Stamp)
    except (*_UNREADABLE, KeyError, msgspec.DecodeError) as error:
        raise DamagedFileError(path, error) from error
    if stamp.format != HISTORY_VERSION:
        problem = f"has format {stamp.format} and this release reads {HISTORY_VERSION}"
        raise StoreError(f"{path} {problem}; upgrade stream-topk. Nothing was changed")
    return content, stamp


def read_rows(path: Path) -> pl.DataFrame:
    """A file's rows, checked."""
    try:
        return pl.read_parquet(read(path)[0], schema=SCHEMA)
    except _UNREADABLE as error:
        raise DamagedFileError(path, error) from error


_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def _footer_length(content: bytes) -> int:
    return 8 + int.from_bytes(content[-8:-4], "little")


def _size_for(length: int) -> int:
    return max(SMALLEST_FILE, 1 << (length - 1).bit_length())
