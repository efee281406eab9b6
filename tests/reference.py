"""Writes docs/api.md from the docstrings of the public names: `make docs`."""

import inspect
import re
import textwrap
from pathlib import Path

import stream_topk

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
# Its other methods serve the daemon.
MONITOR_METHODS = {"update", "update_labels", "tick", "finish", "status", "firing", "alerts"}
MONITOR_METHODS |= {"notifications", "acknowledge", "resolve", "rebaseline", "watch_status"}
INTRODUCTION = """\
# Python API

Everything here is imported from `stream_topk`. `make docs` writes this page from the docstrings,
and the tests run its examples.
"""


def public():
    """Each public name with what it stands for. A class's methods are those with a docstring."""
    for name in stream_topk.__all__:
        found = getattr(stream_topk, name)
        yield name, found
        for method in vars(found) if inspect.isclass(found) else ():
            member = getattr(found, method)
            shown = inspect.isroutine(member) and (name != "Monitor" or method in MONITOR_METHODS)
            if shown and member.__doc__ and not method.startswith("_"):
                yield f"{name}.{method}", member


def call_of(name, found):
    if inspect.isclass(found) and issubclass(found, Exception):
        return f"class {name}({found.__base__.__name__})"
    if name == "Config":
        return "Config(**settings)"
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(found).parameters.values()
        if each.name != "self"
    ]
    call = re.sub(r"<built-in function (\w+)>", r"\1", f"{name}{inspect.Signature(parameters)}")
    awaited = "await " if inspect.iscoroutinefunction(found) else ""
    return textwrap.fill(awaited + call, 100, subsequent_indent="    ")


def entry(name, found):
    text, prompt, example = inspect.cleandoc(found.__doc__).partition(">>>")
    example = re.sub(r" +# doctest: .*", "", prompt + example)
    blocks = [f"```text\n{call_of(name, found)}\n```", text.strip()]
    heading = f"{'###' if '.' in name else '##'} {name}"
    return "\n\n".join([heading, *blocks, *[f"```pycon\n{example}\n```"] * bool(prompt)])


def page():
    return "\n".join([INTRODUCTION, *(entry(*each) + "\n" for each in public())])


if __name__ == "__main__":
    PAGE.write_text(page())
