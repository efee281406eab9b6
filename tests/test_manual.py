"""The manual's code runs, its links lead somewhere, and the public names stay."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import stream_topk
from tests import reference
from tests.daemons import Embedded, overall

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]


def code_of(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


def test_the_readme_runs(tmp_path, capsys):
    with Embedded(tmp_path) as daemon:
        exec(code_of("README.md").replace("tcp://127.0.0.1:5750", daemon.address), {})
        assert overall(daemon.wait_for_cases(2))["hits"].to_list() == [1, 2, 2]
    assert "shape: (6, " in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", ["inputs", "baselines", "late-labels", "why", "counting", "estimate"]
)
def test_a_page_holds_what_it_asserts(page):
    code = code_of(f"docs/{page}.md")
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_public_names():
    batch = "scores labels candidates ranks by time ids"
    arguments = {
        "Config": "",
        "DeliveryError": "",
        "Evaluator": "k ties confidence dedupe match bins cross windows",
        "Evaluator.update": batch,
        "Evaluator.update_labels": "ids labels",
        "Evaluator.snapshot": "baseline now anytime",
        "Evaluator.rank_distribution": "window",
        "Evaluator.failure_modes": "window",
        "Evaluator.explain": "baseline",
        "Evaluator.merge": "others",
        "Evaluator.save": "path",
        "Evaluator.load": "path match",
        "InputError": "",
        "Monitor": "config",
        "Producer": "address on_full timeout reduce stream",
        "Producer.send": batch,
        "Producer.send_labels": "ids labels",
        "compare": "a b",
        "evaluate": "files",
        "serve": "config",
    }
    assert stream_topk.__all__ == [name for name in arguments if "." not in name]
    for name, expected in arguments.items():
        owner, _, method = name.partition(".")
        found = getattr(stream_topk, owner)
        if expected:
            taken = inspect.signature(getattr(found, method) if method else found).parameters
            assert " ".join(each for each in taken if each != "self").startswith(expected)


def test_the_api_page_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run make docs"


@pytest.mark.parametrize("name", stream_topk.__all__)
def test_a_public_name_has_examples_that_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {each: getattr(stream_topk, each) for each in stream_topk.__all__}
    tests = doctest.DocTestFinder().find(names[name], name, globs=names)
    assert any(test.examples for test in tests)
    assert sum(doctest.DocTestRunner().run(test).failed for test in tests) == 0
