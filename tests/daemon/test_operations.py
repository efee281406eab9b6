"""Reload, forget and backup, through the signal and the commands that an operator uses."""

import io
import itertools
import json
import signal

import polars as pl
import pytest
import zmq

from stream_topk import DeliveryError, Producer
from stream_topk.cli.app import main
from stream_topk.cli.keygen import keygen
from stream_topk.database.sqlite import read_contents
from stream_topk.store.history.files import HistoryFiles
from stream_topk.store.runs import load_run
from tests.daemons import PATIENCE, Daemon, Embedded, fetch, overall, wait_until
from tests.store.traffic import Traffic, history_of, tallied


def command(*arguments):
    try:
        main(list(map(str, arguments)))
    except SystemExit as ended:
        return ended.code or 0
    return 0


def test_sighup_reloads_and_a_bad_file_changes_nothing(tmp_path):
    def ask(path):
        token = (keys / "token").read_text().strip()
        return json.loads(daemon.get(path, Authorization=f"Bearer {token}"))

    def reload(text, said):
        (tmp_path / "config.toml").write_text(text)
        before = daemon.log.count(said)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.log.count(said) > before, describe=lambda: daemon.log)
        return " ".join(ask("/api/v1/health")["warnings"])

    def baseline():
        return overall(daemon.snapshot())["baseline"][0]

    keygen(keys := tmp_path / "keys", client=("stays", "leaves"))
    with Daemon(tmp_path, "--keys", keys, config='baseline = "1=0.5"') as daemon:
        stays = Producer(daemon.address, key=keys / "stays.key_secret", timeout=PATIENCE)
        leaves = Producer(daemon.address, key=keys / "leaves.key_secret", timeout=0.5)
        leaves.send(ranks=[1])
        daemon.wait_for_cases(1)

        (keys / "clients" / "leaves.key").unlink()
        old_token = (keys / "token").read_text().strip()
        (keys / "token").unlink()
        keygen(keys, client=("joins",))
        assert reload('baseline = "1=0.75"\n[alerts]\ntolerance = 0.1', "reloaded the") == ""
        wait_until(lambda: baseline() == 0.75)
        assert fetch(daemon.url + "/", headers={"Authorization": f"Bearer {old_token}"})[0] == 401
        leaves.send(ranks=[1])
        with pytest.raises(DeliveryError):
            leaves.close()
        wait_until(lambda: "not listed" in daemon.log)

        bad = {"baseline = ": "TOML", 'baseline = "nowhere"': "nowhere", "basline = 1": "baseline?"}
        bad['baseline = "1=0.9"\n[alerts]\nnotify = ["nonsense://"]'] = "notify"
        for text, cause in bad.items():
            assert cause in reload(text, "not reloaded")
        with stays, Producer(daemon.address, key=keys / "joins.key_secret") as joins:
            stays.send(ranks=[1])
            joins.send(ranks=[1])
        daemon.wait_for_cases(3)
        assert baseline() == 0.75
        assert "restart to change ties" in reload('ties = "first"', "reloaded the")
        assert daemon.stop() == 0


