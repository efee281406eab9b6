import json

import numpy as np
import polars as pl
import pytest

from stream_topk.cli.app import main
from tests.monitor.simulate import START, timed


@pytest.fixture
def replay(tmp_path, capsys):
    def run(columns, *flags):
        pl.DataFrame(columns).write_parquet(tmp_path / "past.parquet")
        with pytest.raises(SystemExit) as end:
            main(["replay", str(tmp_path / "past.parquet"), *flags])
        printed = capsys.readouterr()
        assert end.value.code == 0, printed.err
        return printed

    return run


@pytest.fixture(scope="module")
def drop():
    ranks, times = timed(np.random.default_rng(0), (40, 0.9), (10, 0.6), per_minute=300)
    return {"rank": ranks, "time": times}


def test_timed_data_is_judged_by_its_clock(replay, drop):
    [row] = json.loads(replay(drop, "--json").out)
    fixed = {"state": "firing", "kind": "accuracy", "severity": "page", "by": "all"}
    assert row.items() >= (fixed | {"stratum": "all", "case": 44 * 300}).items()
    assert row["time"] == "2023-11-14T22:57:59Z"
    assert "PAGE" in replay(drop).out


@pytest.mark.parametrize("why", ["no column", "flag", "one moment"])
def test_untimed_data_is_judged_by_its_order(replay, drop, why):
    columns = {"rank": drop["rank"]} if why == "no column" else dict(drop)
    if why == "one moment":
        columns["time"] = np.full(len(drop["rank"]), START)
    [row] = json.loads(replay(columns, "--json", *["--untimed"] * (why == "flag")).out)
    assert row["time"] == ("2023-11-14T22:14:00Z" if why == "one moment" else None)
    assert 12_000 < row["case"] < 13_000


def test_a_baseline_or_a_config_file_applies(replay, drop, tmp_path):
    first, worse = json.loads(replay(drop, "--json", "--baseline", "1=0.99").out)
    assert first["case"] < 12_000 < worse["case"]
    assert (first["state"], worse["state"]) == ("firing", "worsened")
    (tmp_path / "lenient.toml").write_text("[alerts]\ntolerance = 0.4\n")
    assert json.loads(replay(drop, "--json", "--config", str(tmp_path / "lenient.toml")).out) == []


@pytest.mark.parametrize(
    ("ranks", "reason"), [([1, 9] * 100, "50.0% of 200"), ([9] * 9000, "0.0% of 9,000")]
)
def test_a_quiet_replay_says_when_it_could_not_have_fired(replay, ranks, reason):
    printed = replay({"rank": ranks})
    assert reason in printed.err
    assert "Nothing would have fired" in printed.out
    assert "not watched" in printed.err
