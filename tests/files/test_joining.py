import random

import pytest

from stream_topk import Evaluator, InputError, evaluate
from stream_topk.files.by_id import partitions
from stream_topk.files.layout import Layout
from stream_topk.files.source import read_files
from tests.files.sample import FLAT, NESTED, SETTINGS, counted, expected, make_cases, overall, write

CASES = make_cases()


def apart(layout):
    """Predictions, and shuffled labels that also carry a stratum."""
    predictions = [
        {name: value for name, value in row.items() if name not in ("label", "region")}
        for row in (FLAT | NESTED)[layout](CASES)
    ]
    labels = [{name: case[name] for name in ("id", "label", "region")} for case in CASES]
    random.Random(2).shuffle(labels)
    return predictions, labels


@pytest.mark.parametrize("memory", [1 << 20, 9000])
@pytest.mark.parametrize("layout", ["lists", "wide scores", "long scores"])
def test_labels_join_by_id_in_memory_or_on_disk(tmp_path, monkeypatch, layout, memory):
    monkeypatch.setattr(partitions, "MEMORY_BYTES", memory)
    monkeypatch.setattr(partitions, "_FAN_OUT", 3)
    predictions, labels = apart(layout)
    files = [
        write(labels[:20], tmp_path / "early.csv"),
        write(predictions[::2], tmp_path / "a.parquet"),
        write(predictions[1::2], tmp_path / "b.parquet"),
        write([row | {"label": [row["label"]]} for row in labels[15:]], tmp_path / "late.jsonl"),
    ]
    assert counted(evaluate(files, **SETTINGS)) == expected(CASES)


def test_without_ids_labels_go_row_by_row(tmp_path):
    rows = [{name: case[name] for name in ("candidates", "scores", "size")} for case in CASES]
    predictions = write(rows, tmp_path / "a.jsonl")
    labels = [{"truth": case["label"], "region": case["region"]} for case in CASES]
    evaluator = evaluate(predictions, labels=write(labels, tmp_path / "y.csv"), **SETTINGS)
    assert counted(evaluator) == expected(CASES)
    for wrong in (labels[1:], labels * 2):
        with pytest.raises(InputError, match=f"{len(wrong)} labels for 60 cases"):
            evaluate(predictions, labels=write(wrong, tmp_path / "y.csv"), label="truth")


def test_the_join_counts_as_late_labels_do(tmp_path, caplog):
    ids, scores = ["7", "007", "7", "alone"], [[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.9, 0.1]]
    label_ids, labels = ["7", "007", "007", "7", "stray"], [0, 1, 0, 0, 1]
    late = Evaluator()
    late.update(scores, ids=ids)
    late.update_labels(label_ids, labels)
    write(
        [{"id": i, "scores": s} for i, s in zip(ids, scores, strict=True)], tmp_path / "a.parquet"
    )
    write(
        [{"id": i, "label": y} for i, y in zip(label_ids, labels, strict=True)], tmp_path / "y.csv"
    )
    joined = evaluate(tmp_path)
    assert joined.snapshot().equals(late.snapshot())
    assert [overall(joined, name)[0] for name in ("n", "hits", "pending")] == [2, 1, 1]
    assert joined.audit()["waiting_labels"] == 1
    assert "disagree" in caplog.text
    assert "repeat an earlier id" in caplog.text


def test_text_labels_meet_integer_candidates_and_ids(tmp_path):
    write(
        [{"id": 1, "candidates": [5, 7]}, {"id": 2, "candidates": [5, 7]}], tmp_path / "a.parquet"
    )
    (tmp_path / "y.csv").write_text("id,label\n2,7\n1,005\n")
    assert overall(evaluate(tmp_path, k=(1, 2))) == [0, 1]


def test_a_table_of_judgements_gives_several_answers(tmp_path):
    write([{"id": "q", "candidates": ["a", "b", "c"]}], run := tmp_path / "a.jsonl")
    (tmp_path / "y.tsv").write_text(
        "query-id\tcorpus-id\tscore\nq\ta\t0\nq\tc\t1\nq\tb\t2\nr\ta\t1\n"
    )
    evaluator = evaluate(run, labels=tmp_path / "y.tsv", k=(1, 2))
    assert (overall(evaluator), overall(evaluator, "n")) == ([0, 1], [2, 2])


def test_a_bad_label_is_located_in_its_own_file(tmp_path):
    write([{"id": n, "scores": [0.9, 0.1]} for n in "ab"], tmp_path / "a.parquet")
    (tmp_path / "y.csv").write_text("id,label\nb,5\na,0\n")
    with pytest.raises(InputError, match=r"y\.csv: row 2, column label: 5 is not a column"):
        evaluate(tmp_path)


def test_a_file_that_lacks_its_scores_does_not_pass_for_labels(tmp_path):
    write([{"scores": [0.9, 0.1], "label": 0}], tmp_path / "a.parquet")
    write([{"output": [0.9, 0.1], "label": 1}], tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet"):
        evaluate(tmp_path)


def test_late_labels_written_as_floats_are_integers(tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\na,3.0\nb,\n")
    (chunk,) = read_files(tmp_path / "labels.csv", Layout())
    assert chunk.keywords["labels"].to_list() == ["3"]


@pytest.mark.parametrize(
    "content", ["id,candidates\na,0|1\nb,0|1\n", "id,p_0,p_1\na,.9,.1\nb,.9,.1\n"]
)
@pytest.mark.parametrize("labels", [[0, 1], ["0", "1"]])
def test_numbered_candidates_in_text_meet_late_labels_of_either_type(tmp_path, content, labels):
    (tmp_path / "cases.csv").write_text(content)
    (chunk,) = read_files(tmp_path / "cases.csv", Layout())
    evaluator = Evaluator(k=(1, 2))
    evaluator.update(**chunk.keywords)
    evaluator.update_labels(["a", "b"], labels)
    assert overall(evaluator) == [1, 2]
