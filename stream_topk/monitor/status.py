"""What the detectors know, as frames."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.monitor.buckets import grown
from stream_topk.monitor.detector import FAIR_BUCKETS, FAIR_CASES, FALLS, ODDS
from stream_topk.monitor.judge import DAY
from stream_topk.monitor.scores import TESTS
from stream_topk.monitor.watch import Watch
from stream_topk.settings.alerts import PAGE, WARN

UNKNOWN, FINE = "unknown", "fine"
LEVELS = (PAGE, WARN, UNKNOWN, FINE)
"""Worst first."""


class StatusLine(NamedTuple):
    """Whether a model is fine, in plain words. The text holds users' names as they were given."""

    level: str
    headline: str
    detail: str


NOTHING_YET = StatusLine(UNKNOWN, "Waiting for the first batch", "No cases have arrived yet.")


def tempered(line: StatusLine, problem: str | None, warnings: list[str]) -> StatusLine:
    """A status, given what is wrong with the daemon itself. A problem stops it taking batches."""
    troubles = [text.rstrip(".") for text in [problem, *warnings] if text]
    if not troubles:
        return line
    said = f"The daemon reports: {'; '.join(troubles)}."
    if problem and line.level != PAGE:
        return StatusLine(
            PAGE, "The daemon is not taking batches", f"{said} The figures are stale."
        )
    if line.level == FINE:
        return StatusLine(WARN, "The daemon needs attention", f"{said} {line.detail}")
    return line._replace(detail=f"{line.detail} {said}")


TOO_THIN = 0.25
"""A stratum that could not show a drop of this much within a day is too thin to watch."""

_STATUS = pl.Schema(
    {
        **dict.fromkeys(("stream", "by", "stratum"), pl.String()),
        "k": pl.Int64(),
        "status": pl.String(),
        "baseline": pl.Float64(),
        "configured": pl.Boolean(),
        "smallest_drop": pl.Float64(),
        "firing": pl.Boolean(),
    }
)
_CONFIDENCE = pl.Schema(
    {
        **dict.fromkeys(("stream", "signal", "side"), pl.String()),
        **dict.fromkeys(("cut", "baseline_share", "share"), pl.Float64()),
        "firing": pl.Boolean(),
    }
)


def watch_status(watches: Iterable[Watch]) -> pl.DataFrame:
    return pl.concat([_STATUS.to_frame(), *(_status(w) for w in watches if w.state.seen)])


def confidence(watches: Iterable[Watch]) -> pl.DataFrame:
    rows = []
    for watch in watches:
        state = watch.judge.state
        sampled, *within = state.confidence.tolist()
        for (signal, side), cut, cell, cases in zip(
            TESTS, watch.state.cuts.values.ravel(), state.cells["scores"][0], within, strict=False
        ):
            if sampled and cell["learned_n"]:
                shares = 1 - float(cell["learned_hits"] / cell["learned_n"]), 1 - cases / sampled
                rows.append((watch.state.name, signal, side, cut, *shares, bool(cell["firing"])))
    return pl.DataFrame(rows, _CONFIDENCE, orient="row")


def _status(watch: Watch) -> pl.DataFrame:
    state, names = watch.judge.state, watch.judge.reporter.names()
    cells = grown(state.cells["accuracy"], len(names))[: len(names)]
    daily = cells["seen"] * min(1.0, DAY / max(state.minutes, 1.0))
    drop = _smallest_drop(cells, daily)
    grown_up = cells["configured"] | state.settled & (cells["buckets"] > FAIR_BUCKETS)
    usable = grown_up & (cells["bound"] > 0)
    sharp = cells["firing"] | usable & (drop < np.minimum(TOO_THIN, cells["rate"]))
    watching = sharp | usable & (cells["configured"] | (cells["learned_n"] >= FAIR_CASES))
    # One that is not watching yet is thin if, at its present pace, it will not be in a day.
    debut = grown(state.debuts, len(names))[: len(names), :1]
    age = state.minutes * (1 - debut / watch.state.seen)
    starved = watching[0].any() & (cells["seen"] * DAY < FAIR_CASES * age)
    hopeless = grown_up & (cells["learned_n"] > 3 * FAIR_CASES) & (cells["buckets"] > 20)
    status = np.where(sharp, 0, np.where(watching | starved | hopeless, 1, 2))
    row = np.repeat(np.arange(len(names)), len(state.k))
    by, stratum = zip(*names, strict=True)
    columns = {
        "stream": pl.repeat(watch.state.name, len(row), eager=True),
        "by": pl.Series(by).gather(row),
        "stratum": pl.Series(stratum).gather(row),
        "k": np.tile(state.k, len(names)),
        "status": pl.Series(["watching", "thin", "learning"]).gather(status.ravel()),
        "baseline": np.where(watching | cells["configured"], cells["rate"], np.nan).ravel(),
        "configured": cells["configured"].flatten(),
        "smallest_drop": np.where(watching & (drop < cells["rate"]), drop, np.nan).ravel(),
        "firing": cells["firing"].flatten(),
    }
    # Bins and `(missing)` have rows from the start, whether or not a case ever lands in them.
    occurs = (debut[:, 0] > 0) | cells["seen"].any(1) | (np.arange(len(names)) == 0)
    for bucket in watch.open.by_minute.values():
        occurs[: len(bucket.counts)] |= bucket.counts.any(1)
    return pl.DataFrame(columns, _STATUS).filter(occurs[row]).fill_nan(None)


def _smallest_drop(cells: Array, cases: Array) -> Array:
    """The least drop whose expected evidence, over so many cases, is enough to fire."""
    bound = np.clip(cells["bound"].astype(np.float64), 0, 1)
    needed = cells["needed"] * cells["inflation"] / np.maximum(cases, 1e-9)
    miss_rates = [
        (np.log(bound + (1 - bound) * odds) + needed) / fall
        for fall, odds in zip(FALLS, ODDS, strict=True)
    ]
    drop: Array = cells["rate"] - 1 + np.min(miss_rates, axis=0)
    return drop
