"""Which format a file is in. Its content decides; its name only breaks ties."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple
from zipfile import ZipFile

from stream_topk.errors import InputError
from stream_topk.files.formats import tools
from stream_topk.files.formats.arrays import Npy, Npz
from stream_topk.files.formats.columnar import Ipc, Parquet, Scanned
from stream_topk.files.formats.delimited import Delimited
from stream_topk.files.formats.harness import harness
from stream_topk.files.formats.hdf5 import open_hdf5
from stream_topk.files.formats.header import find_header
from stream_topk.files.formats.headerless import named_fields
from stream_topk.files.formats.json_records import JsonRecords
from stream_topk.files.formats.lines import FASTTEXT, Lines
from stream_topk.files.formats.table import File, FileTable
from stream_topk.files.formats.text import HEAD_BYTES, TextFile, open_bytes
from stream_topk.files.formats.workbook import Workbook
from stream_topk.files.layout import Layout
from stream_topk.files.remote import download

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{\]]\s*(["}\[{\d-]|$)|["\d-].*,\s*(["\d-]|$)))')


@dataclass
class Opening:
    """A file that is being opened, and its first bytes."""

    file: File
    head: bytes
    layout: Layout
    labels: bool
    """Whether the user gave it as labels."""

    @property
    def suffix(self) -> str:
        return suffix_of(self.file.name)

    @cached_property
    def text(self) -> TextFile:
        return TextFile.of(self.file, self.head, self.layout.encoding)

    @cached_property
    def lines(self) -> list[str]:
        lines = self.text.first_lines(self.head)
        if not any(line.strip() for line in lines):
            raise InputError("is empty")
        return lines


class Format(NamedTuple):
    """One way that a file may be written."""

    suffixes: tuple[str, ...]
    """Those of the files that a folder gives."""
    signature: bytes | None
    """A pattern for the first bytes of a binary format."""
    open: Callable[[Opening], FileTable | None]
    """None, if the file is in another format."""


def _zipped(o: Opening) -> FileTable:
    with ZipFile(o.file.path) as archive:
        names = archive.namelist()
    if any(name.endswith(".npy") for name in names):
        return Npz(o.file, o.layout)
    if o.suffix in ("zip", "pt", "pth"):
        raise InputError("is an archive; unpack it, or save tensors with numpy.save")
    return Workbook(o.file, o.layout)


def _pickled(o: Opening) -> FileTable:
    raise InputError("is a pickle, which is never loaded; save it with NumPy, or as Parquet")


def _named(o: Opening) -> FileTable | None:
    flag = "label_header" if o.labels else "header"
    header = getattr(o.layout, flag)
    return named_fields(o.text, o.lines, header, flag) if header else None


def _json(o: Opening) -> FileTable | None:
    start = "\n".join(o.lines).lstrip()
    if not (_JSON_START.match(start) or o.suffix in ("json", "jsonl", "ndjson")):
        return None
    return harness(o.text, start, o.layout) or JsonRecords(o.text, start, o.layout, o.labels)


def _delimited(o: Opening) -> FileTable | None:
    if o.lines[0].startswith(FASTTEXT):
        return None
    header = find_header(o.lines, o.layout, o.suffix in ("csv", "tsv"))
    return header and Delimited(o.text, header, o.lines[header.row])


def _judgements(o: Opening) -> FileTable | None:
    return tools.trec_judgements(o.text, o.lines) if o.labels or not o.layout.labels else None


# The first that takes a file reads it.
FORMATS = (
    Format(("parquet", "pq", "parq"), rb"PAR1", lambda o: Parquet(o.file)),
    Format(("arrow", "feather", "ipc"), rb"ARROW1", lambda o: Ipc(o.file, stream=False)),
    Format(("arrows",), rb"\xff\xff\xff\xff", lambda o: Ipc(o.file, stream=True)),
    Format(("npy",), rb"\x93NUMPY", lambda o: Npy(o.file, o.layout, o.labels)),
    Format(("npz", "xlsx", "xlsm"), rb"PK\x03\x04", _zipped),
    Format((), rb"\xd0\xcf\x11", lambda o: Workbook(o.file, o.layout)),
    Format(("h5", "hdf5"), rb"\x89HDF", lambda o: open_hdf5(o.file, o.layout)),
    Format((), rb"\x80[\x02-\x05]", _pickled),
    Format((), None, _named),
    Format(("json", "jsonl", "ndjson"), None, _json),
    Format((), None, lambda o: tools.fairseq(o.text, o.lines, o.layout.joins_tokens)),
    Format(("nbest",), None, lambda o: tools.moses(o.text, o.lines, o.layout.joins_tokens)),
    Format(("run", "trec"), None, lambda o: tools.trec_run(o.text, o.lines)),
    Format(("qrels",), None, _judgements),
    Format(("csv", "tsv"), None, _delimited),
    Format(("txt", "smi"), None, lambda o: Lines(o.text, o.lines, o.layout.joins_tokens)),
)
SUFFIXES = {suffix: each for each in FORMATS for suffix in each.suffixes}
_SCANNED = {suffix: each is not FORMATS[0] for each in FORMATS[:2] for suffix in each.suffixes}


def suffix_of(name: str) -> str:
    """In lower case, and without that of a compression."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", name.lower())).suffix[1:]


def open_table(file: File, layout: Layout, scratch: Path, labels: bool = False) -> FileTable:
    """Open a file. `labels` says that the user gave it as labels."""
    if file.remote:
        last = Path(file.name).suffix[1:].lower()
        if last in _SCANNED or not (last or file.path.startswith("http")):
            return Scanned(file, ipc=_SCANNED.get(last, False))
        inner = SUFFIXES.get(suffix_of(file.name))
        text = inner is not None and inner.signature is None and last not in ("bz2", "xz")
        file = download(file, scratch, text)
    with open_bytes(file.path) as (content, stored):
        head = content.read(HEAD_BYTES)
        binary = [each for each in FORMATS if each.signature and re.match(each.signature, head)]
        if binary and content is not stored:
            with NamedTemporaryFile(dir=scratch, delete=False) as copy:
                copy.write(head)
                shutil.copyfileobj(content, copy)
            file = File(file.name, copy.name)
    opening = Opening(file, head, layout, labels)
    if not binary and opening.suffix in SUFFIXES and SUFFIXES[opening.suffix].signature:
        raise InputError(f"is damaged, or is not a .{opening.suffix} file")
    formats = binary or [each for each in FORMATS if each.signature is None]
    return next(table for each in formats if (table := each.open(opening)))
