"""Small files written out in a test, and what `eval` makes of them."""

import json
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from stream_topk.cli.app import main


class Outcome(NamedTuple):
    code: int
    rows: list
    said: str

    @property
    def counts(self):
        """n, then the hits at each k."""
        assert self.code == 0, self.said
        overall = [row for row in self.rows if row["by"] == "all"]
        return overall[0]["n"], *(row["hits"] for row in overall)


def run_eval(folder, command, *contents):
    """Each file that the command names gets the next content, in which " / " ends a line."""
    words = shlex.split(command)
    names = [word for word in words if word.rpartition(".")[2] in SUFFIXES]
    for name, content in zip(dict.fromkeys(names), contents, strict=True):
        if isinstance(content, str):
            content = content.replace(" / ", "\n") + "\n"
        elif name.endswith(".jsonl"):
            content = "".join(json.dumps(row) + "\n" for row in content)
        else:
            content = json.dumps(content)
        (folder / name).write_text(content)
    code, out, err = 0, StringIO(), StringIO()
    with chdir(folder), redirect_stdout(out), redirect_stderr(err):
        try:
            main(["eval", *words, "--json", *([] if "--k" in words else ["--k", "1,2"])])
        except SystemExit as stop:
            code = stop.code or 0
    return Outcome(code, json.loads(out.getvalue() or "[]"), err.getvalue())


SUFFIXES = ("csv", "tsv", "txt", "json", "jsonl")
