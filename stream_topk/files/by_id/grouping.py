"""From one row per candidate to one row per case. A case's rows may be anywhere in the files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.partitions import by_id
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import INPUT, STRATUM, Input
from stream_topk.files.formats.table import ROW


def group_cases(
    entries: Iterable[pl.DataFrame], inputs: Sequence[Input], scratch: Path
) -> Iterator[pl.DataFrame]:
    graded: bool | None = None
    for (rows,) in by_id([entries], scratch):
        if rows.is_empty():
            continue
        if "label" in rows and "relevant" not in rows:
            graded = _labels_are_grades(rows, inputs) if graded is None else graded
            if graded:
                rows = rows.with_columns(relevant=cells.flags(rows["label"], "label")).drop("label")
        _check(rows, inputs)
        yield _grouped(rows)


def group_judgements(rows: pl.DataFrame) -> pl.DataFrame:
    """One list of right answers per id."""
    rows = rows if "relevant" in rows else rows.with_columns(relevant=True)
    return rows.group_by("id", maintain_order=True).agg(_firsts(rows), label=_relevant())


def _grouped(rows: pl.DataFrame) -> pl.DataFrame:
    if "candidates" not in rows:
        rows = rows.with_columns(candidates=pl.int_range(pl.len()))
    lists = {"candidates": pl.col("candidates")}
    if "scores" in rows or "rank" in rows:
        lists["scores"] = pl.col("scores") if "scores" in rows else -pl.col("rank").cast(pl.Float64)
    if "scores" in rows and "rank" in rows:
        lists = {
            name: column.sort_by("rank", maintain_order=True) for name, column in lists.items()
        }
    answers = pl.col("label").drop_nulls()
    if "label" not in rows:
        lists |= {"label": _relevant()} if "relevant" in rows else {}
    elif cells.is_list(rows.schema["label"]):
        lists["label"] = answers.first()
    else:
        lists["label"] = pl.when(answers.len() > 0).then(answers.unique().implode())
    return rows.group_by("id", maintain_order=True).agg(_firsts(rows), **lists)


def _firsts(rows: pl.DataFrame) -> pl.Expr:
    names = [
        name for name in rows.columns if name in (ROW, INPUT, "time") or name.startswith(STRATUM)
    ]
    return pl.col(names).first(ignore_nulls=True)


def _relevant() -> pl.Expr:
    """The candidates marked right, or null for a case with no marks at all."""
    right = pl.col("candidates").filter("relevant").implode()
    return pl.when(pl.col("relevant").count() > 0).then(right)


def _labels_are_grades(rows: pl.DataFrame, inputs: Sequence[Input]) -> bool:
    """Whether `label` says how right each row is, rather than naming the case's answer.

    Answers taken for grades would make nearly every case a hit, so doubt is an error.
    """
    file = inputs[rows[INPUT][0]]
    if cells.is_list(rows.schema["label"]) or file.layout.relevant == "":
        return False
    labels = cells.as_text(rows["label"]).drop_nulls()
    if not cells.are_grades(labels):
        return False
    if "candidates" not in rows:
        return True
    alike = cells.as_text(rows["candidates"]).str.contains(cells.GRADE)
    right = cells.flags(labels, "label")
    if rows.group_by("id").agg(pl.col("label").drop_nulls().n_unique() > 1)["label"].any():
        if not alike.all() or (labels.n_unique() == 2 and not right.all()):
            return True
    elif alike.any() or not right.any():
        return False
    raise InputError(
        "has labels that may be marks or answers; for marks give --relevant"
        f" {file.plan.single.get('label', 'label')}, and for answers --relevant ''",
        file.name,
    )


def _check(rows: pl.DataFrame, inputs: Sequence[Input]) -> None:
    """Refuse rows that, taken as one case, would read better or worse than the model did."""
    faults = {
        f"has more than one {name.removeprefix(STRATUM)}; give each case its own id": (
            pl.col(name).drop_nulls().n_unique() > 1
        )
        for name in rows.columns
        if name.startswith(STRATUM)
    }
    if "label" in rows and "candidates" in rows and not cells.is_list(rows.schema["label"]):
        # A row may repeat its own candidate as its label, to mark one of several right answers.
        label, candidate = (pl.col(role).cast(pl.String) for role in ("label", "candidates"))
        faults["has more than one label; give each case its own id, or a list as its label"] = (
            label.drop_nulls().n_unique() > 1
        ) & (label != candidate).any()
    if "rank" in rows and "scores" not in rows:
        from_zero = (rows["rank"] == 0).any()
        faults[
            "skips a rank, so some of its candidates are missing;"
            " if these are ready ranks, give --candidates ''"
        ] = pl.col("rank").max() + int(from_zero) > pl.len()
    if "candidates" in rows and rows[INPUT].n_unique() > 1:
        listings = pl.struct("candidates", INPUT).n_unique()
        faults["has the same candidate in two files; evaluate separate runs separately"] = (
            listings > pl.col("candidates").n_unique()
        )
    found = rows.group_by("id", maintain_order=True).agg(pl.col(ROW, INPUT).first(), **faults)
    for problem in faults:
        for case in found.filter(found[problem]).head(1).iter_rows(named=True):
            message = f"row {case[ROW]}: the case {case['id']!r:.60} {problem}"
            raise InputError(message, inputs[case[INPUT]].name)