@pytest.mark.parametrize("killed_before_history", [False, True])
def test_forget_leaves_nothing_of_a_stream(tmp_path, monkeypatch, killed_before_history):
    def send(stream, cases):
        with Producer(daemon.address, stream=stream, timeout=PATIENCE) as producer:
            producer.send(ranks=[1] * cases, time=[1.7e9 + 86400 * day for day in range(cases)])
            producer.send([[1, 0]], ids=["waits"])

    with Embedded(tmp_path) as daemon:
        send("retired", 3)
        send("kept", 2)
        wait_until(lambda: history_of(daemon.data).filter(k=1)["n"].sum() == 5)
        url = ("--url", daemon.url)
        for typed, code in [("", 2), ("no\n", 1)]:
            monkeypatch.setattr("sys.stdin", io.StringIO(typed))
            assert command("forget", "retired", *url) == code
        assert command("forget", "misspelt", "--yes", *url) == 2
        assert set(load_run(daemon.data)) == {"kept", "retired"}

        with monkeypatch.context() as patch:
            patch.setattr("sys.stdin", io.StringIO("retired\n"))
            if killed_before_history:
                patch.setattr(HistoryFiles, "publish", lambda *_: None)
                patch.setattr("stream_topk.store.store.shutil.rmtree", lambda *_: None)
                patch.setattr("stream_topk.daemon.operations._HISTORY_PATIENCE_SECONDS", 0)
            assert command("forget", "retired", *url) == 0
            assert {row["stream"] for row in daemon.json()} == {"kept"}
            daemon.stop()
        daemon.start()
        wait_until(lambda: set(history_of(daemon.data)["stream"]) == {"kept"})
        assert len(list((daemon.data / "waiting").iterdir())) == 1
        assert "retired" not in repr(read_contents(daemon.data).parts)
        send("retired", 1)
    for rows in (daemon.snapshot().filter(window="all"), history_of(daemon.data)):
        sums = rows.filter(k=1).group_by("stream").agg(pl.sum("n", "pending")).sort("stream")
        assert sums.rows() == [("kept", 2, 1), ("retired", 1, 1)]


def test_backups_of_a_busy_daemon_restore_to_exact_counts(tmp_path):
    copies = [tmp_path / f"copy {number}" / "data" for number in range(3)]
    with Embedded(tmp_path) as daemon:
        with Traffic(daemon.address).flowing() as traffic:
            for copy in copies[:-1]:
                seen = daemon.counters()["labels"]
                wait_until(lambda seen=seen: daemon.counters()["labels"] > seen + 300)
                assert command("backup", daemon.data, copy) == 0
        (copies[-1].parent / ".data.draft" / "left by a kill").mkdir(parents=True)
        assert command("backup", daemon.data, copies[-1]) == 0
        assert command("backup", daemon.data, copies[-1]) == 2
        assert command("backup", tmp_path, tmp_path / "other") == 2
    assert [path.name for path in copies[-1].parent.iterdir()] == ["data"]
    for copy in copies:
        copied = overall(
            load_run(copy)["default"].snapshot().with_columns(stream=pl.lit("default"))
        )
        with Embedded(copy.parent) as restored:
            if copy == copies[-1]:
                restored.restart()  # A stop writes the history that was still queued.
                traffic.assert_snapshot(restored.snapshot())
                traffic.assert_history(copy)
            label_everything(traffic, restored.address)
            assert restored.json("/api/v1/health")["warnings"] == []
        lifetime = restored.snapshot().filter(window="all")
        assert tallied(history_of(copy)) == tallied(lifetime)
        assert overall(lifetime)["n", "pending"].row(0) == (
            copied["n"][0] + copied["pending"][0],
            0,
        )


def label_everything(traffic, address):
    with Producer(address, timeout=PATIENCE) as producer:
        for number, round_ in itertools.product(range(3), range(traffic.rounds)):
            cases = traffic.cases(number, round_)
            producer.send_labels(cases["id"], cases["label"])


@pytest.mark.parametrize("way", ["producer", "plain"])
def test_a_correction_moves_counts_windows_and_history(tmp_path, connect, way):
    with Embedded(tmp_path) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send([[1, 0]], [1], ids=["prompt"])
        producer.send([[1, 0]] * 2, ids=["late", "left alone"])
        producer.send_labels(["late", "left alone"], [1, 1])
        producer.flush()
        corrections = {"ids": ["prompt", "late"], "labels": [0, 0], "replace": True}
        if way == "producer":
            producer.send_labels(["left alone"], [0])
            producer.send_labels(**corrections)
        else:
            push = connect(zmq.PUSH, daemon.pull)
            push.send_json({"ranks": [1], "replace": True})
            push.send_json(corrections)
            assert "labels alone" in wait_until(lambda: daemon.json("/api/v1/refused"))[0]["reason"]
        wait_until(lambda: overall(daemon.snapshot())["hits"][0] == 2)
    assert overall(daemon.snapshot(), window="5m")["n", "hits"].row(0) == (3, 2)
    assert history_of(daemon.data).filter(k=1)["n", "hits"].sum().row(0) == (3, 2)
