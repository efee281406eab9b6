"""The tutorial, with its tickets.py, and the page on instrumenting: as written, on free ports."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np

from stream_topk.cli.app import app
from tests.daemons import Daemon, Embedded, overall, wait_until

ROOT = Path(__file__).parents[2]
LISTEN, HTTP = "tcp://127.0.0.1:5750", "127.0.0.1:8750"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def shape(text):
    """Without what changes from one run to the next: figures, times, ids and spacing."""
    return " ".join(re.sub(r"\b[0-9a-f]{12}\b|[-+]?\d[-\d.,:TZ+]*|[─▁▂▃▄▅▆▇█]", " ", text).split())


def test_a_reader_gets_from_a_file_to_a_page_and_its_why(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    (_, install), *steps = blocks("tutorial.md")
    assert install.endswith("pip install .\n")
    daemon = None

    def run(line):
        nonlocal daemon
        if daemon:
            line = line.replace(LISTEN, daemon.address).replace(HTTP, daemon.bound["http"])
        program, *words = shlex.split(line)
        if words[0] == "serve":
            assert words[1:5] == ["--listen", LISTEN, "--http", HTTP]
            daemon = Daemon(tmp_path, *words[5:])
            daemon.start()
        elif program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        else:
            assert program == "stream-topk"
            app(words, result_action="return_value")
        return capsys.readouterr().out

    def shows(expected):
        """The daemon judges within seconds of a send, so the last command may be asked again."""
        nonlocal printed
        lines = [shape(line) for line in expected.splitlines() if line != "..."]
        if all(line in shape(printed) for line in lines):
            return True
        assert daemon, printed
        printed = run(command)
        return False

    try:
        for language, text in steps:
            if language == "sh":
                for command in text.splitlines():
                    printed = run(command)
            elif language == "text":
                wait_until(lambda text=text: shows(text), 30, describe=lambda: printed)  # noqa: B023
        culprit = daemon.json("/api/v1/why")["culprits"][0]
        assert (culprit["by"], culprit["stratum"]) == ("device,region", "ios,eu")
    finally:
        if daemon:
            daemon.kill()


def test_the_instrumented_server_is_counted(tmp_path):
    code = "\n".join(text for language, text in blocks("instrument.md") if language == "python")
    server = {"model": lambda text: np.array([0.1, 0.2, 0.6, 0.1])}
    with Embedded(tmp_path) as daemon:
        exec(code.replace(LISTEN, daemon.address), server)
        for request in ("a", "b", "c"):
            assert server["predict"](request, "I cannot log in", "eu", "ios") == "login"
        server["feedback"]("a", "login")
        server["feedback"]("b", "delivery")
        server["shut_down"]()
        rows = overall(daemon.wait_for_cases(2, stream="tickets"), "tickets")
    assert rows.select("hits", "pending").rows() == [(1, 1), (2, 1), (2, 1)]
