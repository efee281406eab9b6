"""HDF5: datasets of one row per case, and both files that NMR2Struct writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from stream_topk.errors import InputError, import_extra
from stream_topk.files.formats.arrays import Arrays
from stream_topk.files.formats.table import File, FileTable, numbered
from stream_topk.files.layout import Layout

_BLOCK_CASES = 2000
_VALID, _HOPELESS = "valid_predictions", "bad_predictions"


def open_hdf5(file: File, layout: Layout) -> FileTable:
    with _root(file) as root:
        group = _choose(root, layout.part)
        processed = _VALID in root[group]
    table = Processed(file, group) if processed else Datasets(file, group, layout)
    table.kind = "HDF5" if group == "/" else f"HDF5, group {group} (--part chooses)"
    table.flags += ("part",)
    return table


class Datasets(Arrays):
    """The datasets of one HDF5 group, as columns."""

    def __init__(self, file: File, group: str, layout: Layout) -> None:
        super().__init__(file)
        self.group = group
        self.survey(layout)

    @contextmanager
    def open(self) -> Iterator[dict[str, Any]]:
        with _root(self.file) as root:
            yield {name: item for name, item in root[self.group].items() if hasattr(item, "shape")}


class Processed(FileTable):
    """NMR2Struct's processed file.

    Its candidates are sorted by their loss against the answer, so stored order is discarded. Its
    hopeless cases are kept apart, and count like the rest.
    """

    own_names = True

    def __init__(self, file: File, group: str) -> None:
        super().__init__(file)
        self.group = group
        self.schema = pl.Schema(
            {"label": pl.String(), "candidates": pl.List(pl.String), "scores": pl.List(pl.Float64)}
        )
        self.columns = self.schema.names()

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        with _root(self.file) as root:
            group = root[self.group]
            valid, hopeless = group[_VALID], group.get(_HOPELESS, {})
            names = sorted(valid, key=lambda name: (len(name), name))
            total = len(names) + len(hopeless.get("targets", ()))
            for start in range(0, total, _BLOCK_CASES):
                rows = range(start, min(start + _BLOCK_CASES, total))
                try:
                    cases = [
                        _valid_case(valid[names[row]])
                        if row < len(names)
                        else _hopeless_case(hopeless, row - len(names))
                        for row in rows
                    ]
                except KeyError as error:
                    raise InputError(
                        "lacks the model's scores, and its stored order gives the answer away;"
                        " evaluate the unprocessed predictions"
                    ) from error
                self.done = rows.stop / total
                block = pl.DataFrame(cases, self.schema, orient="row")
                yield numbered(block.select(columns), start + 1)


def _valid_case(case: Any) -> tuple[str, list[str], list[float]]:
    return _case(case["target"][()], case["prediction_strings"][()], case["prediction_scores"][()])


def _hopeless_case(cases: Any, row: int) -> tuple[str, list[str], list[float]]:
    return _case(cases["targets"][row], cases["predictions"][row], cases["scores"][row])


def _case(target: bytes, predictions: Any, scores: Any) -> tuple[str, list[str], list[float]]:
    pairs = sorted(zip(predictions.tolist(), scores.ravel().tolist(), strict=True))
    return target.decode(), [text.decode() for text, _ in pairs], [score for _, score in pairs]


def _root(file: File) -> Any:
    return import_extra("h5py", "chem", "reading HDF5").File(file.path, "r")


def _choose(root: Any, part: str | None) -> str:
    groups = [name for name, item in root.items() if not hasattr(item, "shape")]
    if part is not None:
        if part not in root or hasattr(root[part], "shape"):
            raise InputError(f"has no group {part!r}; it has {', '.join(groups) or 'none'}")
        return part
    if len(groups) < len(root) or not groups or _VALID in groups:
        return "/"
    if len(groups) == 1:
        return str(groups[0])
    if "test" not in groups:
        raise InputError(f"has the groups {', '.join(groups)}; choose one with --part")
    return "test"
