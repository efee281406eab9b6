"""Files behind URLs: listing an object store, and copying what cannot be read in place."""

import shutil
from http.client import HTTPException
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.request import urlopen

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.table import File

DOWNLOAD_TIMEOUT_SECONDS = 60


def list_store(pattern: str) -> list[str]:
    """The URLs that fit a glob."""
    # Polars' public scans would open each file, and fail on a marker or an unfinished one.
    from polars.io._expand_paths import _expand_paths

    return _expand_paths(pattern).collect().to_series().to_list()


def download(file: File, scratch: Path, text: bool) -> File:
    """A local copy. From an object store, Polars gives only lines of `text`."""
    with NamedTemporaryFile(dir=scratch, delete=False) as copy:
        if file.path.startswith(("http://", "https://")):
            try:
                with urlopen(file.path, timeout=DOWNLOAD_TIMEOUT_SECONDS) as answer:
                    shutil.copyfileobj(answer, copy)
                    if answer.length:
                        raise InputError("the server stopped before the end of the file")
            except HTTPException as error:
                raise InputError(f"cannot be read: {type(error).__name__}") from None
        elif text:
            lines = pl.scan_lines(file.path, glob=False)
            lines.sink_csv(copy.name, include_header=False, quote_style="never")
        else:
            raise InputError(
                f"{Path(file.name).suffix} files are not supported in an object store, only"
                " Parquet, Arrow and UTF-8 text; download it, or give a presigned https URL"
            )
    return File(file.name, copy.name)
