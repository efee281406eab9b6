"""Text in a form that one tool has fixed: trec_eval, Moses and fairseq."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from stream_topk.files.formats.lines import FASTTEXT, NUMBER_FIELD, Fields
from stream_topk.files.formats.table import ROW
from stream_topk.files.formats.text import TextFile, TextTable

_LINES_JUDGED = 20
_RUN = re.compile(rf"(\S+)\s+(\S+)\s+\S+\s+(\S+)\s+{NUMBER_FIELD}\s+(\S+).*", re.IGNORECASE)
_JUDGEMENT = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+-?\d+(?:\.0+)?")
_MOSES = re.compile(rf"\d+ \|\|\| .*\|\|\|.*\|\|\|\s*{NUMBER_FIELD}\s*(\|\|\|.*)?", re.IGNORECASE)


def trec_run(source: TextFile, lines: Sequence[str], expected: bool = False) -> Fields | None:
    """query, anything, document, rank, score, run. trec_eval ignores fields beyond those.

    Rows of numbers and sentences can have this form too, so unless a run is `expected`, it must
    also have one name, and one value in its second field.
    """
    rows = _matches(_RUN, lines)
    if not rows:
        return None
    named = len({row[4] for row in rows}) == 1 and not re.fullmatch(NUMBER_FIELD, rows[0][4])
    if not (expected or rows[0][2].upper() == "Q0" or (named and _is_constant(rows, 2))):
        return None
    rank = "rank" if all(row[3].isdecimal() for row in rows) else ""
    return Fields(source, " ", ("id", "", "candidate", rank, "score", ""), "TREC run", spare=True)


def trec_judgements(
    source: TextFile, lines: Sequence[str], expected: bool = False
) -> Fields | None:
    """query, anything, document, grade."""
    rows = _matches(_JUDGEMENT, lines)
    if not rows or any(FASTTEXT in row[0] for row in rows):
        return None
    if expected or all(row[2].upper() in ("0", "Q0") for row in rows):
        return Fields(source, " ", ("id", "", "candidate", "relevant"), "TREC judgements")
    # TREC-COVID keeps the round of each judgement in the second field.
    rounds = all(re.fullmatch(r"\d(\.\d)?", row[2]) for row in rows)
    repeats = len({row[1] for row in rows}) < len(rows) and len({row[3] for row in rows}) > 1
    grades = all(len(row[0].split()[-1]) < 3 for row in rows)
    if repeats and grades and len(rows) > 3 and (rounds or _is_constant(rows, 2)):
        return trec_judgements(source, lines, expected=True)
    return None


def moses(source: TextFile, lines: Sequence[str], join_tokens: bool) -> Fields | None:
    """sentence ||| hypothesis ||| features ||| score."""
    if not _matches(_MOSES, lines):
        return None
    table = Fields(source, "|||", ("id", "candidate", "", "score"), "n-best list", spare=True)
    table.ids_are_lines, table.join_tokens = True, join_tokens
    table.flags += ("join_tokens",)
    return table


class Fairseq(TextTable):
    """The log of fairseq-generate: T-7 is the target of sentence 7, and each H-7 a hypothesis.

    D-7 is the hypothesis detokenised, as the target is, so it is taken where there is one. A target
    becomes a row without a candidate, which is padding.
    """

    own_names = ids_are_lines = True
    kind = "fairseq log"

    def __init__(self, source: TextFile, tags: set[str], join_tokens: bool) -> None:
        super().__init__(source)
        self.tag, self.join_tokens = "D" if "D" in tags else "H", join_tokens
        self.columns = ["id", "candidate", "score", *["label"] * ("T" in tags)]
        self.flags += ("join_tokens",)

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        form = rf"^(?<tag>T|{self.tag})-(?<id>\d+)\t(?<rest>.*)"
        target, rest = pl.col("tag") == "T", pl.col("rest")
        text = pl.when(target).then(rest).otherwise(rest.str.replace(r"^[^\t]*\t?", ""))
        text = text.str.replace_all(r"\s", "") if self.join_tokens else text.str.strip_chars()
        for lines in self.lines(trim=" "):
            rows = lines.with_columns(pl.col("line").str.extract_groups(form)).unnest("line")
            rows = rows.drop_nulls("id").with_columns(
                candidate=pl.when(~target).then(text),
                score=pl.when(~target).then(rest.str.extract(r"^([^\t]*)")),
                label=pl.when(target).then(text),
            )
            yield rows.select(ROW, *columns)


def fairseq(source: TextFile, lines: Sequence[str], join_tokens: bool) -> Fairseq | None:
    tags = {
        line[0] for line in lines if re.match(rf"T-\d+\t|[HD]-\d+\t(?i:{NUMBER_FIELD})(\t|$)", line)
    }
    return Fairseq(source, tags, join_tokens) if tags - {"T"} else None


def _matches(form: re.Pattern[str], lines: Sequence[str]) -> list[re.Match[str]]:
    """The first lines, if most have this form. A damaged one is then an error with its row."""
    first = [line.strip() for line in lines if line.strip() and line[0] != "#"][:_LINES_JUDGED]
    rows = [row for row in map(form.fullmatch, first) if row]
    return rows if rows and rows[0][0] == first[0] and 2 * len(rows) > len(first) else []


def _is_constant(rows: Sequence[re.Match[str]], field: int) -> bool:
    return len({row[field] for row in rows}) == 1
