"""Three real shards, one of them in a process that is killed, and a daemon that sums them."""

import json
from contextlib import ExitStack

import numpy as np
import polars as pl

from stream_topk import Producer
from stream_topk.store.runs import load_run
from tests.daemon.fleet.test_merge import merged
from tests.daemons import PATIENCE, Daemon, Embedded, overall, wait_until
from tests.store.traffic import Traffic, history_of, tallied, timeless


def statuses(fleet):
    return [shard["status"] for shard in fleet.json("/api/v1/health")["shards"]]


def test_three_shards_with_one_killed_equal_one_daemon(tmp_path, capsys):
    with ExitStack() as stack:
        shards = [Embedded(tmp_path / "a"), Daemon(tmp_path / "b"), Embedded(tmp_path / "c")]
        for shard in shards:
            stack.enter_context(shard)
        urls = [shard.url for shard in shards]
        alias = urls[0].replace("127.0.0.1", "localhost")
        config = f"shards = {json.dumps([*urls, alias])}\nshard_poll = '0.3s'"
        fleet = stack.enter_context(Daemon(tmp_path / "fleet", config=config))

        def n_of(daemon):
            return overall(daemon.snapshot())["n"][0]

        with Traffic([shard.address for shard in shards]).flowing() as traffic:
            wait_until(lambda: all(map(n_of, [*shards, fleet])))
            shards[1].kill()
            wait_until(lambda: statuses(fleet) == ["live", "stale", "live", "duplicate"])
            assert urls[1] in fleet.json("/api/v1/health")["warnings"][0]
            assert f"{urls[1]} is missing" in merged(capsys, *urls, code=1).err
            before = n_of(fleet)
            wait_until(lambda: n_of(fleet) > before)
            before = n_of(fleet)
            fleet.restart()
            assert n_of(fleet) >= before
            wait_until(lambda: statuses(fleet) == ["live", "missing", "live", "duplicate"])
            shards[1].start()

        expected = timeless(traffic.expected())
        wait_until(lambda: tallied(fleet.snapshot().filter(window="all")) == expected)
        for sources in [urls, [shards[0].data, *urls], [fleet.url], [fleet.data]]:
            printed = merged(capsys, *sources, "--json").out
            traffic.assert_snapshot(pl.DataFrame(json.loads(printed), infer_schema_length=None))
        assert "same shard" in merged(capsys, fleet.url, urls[0], code=2).err

        # From three shards to two: labels go by both routes, and each case still counts once.
        ids, scores = [f"moved-{case}" for case in range(60)], np.eye(8, dtype=np.float32)[[0] * 30]
        old, new = (
            Producer([shard.address for shard in shards[:size]], stream="moved", timeout=PATIENCE)
            for size in (3, 2)
        )
        with old, new:
            old.send(scores, ids=ids[:30])
            new.send(scores, ids=ids[30:])
            for producer in (old, new):
                producer.send_labels(ids, [0] * 60)
        moved = overall(fleet.wait_for_cases(60, stream="moved"), "moved")
        assert moved.select("hits", "pending").row(0) == (60, 0)
        assert fleet.stop() == 0

    assert tallied(history_of(fleet.data).filter(stream="default")) == expected
    traffic.assert_snapshot(load_run(fleet.data)["default"].snapshot())
