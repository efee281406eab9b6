"""From paths to inputs: each file opened, and planned in the light of the others.

The labels are planned first, since what they hold tells the predictions' columns apart.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.grouping import settle_marks
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import Input
from stream_topk.files.formats.columnar import Scanned
from stream_topk.files.formats.detect import open_table
from stream_topk.files.formats.headerless import shape_labels, shape_predictions
from stream_topk.files.formats.lines import Fields, Lines
from stream_topk.files.formats.nested import with_inner_fields
from stream_topk.files.formats.table import File, FileTable, reading
from stream_topk.files.formats.tools import trec_judgements, trec_run
from stream_topk.files.infer import probes
from stream_topk.files.infer.answers import plan_labels
from stream_topk.files.infer.keys import Meeting, find_meeting, shared_columns
from stream_topk.files.infer.names import Columns
from stream_topk.files.infer.plan import Plan, RowKind
from stream_topk.files.infer.predictions import plan_predictions
from stream_topk.files.infer.probes import Cell
from stream_topk.files.layout import Layout, split_list
from stream_topk.files.paths import Paths, find_files

_VALUES_JUDGED = 1000


def open_inputs(files: Paths, layout: Layout, scratch: Path) -> list[Input]:
    label_files = find_files(layout.labels, scratch) if layout.labels else []
    label_paths = {file.path for file in label_files}
    others = [file for file in find_files(files, scratch) if file.path not in label_paths]
    if label_files and not others:
        raise InputError("is given as the predictions and as their labels", label_files[0].name)
    tables = [_open(file, layout, scratch, labels=False) for file in others]
    given = [_open(file, layout, scratch, labels=True) for file in label_files]
    given = [_shaped_labels(table, tables[0], layout) for table in given]
    tables = _shaped_predictions(tables, given, layout)
    meeting = Meeting()
    if given:
        with reading(tables[0].file.name):
            meeting = find_meeting(tables[0], given[0], layout)
    inputs = [
        Input(number, table, _plan_labels(table, layout, meeting.theirs), layout)
        for number, table in enumerate(given)
    ]
    answers = _answers(inputs[0]) if inputs else None
    for table in tables:
        alike = len(inputs) > len(given) and _are_alike(inputs[-1].table, table)
        plan = inputs[-1].plan if alike else _plan(table, layout, meeting.ours, answers, scratch)
        inputs.append(Input(len(inputs), table, plan, layout))
        if len(inputs) > len(given) + 1:
            table.forget_head()
    settle_marks([each for each in inputs if each.plan.row is RowKind.CANDIDATE])
    _share_keys(inputs, layout)
    return inputs


def _open(file: File, layout: Layout, scratch: Path, labels: bool) -> FileTable:
    with reading(file.name):
        table = open_table(file, layout, scratch, labels)
        return table if table.own_names else with_inner_fields(table, layout)


def _shaped_labels(table: FileTable, predictions: FileTable, layout: Layout) -> FileTable:
    if not isinstance(table, Lines):
        return table
    if isinstance(predictions, Lines):
        words = (line.replace(",", " ").replace(";", " ").split() for line in predictions.first)
        others = {*predictions.first, *(each[0] for each in words if each)}
    elif (
        "id" in predictions.columns
        and (judgements := trec_judgements(table.source, table.first, True))
        and predictions.own_names
    ):
        return judgements
    else:
        with reading(predictions.file.name):
            names = [
                name for name in predictions.columns[:3] if not predictions.schema[name].is_nested()
            ]
            others = {value for name in names for value in probes.head_text(predictions, name)}
    with reading(table.file.name):
        return shape_labels(table, others, layout)


def _shaped_predictions(
    tables: list[FileTable], given: list[FileTable], layout: Layout
) -> list[FileTable]:
    """Plain lines as predictions. Without --labels or --beam, they may be labels instead."""
    plain = [table for table in tables if isinstance(table, Lines)]
    if not plain:
        return tables
    labels = [Input(0, table, _plan_labels(table, layout, {}, True), layout) for table in given]
    answers = _answers(labels[0]).to_list() if labels else []
    ids = _first_ids(labels[0]) if labels else []
    shaped: dict[FileTable, FileTable] = {}
    judged = any(each.plan.row is RowKind.JUDGEMENT for each in labels)
    for table in plain:
        if (
            judged
            and (run := trec_run(table.source, table.first, expected=True))
            and _one_run(table)
        ):
            shaped[table] = run
            continue
        with reading(table.file.name):
            shape = (
                shape_predictions(table, answers, ids, layout)
                if labels or len(tables) == 1
                else _scored_shape(table, layout)
            )
            if isinstance(shape, Fields):
                scored = "label" not in shape.columns and "prediction" not in shape.columns
                shaped[table] = shape if labels or scored else shape_labels(table, (), layout)
            elif labels or layout.beam:
                cases = _cases_in(table, len(plain), labels, layout, listed=shape is not None)
                if shape:
                    table.as_lists(cases, *shape)
                else:
                    table.as_beams(cases, layout.beam)
            else:
                shaped[table] = shape_labels(table, (), layout)
    return [shaped.get(table, table) for table in tables]


def _one_run(table: Lines) -> bool:
    """Whether the lines end in one name, as a run's do and those of a ranked list do not."""
    return len({tuple(line.split()[5:6]) for line in table.first if line[0] != "#"}) == 1


def _scored_shape(table: Lines, layout: Layout) -> Fields | None:
    """Among several files, only scores or ranks tell predictions from labels."""
    try:
        shape = shape_predictions(table, (), (), layout)
    except InputError:
        return None
    ranks = isinstance(shape, Fields) and not {"score", "scores", "rank"}.isdisjoint(shape.columns)
    return shape if ranks else None  # type: ignore[return-value]


