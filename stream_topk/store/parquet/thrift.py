"""Thrift's compact encoding, as far as a Parquet footer uses it.

Neither Polars nor PyArrow lets a writer say where in the file a column lies, so we edit the footer.
"""

from dataclasses import dataclass
from io import BytesIO
from typing import Any, TypeAlias

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
_LONG_LIST = 15


@dataclass(slots=True)
class Item:
    """A value and its Thrift type. A list's value is the type of its items, then their values."""

    kind: int
    value: Any


ThriftStruct: TypeAlias = dict[int, Item]
"""A struct, by field number."""


def decode(content: bytes) -> ThriftStruct:
    fields: ThriftStruct = _read(BytesIO(content), _STRUCT)
    return fields


def encode(fields: ThriftStruct) -> bytes:
    return _written(_STRUCT, fields)


def _read(source: BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(source)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _STRUCT:
        fields, number = {}, 0
        while head := source.read(1)[0]:
            step, kind = divmod(head, 16)
            number = number + step if step else _read(source, _I16)
            fields[number] = Item(kind, None if kind in (_TRUE, _FALSE) else _read(source, kind))
        return fields
    if kind == _LIST:
        length, kind = divmod(source.read(1)[0], 16)
        length = _read_varint(source) if length == _LONG_LIST else length
        return kind, [_read(source, kind) for _ in range(length)]
    if kind in (_BYTE, _BINARY):
        return source.read(1 if kind == _BYTE else _read_varint(source))
    raise ValueError(f"Thrift type {kind} is not expected in a Parquet footer")


def _written(kind: int, value: Any) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == _STRUCT:
        parts, last = [], 0
        for number, item in value.items():
            step, last = number - last, number
            short = 0 < step < 16
            parts.append(bytes([short * step << 4 | item.kind]))
            parts += b"" if short else _written(_I16, number), _written(item.kind, item.value)
        return b"".join([*parts, b"\0"])
    if kind == _LIST:
        kind, values = value
        head = bytes([min(len(values), _LONG_LIST) << 4 | kind])
        length = _varint(len(values)) if len(values) >= _LONG_LIST else b""
        return b"".join([head, length, *(_written(kind, one) for one in values)])
    return _varint(len(value)) + value if kind == _BINARY else value or b""


def _read_varint(source: BytesIO) -> int:
    byte = source.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_read_varint(source) << 7)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
