import json

import numpy as np
import pytest

from stream_topk import Producer
from stream_topk.cli.app import main
from tests.daemons import Daemon


def exit_code(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *arguments])
    return stop.value.code


def test_a_shadow_is_judged_across_a_kill(tmp_path, capsys):
    random = np.random.default_rng(0)
    ids, labels = np.arange(600), random.integers(200, size=600)
    old = random.normal(size=(600, 200))
    old[ids, labels] += 4
    new = old + random.normal(size=old.shape)
    with Daemon(tmp_path, "--compare", "old,new", "--k", "1") as daemon:
        assert exit_code(daemon.url, "--fail-undecided") == 4
        with Producer(daemon.address, stream="old") as producer:
            producer.send(old, ids=ids)
            producer.send_labels(ids, labels)
        daemon.restart()
        with Producer(daemon.address, stream="new") as producer:
            producer.send(new, ids=ids)
        (row,) = json.loads(daemon.get("/api/v1/compare"))
        assert exit_code(daemon.url, "--fail-worse") == 3
    hit_old, hit_new = (scores.argmax(1) == labels for scores in (old, new))
    expected = [600, (hit_old & ~hit_new).sum(), (hit_new & ~hit_old).sum(), "worse"]
    assert [row[name] for name in ("n", "only_a", "only_b", "verdict")] == expected
    assert "new is worse than old: top-1 moves by -" in capsys.readouterr().out
