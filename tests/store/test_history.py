import os
import shutil
import threading
from collections import Counter
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from stream_topk.database.sqlite import Database
from stream_topk.errors import StoreError
from stream_topk.settings.daemon import Config
from stream_topk.store.history import files as history_module
from stream_topk.store.history.edits import EXPIRE_PENDING, FORGET, edit_row
from stream_topk.store.history.files import HistoryFiles, outbox_entry, scan_history
from stream_topk.store.history.rollup import SUMMED_COLUMNS, minute_rows, summed

DAY = 86400
START = 20_000 * DAY


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(history_module, "READER_GRACE_SECONDS", 0)
    with closing(Database(tmp_path)) as database:
        yield database


def queue(database, times, strata="all", n=1):
    frame = pl.DataFrame({"time": np.asarray(times) // 60 * 60 * 10**6, "stratum": strata, "n": n})
    frame = frame.with_columns(
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        by=pl.when(pl.col("stratum") == "all").then(pl.lit("all")).otherwise(pl.lit("user")),
        k=1,
        **dict.fromkeys(SUMMED_COLUMNS[1:], pl.col("n") * 2),
    )
    database.commit({}, outbox_entry([minute_rows("default", frame)]))


def scan(database):
    return pl.scan_parquet(f"{database.folder}/history/**/*.parquet")


def total(database):
    return scan(database).select(pl.sum("n")).collect().item()


def test_the_glob_works_before_any_case(database):
    HistoryFiles(database, Config())
    assert total(database) == 0


def test_old_rows_coarsen_and_every_case_stays_in_a_bucket_that_covers_it(database):
    config = Config(history_minutes="1d", history_hours="5d", history_days="40d")
    history, random, cases = HistoryFiles(database, config), np.random.default_rng(0), []
    for now in range(START, START + 90 * DAY, 5 * DAY):
        times = now - random.integers(0, 6 * DAY, 200)
        queue(database, times)
        cases += times.tolist()
        history.publish(now)
    while history.aged():
        history.publish(now)
    rows = scan(database).with_columns(pl.col("time").dt.epoch("s")).collect()
    assert len(list((database.folder / "history").iterdir())) == 33
    assert all(rows[name].sum() == 2 * len(cases) for name in SUMMED_COLUMNS[1:])

    newest = max(cases)
    expected = Counter()
    for time in cases:
        ages = [(60, newest // 3600 * 3600 - DAY), (3600, newest // DAY * DAY - 5 * DAY)]
        ages.append((DAY, newest // DAY * DAY - 40 * DAY))
        width = next((width for width, oldest in ages if time >= oldest), None)
        expected[width, width and time // width * width] += 1
    found = Counter()
    for width, time, n in rows.select("seconds", "time", "n").rows():
        found[width, width and time] += n
    assert found == expected


def test_many_strata_roll_up_early_and_the_overall_rows_keep_their_minutes(database):
    history = HistoryFiles(database, Config(history_rows=250))
    strata = ["all", *map(str, range(99))]
    for minute in range(0, 600, 40):
        queue(database, [START + 60 * minute] * 100, strata)
        history.publish(START + DAY)
    rows = scan(database).collect()
    assert rows.height < 3 * 250
    assert set(rows.group_by("stratum").agg(pl.sum("n"))["n"]) == {15}
    assert rows.filter(by="all")["seconds"].to_list() == [60] * 15
    assert rows.filter(stratum="7", seconds=60)["time"].dt.hour().sort().to_list() == [8, 9]


def test_old_data_keeps_its_minutes_and_a_future_time_does_not_age_the_rest(database):
    history = HistoryFiles(database, Config())
    queue(database, [START, START + 60])
    history.publish(START + 999 * DAY)
    assert scan(database).collect()["seconds"].to_list() == [60, 60]
    queue(database, [START + 3200 * DAY])
    history.publish(START + 120)
    assert scan(database).collect()["seconds"].to_list() == [60, 60, 60]


@pytest.mark.parametrize("at_once", [1, 1000])
@pytest.mark.parametrize("survives", [True, False])
@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_failure_around_any_file_counts_nothing_twice(
    database, monkeypatch, failing, survives, at_once
):
    monkeypatch.setattr(history_module, "_FOLD_ROWS", at_once)
    history, write, calls = HistoryFiles(database, Config()), HistoryFiles._write, []
    days = [START, START + DAY, START + 2 * DAY]
    queue(database, days[:2])
    history.publish(START + 9 * DAY)
    queue(database, days, n=10)

    def write_then_fail(*arguments):
        write(*arguments)
        calls.append(1)
        if len(calls) == failing:
            raise OSError("cut off")

    monkeypatch.setattr(HistoryFiles, "_write", write_then_fail)
    with pytest.raises(OSError, match="cut off"):
        history.publish(START + 9 * DAY)
    queue(database, days, n=100)
    (history if survives else HistoryFiles(database, Config())).publish(START + 9 * DAY)
    assert total(database) == 332


def test_a_backlog_written_in_parts_leaves_alone_a_file_that_is_ahead(database, monkeypatch):
    def cut_off(self, slot, *arguments):
        if slot != ahead:
            raise OSError("cut off")
        write(self, slot, *arguments)

    write, ahead = HistoryFiles._write, START // DAY % history_module.RING
    queue(database, [START + 5 * DAY])
    queue(database, [START], n=10)
    with monkeypatch.context() as patch:
        patch.setattr(HistoryFiles, "_write", cut_off)
        patch.setattr(history_module, "summed", lambda rows: summed(rows).sort("time"))
        with pytest.raises(OSError, match="cut off"):
            HistoryFiles(database, Config()).publish(START)
    assert total(database) == 10
    monkeypatch.setattr(history_module, "_FOLD_ROWS", 1)
    HistoryFiles(database, Config()).publish(START + 5 * DAY)
    assert total(database) == 11


def test_a_reader_beside_the_writer_always_gets_the_right_total(database, monkeypatch):
    history, random = HistoryFiles(database, Config()), np.random.default_rng(0)
    queue(database, [START, START + DAY], n=50)
    history.publish(START + DAY)
    planned_early = scan(database).select(pl.sum("n"))

    def churn():
        # Changes that cancel out, so that any other total is a misread.
        for _ in range(25):
            amounts = random.integers(1, 1000, 3)
            strata = random.integers(0, 10**9, 6).astype(str)
            queue(database, [START + random.integers(2) * DAY] * 6, strata, [*amounts, *-amounts])
            history.publish(START + DAY)

    writer, totals = threading.Thread(target=churn), set()
    writer.start()
    while writer.is_alive():
        totals |= {total(database), planned_early.collect().item()}
    assert totals == {100}
    assert scan(database).collect().height == 2 + 25 * 6


def test_a_query_begun_before_a_file_grows_still_reads_it(database, monkeypatch):
    history, seen = HistoryFiles(database, Config()), []
    queue(database, [START])
    history.publish(START)
    begun = scan(database).select(pl.sum("n"))
    begun.collect()
    monkeypatch.setattr(history_module.time, "sleep", lambda _: seen.append(begun.collect().item()))
    queue(database, [START] * 20_000, np.random.default_rng(0).random(20_000).astype(str))
    history.publish(START)
    assert seen == [1]
    assert total(database) == 20_001


def test_files_that_do_not_fit_the_database_are_refused(database, tmp_path_factory):
    queue(database, [START])
    HistoryFiles(database, Config()).publish(START)
    other = Database(tmp_path_factory.mktemp("other"))
    shutil.copytree(database.folder / "history", other.folder / "history")
    with pytest.raises(StoreError, match="the database beside it"):
        HistoryFiles(other, Config())


@pytest.mark.parametrize("running", [True, False])
def test_a_harmed_file_is_named_and_set_aside_and_never_misread(database, running):
    history, dice = HistoryFiles(database, Config()), np.random.default_rng(0)
    queue(database, [START + DAY], n=1000)
    path = database.folder / "history" / "days-00.parquet"
    for turn in range(30):
        queue(database, [START], n=7)
        history.publish(START + DAY)
        database.commit({}, None, history.published)
        content = bytearray(path.read_bytes())
        content[dice.choice(np.flatnonzero(content))] ^= 1 << dice.integers(8)
        path.write_bytes(content if turn % 10 else content[:turn])
        os.utime(path, (turn, turn))
        with pytest.raises(StoreError, match=r"days-00\.parquet is damaged"):
            scan_history(database.folder)
        assert scan_history(database.folder, skip_damaged=True).collect()["n"].sum() == 1000
        assert history.is_disturbed()
        history = history if running else HistoryFiles(database, Config())
        history.publish(START + DAY)
        assert "days-00.parquet is damaged" in history.damage.pop()
        assert total(database) == 1000
    assert len(list(database.folder.glob("set-aside-*/days-00.parquet"))) == 30


@pytest.mark.parametrize("published_before", [True, False])
def test_an_edit_changes_the_rows_before_it_and_only_once(database, published_before):
    def sums():
        HistoryFiles(database, Config()).publish(START + DAY)
        return scan(database).select(pl.sum("n", "pending", "expired")).collect().row(0)

    queue(database, [START, START + DAY])
    if published_before:
        sums()
    database.commit({}, outbox_entry([edit_row("default", EXPIRE_PENDING), edit_row("b", FORGET)]))
    queue(database, [START], n=10)
    assert sums() == sums() == (12, 20, 28)
    database.commit({}, outbox_entry([edit_row("default", FORGET)]))
    queue(database, [START], n=100)
    assert sums() == sums() == (100, 200, 200)


def test_nothing_rolls_up_beyond_the_horizon(database):
    history = HistoryFiles(database, Config())
    queue(database, [START, START + 32 * DAY])
    history.publish(START + 32 * DAY, horizon=START + 3)
    assert scan(database).collect()["seconds"].to_list() == [60, 60]


def test_history_goes_on_after_its_folder_is_deleted(database):
    history = HistoryFiles(database, Config())
    for n in (1, 10):
        shutil.rmtree(database.folder / "history")
        queue(database, [START], n=n)
        history.publish(START)
    assert total(database) == 10
