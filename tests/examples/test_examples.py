"""Each example runs as a script. It runs in this process, which has its kernels loaded already."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_limits

from stream_topk import Producer
from stream_topk.store.runs import read_history
from tests.daemons import PATIENCE, Embedded, overall, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives an example's variables and what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        variables = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return variables, capsys.readouterr().out

    return run


def test_each_example_is_listed_and_tested():
    tests = "".join(path.read_text() for path in EXAMPLES.with_name("tests").rglob("test_*.py"))
    listing = (EXAMPLES / "README.md").read_text()
    for example in EXAMPLES.glob("*.py"):
        assert f"({example.name})" in listing
        assert example.name in tests


def test_digits_pages_for_the_noisy_scanner_only_once_it_is_noisy(run):
    with threadpool_limits(1):
        variables, printed = run("digits.py")
    alerts = re.findall(r"^minute (\d+): (\w+): ([^:]+):", printed, re.MULTILINE)
    assert ("page", "scanner = west") in {alert[1:] for alert in alerts}
    assert 25 <= int(alerts[0][0]) <= 32
    assert all("east" not in where for _, _, where in alerts)
    east, west = variables["recent"].filter(k=1)["accuracy"]
    clean = variables["model"].score(variables["images"], variables["digits"])
    assert east == pytest.approx(clean, abs=0.03)
    assert west < clean - 0.2


def test_molecules_agree_with_inchi_and_large_ones_do_worse(run):
    chem = pytest.importorskip("rdkit.Chem", reason="the chem extra is not installed")
    variables, printed = run("molecules.py")
    pairs = zip(variables["labels"], variables["beams"], strict=True)
    keys = [[chem.MolToInchi(chem.MolFromSmiles(s)) for s in (a, beam[0])] for a, beam in pairs]
    top_1 = variables["snapshot"].filter(k=1)
    assert top_1["hits"][0] == sum(answer == guess for answer, guess in keys)
    assert top_1.filter(stratum=">27")["drop_low"].item() > 0
    assert float(re.search(r"as text: ([\d.]+)%", printed)[1]) < 10


def test_late_clicks_flatter_at_first_and_the_bounds_always_hold(run):
    variables, printed = run("late_clicks.py")
    truth = 100 * np.mean(variables["places"] < 5)
    figures = r"(\d+) clicked, (\d+) pending, top-5 ([\w.]+).* between ([\d.]+)% and ([\d.]+)%"
    clicked, pending, measured, worst, best = zip(*re.findall(figures, printed), strict=True)
    assert (clicked, pending) == (("0", "800", "1900"), ("2000", "1200", "100"))
    assert measured[0] == "unknown"
    assert float(measured[1]) > float(measured[2]) > truth
    assert all(float(low) <= truth <= float(high) for low, high in zip(worst, best, strict=True))


def test_the_pytorch_loop_agrees_with_topk(run):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    torch.set_num_threads(1)  # Spare threads spin, beside the other tests.
    variables, printed = run("pytorch_loop.py")
    n = hits = 0
    for inputs, labels in variables["batches"](variables["texts"]["code"]):
        best = torch.topk(variables["model"](inputs), 5).indices
        n, hits = n + int((labels != -100).sum()), hits + int((best == labels[..., None]).sum())
    code = variables["snapshot"].filter(stratum="code", k=5).row(0, named=True)
    assert (code["n"], code["hits"]) == (n, hits)
    assert code["accuracy"] > 5 * code["chance"]
    assert "capitals" in printed


def test_the_producers_reach_a_daemon_and_its_history_shows_the_failure(run, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_topk.Producer", partial(Producer, timeout=PATIENCE))
    with Embedded(tmp_path) as daemon:
        _, printed = run("bare_zmq.py", daemon.address)
        hits = overall(daemon.wait_for_cases(5000, stream="bare"), "bare")["hits"][0]
        assert f"has {hits:.0f} top-1 hits" in printed
        assert re.findall(r"batch (\d+) was refused: labels", printed) == ["101"]

        _, printed = run("producer.py", daemon.address)
        assert "108,000 cases" in printed
        daemon.wait_for_cases(108_000, stream="simulated")
        cases = pl.col("n").filter(by="all", k=1).sum()
        wait_until(lambda: read_history(daemon.data).select(cases).collect().item() == 113_000)

        variables, printed = run("history.py", daemon.data)
    assert variables["hourly"].filter(by="all")["n"].sum() == 113_000
    worst = re.findall(r"asia|europe|america", printed.partition("The worst hours")[2])
    assert worst[:2] == ["asia", "asia"]
