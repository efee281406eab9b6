"""The limits of `eval --fail-under` and `--fail-drop`. What cannot be judged does not pass."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stream_topk.errors import InputError
from stream_topk.settings.names import ALL

if TYPE_CHECKING:
    import polars as pl

Limits = dict[int, float]

# Sums of fractional hits are exact only to this, and a figure on its limit passes.
_SLACK = 1e-9


def read_limits(texts: Sequence[str], flag: str, counted: Sequence[int]) -> Limits:
    """Limits by k, from flags such as 1=0.5,5=0.9."""
    limits = {}
    for pair in ",".join(texts).split(",") if texts else ():
        try:
            k_text, limit_text = pair.split("=")
            k, limit = int(k_text), float(limit_text)
        except ValueError:
            raise InputError(f"cannot read {pair!r}; write k=fraction, as in 5=0.9", flag) from None
        if not 0 <= limit <= 1:
            raise InputError(f"{limit:g} is not a fraction; write 0.9 for 90%", flag)
        if k not in counted or k in limits:
            cure = "is given twice" if k in limits else "is not counted; add it to --k"
            raise InputError(f"k={k} {cure}", flag)
        limits[k] = limit
    return limits


def failures(
    snapshot: "pl.DataFrame", floors: Limits, drops: Limits, per_stratum: bool, left_out: int = 0
) -> Iterator[str]:
    """Why the gates fail. `per_stratum` also holds every stratum of 30 cases to the drop.

    Cases that were `left_out` of the counts are taken for misses, or skipping them would pass.
    """
    for row in snapshot.filter(window=ALL).iter_rows(named=True):
        k, overall = row["k"], row["by"] == ALL
        where = f"top-{k}" if overall else f"top-{k} of {row['by']} {row['stratum']}"
        if overall and not row["n"] and k in floors | drops:
            yield f"{where} cannot be judged: there are no labelled cases"
            continue
        if overall and k in floors and row["accuracy"] < floors[k] - _SLACK:
            yield f"{where} is {row['accuracy']:.4f}, under {floors[k]:g}"
        if overall and left_out and k in floors | drops:
            worst = row["hits"] / (row["n"] + left_out)
            least = floors.get(k, 0)
            if k in drops and row["baseline"] is not None:
                least = max(least, row["baseline"] - drops[k])
            if worst < least - _SLACK <= row["accuracy"]:
                yield f"{where} is {worst:.4f} if the {left_out:,} cases left out are misses"
        if k not in drops:
            continue
        if row["drop"] is None:
            if overall:
                yield f"{where} cannot be judged: {row['baseline_note']}"
        elif row["drop"] > drops[k] + _SLACK and (
            overall or (per_stratum and not row["low_sample"])
        ):
            yield f"{where} dropped by {row['drop']:.4f}, more than {drops[k]:g}"
