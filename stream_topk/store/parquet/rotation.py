"""Parquet that may be replaced between a reader's look at the footer and its reading of the rows.

Polars opens a path twice: for the footer, which says where each column lies, and for the columns.

- Versions take turns in a few slots, and each file keeps the versions before it where they were.
  So a reader with an earlier footer gets the earlier rows, whole.
- A column starts at its own number modulo 64. So a footer that has outlived its slot cannot take
  one column for another.
"""

import io
import struct

import polars as pl

from stream_topk.store.parquet import thrift

SLOTS, LARGE_SLOTS = 3, 2
LARGE_VERSION_BYTES = 1 << 19
"""A larger version costs more to write again, and is replaced less often."""

_MAGIC, _TAG = b"PAR1", b"slot"
_COLUMN_STRIDE = 64
_HEAD = struct.Struct("<4s4sQQ40x")
"""Parquet's magic, our tag, and where the newest version starts and ends in the body after it."""

# Field numbers in parquet.thrift, of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS = 4
_COLUMNS, _GROUP_OFFSET = 1, 5
_CHUNK_OFFSET, _METADATA = 2, 3
_COMPRESSED_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 7, 9, 11


def next_version(frame: pl.DataFrame, previous: bytes) -> bytes:
    """The content of a file that holds `frame`, and is to replace one that holds `previous`."""
    block, footer, offsets = _encoded(frame)
    body, start, end = _body_of(previous)
    width = max(1 << len(block).bit_length(), _COLUMN_STRIDE)
    room = width * (LARGE_SLOTS if width > LARGE_VERSION_BYTES else SLOTS)
    at = end + -end % width
    if at >= room and width <= start:
        at = 0
    before, after = body[:at].ljust(at, b"\0"), body[at + width : max(room, end)]
    for offset in offsets:
        offset.value += _HEAD.size + at
    tail = thrift.encode(footer)
    head = _HEAD.pack(_MAGIC, _TAG, at, at + len(block))
    slot = block.ljust(width, b"\0") if after else block
    return b"".join([head, before, slot, after, tail, len(tail).to_bytes(4, "little"), _MAGIC])


def _encoded(frame: pl.DataFrame) -> tuple[bytes, thrift.ThriftStruct, list[thrift.Item]]:
    """The columns, each at its own remainder, the footer, and its offsets into those columns."""
    buffer = io.BytesIO()
    # With statistics, an earlier footer could make a filter skip rows that now match.
    frame.write_parquet(buffer, compression_level=1, statistics=False, row_group_size=2**31 - 1)
    content = buffer.getvalue()
    footer = thrift.decode(content[_footer_start(content) :])
    block, offsets = bytearray(), []
    for group in footer[_ROW_GROUPS].value[1]:
        group.pop(_GROUP_OFFSET, None)
        for place, chunk in enumerate(group[_COLUMNS].value[1]):
            # The rest point at page indexes, which are optional and stay behind.
            for number in chunk.keys() - {_CHUNK_OFFSET, _METADATA}:
                del chunk[number]
            chunk[_CHUNK_OFFSET].value = 0
            column = chunk[_METADATA].value
            pages = [column[key] for key in (_DICTIONARY_OFFSET, _DATA_OFFSET) if key in column]
            first = min(page.value for page in pages)
            block += bytes((place - len(block)) % _COLUMN_STRIDE)
            for page in pages:
                page.value += len(block) - first
            block += content[first : first + column[_COMPRESSED_SIZE].value]
            offsets += pages
    return bytes(block), footer, offsets


def _body_of(content: bytes) -> tuple[bytes, int, int]:
    """The slots of a file and the extent of its newest version; none if it is foreign or cut."""
    if len(content) >= _HEAD.size:
        _, tag, start, end = _HEAD.unpack_from(content)
        body = content[_HEAD.size : _footer_start(content)]
        if tag == _TAG and end <= len(body):
            return body, start, end
    return b"", 0, 0


def _footer_start(content: bytes) -> int:
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")
