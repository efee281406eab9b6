"""What common tools write. Every file holds the same three cases, whose answers rank 1, 2 and 3."""
# ruff: noqa: E501

import json

import numpy as np
import pandas as pd
import pytest

from stream_topk import evaluate
from tests.files.readings import run_eval
from tests.files.sample import overall

NAMES = ["b.jpg", "c.jpg", "a.jpg"]
BEST = [["fox", "elk", "bee"], ["bee", "fox", "elk"], ["elk", "fox", "bee"]]
INDICES = [[2, 1, 0], [0, 2, 1], [1, 2, 0]]
SCORES = [0.6, 0.3, 0.1]
ANSWERS = ["fox", "fox", "bee"]
MATRIX = [".1,.3,.6", ".6,.1,.3", ".1,.6,.3"]
ENTRIES = [[{"label": c, "score": s} for c, s in zip(row, SCORES, strict=True)] for row in BEST]

LINES = "fox / fox / bee"
NUMBERS = "2 / 2 / 0"
BY_NAME = "filename,label / a.jpg,bee / b.jpg,fox / c.jpg,fox"
BY_ID = {"q3": "bee", "q1": "fox", "q2": "fox"}
QRELS = "3 0 bee 1 / 1 0 fox 1 / 2 0 fox 1"


def rows(header, form, *columns):
    lines = [form.format(*values) for values in zip(*columns, strict=True)]
    return " / ".join([header, *lines] if header else lines)


def joined(lists, mark):
    return [mark.join(map(str, row)) for row in lists]


def long(header, form):
    """A row per candidate: {0} is the case, {1} the candidate, {2} its rank and {3} its score."""
    entries = [
        (n + 1, c, r + 1, SCORES[r]) for n, row in enumerate(BEST) for r, c in enumerate(row)
    ]
    return rows(header, form, *zip(*entries, strict=True))


def by_id(values):
    return dict(zip(["q1", "q2", "q3"], values, strict=True))


def sample(number, target, **more):
    scores = [float(each) - 1 for each in MATRIX[number].split(",")]
    choices = [{"arg_0": "Which?", "arg_1": f" {name}"} for name in ("bee", "elk", "fox")]
    return {
        "doc_id": number,
        "doc": {"gold": [2, 2, 0][number], "subject": "zoo"},
        "target": target,
        "arguments": {f"gen_args_{place}": each for place, each in enumerate(choices)},
        "resps": [[[str(score), "False"]] for score in scores],
        "filtered_resps": [[str(score), "False"] for score in scores],
        "acc": float(number == 0),
    } | more


def fairseq(targets):
    lines = ["2027-01-01 | INFO | loading model, data and dictionary"]
    for case in (2, 0, 1):
        lines += [f"S-{case}\tx y", *[f"T-{case}\tthe {ANSWERS[case]}"] * targets]
        for name, score in zip(BEST[case], SCORES, strict=True):
            lines += [f"H-{case}\t{score - 1}\tth@@ e {name}", f"D-{case}\t{score - 1}\tthe {name}"]
            lines += [f"P-{case}\t-0.1 -0.2"]
    return " / ".join([*lines, "Generate test with beam=3: BLEU4 = 1.0"])


PAIRED = [" ".join(f"__label__{c} {s}" for c, s in zip(row, SCORES, strict=True)) for row in BEST]
FASTTEXT = "__label__fox a sly one / __label__fox __label__owl red / it hums __label__bee"
SENTENCES = "the fox / the fox / the bee"

