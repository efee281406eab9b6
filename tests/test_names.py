"""A public class or constant has one meaning in the whole package, and a class says what it is."""

import ast
from collections import defaultdict
from pathlib import Path

import stream_topk

PACKAGE = Path(stream_topk.__file__).parent
# Every file of an alert kind gives these, with the same meaning.
IN_EVERY_KIND = {"KIND", "RATE", "WATCHED"}


def definitions():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                yield node.name, path, node
            elif isinstance(node, ast.Assign) and "TypeVar(" not in ast.unparse(node.value):
                names = (each for target in node.targets for each in ast.walk(target))
                yield from ((each.id, path, node) for each in names if isinstance(each, ast.Name))


def test_no_name_has_two_homes():
    homes = defaultdict(set)
    for name, path, _ in definitions():
        if name[0].isupper() and not (name in IN_EVERY_KIND and path.parent.name == "kinds"):
            homes[name].add(path.relative_to(PACKAGE).as_posix())
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_a_public_class_has_a_docstring():
    classes = (node for _, _, node in definitions() if isinstance(node, ast.ClassDef))
    assert [
        node.name for node in classes if node.name[0] != "_" and not ast.get_docstring(node)
    ] == []
