"""From one row per candidate, or per judgement, to one row per case."""

from collections.abc import Sequence

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.runs import Runs
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import INPUT, SHARED, STRATUM, Input, Standard, graded
from stream_topk.files.formats.table import ROW

_ROWS_JUDGED = 1 << 20


def group_cases(runs: Runs, inputs: Sequence[Input]) -> pl.DataFrame:
    if "candidates" not in runs.rows:
        runs.rows = runs.rows.with_columns(candidates=pl.int_range(pl.len()))
    cases = _firsts(runs)
    _check(runs, cases, inputs)
    rows = runs.rows = _in_order(runs, inputs[0].layout.trec_order)
    cases["candidates"] = runs.lists(rows["candidates"])
    if "scores" in rows or "rank" in rows:
        scores = rows["scores"] if "scores" in rows else -rows["rank"].cast(pl.Float64)
        cases["scores"] = runs.lists(scores)
    if "label" in rows:
        cases["label"] = _answers(runs, rows["label"])
    elif "relevant" in rows:
        cases |= _judged(runs)
    return pl.DataFrame(cases)


def group_judgements(runs: Runs) -> pl.DataFrame:
    """One list of right answers per id."""
    if "relevant" not in runs.rows:
        return pl.DataFrame(_firsts(runs) | {"label": runs.lists(runs.rows["candidates"])})
    return pl.DataFrame(_firsts(runs) | _judged(runs))


def settle_marks(tables: Sequence[Input]) -> None:
    """Read `label` as `relevant` where it says how right each row is, and names no answer.

    Answers taken for marks would make nearly every case a hit, so doubt is an error.
    """
    for each in tables:
        if {"label", "relevant"} <= each.plan.single.keys():
            each.plan.drop("label" if each.layout.relevant else "relevant")
        if each.plan.has("relevant") and not each.layout.relevant:
            _refuse_answers_as_marks(each)
    tables = [each for each in tables if each.plan.has("label") and each.layout.relevant != ""]
    if tables and _labels_are_marks(tables):
        for each in tables:
            each.plan.single["relevant"] = each.plan.single["label"]
            each.plan.drop("label")


def _refuse_answers_as_marks(table: Input) -> None:
    """A column called "correct" may hold the number of the right option."""
    if (first := table.first()).is_empty() or first["id"].is_unique().all():
        return
    marks = first.select("id", label="relevant")
    if not _vary(marks) and (marks["label"] > 1).any():
        column = table.plan.single["relevant"]
        raise InputError(
            f"has one {column!r} for all of a case's rows; give --label {column} if it names the"
            f" answer, or --relevant {column} if it is a grade",
            table.name,
        )


def _labels_are_marks(tables: Sequence[Input]) -> bool:
    first, seen, size = tables[0].first(), [], 0
    if first.height and not _may_be_marks(first["label"]):
        return False
    for frame in (frame for each in tables for frame in each.frames()):
        if not _may_be_marks(frame["label"]):
            return False
        if "candidates" not in frame:
            return True
        seen.append(frame.select("id", "label", "candidates").cast(pl.String))
        if (size := size + frame.height) > _ROWS_JUDGED or _is_settled(seen[-1]):
            break
    if not seen:
        return False
    rows = pl.concat(seen)
    labels, alike = rows["label"].drop_nulls(), rows["candidates"].str.contains(cells.GRADE)
    right = cells.grades(labels, "label") > 0
    if _vary(rows):
        if not alike.all() or (labels.n_unique() == 2 and not right.all()):
            return True
    elif alike.any() or not right.any():
        return False
    raise InputError(
        "has labels that may be marks or answers; for marks give --relevant"
        f" {tables[0].plan.single['label']}, and for answers --relevant ''",
        tables[0].name,
    )


def _may_be_marks(labels: pl.Series) -> bool:
    return not cells.is_list(labels.dtype) and cells.are_grades(cells.as_text(labels.unique()))


def _is_settled(rows: pl.DataFrame) -> bool:
    """Whether more rows would tell no more: labels vary within a case, or over many values."""
    return _vary(rows) or rows["label"].n_unique() > 3


