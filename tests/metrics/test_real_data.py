"""Real model outputs give the figures that their authors, or other tools, report."""

import polars as pl
import pytest

from stream_topk import Evaluator
from tests.oracle import rows


def hits(file, **settings):
    frame, evaluator = pl.read_parquet(file), Evaluator(**settings)
    evaluator.update(frame["scores"], frame["label"], candidates=frame["candidates"])
    return [row["hits"] for row in rows(evaluator.snapshot())]


def test_tie_rules_on_long_lists(real_data):
    file = real_data / "long_lists.parquet"
    assert hits(file, k=(1, 3, 5, 10, 20), ties="first") == [27, 55, 64, 74, 90]
    assert hits(file, k=10, ties="optimistic") == [75]
    assert hits(file, k=1, ties="pessimistic") == [24]


def test_the_drop_on_larger_molecules(real_data):
    frame = pl.read_parquet(real_data / "molecules.parquet")
    evaluator = Evaluator(bins={"heavy_atoms": [19]})
    by = frame.select("heavy_atoms")
    evaluator.update(frame["scores"], frame["label"], candidates=frame["candidates"], by=by)
    larger = rows(evaluator.snapshot(("heavy_atoms", "<=19")), by="heavy_atoms", stratum=">19")
    assert [row["hits"] for row in larger] == [399, 624, 706]
    drops = [larger[0][name] for name in ("drop", "drop_low", "drop_high", "relative_drop")]
    assert drops == pytest.approx([0.0932, 0.0734, 0.1125, 0.3570], abs=5e-5)
