import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys
import polars as pl
from stream_topk import Evaluator

def in_child():
    if os.fork() == 0:
        signal.alarm(60)
        evaluator.update(ranks=[1], by={"region": "eu"})
        try:
            print(evaluator.snapshot()["n"][0], flush=True)
        except RuntimeError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()

evaluator = Evaluator()
evaluator.update(ranks=[1])
in_child()
eval(sys.argv[1])
in_child()
"""
OWN_QUERY = "pl.DataFrame({'a': [1, 2]}).group_by('a').len()"


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads the names of threads")
@pytest.mark.parametrize("query", ["evaluator.snapshot()", OWN_QUERY])
def test_a_snapshot_in_a_forked_child_works_or_says_why_not(query):
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT, query]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "2\nTrue\n"
