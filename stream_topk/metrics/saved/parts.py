"""The stored form of an evaluator: named parts, so that a commit writes only what changed.

    header                      version, settings, the join's audit and extent
    strata/<n>                  the names of 1,024 rows
    <accumulator>/<piece>       such as tallies/all, or tallies/<bucket width>/<bucket number>
    recent/<n>                  what each accumulator has added since its pieces were written

A commit of ten cases among 20,000 strata writes one small recent part. Once the recent parts weigh
as much as the pieces that have changed, those pieces are written and the recent parts deleted.
All are MessagePack. A saved file is SAVED_MAGIC, a CRC-32, then all parts and the logs of waiting
cases.
"""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.msgpack import decode, encode

from stream_topk.errors import InputError, StoreError
from stream_topk.metrics.counts.accumulator import Accumulator, Piece
from stream_topk.metrics.counts.strata import Strata
from stream_topk.metrics.late.index import Extent
from stream_topk.metrics.late.join import JoinAudit
from stream_topk.metrics.saved.version_1 import upgraded
from stream_topk.settings.counting import MATCH_NAMES, Counting

SAVED_VERSION = 2
SAVED_MAGIC = b"stream_topk evaluator\n"

_STRATA_PER_PART = 1024
_MOST_RECENT_PARTS = 500
_LIGHT_BYTES = 2**14  # pieces this light are simply written at every commit
_RECENT = "recent/"


class SavedHeader(msgspec.Struct):
    """The part that says how to read the others."""

    version: int
    settings: dict[str, Any]
    audit: JoinAudit
    extent: Extent


class _Version(msgspec.Struct):
    version: int


class SavedFile(msgspec.Struct):
    """The content of a file from `Evaluator.save`."""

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
        self._names = {name for name in stored or () if _is_accumulated(name)}
        self._strata = strata
        self._recent_parts = self._recent_bytes = 0
        self.rewrite = True
        """Something has changed that no recent part tells, so the pieces must be written."""

    def changes(
        self, header: SavedHeader, strata: Strata, accumulators: Iterable[Accumulator]
    ) -> dict[str, bytes | None]:
        """None deletes a part."""
        accumulators = list(accumulators)
        pieces = _pieces(accumulators)
        due = {
            name: each for name, each in pieces.items() if each.changed or name not in self._names
        }
        recent = encode({each.name: each.recent for each in accumulators if each.recent})
        news, weight = (
            any(each.recent for each in accumulators),
            sum(p.nbytes for p in due.values()),
        )
        parts: dict[str, bytes | None] = {}
        if (
            self.rewrite
            or self._recent_parts >= _MOST_RECENT_PARTS
            or (news and weight <= max(_LIGHT_BYTES, self._recent_bytes + len(recent)))
        ):
            parts |= dict.fromkeys(self._names - pieces.keys())
            for name, piece in due.items():
                parts[name], piece.changed = piece.to_bytes(), False
            self._names, self.rewrite = set(pieces), False
            self._recent_parts = self._recent_bytes = 0
        elif news:
            parts[name := f"{_RECENT}{self._recent_parts}"] = recent
            self._names.add(name)
            self._recent_parts += 1
            self._recent_bytes += len(recent)
        for each in accumulators:
            each.recent = []
        parts |= _strata_parts(strata, self._strata)
        if (encoded := encode(header)) != self._header:
            parts["header"] = encoded
        self._header, self._strata = encoded, len(strata.names)
        return parts


def all_parts(
    header: SavedHeader, strata: Strata, accumulators: Iterable[Accumulator]
) -> dict[str, bytes]:
    pieces = {name: piece.to_bytes() for name, piece in _pieces(accumulators).items()}
    return pieces | _strata_parts(strata, 0) | {"header": encode(header)}


def header_of(settings: Counting, audit: JoinAudit, extent: Extent) -> SavedHeader:
    stored = settings.counting() | {"match": match_name(settings.match)}
    return SavedHeader(SAVED_VERSION, stored, audit, extent)


def read_header(parts: Mapping[str, bytes]) -> tuple[SavedHeader, Counting]:
    if (version := decode(parts["header"], type=_Version).version) > SAVED_VERSION:
        raise StoreError(f"format {version} is from a later release; upgrade stream_topk")
    header = decode(parts["header"], type=SavedHeader)
    settings = dict(header.settings)
    if settings["match"] not in (None, *MATCH_NAMES):
        settings["match"] = StoredMatch(settings["match"])
    return header, Counting(**settings)


def read_strata(parts: Mapping[str, bytes]) -> list[tuple[str, str]]:
    names: list[tuple[str, str]] = []
    for part in range(sum(name.startswith("strata/") for name in parts)):
        names += decode(parts[f"strata/{part}"], type=list[tuple[str, str]])
    return names


def read_accumulators(parts: Mapping[str, bytes], accumulators: Iterable[Accumulator]) -> None:
    """Fill new accumulators with what was stored for them, where that still means the same."""
    header, saved = read_header(parts)
    if header.version == 1:
        parts = upgraded(parts, saved.depth)
    count = sum(name.startswith(_RECENT) for name in parts)
    recent = [decode(parts[f"{_RECENT}{number}"]) for number in range(count)]
    for each in accumulators:
        if all(getattr(saved, name) == getattr(each.settings, name) for name in each.meaning):
            start = f"{each.name}/"
            pieces = {
                n.removeprefix(start): data for n, data in parts.items() if n.startswith(start)
            }
            each.load(pieces, [item for part in recent for item in part.get(each.name, ())], saved)


def pack(parts: dict[str, bytes], logs: list[Any]) -> bytes:
    body = encode(SavedFile(parts, *logs))
    return SAVED_MAGIC + zlib.crc32(body).to_bytes(4, "little") + body


def unpack(data: bytes) -> SavedFile:
    if not data.startswith(SAVED_MAGIC):
        raise InputError("this is not a saved evaluator")
    start = len(SAVED_MAGIC)
    checksum, body = data[start : start + 4], memoryview(data)[start + 4 :]
    if zlib.crc32(body).to_bytes(4, "little") != checksum or not body:
        raise InputError("the saved evaluator is damaged or cut short")
    return decode(body, type=SavedFile)


def _is_accumulated(name: str) -> bool:
    return name != "header" and not name.startswith("strata/")


def _pieces(accumulators: Iterable[Accumulator]) -> dict[str, Piece]:
    return {f"{a.name}/{name}": piece for a in accumulators for name, piece in a.save().items()}


def _strata_parts(strata: Strata, written: int) -> dict[str, bytes]:
    """The parts that hold any name after the first `written`."""
    names, size = strata.names, _STRATA_PER_PART
    starts = range(written - written % size, len(names), size) if len(names) > written else ()
    return {f"strata/{start // size}": encode(names[start : start + size]) for start in starts}