FILES = {
    "timm, before it had a header": ("p.csv --labels t.txt", rows("", "{},{}", NAMES, joined(INDICES, ",")), NUMBERS),
    "the same, with ImageNet's list of files": ("p.csv --labels t.txt", rows("", "{},{}", NAMES, joined(INDICES, ",")), "a.jpg 0 / b.jpg 2 / c.jpg 2"),
    "ImageNet's submission": ("p.txt --labels t.txt", " / ".join(joined(INDICES, " ")), NUMBERS),
    "positions, and a file of names": ("p.txt --labels t.txt --classes c.txt", " / ".join(joined(INDICES, " ")), LINES, "bee / elk / fox"),
    "a matrix, and a list of names": ("p.csv --labels t.txt --classes bee,elk,fox", " / ".join(MATRIX), LINES),
    "a matrix after file names": ("p.csv --labels t.txt", rows("", "{},{}", NAMES, MATRIX), NUMBERS),
    "labels from 1": ("p.csv --labels t.txt --label-offset -1", " / ".join(MATRIX), "3 / 3 / 1"),
    "a label, then scores": ("p.csv --header label,scores...", rows("", "{},{}", [2, 2, 0], MATRIX)),
    "pipeline, an array": ("p.json --labels t.txt", ENTRIES, LINES),
    "pipeline, lines": ("p.jsonl --labels t.json", ENTRIES, ANSWERS),
    "pipeline, under any key": ("p.jsonl", [{"out": e, "label": a} for e, a in zip(ENTRIES, ANSWERS, strict=True)]),
    "zero-shot": ("p.json --labels t.txt", [{"sequence": "x", "labels": b, "scores": SCORES} for b in BEST], LINES),
    "zero-shot with its truth": ("p.jsonl --label target", [{"labels": b, "scores": SCORES, "target": a} for b, a in zip(BEST, ANSWERS, strict=True)]),
    "fill-mask": ("p.json --labels t.txt", [[{"score": e["score"], "token": 7, "token_str": f" {e['label']}", "sequence": "x"} for e in row] for row in ENTRIES], LINES),
    "n-best by id": ("p.json --labels t.json", by_id([[{"start_logit": -e["score"], "text": e["label"], "probability": e["score"]} for e in row[::-1]] for row in ENTRIES]), BY_ID),
    "SQuAD's answers": ("p.json --labels t.jsonl --label answers.text", by_id(BEST), [{"id": i, "answers": {"text": [a], "answer_start": [4]}} for i, a in BY_ID.items()]),
    "distances in entries": ("p.json --labels t.json --scores far --lower-is-better", by_id([[{"id": e["label"], "far": 1 - e["score"]} for e in row] for row in ENTRIES]), BY_ID),
    "ranked lists by id": ("p.json --labels t.json", by_id(BEST), {i: [a] for i, a in BY_ID.items()}),
    "pairs by id": ("p.json --labels t.json", by_id([[[e["label"], e["score"]] for e in row] for row in ENTRIES]), BY_ID),
    "integer pairs by id": ("p.json --labels t.json", by_id([list(zip(row, SCORES, strict=True)) for row in INDICES]), by_id([2, 2, 0])),
    "maps by id": ("p.json --labels t.json", by_id([dict(zip(b, SCORES, strict=True)) for b in BEST]), BY_ID),
    "a part of an object": ("p.json --labels t.json --part results", {"version": 1, "results": by_id(ENTRIES)}, BY_ID),
    "a JSON matrix": ("p.json --labels t.json", [[float(s) for s in row.split(",")] for row in MATRIX], [2, 2, 0]),
    "an id, then a list": ("p.tsv --labels t.tsv", rows("", "q{}\t{}", "123", joined(BEST, " ")), "q3\tbee / q1\tfox / q2\tfox"),
    "retrieved and relevant": ("p.jsonl", [{"retrieved": b, "relevant": [a]} for b, a in zip(BEST, ANSWERS, strict=True)]),
    "a grade for each candidate": ("p.jsonl", [{"candidates": b, "relevance": [2 * (c == a) for c in b]} for b, a in zip(BEST, ANSWERS, strict=True)]),
    "passages that have the answer": ("p.json", [{"answers": ["x"], "ctxs": [{"id": e["label"], "score": str(e["score"]), "has_answer": e["label"] == a} for e in row]} for row, a in zip(ENTRIES, ANSWERS, strict=True)]),
    "torch.topk": ("p.jsonl", [{"indices": i, "probs": SCORES, "target": t} for i, t in zip(INDICES, [2, 2, 0], strict=True)]),
    "printed tensors": ("p.csv", rows("top3,target", '"tensor({}, device=\'cuda:0\')",tensor({})', INDICES, [2, 2, 0])),
    "harness, positions": ("s.jsonl --by doc.subject", [sample(n, t) for n, t in enumerate("220")]),
    "harness, named": ("s.jsonl --scores filtered_resps --label target --id doc_id", [sample(n, t) for n, t in enumerate("220")]),
    "harness, text": ("s.jsonl", [sample(n, t) for n, t in enumerate(ANSWERS)]),
    "harness, a field": ("s.jsonl --label doc.gold", [sample(n, "?") for n in range(3)]),
    "fastText predict": ("p.txt --labels t.txt", " / ".join(" ".join(f"__label__{c}" for c in b) for b in BEST), FASTTEXT),
    "fastText, parted by name": ("p.txt --labels t.txt --list-separator ' '", " / ".join(" ".join(f"__label__{c}" for c in b) for b in BEST), LINES),
    "fastText predict-prob": ("p.txt --labels t.txt", " / ".join(PAIRED), FASTTEXT),
    "label:score": ("p.txt --labels t.txt", " / ".join(" ".join(f"{i}:{s}" for i, s in zip(row, SCORES, strict=True)) for row in INDICES), NUMBERS),
    "fairseq": ("p.txt", fairseq(True)),
    "fairseq and references": ("p.txt --labels t.txt", fairseq(False), SENTENCES),
    "Moses": ("p.txt --labels t.txt", " / ".join(f"{n} ||| the {c} ||| lm=-2 ||| {s - 1}" for n, b in enumerate(BEST) for c, s in zip(b, SCORES, strict=True)), SENTENCES),
    "MS MARCO": ("p.tsv --labels t.tsv", long("", "{0}\t{1}\t{2}"), QRELS.replace(" 0 ", "\t0\t").replace(" 1", "\t1").replace("/\t", "/ ")),
    "MS MARCO with scores": ("p.tsv --labels t.txt", long("", "{0}\t{1}\t{3}"), QRELS),
    "ColBERT": ("p.tsv --labels t.txt", long("", "{0}\t{1}\t{2}\t{3}"), QRELS),
    "a named header": ("p.csv --labels t.txt --header score,id,candidate", long("", "{3},{0},{1}"), QRELS),
    "TREC, any second field": ("p.txt --labels t.txt", long("", "{0} ITER {1} {2} {3} mine"), QRELS),
    "TREC, no ranks and more fields": ("p.txt --labels t.txt", long("# a run", "{0}\tQ0  {1} - {3} mine # why"), QRELS),
    "a recommender": ("p.csv --labels t.csv --id user_id --relevant rating", long("user_id,item_id,rank,score", "{},{},{},{}"), "user_id,item_id,rating / 3,bee,4 / 1,fox,5 / 2,fox,4 / 2,bee,0"),
    "the same, without flags": ("p.csv --labels t.csv", long("user_id,item_id,prediction", "{0},{1},{3}"), "user_id,item_id,rating / 3,bee,4 / 1,fox,5 / 2,fox,4 / 2,bee,0"),
    "Kaggle, a list": ("p.csv --labels t.csv", rows("Image,Id", "{},{}", NAMES, joined(BEST, " ")), "Image,Id,Usage / a.jpg,bee,Public / b.jpg,fox,Private / c.jpg,fox,Public"),
    "Kaggle, a list called label": ("p.csv --labels t.csv", rows("fname,label", "{},{}", NAMES, joined(BEST, " ")), BY_NAME),
    "Kaggle, rows in order": ("p.csv --labels t.csv", long("id,country", "{0},{1}"), "id,country / 3,bee / 1,fox / 2,fox"),
    "Kaggle, classes": ("p.csv --labels t.csv", rows("img,c0,c1,c2", "{},{}", NAMES, MATRIX), "img,classname / a.jpg,c0 / b.jpg,c2 / c.jpg,c2"),
    "Kaggle, a one-hot solution": ("p.csv --labels t.csv", rows("id,Class_1,Class_2,Class_3", "{},{}", "123", MATRIX), "id,Class_1,Class_2,Class_3 / 3,1,0,0 / 1,0,0,1 / 2,0,0,1"),
    "caret": ("p.csv", rows('"","pred","obs","bee","elk","fox","rowIndex","Resample"', '"{0}","{1[0]}","{2}",{3},{0},"Fold1"', "123", BEST, ANSWERS, MATRIX)),
    "classes listed by name": ("p.csv --label obs --scores bee,elk,fox", rows("obs,loss,bee,elk,fox", "{},.9,{}", ANSWERS, MATRIX)),
    "tidymodels": ("p.csv --label kind", rows("id,.pred_bee,.pred_elk,.pred_fox,.row,.pred_class,kind", "Fold1,{1},{0},{2[0]},{3}", "123", MATRIX, BEST, ANSWERS)),
    "mlr3": ("p.csv", rows("row_ids,truth,response,prob.bee,prob.elk,prob.fox", "{0},{1},{2[0]},{3}", "123", ANSWERS, BEST, MATRIX)),
    "write.table": ("p.txt", rows('"obs" "bee" "elk" "fox"', '"{}" "{}" {}', "123", ANSWERS, [m.replace(",", " ") for m in MATRIX])),
    "write.csv of a matrix and a vector": ("p.csv --labels t.csv", rows('"","V1","V2","V3"', '"{}",{}', "123", MATRIX), '"","x" / "1",3 / "2",3 / "3",1'),
    "H2O, numbered": ("p.csv", rows("predict,p0,p1,p2,label", "{0[0]},{1},{2}", INDICES, MATRIX, [2, 2, 0])),
    "H2O, a pattern": ("p.csv --scores p*", rows("predict,p0,p1,p2,label", "{0[0]},{1},{2}", INDICES, MATRIX, [2, 2, 0])),
    "H2O, named": ("p.csv --labels t.txt", rows("predict,bee,elk,fox", "{0[0]},{1}", BEST, MATRIX), LINES),
    "places with their own scores": ("p.csv", rows("top1_label,top1_prob,top2_label,top2_prob,true_label", "{0[0]},.6,{0[1]},.3,{1}", BEST, ANSWERS)),
}  # fmt: skip


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_its_tool_meant(tmp_path, name):
    assert run_eval(tmp_path, *FILES[name]).counts == (3, 1, 2)


