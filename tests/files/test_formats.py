import bz2
import csv
import gzip
import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from stream_topk import InputError, evaluate
from stream_topk.files.formats import arrays, columnar, text
from stream_topk.files.formats.table import File
from tests.files.sample import (
    FLAT,
    SETTINGS,
    WRITERS,
    counted,
    expected,
    frame_of,
    make_cases,
    overall,
    ranked,
    write,
)

CASES = make_cases()
WIDE = frame_of(FLAT["wide scores"](CASES))
CLEAN = WIDE.write_csv()
HEADER, BODY = CLEAN.split("\n", 1)
LISTS = frame_of(FLAT["json cells"](CASES)).write_csv()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these small files cross block boundaries."""
    monkeypatch.setattr(text, "FIRST_BLOCK_BYTES", 1500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(arrays, "BLOCK_ROWS", 16)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param(CLEAN.encode("utf-16-le"), id="utf-16 without bom"),
        pytest.param(CLEAN.encode("cp1252"), id="windows"),
        pytest.param(CLEAN.replace("São", "Sa\u0303o", 1), id="decomposed accent"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(WIDE.write_csv(separator=";", decimal_comma=True), id="decimal commas"),
        pytest.param(WIDE.write_csv(quote_style="always"), id="all quoted"),
        pytest.param(f"{HEADER.upper().replace(',', ' ,')}\n{BODY}", id="header case and spaces"),
        pytest.param(f"Results by label{',' * 12}\n\n# by us\n{CLEAN}", id="title rows"),
        pytest.param(CLEAN.replace("\n", f"\n\n{',' * 12}\n  \n"), id="empty rows"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="trailing separator"),
        pytest.param(f"{CLEAN}{HEADER}\n", id="repeated header"),
        pytest.param(f"{CLEAN}Total,,{',1' * 10}\n", id="totals"),
        pytest.param(LISTS.replace(',"[', ', "[').replace("id,", "id, "), id="padded"),
        pytest.param(LISTS.replace(", ", ",\n "), id="line breaks in cells"),
        pytest.param(gzip.compress(CLEAN.encode("utf-16")), id="gzip"),
        pytest.param(bz2.compress(CLEAN.encode(), 1), id="bzip2 -1"),
    ],
)
def test_untidy_csv_gives_the_clean_result(tmp_path, content):
    path = tmp_path / "cases [1].csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert counted(evaluate(path, **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize(
    ("encoding", "city"), [("cp1251", "Москва"), ("cp932", "名古屋"), ("cp1252", "Zürich")]
)
def test_a_code_page_is_detected_and_said(tmp_path, caplog, encoding, city):
    caplog.set_level("INFO")
    (path := tmp_path / "cases.csv").write_bytes(
        f"rank,city\n1,{city}\n2,{city}\n".encode(encoding)
    )
    assert counted(evaluate(path, by="city"))["city", city, 1] == (2, 1)
    assert f"{encoding}; --encoding names another" in caplog.text


def test_another_code_page_can_be_named(tmp_path):
    (path := tmp_path / "cases.csv").write_bytes("rank,city\n1,Москва\n".encode("cp1251"))
    assert ("city", "Москва", 1) in counted(evaluate(path, by="city", encoding="cp1251"))
    with pytest.raises(InputError, match=r"cases\.csv: is not utf-8 text.*--encoding"):
        evaluate(path, encoding="utf-8")


@pytest.mark.parametrize("kind", WRITERS)
def test_content_tells_the_format_even_compressed(tmp_path, kind):
    plain = write(FLAT["json cells"](CASES), tmp_path / f"cases.{kind}")
    (tmp_path / "nameless").write_bytes(gzip.compress(plain.read_bytes()))
    assert counted(evaluate(tmp_path / "nameless", **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize("kind", [*WRITERS, "csv.gz"])
def test_a_file_cut_short_fails_by_name(tmp_path, kind):
    whole = write(
        FLAT["json cells"](CASES), tmp_path / f"a.{kind.removesuffix('.gz')}"
    ).read_bytes()
    whole = gzip.compress(whole) if kind.endswith(".gz") else whole
    (tmp_path / f"cut.{kind}").write_bytes(whole[:-23])
    with pytest.raises(InputError, match=f"cut.{kind}: "):
        evaluate(tmp_path)


def test_a_row_without_an_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 1000)
    (tmp_path / "a.csv").write_text('rank\n"' + "1\n" * 5000)
    with pytest.raises(InputError, match="never closed"):
        evaluate(tmp_path / "a.csv")


def test_folders_globs_and_partitions(tmp_path):
    for region in ("eu", "São Paulo"):
        (folder := tmp_path / f"region={region.replace(' ', '%20')}").mkdir()
        frame_of(CASES).filter(region=region).drop("region").write_parquet(folder / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    for files in (tmp_path, f"{tmp_path}/**/*.parquet", [tmp_path, folder, f"file://{tmp_path}"]):
        assert counted(evaluate(files, **SETTINGS)) == expected(CASES)
    with pytest.raises(InputError, match="no such file"):
        evaluate(f"{tmp_path}/*.csv")


def test_the_sheet_with_cases_is_found_below_its_title(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Run")
        sheet.write(1, 1, "Results")
        for row, values in enumerate([["Rank", "Site"], [1, "007"], [], [2, 7], [0.5, 7]], 3):
            sheet.write_row(row, 1, values)
    with pytest.raises(InputError, match=r"book.xlsx: row 8, column Rank: 0.5"):
        evaluate(path)
    with pytest.raises(InputError, match="no sheet 'Other'; it has Notes, Run"):
        evaluate(path, part="Other")


def test_worksheet_numbers_are_exact_and_error_cells_are_not_padding(tmp_path):
    rows = [["p_007", "p_7", "label"], [2e-12, 1e-12, "007"], [0.1 + 1e-13, 0.1, 7]]
    for name, extra in [("a.xlsx", []), ("b.xlsx", [[0.1, math.nan, "007"]])]:
        with xlsxwriter.Workbook(tmp_path / name, {"nan_inf_to_errors": True}) as book:
            sheet = book.add_worksheet()
            for row, values in enumerate(rows + extra):
                sheet.write_row(row, 1, values)
    evaluator = evaluate(tmp_path / "a.xlsx", k=1)
    assert (overall(evaluator), overall(evaluator, "tied")) == ([1], [0])
    with pytest.raises(InputError, match="row 4, column p_7: '#ERROR' is not a number"):
        evaluate(tmp_path / "b.xlsx")


def test_row_groups_too_large_to_decode_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "WHOLE_BYTES", 0)
    monkeypatch.setattr(columnar, "SPAN_BYTES", 1000)
    frame_of(CASES).write_parquet(path := tmp_path / "a.parquet", row_group_size=25)
    assert counted(evaluate(path, **SETTINGS)) == expected(CASES)
    table = columnar.Parquet(File("a", str(path)))
    for size in (4, 22, 100):
        blocks = [block for part in table.split(size) for block in part.blocks(["id"])]
        assert pl.concat(blocks).rows() == [(case["id"], n) for n, case in enumerate(CASES, 1)]
    assert [part.rows for part in table.split(22)] == [
        group.stop - group.start for group in table.groups
    ]


def test_json_as_python_writes_it(tmp_path):
    rows = [
        {"scores": [0.5, 0.1]},
        {"scores": [1, -math.inf], "label": 0, "by": {"site": "NaN"}},
        {"scores": [math.nan, 0.1], "label": [0, 1], "by": {"site": math.nan}},
        {"scores": [0.5, 0.1], "label": math.nan},
    ]
    evaluator = evaluate(write(rows[:1] * 100 + rows[1:], tmp_path / "a.jsonl"), k=1, by="site")
    assert [overall(evaluator, name) for name in ("invalid", "unlabelled")] == [[1], [101]]
    assert counted(evaluator)["site", "NaN", 1] == (1, 1)
    assert counted(evaluator)["site", "(missing)", 1] == (1, 0)


@pytest.mark.parametrize(
    "document",
    [
        {"model": "v7", "cases": CASES},
        {name: [case[name] for case in CASES] for name in CASES[0]},
        {name: {row: case[name] for row, case in enumerate(CASES)} for name in CASES[0]},
        {case["id"]: case for case in CASES},
    ],
)
def test_json_documents(tmp_path, document):
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert counted(evaluate(tmp_path / "a.json", **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"scores": [1.5', "row 102 is not valid JSON"),
        ('{"scores": 1.5, "label": 0}', "row 102: scores is not a list"),
        ('{"scores": [1.5, "x"], "label": 0}', "row 102, column scores: 'x' is not a number"),
        ("[1]", "row 102 is not a record"),
        ('{"scores": ' + "[" * 100_000, "cannot be read"),
    ],
    ids=range(5),
)
def test_a_bad_json_line_is_located(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text('{"scores": [0.5, 0.1], "label": 0}\n' * 100 + f"\n{line}\n")
    with pytest.raises(InputError, match=f"a.jsonl: {message}"):
        evaluate(tmp_path / "a.jsonl")


RANDOM = np.random.default_rng(0)
SCORES = RANDOM.permuted(np.tile(np.arange(8.0), (60, 1)), axis=1)
LABELS = RANDOM.integers(0, 8, 60)
HITS = [(np.argsort(-SCORES)[:, :k] == LABELS[:, None]).sum() for k in (1, 3, 5)]


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        (SCORES.astype(np.float16), LABELS.astype(np.uint8)),
        (SCORES.astype(">f4"), LABELS.astype(float)),
        (np.asfortranarray(SCORES), LABELS[:, None]),
        (SCORES.reshape(6, 10, 8), LABELS.reshape(6, 10)),
    ],
)
def test_numpy_files(tmp_path, scores, labels):
    np.save(tmp_path / "a.npy", scores)
    np.save(tmp_path / "labels.npy", labels)
    np.savez_compressed(tmp_path / "c.npz", logits=scores, labels=labels, version=3)
    assert overall(evaluate(tmp_path / "a.npy", labels=tmp_path / "labels.npy")) == HITS
    assert overall(evaluate([tmp_path / "labels.npy", tmp_path / "a.npy"])) == HITS
    assert overall(evaluate(tmp_path / "c.npz")) == HITS


def test_class_names_ranked_arrays_and_savetxt(tmp_path):
    names = np.array(list("abcdefgh"))
    np.savez(tmp_path / "named.npz", scores=SCORES, classes=names, label=names[LABELS])
    assert overall(evaluate(tmp_path / "named.npz")) == HITS
    np.savetxt(labels := tmp_path / "y.csv", LABELS)
    np.savetxt(tmp_path / "x.csv", SCORES, delimiter=",")
    assert overall(evaluate(tmp_path / "x.csv", labels=labels)) == HITS
    np.save(tmp_path / "top.npy", np.argsort(-SCORES))
    with pytest.raises(InputError, match="--scores top or --candidates top"):
        evaluate(tmp_path / "top.npy", labels=labels)
    assert overall(evaluate(tmp_path / "top.npy", labels=labels, candidates="top")) == HITS


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False},
        {"index": False, "header": False, "sep": ";", "decimal": ","},
        {"index": False, "header": False, "quoting": csv.QUOTE_ALL},
        {"index": False, "header": False, "sep": "\t"},
    ],
)
def test_a_matrix_as_pandas_writes_it(tmp_path, options):
    scores = SCORES / 8
    scores[scores.argmin(1) == 0, 0] = np.nan  # Written as an empty cell, which is padding.
    pd.DataFrame(scores).to_csv(tmp_path / "x.csv", **options)
    pd.Series(LABELS).to_csv(tmp_path / "y.csv")
    assert overall(evaluate(tmp_path / "x.csv", labels=tmp_path / "y.csv")) == HITS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("y.json", json.dumps(LABELS.tolist())),
        ("y.json", json.dumps(dict(enumerate(LABELS.tolist())))),
        ("y.csv", "\n".join(["label", *map(str, LABELS), "", "", ""])),
    ],
    ids=["array", "object", "empty rows at the end"],
)
def test_plain_files_of_labels(tmp_path, name, content):
    np.save(tmp_path / "x.npy", SCORES)
    (tmp_path / name).write_text(content)
    assert overall(evaluate(tmp_path / "x.npy", labels=tmp_path / name)) == HITS


def test_a_run_and_judgements_as_pytrec_eval_holds_them(tmp_path):
    run, qrels = tmp_path / "run.json", tmp_path / "qrels.json"
    run.write_text(json.dumps({"1": {"7": 0.1, "8": 0.9}, "2": {"7": 0.5}, "3": {}}))
    qrels.write_text(json.dumps({"1": {"7": 1, "8": 0}, "2": {"7": 2}, "3": {"7": 1}}))
    evaluator = evaluate(run, labels=qrels, k=(1, 2))
    assert (overall(evaluator), overall(evaluator, "n")) == ([1, 2], [3, 3])


def test_beams_may_end_in_a_score_but_other_columns_need_a_header(tmp_path):
    beams, targets = tmp_path / "beams.txt", tmp_path / "targets.txt"
    beams.write_text("C O\t-0.1\nC N\t-2.5\nC O\t-0.2\nC N\t-1e-1\n")
    targets.write_text("C O\nC N\n")
    assert overall(evaluate(beams, labels=targets, k=(1, 2))) == [1, 2]
    targets.write_text("a\tC O\tx\nb\tC N\ty\n")
    with pytest.raises(InputError, match="--label-header"):
        evaluate(beams, labels=targets)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ({"candidates": []}, {"candidates": ["a", "b"], "scores": [0.1, 0.9]}),
        ({"p_a": 0.1, "p_b": 0.9}, {"p_a": 0.3, "p_b": 0.1, "p_c": 0.6}),
    ],
)
def test_json_keys_that_first_appear_late(tmp_path, early, late):
    rows = [case | {"label": "a"} for case in [early] * 3000 + [late]]
    assert overall(evaluate(write(rows, tmp_path / "a.jsonl"), k=1)) == [0]


def test_beams_of_token_ids_are_not_a_matrix(tmp_path):
    for name in ("beams.txt", "targets.txt"):
        (tmp_path / name).write_text("12345 " * 30 + "</s>\n")
    assert overall(evaluate(tmp_path / "beams.txt", labels=tmp_path / "targets.txt", k=1)) == [1]


def test_numpy_files_that_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", scores=SCORES, label=LABELS.astype(object))
    np.savez(tmp_path / "uneven.npz", scores=SCORES, label=LABELS[1:])
    np.savez(tmp_path / "onehot.npz", scores=SCORES, label=np.eye(8, dtype=int)[LABELS])
    for name, message in [
        ("pickled", "never loaded"),
        ("uneven", "59 rows"),
        ("onehot", "one-hot"),
    ]:
        with pytest.raises(InputError, match=f"{name}.npz: .*{message}"):
            evaluate(tmp_path / f"{name}.npz")


def test_beam_search_text(tmp_path):
    beams, targets = tmp_path / "pred.txt", tmp_path / "tgt.txt"
    beams.write_text(
        "".join(f"{n}\n" for case in CASES * 4 for n in [*ranked(case), *[""] * 6][:6])
    )
    targets.write_text("".join(f"{case['label']}\n" for case in CASES * 4) + "\n")
    right = [4 * expected(CASES)["all", "all", k][1] for k in SETTINGS["k"]]
    assert overall(evaluate(beams, labels=targets, k=SETTINGS["k"])) == right
    with pytest.raises(InputError, match="not 5 lines for 240 labels"):
        evaluate(beams, labels=targets, beam=5)
    with pytest.raises(InputError, match="give the targets with --labels"):
        evaluate([beams, targets])


def test_words_among_beams_are_not_taken_for_a_header(tmp_path):
    (tmp_path / "pred.txt").write_text("one\nanswer\ntime\nscore\n")
    (tmp_path / "tgt.txt").write_text("one\nscore\n")
    assert overall(evaluate(tmp_path / "pred.txt", labels=tmp_path / "tgt.txt")) == [1, 2, 2]


def test_json_labels_may_mix_and_cases_may_have_steps(tmp_path):
    odd = '[N]/C=C\\n"'
    rows = [{"candidates": ["a", odd], "label": label} for label in (["x", odd], "a", [], odd)]
    assert overall(evaluate(write(rows, tmp_path / "a.jsonl"))) == [1, 3, 3]
    rows = [
        {"scores": [[0.9, 0.1], [0.8, 0.2]], "labels": labels} for labels in ([0, 1], [0, -100])
    ]
    evaluator = evaluate(write(rows, tmp_path / "a.jsonl"), k=1)
    assert (overall(evaluator), overall(evaluator, "n")) == ([2], [3])


def test_trec_queries_without_results_are_misses(tmp_path, caplog):
    run = "1 Q0 a 1 0.2 x\n2 Q0 a 1 1 x\n1 Q0 b 2 0.9 x\n4 Q0 a 1 1 x\n"
    (tmp_path / "run").write_text(run)
    (tmp_path / "qrels").write_text("1 0 b 2\n1 0 a 0\n2 0 a 0\n3 0 a 1\n")
    evaluator = evaluate([tmp_path / "qrels", tmp_path / "run"], k=1)
    columns = ("n", "hits", "absent", "unlabelled")
    assert [overall(evaluator, name) for name in columns] == [[3], [1], [2], [1]]
    assert "no results, counted as misses: 1" in caplog.text
    (tmp_path / "run").write_text(run + "4 Q0 b 2\n")
    with pytest.raises(InputError, match="run: row 5 does not have 6 fields"):
        evaluate(tmp_path / "run", labels=tmp_path / "qrels")


def test_real_files(real_data):
    assert overall(evaluate(real_data / "cifar10")) == [9294, 9899, 9974]
    trec = evaluate(
        real_data / "trec/run.txt", labels=real_data / "trec/qrels.txt", k=(1, 5, 10, 20)
    )
    assert overall(trec) == [1, 1, 2, 3]
    assert overall(trec, "mrr")[-1] == pytest.approx(0.4064, abs=5e-5)
    lists = evaluate(real_data / "long_lists.parquet", ties="first", k=(1, 3, 5, 10, 20))
    assert overall(lists) == [27, 55, 64, 74, 90]
    tokens = counted(evaluate(real_data / "next_token.parquet", by="language"))
    assert [tokens["language", "german", k][1] for k in (1, 3, 5)] == [1192, 2000, 2401]


def test_real_molecules_written_by_pandas(real_data, tmp_path):
    frame = pl.read_parquet(real_data / "molecules.parquet").head(300)
    frame.write_parquet(tmp_path / "a.parquet")
    frame.to_pandas().to_csv(tmp_path / "a.csv")
    assert overall(evaluate(tmp_path / "a.csv")) == overall(evaluate(tmp_path / "a.parquet"))


def test_a_csv_that_stops_within_its_last_row_is_refused(tmp_path):
    whole = "label,p_cat,p_dog\ndog,0.1,0.9\ncat,0.2,0.8"
    (path := tmp_path / "cases.csv").write_text(whole)
    assert evaluate(path, k=1).snapshot()["hits"].to_list() == [1]
    path.write_text(whole.removesuffix(",0.8"))
    with pytest.raises(InputError, match=r"row 3 .* cut off"):
        evaluate(path)
