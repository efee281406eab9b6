import csv
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from stream_topk.views.export import json_rows, write_csv


def test_json_is_strict_and_exact():
    time = datetime(2026, 1, 2, tzinfo=UTC)
    frame = pl.DataFrame({"rate": [1 / 3, float("nan")], "n": [2**53, 0], "time": time})
    first, second = json.loads(json_rows(frame), parse_constant=pytest.fail)
    assert (first["rate"], first["n"], second["rate"]) == (1 / 3, 2**53, None)
    assert datetime.fromisoformat(first["time"]) == time
    assert json_rows(frame.clear()) == b"[]"


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_csv_text_is_never_a_formula(tmp_path, kind):
    formulas, harmless = ["=1+1", "+1", "-1", "@A1", " =1", "\t1", "\r1"], ["<=19", "a=b", "007"]
    frame = pl.DataFrame({"stratum": pl.Series(formulas + harmless, dtype=kind), "drop": -0.5})
    write_csv(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["stratum"] for row in rows] == [f"'{text}" for text in formulas] + harmless
    assert {row["drop"] for row in rows} == {"-0.5"}
