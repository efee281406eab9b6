"""What the column names of a frame of scores say about its classes.

An integer label is a column's position. With the columns [1, 2, 3], the label 1 could as well be
the first column's name. Either reading would silently be wrong for some users, so that is refused.
"""

import re
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Ids, Labels, as_list
from stream_topk.batch.read.containers import library
from stream_topk.errors import InputError
from stream_topk.spelling import stratum_text

_NUMBERED = re.compile(r"(\D*?)(-?\d{1,18})(?:\.0)?(\D*)")


def column_names(scores: Any, labels: Any, candidates: Any) -> list[str] | None:
    """The names of the columns as text, if the scores have names other than their positions."""
    if isinstance(scores, np.ndarray):
        names = None if scores.dtype == BFLOAT16 else scores.dtype.names
    elif (home := library(scores)) == "pandas" and getattr(scores, "ndim", 0) == 2:
        names = scores.columns
    elif home == "pandas" and hasattr(scores, "index"):
        one_case = scores.dtype.kind in "fiub" and candidates is None
        names = scores.index if one_case else None
    elif home == "xarray" and getattr(scores, "ndim", 0) > 0:
        names = scores.get_index(scores.dims[-1])
    elif home in ("polars", "pyarrow") and not hasattr(scores, "collect"):
        names = getattr(scores, "column_names", None) or getattr(scores, "columns", None)
    else:
        return None
    if names is None or len(names) < 2:
        return None
    if type(names).__name__ == "RangeIndex" and (names.start, names.step) == (0, 1):
        return None
    text = [str(int(name)) if isinstance(name, bool) else stratum_text(name) for name in names]
    if isinstance(name := getattr(labels, "name", None), str) and name in text:
        raise InputError(f"the column {name!r} holds the labels; leave it out", "scores")
    return None if text == list(map(str, range(len(text)))) else text


def classes_of(columns: list[str], given: "Ids | None", labels: Labels) -> "Ids | None":
    """The class names of a matrix with these columns; None if its labels are positions."""
    if given is not None:
        listed = list(map(str, as_list(given)))
        if listed != columns and sorted(listed) == sorted(columns):
            problem = "these are the names of the columns in another order; give scores.columns"
            raise InputError(problem, "candidates")
        return given
    if not isinstance(labels.values, np.ndarray):
        return columns if set(as_list(labels.values)) <= {*columns, ""} else None
    found = list(map(_NUMBERED.fullmatch, columns))
    patterns = {each and (each[1], each[3]) for each in found}
    if len(patterns) > 1 or None in patterns:
        return None
    numbers = [int(each[2]) for each in found if each]
    # A label that is a number past the last position is refused anyway.
    if all(number == place or not 0 <= number < len(found) for place, number in enumerate(numbers)):
        return None
    # Columns such as score1, score2 are often just counted from 1, and a label of 0 shows that.
    counted = patterns != {("", "")} and numbers == list(range(1, len(numbers) + 1))
    present = labels.values if labels.offsets is not None or labels.known is None else None
    if counted and 0 in (labels.values[labels.known] if present is None else present):
        return None
    raise InputError(
        f"the columns are named {', '.join(columns[:3])}{', ...' * (len(columns) > 3)}, so a label"
        f" could be a column's number or its position; for numbers give candidates="
        f"{str(numbers[:3])[:-1]}{', ...' * (len(columns) > 3)}], and for positions"
        " scores.to_numpy()",
        "scores",
    )
