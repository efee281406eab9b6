"""The stored form of an evaluator: named parts, so that a commit writes only what changed.

    header                      version, settings, the join's audit and extent   (MessagePack)
    strata/<n>                  the names of 1,024 rows                           (MessagePack)
    counts/all                  the lifetime block
    counts/<width>/<bucket>     one bucket of a window

A saved file is SAVED_MAGIC, a CRC-32, then all parts and the logs of waiting cases as MessagePack.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from stream_topk.errors import InputError, StoreError
from stream_topk.metrics.counts.buckets import Buckets
from stream_topk.metrics.counts.strata import Strata
from stream_topk.metrics.counts.windows import Block, Window
from stream_topk.metrics.late.index import Extent
from stream_topk.metrics.late.join import JoinAudit
from stream_topk.settings.counting import Counting

SAVED_VERSION = 1
SAVED_MAGIC = b"stream_topk evaluator\n"

_STRATA_PER_PART = 1024


class SavedHeader(msgspec.Struct):
    version: int
    settings: dict[str, Any]
    audit: JoinAudit
    extent: Extent


class _Version(msgspec.Struct):
    version: int


class _Block(msgspec.Struct, array_like=True):
    """Most of a tally is zeros, so only the rest is stored, with a bit for each place."""

    rows: bytes
    nonzero: bytes
    values: bytes


class _File(msgspec.Struct):
    parts: dict[str, bytes]
    journal: bytes | None = None
    records: bytes | None = None


class StoredMatch:
    """Stands for a match function, which a file can name but not hold."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, value: Any) -> Any:
        problem = (
            f"these counts were made with {self.name}; give it as Evaluator.load(path, match=)"
        )
        raise InputError(problem, "match")


def match_name(match: Any) -> str | None:
    if match is None or isinstance(match, str):
        return match
    if isinstance(match, StoredMatch):
        return match.name
    return f"the function {getattr(match, '__qualname__', type(match).__qualname__)}"


class PartsWriter:
    """Remembers what it has handed out, to tell what changed since."""

    def __init__(self, stored: Mapping[str, bytes] | None = None, strata: int = 0) -> None:
        self._header = (stored or {}).get("header")
        self._blocks = {name for name in stored or () if name.startswith("counts/")}
        self._strata = strata

    def changes(
        self, header: SavedHeader, strata: Strata, counts: Buckets, peek: bool = False
    ) -> dict[str, bytes | None]:
        """With `peek`, blocks stay marked as changed for the writer that commits them."""
        blocks = {"counts/all": counts.lifetime}
        for width, window in counts.windows.items():
            blocks |= {f"counts/{width}/{bucket}": block for bucket, block in window.blocks.items()}
        parts: dict[str, bytes | None] = dict.fromkeys(self._blocks - blocks.keys())
        for name, block in blocks.items():
            if block.changed or name not in self._blocks:
                parts[name], block.changed = _encode_block(block), block.changed and peek
        if len(strata.names) > self._strata:
            for part in range(self._strata // _STRATA_PER_PART, len(strata.names)):
                if not (names := strata.names[part * _STRATA_PER_PART :][:_STRATA_PER_PART]):
                    break
                parts[f"strata/{part}"] = msgspec.msgpack.encode(names)
        if (encoded := msgspec.msgpack.encode(header)) != self._header:
            parts["header"] = encoded
        self._header, self._blocks, self._strata = encoded, set(blocks), len(strata.names)
        return parts


def header_of(settings: Counting, audit: JoinAudit, extent: Extent) -> SavedHeader:
    stored = settings.counting() | {"match": match_name(settings.match)}
    return SavedHeader(SAVED_VERSION, stored, audit, extent)


def read_header(parts: Mapping[str, bytes]) -> tuple[SavedHeader, Counting]:
    if (version := msgspec.msgpack.decode(parts["header"], type=_Version).version) > SAVED_VERSION:
        raise StoreError(f"format {version} is from a later release; upgrade stream_topk")
    header = msgspec.msgpack.decode(parts["header"], type=SavedHeader)
    settings = dict(header.settings)
    if settings["match"] not in (None, "smiles"):
        settings["match"] = StoredMatch(settings["match"])
    return header, Counting(**settings)


def read_strata(parts: Mapping[str, bytes]) -> list[tuple[str, str]]:
    names: list[tuple[str, str]] = []
    for part in range(sum(name.startswith("strata/") for name in parts)):
        names += msgspec.msgpack.decode(parts[f"strata/{part}"], type=list[tuple[str, str]])
    return names


def read_counts(parts: Mapping[str, bytes], counts: Buckets, clock: int) -> None:
    """Fill empty counts. A window that was not stored is seeded from those that were."""
    counts.lifetime = _decode_block(parts["counts/all"], counts.width)
    stored: dict[int, Window] = {}
    for name, data in parts.items():
        if name.startswith("counts/") and name != "counts/all":
            width, bucket = map(int, name.split("/")[1:])
            stored.setdefault(width, Window(width)).blocks[bucket] = _decode_block(
                data, counts.width
            )
    for width, window in counts.windows.items():
        if width in stored:
            window.blocks = stored[width].blocks
        elif stored:
            window.seed(list(stored.values()), clock)


def pack(parts: dict[str, bytes], logs: list[Any]) -> bytes:
    body = msgspec.msgpack.encode(_File(parts, *logs))
    return SAVED_MAGIC + zlib.crc32(body).to_bytes(4, "little") + body


def unpack(data: bytes) -> _File:
    if not data.startswith(SAVED_MAGIC):
        raise InputError("this is not a saved evaluator")
    checksum, body = (
        data[len(SAVED_MAGIC) : len(SAVED_MAGIC) + 4],
        memoryview(data)[len(SAVED_MAGIC) + 4 :],
    )
    if zlib.crc32(body).to_bytes(4, "little") != checksum or not body:
        raise InputError("the saved evaluator is damaged or cut short")
    return msgspec.msgpack.decode(body, type=_File)


def _encode_block(block: Block) -> bytes:
    nonzero = block.tallies.ravel() != 0
    values = block.tallies.ravel().take(np.flatnonzero(nonzero))
    fields = (block.rows.astype("<i4"), np.packbits(nonzero), values.astype("<f8", copy=False))
    return msgspec.msgpack.encode(_Block(*(field.tobytes() for field in fields)))


def _decode_block(data: bytes, width: int) -> Block:
    stored = msgspec.msgpack.decode(data, type=_Block)
    rows = np.frombuffer(stored.rows, "<i4").astype(np.int64)
    tallies = np.zeros(len(rows) * width)
    nonzero = np.unpackbits(np.frombuffer(stored.nonzero, np.uint8), count=len(tallies))
    tallies[np.flatnonzero(nonzero.view(bool))] = np.frombuffer(stored.values, "<f8")
    return Block(rows, tallies.reshape(len(rows), width))