def _vary(rows: pl.DataFrame) -> bool:
    return rows.group_by("id").agg(pl.col("label").drop_nulls().n_unique() > 1)["label"].any()


def _firsts(runs: Runs) -> Standard:
    kept = (ROW, INPUT, "id", "time")
    names = [
        name for name in runs.rows.columns if name in kept or name.startswith((STRATUM, SHARED))
    ]
    firsts = runs.cases | {name: runs.firsts(runs.rows[name]) for name in names}
    return firsts | {"id": cells.as_text(firsts["id"])}


def _in_order(runs: Runs, as_trec_eval: bool) -> pl.DataFrame:
    """The rows with each case's candidates in the order that breaks their ties."""
    rows = runs.rows
    if "scores" not in rows:
        return rows
    if as_trec_eval:
        keys = [runs.begins.cum_sum(), pl.col("scores"), pl.col("candidates").cast(pl.String)]
        rows = rows.sort(keys, descending=[False, True, True], nulls_last=True)
        scores = pl.col("scores").cast(pl.Float64)
        places = -pl.int_range(pl.len()).cast(pl.Float64)
        return rows.with_columns(scores=pl.when(scores.is_finite()).then(places).otherwise(scores))
    if "rank" in rows and ((rows["rank"] < rows["rank"].shift()) & ~runs.begins).any():
        return rows.sort([runs.begins.cum_sum(), pl.col("rank")], maintain_order=True)
    return rows


def _answers(runs: Runs, labels: pl.Series) -> pl.Series:
    if cells.is_list(labels.dtype) or not runs.varies(labels).any():
        return runs.firsts(labels)
    answers = runs.lists(labels).list.drop_nulls().list.unique(maintain_order=True)
    return answers.zip_with(answers.list.len() > 0, answers.clear(len(answers)))


def _judged(runs: Runs) -> Standard:
    """The candidates marked right, or null for a case with no marks at all."""
    marks = runs.lists(runs.rows["relevant"])
    if runs.rows["relevant"].null_count():
        marks = marks.zip_with(marks.list.drop_nulls().list.len() > 0, marks.clear(len(marks)))
    return graded(runs.lists(runs.rows["candidates"]), marks)


def _check(runs: Runs, cases: Standard, inputs: Sequence[Input]) -> None:
    """Refuse rows that, taken as one case, would read better or worse than the model did."""

    def refuse(bad: pl.Series, problem: str) -> None:
        for case in bad.arg_true().head(1):
            message = f"row {cases[ROW][case]}: the case {cases['id'][case]!r:.60} {problem}"
            raise InputError(message, inputs[cases[INPUT][case]].name)

    rows = runs.rows
    own_id = "give each case its own id, or --id '' if each row is a case"
    for name in rows.columns:
        if name.startswith(STRATUM):
            refuse(runs.varies(rows[name]), f"has more than one {name[len(STRATUM) :]}; {own_id}")
    single = "label" in rows and not cells.is_list(rows.schema["label"])
    if single and (varies := runs.varies(rows["label"])).any():
        # A row may repeat its own candidate as its label, to mark one of several right answers.
        label, candidate = (rows[role].cast(pl.String) for role in ("label", "candidates"))
        others = runs.lists(label != candidate).list.any()
        refuse(varies & others, f"has more than one label; {own_id}")
    if "rank" in rows and "scores" not in rows:
        ranks = runs.lists(rows["rank"])
        from_zero = any(inputs[number].plan.ranks_from_zero for number in cases[INPUT].unique())
        from_zero |= (rows["rank"] == 0).any()
        refuse(
            ranks.list.max() + int(from_zero) > ranks.list.len(),
            "skips a rank, so some of its candidates are missing;"
            " if these are ready ranks, give --candidates ''",
        )
    if INPUT in rows and len(inputs) > 1 and runs.varies(rows[INPUT]).any():
        listings = runs.lists(rows.select("candidates", INPUT).hash_rows()).list.n_unique()
        refuse(
            listings > runs.lists(rows["candidates"]).list.n_unique(),
            "has the same candidate in two files; evaluate separate runs separately",
        )
