import multiprocessing
import os
import pickle
import random
import signal
from collections import Counter
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import polars as pl
import psutil
import pytest

from stream_topk import InputError, evaluate
from stream_topk.files import backfill
from stream_topk.metrics.evaluator import state_of
from tests.files.sample import FLAT, SETTINGS, counted, expected, frame_of, make_cases, write

CASES = make_cases(600)


class Twice(Executor):
    """Runs each task twice, through pickle, as a cluster may."""

    tasks = 0

    def submit(self, call, /, *arguments):
        self.tasks += 1
        future, shipped = Future(), pickle.dumps((call, arguments))
        for _ in range(2):
            call, arguments = pickle.loads(shipped)
            result = pickle.loads(pickle.dumps(call(*arguments)))
        future.set_result(result)
        return future


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(backfill, "FEWEST_ROWS", 50)


@pytest.fixture
def one_file(tmp_path):
    frame_of(CASES).write_parquet(tmp_path / "cases.parquet", row_group_size=70)
    return tmp_path / "cases.parquet"


def test_one_file_spreads_and_a_task_run_twice_counts_once(one_file):
    executor, shares = Twice(), []
    evaluator = evaluate(one_file, executor=executor, workers=2, progress=shares.append, **SETTINGS)
    assert counted(evaluator) == expected(CASES)
    assert executor.tasks == 12
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)


@pytest.mark.parametrize("layout", ["json cells", "long scores"])
@pytest.mark.parametrize("parts", [1, 3])
def test_text_files_and_long_tables(tmp_path, layout, parts):
    rows = FLAT[layout](CASES)
    files = [write(rows[n::parts], tmp_path / f"{n}.csv") for n in range(parts)]
    executor = Twice()
    assert counted(evaluate(files, executor=executor, workers=2, **SETTINGS)) == expected(CASES)
    assert executor.tasks > 1


def test_labels_in_other_files_windows_and_history(tmp_path):
    frame = frame_of(CASES).with_columns(time=1_700_000_000 + pl.int_range(len(CASES)))
    frame.drop("label").write_parquet(tmp_path / "a.parquet")
    frame.select("id", "label").reverse().head(500).write_csv(tmp_path / "b.csv")
    options = SETTINGS | {"windows": ["5m"], "history": True}
    spread, single = evaluate(tmp_path, executor=Twice(), **options), evaluate(tmp_path, **options)
    assert counted(spread) == expected(CASES[100:])
    columns = ["window", "by", "stratum", "k", "n", "hits", "pending"]
    assert spread.snapshot(now=1_700_000_600)[columns].equals(
        single.snapshot(now=1_700_000_600)[columns]
    )
    history = state_of(spread).take_history().filter(by="all", k=1)
    assert (history["n"].sum(), history["time"].n_unique()) == (500, 11)


def test_faults_fail_the_run_by_name(one_file):
    bad = frame_of(CASES).with_columns(scores=pl.when(pl.col("id") != "432").then("scores"))
    bad.write_parquet(one_file.with_name("bad.parquet"))
    data = bytearray(one_file.read_bytes())
    data[4:2000] = bytes(1996)
    one_file.with_name("corrupt.parquet").write_bytes(data)
    with ThreadPoolExecutor(2) as pool:
        for name, message in [("bad", "row 433, column scores"), ("corrupt", "cannot be read")]:
            with pytest.raises(InputError, match=f"{name}.parquet: {message}"):
                evaluate([one_file, one_file.with_name(f"{name}.parquet")], executor=pool)
    with (
        ThreadPoolExecutor(1, initializer=lambda: 1 / 0) as broken,
        pytest.raises(ChildProcessError, match=r"cases\.parquet: a worker failed"),
    ):
        evaluate(one_file, executor=broken)


def test_a_forking_pool_does_not_hang(one_file):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert counted(evaluate(one_file, executor=pool, **SETTINGS)) == expected(CASES)


def test_a_dask_worker_killed_mid_run_changes_no_count(one_file, monkeypatch):
    distributed = pytest.importorskip("distributed")
    clusters, start = [], distributed.LocalCluster
    monkeypatch.setattr(
        distributed, "LocalCluster", lambda **kw: clusters.append(start(**kw)) or clusters[0]
    )
    monkeypatch.setattr(backfill, "FEWEST_ROWS", 10)
    monkeypatch.setattr(backfill, "TASKS_PER_WORKER", 30)
    with ExitStack() as stack:
        stack.enter_context(backfill.dask_executor(2, None))
        pids = [nanny.pid for nanny in clusters[0].workers.values()]
        processes = [psutil.Process(), *map(psutil.Process, pids)]
        listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        unfinished = []

        def kill_one(_):
            if not unfinished:
                tasks = list(clusters[0].scheduler.tasks.values())
                unfinished.append(sum(task.state != "memory" for task in tasks))
                os.kill(pids[0], signal.SIGKILL)

        address = clusters[0].scheduler_address
        evaluator = evaluate(one_file, scheduler=address, progress=kill_one, **SETTINGS)
    assert unfinished[0] > 0
    assert counted(evaluator) == expected(CASES)


@pytest.mark.parametrize("kind", ["parquet", "csv", "labels apart"])
@pytest.mark.parametrize("cap", [2, 20, 70])
def test_more_strata_than_the_cap_fold_as_in_a_single_pass(tmp_path, kind, cap):
    chance = random.Random(0)
    cases = [case | {"user": f"u{chance.randrange(90)}"} for case in CASES]
    frame = frame_of(FLAT["json cells"](cases)).with_columns(frame_of(cases)["user"])
    if kind == "labels apart":
        for part, labels in enumerate(frame["id", "label"].reverse().iter_slices(250)):
            labels.write_csv(tmp_path / f"labels-{part}.csv")
        frame = frame.drop("label")
    for part, rows in enumerate(frame.iter_slices(60)):
        write(rows.to_dicts(), tmp_path / f"{part}.{'csv' if kind == 'csv' else 'parquet'}")
    options = SETTINGS | {"cross": [("user", "region")], "max_strata": cap}
    with ThreadPoolExecutor(2) as pool:
        spread = counted(evaluate(tmp_path, executor=pool, workers=2, **options))
    users = Counter(case["user"] for case in cases)
    named = dict(list(users.items())[:cap])
    sizes = {key[1]: n for key, (n, _) in spread.items() if key[::2] == ("user", 1)}
    assert sizes == named | {"(other)": len(cases) - sum(named.values())}
    assert spread == counted(evaluate(tmp_path, **options))
