import json
import shutil
import time

import pytest

from stream_topk import Evaluator
from stream_topk.cli.app import main
from stream_topk.store.runs import write_run


def run(folder, ranks, region, age=0, **settings):
    evaluator = Evaluator(windows=["1h"], **settings)
    evaluator.update(ranks=ranks, by={"region": region}, time=time.time() - age)
    write_run(folder, evaluator)
    return evaluator


def merged(capsys, *arguments, code=0):
    with pytest.raises(SystemExit) as stop:
        main(["merge", *map(str, arguments)])
    printed = capsys.readouterr()
    assert (stop.value.code or 0) == code, printed.err
    return printed


def test_windows_and_intervals_come_from_the_summed_counts(tmp_path, capsys):
    run(tmp_path / "a", [1] * 80 + [9] * 100, "eu", age=7200)
    run(tmp_path / "b", [1] + [9] * 82, "us").save(tmp_path / "b.topk")
    printed = merged(capsys, tmp_path / "a", tmp_path / "b.topk", "--baseline", "1=0.5", "--json")
    found = {(row["window"], row["stratum"], row["k"]): row for row in json.loads(printed.out)}
    total = found["all", "all", 1]
    # Newcombe's first example of a Wilson interval is 81 of 263.
    assert (total["stream"], total["hits"], total["n"]) == ("default", 81, 263)
    assert (total["low"], total["high"]) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert total["drop"] == pytest.approx(0.5 - 81 / 263)
    assert (found["1h", "all", 1]["n"], found["all", "eu", 1]["n"]) == (83, 180)
    assert "263" in merged(capsys, tmp_path / "a", tmp_path / "b").out


def test_a_store_counts_once_however_it_is_named(tmp_path, capsys):
    run(tmp_path / "a", [1, 2], "eu")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    printed = merged(capsys, tmp_path / "a", tmp_path / "a", tmp_path / "copy", "--json")
    assert {row["n"] for row in json.loads(printed.out)} == {2}
    assert printed.err.count("counted once") == 2


def test_no_total_is_printed_without_every_source(tmp_path, capsys):
    run(tmp_path / "a", [1], "eu")
    run(tmp_path / "other", [1], "eu", ties="first")
    for source, said in [
        (tmp_path / "other", "other: ties"),
        (tmp_path / "absent", "absent does not exist"),
        ("tcp://127.0.0.1:5750", "not an address such as http"),
        ("http://me:hunter2@127.0.0.1:1", "STREAM_TOPK_TOKEN"),
    ]:
        out, err = merged(capsys, tmp_path / "a", source, code=2)
        assert not out
        assert said in err
        assert "hunter2" not in err
