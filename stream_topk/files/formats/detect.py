"""Which format a file is in. Its content decides; its name only breaks ties."""

import logging
import re
import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile
from zipfile import ZipFile

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats import lines as plain
from stream_topk.files.formats.arrays import Npy, Npz
from stream_topk.files.formats.columnar import Ipc, Parquet, Scanned
from stream_topk.files.formats.delimited import Delimited, Workbook
from stream_topk.files.formats.hdf5 import open_hdf5
from stream_topk.files.formats.json_records import JsonRecords
from stream_topk.files.formats.table import File, FileTable
from stream_topk.files.formats.text import HEAD_BYTES, WINDOWS_WESTERN, encoding_of, open_bytes
from stream_topk.files.infer.columns import Columns
from stream_topk.files.layout import Layout

log = logging.getLogger(__name__)

PARQUET_SUFFIXES = ("parquet", "pq", "parq")
IPC_SUFFIXES = ("arrow", "arrows", "feather", "ipc")
BINARY_SUFFIXES = (*PARQUET_SUFFIXES, *IPC_SUFFIXES, "xlsx", "xlsm", "npy", "npz", "h5", "hdf5")
TEXT_SUFFIXES = ("csv", "tsv", "json", "jsonl", "ndjson", "txt", "run", "trec", "qrels", "smi")

_SIGNATURE = re.compile(rb"PAR1|ARROW1|\xff\xff\xff\xff|\x93NUMPY|PK\x03\x04|\x89HDF|\xd0\xcf\x11")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]]\s*("|\}|$))')
_LINES_JUDGED = 20


def suffix_of(name: str) -> str:
    """In lower case, and without that of a compression."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", name.lower())).suffix[1:]


def open_table(file: File, layout: Layout, scratch: Path, labels: bool = False) -> FileTable:
    """Open a file. `labels` says that the user gave it as labels."""
    if file.remote:
        return _remote(file, layout, scratch, labels)
    with open_bytes(file.path) as (content, stored):
        head = content.read(HEAD_BYTES)
        signature = _SIGNATURE.match(head)
        if signature and content is not stored:
            with NamedTemporaryFile(dir=scratch, delete=False) as copy:
                copy.write(head)
                shutil.copyfileobj(content, copy)
            file = File(file.name, copy.name)
    if signature:
        return _binary(file, signature[0], layout, labels)
    if suffix_of(file.name) in BINARY_SUFFIXES:
        raise InputError(f"is damaged, or is not a .{suffix_of(file.name)} file")
    return _text(file, head, layout, labels)


def _binary(file: File, signature: bytes, layout: Layout, labels: bool) -> FileTable:
    match signature:
        case b"PAR1":
            return Parquet(file)
        case b"ARROW1" | b"\xff\xff\xff\xff":
            return Ipc(file, stream=signature != b"ARROW1")
        case b"\x93NUMPY":
            return Npy(file, layout, labels)
        case b"\x89HDF":
            return open_hdf5(file, layout)
        case b"PK\x03\x04":
            with ZipFile(file.path) as archive:
                names = archive.namelist()
            if any(name.endswith(".npy") for name in names):
                return Npz(file, layout)
            if suffix_of(file.name) in ("zip", "pt", "pth"):
                raise InputError("is an archive; unpack it, or save tensors with numpy.save")
    return Workbook(file, layout)


def _text(file: File, head: bytes, layout: Layout, labels: bool) -> FileTable:
    encoding = encoding_of(head, layout.encoding)
    if encoding == WINDOWS_WESTERN and not layout.encoding:
        log.warning("%s: read as Windows-1252; give --encoding if names look wrong", file.name)
    text = re.sub(r"\r\n?", "\n", head.decode(encoding, "ignore"))
    if not text.strip():
        raise InputError("is empty")
    suffix = suffix_of(file.name)
    if _JSON_START.match(text) or suffix in ("json", "jsonl", "ndjson"):
        return JsonRecords(file, encoding, text, layout, labels)
    lines = text.split("\n", 100)[:100]
    if (table := Delimited(file, encoding, lines, layout)).has_header:
        return table
    first = [line.strip() for line in lines if line.strip() and line[0] != "#"][:_LINES_JUDGED]
    if not first or (not labels and Columns(table.columns, layout).numbered()):
        return table
    if plain.are_number_rows(first) and not labels:
        return plain.NumberRows(file, encoding, first[0])
    if plain.TREC_RUN.fullmatch(first[0]):
        return plain.Trec(file, encoding, plain.RUN_FIELDS)
    if all(map(plain.TREC_JUDGEMENT.fullmatch, first[:3])):
        return plain.Trec(file, encoding, plain.JUDGEMENT_FIELDS)
    named_table = suffix in ("csv", "tsv") and not first[0][0].isdecimal()
    if named_table or (len(table.columns) > 1 and not (labels or layout.labels or layout.beam)):
        return table
    return plain.Lines(file, encoding, layout.join_tokens)


def _remote(file: File, layout: Layout, scratch: Path, labels: bool) -> FileTable:
    suffix = suffix_of(file.name.partition("?")[0])
    if suffix in TEXT_SUFFIXES:
        with NamedTemporaryFile(dir=scratch, delete=False) as copy:
            lines = pl.scan_lines(file.path, glob=False)
            lines.sink_csv(copy.name, include_header=False, quote_style="never")
        return open_table(File(file.name, copy.name), layout, scratch, labels)
    return Scanned(file, ipc=suffix in IPC_SUFFIXES)
