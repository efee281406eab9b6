import socket

import pytest

from stream_topk.cli.app import main
from tests.daemons import Embedded, overall
from tests.files.sample import expected, frame_of, make_cases


def send(*arguments):
    try:
        main(["send", *map(str, arguments)])
    except SystemExit as stop:
        return stop.code or 0
    return 0


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Embedded(
        tmp_path_factory.mktemp("send"), k=(1, 2, 4), bins={"size": [19]}, also=["recall", "ndcg"]
    ) as running:
        yield running


def test_predictions_and_then_their_labels(daemon, tmp_path, capsys):
    cases = make_cases()
    frame_of(cases).drop("label").write_parquet(tmp_path / "a.parquet")
    frame_of(cases).select("id", "label").reverse().write_csv(tmp_path / "b.csv")
    assert (
        send(tmp_path / "a.parquet", "--to", daemon.address, "--by", "region", "--by", "size") == 0
    )
    daemon.wait_for_cases(60, "pending")
    assert send(tmp_path / "b.csv", "--to", daemon.address) == 0
    assert capsys.readouterr().out == "Sent 60 cases.\nSent 60 labels.\n"
    rows = daemon.wait_for_cases(60).filter(stream="default", window="all")
    counts = {row[:3]: row[3:] for row in rows["by", "stratum", "k", "n", "hits"].rows()}
    assert counts == expected(cases)


def test_csv_labels_meet_positions_and_csv_numbers_are_binned(daemon, tmp_path):
    (tmp_path / "a.csv").write_text("id,scores,size\n007,.9|.1,5\n7,.9|.1,25\n")
    (tmp_path / "b.csv").write_text("id,label\n7,1\n007,0\n")
    flags = ["--to", daemon.address, "--stream", "matrix"]
    assert send(tmp_path / "b.csv", *flags) == send(tmp_path / "a.csv", "--by", "size", *flags) == 0
    rows = daemon.wait_for_cases(2, stream="matrix").filter(stream="matrix", window="all", k=1)
    assert dict(rows["stratum", "hits"].rows()) == {"all": 1, "<=19": 1, ">19": 0}


def test_nothing_is_sent_from_files_with_a_bad_row(daemon, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("scores,label\n.9|.1,0\n")
    (tmp_path / "b.csv").write_text("scores,label\n.9|.1,0\n.9|.1,2\n")
    flags = ["--to", daemon.address, "--stream", "whole"]
    assert send(tmp_path, *flags) == 2
    assert "b.csv: row 3" in capsys.readouterr().err
    (tmp_path / "b.csv").write_text("scores,label\n.9|.1,0\n.9|.1,1\n")
    assert send(tmp_path, *flags) == 0
    assert overall(daemon.wait_for_cases(3, stream="whole"), "whole")["hits"][0] == 2


def test_no_daemon_is_a_failure_at_run_time(tmp_path):
    (tmp_path / "a.csv").write_text("rank\n1\n")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert send(tmp_path / "a.csv", "--to", address, "--timeout", "0.2") == 1


def test_corrections_replace_labels(daemon, tmp_path):
    (tmp_path / "a.csv").write_text("id,candidates,label\n1,a|b,b\n2,a|b,b\n")
    (tmp_path / "b.csv").write_text("id,label\n1,a\n")
    flags = ["--to", daemon.address, "--stream", "corrected"]
    assert send(tmp_path / "a.csv", "--replace", *flags) == 2
    assert send(tmp_path / "a.csv", *flags) == send(tmp_path / "b.csv", "--replace", *flags) == 0
    (tmp_path / "c.csv").write_text("rank\n9\n")
    assert send(tmp_path / "c.csv", *flags) == 0
    assert overall(daemon.wait_for_cases(3, stream="corrected"), "corrected")["hits"][0] == 1


@pytest.mark.parametrize("stream", ["joined", "late"])
def test_grades_reach_the_daemon(daemon, tmp_path, stream):
    (run := tmp_path / "run").write_text("1 Q0 a 1 .9 x\n1 Q0 b 2 .5 x\n")
    (qrels := tmp_path / "qrels").write_text("1 0 a 1\n1 0 b 3\n1 0 c 0\n")
    for files in [[run, "--labels", qrels]] if stream == "joined" else [[run], [qrels]]:
        assert send(*files, "--to", daemon.address, "--stream", stream) == 0
    rows = overall(daemon.wait_for_cases(1, stream=stream), stream)
    assert (rows["recall"][0], rows["ndcg"][0]) == pytest.approx((1 / 2, 1 / 3))
