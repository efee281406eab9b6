"""A reader that took the footer from one version of a file, and takes the rows from a later one."""

import contextlib
import io

import numpy as np
import polars as pl
import pytest
from pyarrow import parquet

from stream_topk.atomic import write_bytes
from stream_topk.store.parquet import thrift
from stream_topk.store.parquet.rotation import next_version
from stream_topk.store.parquet.sink import parquet_bytes, write_frame


def table(rows: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "stratum": [f"é{row}" for row in range(rows)],
            "accuracy": pl.Series(random.random(rows)).set(
                pl.Series(random.random(rows) < 0.2), None
            ),
            **{f"count{number}": np.full(rows, 100 * number + seed) for number in range(15)},
        },
        schema_overrides={"stratum": pl.String},
    )


def footer_start(content: bytes) -> int:
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")


def straddling(earlier: bytes, later: bytes) -> bytes:
    return later[: footer_start(later)] + earlier[footer_start(earlier) :]


def written(frames, path) -> list[bytes]:
    versions = []
    for frame in frames:
        write_frame(frame, path)
        versions.append(path.read_bytes())
    return versions


def test_the_version_before_stays_whole_as_the_table_grows_and_shrinks(tmp_path):
    sizes = [0, 1, 3, 3, 3, 900, 900, 5, 5, 5, 70_000, 70_000, 70_000, 40, 0, 40, 40, 40, 40, 40]
    frames = [table(rows, seed) for seed, rows in enumerate(sizes)]
    versions = written(frames, tmp_path / "live.parquet")
    for frame, version, following in zip(frames, versions, versions[1:], strict=False):
        assert pl.read_parquet(version).equals(frame)
        assert parquet.read_table(io.BytesIO(version)).equals(frame.to_arrow())
        assert pl.read_parquet(straddling(version, following)).equals(frame)
    assert len(versions[-1]) < 4 * len(parquet_bytes(frames[-1]))


def test_a_scan_planned_two_versions_ago_still_reads(tmp_path):
    path = tmp_path / "live.parquet"
    for seed in range(0, 8, 2):
        write_frame(table(50, seed), path)
        planned = pl.scan_parquet(path)
        planned.collect_schema()
        written([table(51, seed + 1), table(52, seed + 2)], path)
        assert planned.collect().equals(table(50, seed))


def test_a_footer_that_outlived_its_slot_never_reads_another_column(tmp_path):
    # The first column grows a byte at a time, and pushes the others past their old places.
    noise = np.random.default_rng(0).bytes(150)
    counts = {f"count{number}": [number] for number in range(4)}
    versions = [
        next_version(pl.DataFrame({"noise": [noise[:length]], **counts}), b"")
        for length in range(len(noise))
    ]
    read = []
    for later in versions:
        with contextlib.suppress(pl.exceptions.PolarsError):
            read += pl.read_parquet(straddling(versions[0], later), columns=["count2"])[
                "count2"
            ].to_list()
    assert set(read) == {2}


@pytest.mark.parametrize("damage", [b"", b"PAR1", b"PAR1slot" + b"\xff" * 100])
def test_a_damaged_file_is_simply_replaced(tmp_path, damage):
    path = tmp_path / "live.parquet"
    path.write_bytes(damage)
    write_frame(table(3, 0), path)
    assert pl.read_parquet(path).equals(table(3, 0))


def test_a_footer_encodes_back_to_its_bytes():
    content = parquet_bytes(table(300, 0))
    footer = content[footer_start(content) : -8]
    assert thrift.encode(thrift.decode(footer)) == footer


def test_polars_still_needs_the_footer_to_be_edited(tmp_path):
    """Once this fails, Polars reads a replaced file whole: delete rotation.py and thrift.py."""
    path, earlier, later = tmp_path / "live.parquet", table(900, 1), table(40, 2)
    write_bytes(parquet_bytes(earlier), path)
    query = pl.scan_parquet(path)
    query.collect_schema()
    write_bytes(parquet_bytes(later), path)
    rows = None
    with contextlib.suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        rows = query.collect()
    assert rows is None or not (rows.equals(earlier) or rows.equals(later))
