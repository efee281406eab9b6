"""Text files, compressed or not, as blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet
import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.table import BLOCK_BYTES, File, FileTable, numbered

HEAD_BYTES = 1 << 20
FIRST_BLOCK_BYTES = 64 << 10
MAX_ROW_BYTES = 64 << 20
WINDOWS_WESTERN = "cp1252"

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
# Other code pages cannot be told apart by the few words of a table; they need --encoding.
_DETECTED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@contextmanager
def open_bytes(path: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A file's content, decompressed if need be, and the stored file beneath it."""
    with Path(path).open("rb") as stored:
        start = stored.peek(8)
        opener = next((call for magic, call in _OPENERS.items() if start.startswith(magic)), None)
        yield opener(stored) if opener else stored, stored


def encoding_of(head: bytes, given: str | None) -> str:
    name = (
        given or chardet.detect(head, max_bytes=HEAD_BYTES, include_encodings=_DETECTED)["encoding"]
    )
    if name is None:
        raise InputError("is in no format that can be read; if it is text, give --encoding")
    try:
        name = codecs.lookup(name).name
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise InputError(f"{name!r} is not a text encoding; try cp1252", "--encoding") from None
    return "utf-8-sig" if name in ("ascii", "utf-8") else name


class TextTable(FileTable):
    typed = False

    def __init__(self, file: File, encoding: str) -> None:
        super().__init__(file)
        self.encoding = encoding

    def text(
        self, quoted: Callable[[str], bool] | None = None, skip: int = 0, whole: bool = True
    ) -> Iterator[str]:
        """Blocks of text after the first `skip` lines.

        If `whole`, each ends with a line, and, where it is `quoted`, never inside quotes.
        """
        size, stored_bytes = FIRST_BLOCK_BYTES, Path(self.file.path).stat().st_size
        with (
            open_bytes(self.file.path) as (content, stored),
            io.TextIOWrapper(content, self.encoding) as lines,
        ):
            for _ in range(skip):
                lines.readline()
            while block := lines.read(size):
                if whole:
                    block += _rest_of_row(lines, block, quoted)
                self.done = stored.tell() / stored_bytes
                yield block
                size = min(size * 8, BLOCK_BYTES)

    def lines(self, trim: str | None = None) -> Iterator[pl.DataFrame]:
        """Blocks of a trimmed `line` and its ROW."""
        row = 1
        for text in self.text():
            lines = pl.Series("line", [text.removesuffix("\n")]).str.split("\n").explode()
            block = numbered(lines.str.strip_chars(trim).to_frame(), row)
            row += block.height
            yield block


def _rest_of_row(lines: IO[str], block: str, quoted: Callable[[str], bool] | None) -> str:
    rest = [lines.readline(MAX_ROW_BYTES)]
    room, block = MAX_ROW_BYTES - len(rest[0]), block + rest[0]
    quotes = block.count('"') if quoted and quoted(block) else 0
    while quotes % 2 and (line := lines.readline(room)):
        rest.append(line)
        room -= len(line)
        quotes += line.count('"')
    if room <= 0 or quotes % 2:
        raise InputError(
            f"has a quote that is never closed, or a row of more than {MAX_ROW_BYTES >> 20} MB"
        )
    return "".join(rest)