def _cases_in(table: Lines, files: int, labels: list[Input], layout: Layout, listed: bool) -> int:
    if files == 1 and labels:
        return sum(frame.height for each in labels for frame in each.frames())
    if not (layout.beam or listed):
        raise InputError("is one of several files of beams; give --beam N")
    return -(-table.extent[0] // (layout.beam or 1))


def _first_ids(labels: Input) -> list[str]:
    """The ids of the labels, or the values of a first column that may hold them."""
    unread = [name for name in labels.table.columns[:1] if name in labels.plan.unread()]
    column = labels.plan.single.get("id") or next(iter(unread), None)
    values = probes.head_text(labels.table, column) if column else pl.Series(dtype=pl.String)
    return values.to_list() if "id" in labels.plan.single or values.is_unique().all() else []


def _plan_labels(
    table: FileTable, layout: Layout, fixed: Mapping[str, str], rough: bool = False
) -> Plan:
    """`rough` is before the key is known, when the first of two unknown columns stands for it."""
    with reading(table.file.name):
        columns = _columns(table, replace(layout, id=layout.id and None), fixed)
        if rough and len(columns.data) == 2 and not (columns.of("id") or columns.rivals("label")):
            columns = _columns(table, layout, {"id": columns.data[0], "label": columns.data[1]})
        if (named := layout.label_id) and not columns.find(named):
            raise columns.missing(f"column {named!r}", "check --label-id")
        return _finished(plan_labels(table, columns, given=True), table)


def _plan(
    table: FileTable,
    layout: Layout,
    fixed: Mapping[str, str],
    answers: pl.Series | None,
    scratch: Path,
) -> Plan:
    with reading(table.file.name):
        own = layout
        if answers is not None:
            # With --labels, these name columns there, and the id may have another name here.
            own = replace(layout, label=None, relevant=None, id=None if fixed else layout.id)
        columns = _columns(table, own, fixed)
        plan = plan_predictions(table, columns, answers) or plan_labels(table, columns, given=False)
        if layout.classes and plan.predicts:
            plan.classes = _class_names(layout, plan, scratch)
        return _finished(plan, table)


def _columns(table: FileTable, layout: Layout, fixed: Mapping[str, str]) -> Columns:
    if table.own_names:
        layout = Layout(by=layout.by, list_separator=layout.list_separator, classes=layout.classes)
        fixed = {role: name for role, name in fixed.items() if name}
    present = {role: name for role, name in fixed.items() if not name or name in table.columns}
    return Columns(table.columns, layout, {**table.roles, **present})


def _finished(plan: Plan, table: FileTable) -> Plan:
    if "id" in plan.single and not table.typed:
        ids = probes.head_text(table, plan.single["id"])
        plan.float_ids = len(ids) > 0 and ids.str.contains(r"^-?\d+[.,]0$").all()
    numeric = [*plan.wide.get("scores", ()), plan.single.get("rank")]
    numeric += [plan.single.get("scores")] * (plan.holds.get("scores") is Cell.ONE)
    table.numeric = {*filter(None, numeric)} - {*plan.by.values()}
    return plan


def _answers(labels: Input) -> pl.Series:
    """Some first right answers, as text."""
    with reading(labels.name):
        first = labels.first()
    column = "candidates" if labels.plan.row is RowKind.JUDGEMENT else "label"
    if column not in first:
        return pl.Series(dtype=pl.String)
    return cells.flat(cells.as_text(first[column])).head(_VALUES_JUDGED)


def _are_alike(one: FileTable, other: FileTable) -> bool:
    """The parts of a data set have one schema, so they get one plan."""
    typed = isinstance(one, Scanned) and isinstance(other, Scanned)
    return typed and one.schema == other.schema and one.rows > 0  # type: ignore[attr-defined]


def _class_names(layout: Layout, plan: Plan, scratch: Path) -> list[str]:
    names = split_list(str(layout.classes))
    if len(names) == 1:
        (file, *_) = find_files(names[0], scratch)
        table = _open(file, Layout(encoding=layout.encoding), scratch, labels=True)
        with reading(table.file.name):
            if len(table.columns) == 1 or "label" in table.columns:
                column = "label" if "label" in table.columns else table.columns[0]
            else:
                raise InputError("should list one class a line, for --classes")
            names = [str(name) for block in table.blocks([column]) for name in block[column]]
    columns = plan.wide.get("scores")
    if len(set(names)) < len(names):
        raise InputError(f"{layout.quote('classes')} has a name twice")
    if columns and "candidates" not in plan.wide and len(columns) != len(names):
        raise InputError(f"has {len(columns)} columns of scores for {layout.quote('classes')}")
    # Columns that the header already names so keep their own order.
    return plan.classes if plan.classes and sorted(plan.classes) == sorted(names) else names


def _share_keys(inputs: list[Input], layout: Layout) -> None:
    """For a join row by row, the columns that must agree."""
    ours = [each for each in inputs if each.plan.predicts]
    theirs = [each for each in inputs if not each.plan.predicts]
    if not (ours and theirs) or all("id" in each.plan.single for each in inputs):
        return
    with reading(ours[0].name):
        shared = shared_columns(ours[0].table, theirs[0].table, layout)
    for each in inputs:
        columns = {name: name if each.plan.predicts else there for name, there in shared.items()}
        answer = each.plan.single.get("label") or each.plan.single.get("candidates")
        each.plan.shared = {
            name: column
            for name, column in columns.items()
            if column in each.table.columns and column != answer
        }