TIMM_WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.parquet": lambda frame, path: frame.set_index("filename").to_parquet(path),
    "a.json": lambda frame, path: frame.set_index("filename").to_json(
        path, indent=4, orient="index"
    ),
    "a.jsonl": lambda frame, path: frame.to_json(path, lines=True, orient="records"),
    "split.json": lambda frame, path: frame.to_json(path, indent=4, orient="split", index=False),
}


@pytest.mark.parametrize("name", TIMM_WRITERS)
@pytest.mark.parametrize("form", ["lists", "columns", "best only"])
def test_timm(tmp_path, name, form):
    """Its `label` is what the model chose, and `index` the same as a number."""
    described = [[f"{each}, Latin {each}" for each in row] for row in BEST]
    arrays = {
        "index": np.array(INDICES),
        "label": np.array(described),
        "prob": np.array([SCORES] * 3),
    }
    columns = {
        "lists": {key: list(rows) for key, rows in arrays.items()},
        "columns": {f"{key}_{n}": rows[:, n] for key, rows in arrays.items() for n in range(3)},
        "best only": {key: rows[:, 0] for key, rows in arrays.items()},
    }
    TIMM_WRITERS[name](pd.DataFrame({"filename": NAMES} | columns[form]), tmp_path / name)
    for answers in ([0, 2, 2], ["bee, Latin bee", "fox, Latin fox", "fox, Latin fox"]):
        pd.DataFrame({"filename": sorted(NAMES), "label": answers}).to_csv(
            truth := tmp_path / "t.csv"
        )
        evaluator = evaluate(tmp_path / name, labels=truth, k=(1, 2))
        assert overall(evaluator) == ([1, 1] if form == "best only" else [1, 2])


def test_the_harness_asks_again_without_context_for_mutual_information(tmp_path):
    samples = [sample(n, t) for n, t in enumerate("220")]
    for each in samples:
        each["filtered_resps"] += [["-0.01", "False"]] * 3
        each["arguments"] |= {f"gen_args_{n}": {"arg_0": "", "arg_1": "x"} for n in (3, 4, 5)}
    assert run_eval(tmp_path, "s.jsonl", json.loads(json.dumps(samples))).counts == (3, 1, 2)
