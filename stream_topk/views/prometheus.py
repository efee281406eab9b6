"""The snapshot and the monitor's state in Prometheus's text format.

Polars writes the lines a column at a time. prometheus-client holds the interpreter while it formats
each sample, which takes eight times as long at 1,000 exported strata and stalls the counting.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import polars as pl

from stream_topk.metrics.evaluator import state_of
from stream_topk.metrics.figures.frames import name_frame
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.alerts import PAGE, SEVERITY
from stream_topk.settings.names import ALL

PREFIX = "stream_topk_"
FULL_NAMES = 10
"""A stream exports as many strata as this many `by` names, each at its limit, would."""
MAX_NAMED_ALERTS = 200

_STRATUM = ("stream", "by", "stratum")
_ALERT = (*_STRATUM, "kind", "severity")
_INCIDENT = ("stream", "kind", "severity", "incident", "notification", "title", "url")
_LEVELS = ("waiting_cases", "waiting_labels")
_STATUSES = ("watching", "learning", "thin")
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}

Families = Mapping[str, tuple[str, str]]
"""By column: a metric's name and help. A name that ends in _total is a counter's."""

_PER_STRATUM: Families = {
    "n": ("labelled_cases_total", "Cases with a label: the denominator of accuracy."),
    "tied": ("tied_cases_total", "Labelled cases whose answer ties with a wrong candidate."),
    "absent": ("absent_cases_total", "Labelled cases whose answer is not among the candidates."),
    "invalid": ("invalid_cases_total", "Labelled cases with a NaN among their scores."),
    "unlabelled": ("unlabelled_cases_total", "Cases with neither a label nor an id."),
    "expired": ("expired_cases_total", "Cases whose label did not come in time."),
    "pending": ("pending_cases", "Cases that wait for their label."),
}
_PER_K: Families = {
    "hits": ("hits_total", "Cases whose answer ranks k or better. A tie is part of a hit."),
    "baseline": ("baseline_ratio", "The configured baseline's accuracy."),
}
_PER_WINDOW: Families = {
    "n": ("window_labelled_cases", "Labelled cases in the window."),
    "coverage": ("label_coverage_ratio", "The share of the window's cases that have a label."),
}
_PER_WINDOW_AND_K: Families = {
    "accuracy": ("accuracy_ratio", "Top-k accuracy in the window."),
    "low": ("accuracy_low_ratio", "The lower Wilson limit of accuracy."),
    "high": ("accuracy_high_ratio", "The upper Wilson limit of accuracy."),
    "estimate": ("estimated_accuracy_ratio", "Estimated, not measured: accuracy over all cases."),
    "estimate_low": ("estimated_accuracy_low_ratio", "The lower limit of that estimate."),
    "estimate_high": ("estimated_accuracy_high_ratio", "The upper limit of that estimate."),
    "recall": ("recall_ratio", "The mean share of a case's right answers within the first k."),
    "ndcg": ("ndcg_ratio", "Normalised discounted cumulative gain, cut off at k."),
    "chance": ("chance_ratio", "Accuracy of the same candidates in random order."),
    "mrr": ("mean_reciprocal_rank", "Mean reciprocal rank, cut off at k."),
    "drop": ("drop_ratio", "The configured baseline minus accuracy."),
    "drop_low": ("drop_low_ratio", "The lower Newcombe limit of the drop."),
    "drop_high": ("drop_high_ratio", "The upper Newcombe limit of the drop."),
    "relative_drop": ("relative_drop_ratio", "The drop as a fraction of the baseline."),
}
_PER_DETECTOR: Families = {
    "baseline": ("detector_baseline_ratio", "The accuracy, learned or set, that alerts guard."),
    "smallest_drop": ("detector_smallest_drop_ratio", "The least drop that would page in a day."),
}
_PER_BY: Families = {
    "strata": ("strata", "Strata that have cases."),
    "unexported": ("unexported_strata", "Strata past metrics_strata, which have no series here."),
}
_LAST_SEEN: Families = {
    "cases": ("last_case_timestamp_seconds", "When cases last arrived."),
    "labels": ("last_label_timestamp_seconds", "When labels last arrived."),
}


class Readings:
    """What a scrape needs besides the snapshot. Make it on the thread that owns the monitor."""

    def __init__(self, monitor: Monitor, now: float) -> None:
        self.time = now
        self.names = {
            name: state_of(each).strata.names[:] for name, each in monitor.evaluators.items()
        }
        self.audits = {name: each.audit() for name, each in monitor.evaluators.items()}
        self.last_seen = [(stream, *monitor.last_seen(stream)) for stream in monitor.evaluators]
        self.detectors = monitor.watch_status()
        self.firing, self.told = monitor.firing(), monitor.outbox.told()
        self.counters = {"dropped_notifications": monitor.outbox.lost}
        self.gauges = {
            "undelivered_notifications": len(
                {n for queue in monitor.outbox.queues.values() for n in queue.owed}
            ),
            "unjudged_cases": monitor.unjudged(),
        }


class _Series(NamedTuple):
    rows: pl.DataFrame
    labels: tuple[str, ...]
    families: Families


def stream_metrics(
    snapshot: pl.DataFrame, readings: Readings, at_start: Readings, limit: int
) -> bytes:
    """Every series that has a `stream` label. `limit` is the strata exported per `by` name."""
    exported = _exported(readings, limit)
    every = [
        *_counts(snapshot, exported),
        *_alerts(readings, snapshot["stream"].unique(maintain_order=True).to_frame()),
        _incidents(readings),
        *_detectors(readings.detectors, exported),
        *_audits(readings, at_start),
    ]
    return "".join(text for series in every for text in _written(series)).encode()


def _exported(readings: Readings, limit: int) -> pl.DataFrame:
    """The first strata to be seen. Later ones never displace them, so no series comes and goes."""
    # The detectors' order is preferred, because an aggregator's sums are rebuilt in any order.
    watched = readings.detectors.filter(k=pl.col("k").first()).select(_STRATUM)
    unwatched = [
        name_frame(readings.names[stream]).select(pl.lit(stream).alias("stream"), pl.all())
        for stream in readings.names.keys() - set(watched["stream"].unique())
    ]
    place = pl.int_range(pl.len())
    strata = pl.concat([watched, *unwatched]).lazy().filter(pl.col("by") != ALL)
    strata = strata.filter(place.over("stream", "by") < limit)
    return strata.filter(place.over("stream") < FULL_NAMES * limit).collect()


def _among(rows: pl.DataFrame, exported: pl.DataFrame) -> pl.DataFrame:
    chosen = rows.join(exported, on=_STRATUM, how="semi", maintain_order="left")
    return pl.concat([rows.filter(by=ALL), chosen])


def _counts(snapshot: pl.DataFrame, exported: pl.DataFrame) -> Iterator[_Series]:
    # Shares of tied cases summed in another order differ in the last bit: a reset, to rate().
    rows = _among(snapshot, exported).with_columns(pl.col("hits").round(3))
    one_k = snapshot["k"][0]
    yield _Series(rows.filter(window=ALL, k=one_k), _STRATUM, _PER_STRATUM)
    yield _Series(rows.filter(window=ALL), (*_STRATUM, "k"), _PER_K)
    yield _Series(rows.filter(k=one_k), (*_STRATUM, "window"), _PER_WINDOW)
    yield _Series(rows, (*_STRATUM, "window", "k"), _PER_WINDOW_AND_K)

    strata = snapshot.select(*_STRATUM, "window", "k").filter(window=ALL, k=one_k)
    marked = strata.filter(pl.col("by") != ALL).join(
        exported.with_columns(shown=True), on=_STRATUM, how="left"
    )
    sizes = marked.group_by("stream", "by").agg(
        strata=pl.len(), unexported=pl.col("shown").null_count()
    )
    yield _Series(sizes.sort("stream", "by"), ("stream", "by"), _PER_BY)


def _alerts(readings: Readings, streams: pl.DataFrame) -> Iterator[_Series]:
    firing = pl.DataFrame(
        [[getattr(alert, name) for name in _ALERT] for alert in readings.firing],
        dict.fromkeys(_ALERT, pl.String),
        orient="row",
    )
    kinds = pl.DataFrame(list(SEVERITY.items()), ["kind", "severity"], orient="row")
    every_kind = _tallied(firing, streams.join(kinds, how="cross"))
    text = "Alerts that are firing, in all strata."
    yield _Series(every_kind, ("stream", "kind", "severity"), {"len": ("alerts_firing", text)})

    named = firing.group_by(_ALERT, maintain_order=True).len()
    named = named.sort(pl.col("severity") != PAGE, maintain_order=True).head(MAX_NAMED_ALERTS)
    text = "Alerts that are firing in one stratum. Absent when there are none."
    yield _Series(named, _ALERT, {"len": ("stratum_alerts_firing", text)})

    times = {"stream": pl.String, "cases": pl.Float64, "labels": pl.Float64}
    yield _Series(pl.DataFrame(readings.last_seen, times, orient="row"), ("stream",), _LAST_SEEN)


def _incidents(readings: Readings) -> _Series:
    """A series for the latest notification of each open group, which Alertmanager passes on."""
    rows = {}
    for alert in readings.firing:
        if alert.group not in readings.told or alert.group in rows:
            continue
        # The first release kept no notification once it was delivered.
        latest = readings.told[alert.group]
        lead = latest.alerts[0] if latest else alert
        words = (latest.id, latest.title, latest.url or "") if latest else ("", alert.message, "")
        rows[alert.group] = lead.stream, lead.kind, lead.severity, alert.group, *words
    frame = pl.DataFrame(list(rows.values()), dict.fromkeys(_INCIDENT, pl.String), orient="row")
    text = "1 for each open incident that is not muted. A worsening changes its notification."
    return _Series(frame.with_columns(one=1), _INCIDENT, {"one": ("incident", text)})


def _detectors(detectors: pl.DataFrame, exported: pl.DataFrame) -> Iterator[_Series]:
    yield _Series(_among(detectors, exported), (*_STRATUM, "k"), _PER_DETECTOR)
    streams = detectors["stream"].unique(maintain_order=True).to_frame()
    statuses = _tallied(detectors, streams.join(pl.DataFrame({"status": _STATUSES}), how="cross"))
    text = "Accuracy detectors, one per stratum and k, by what they are able to do."
    yield _Series(statuses, ("stream", "status"), {"len": ("detectors", text)})


def _audits(readings: Readings, at_start: Readings) -> Iterator[_Series]:
    rows, families = [], {}
    for stream, audit in readings.audits.items():
        before = at_start.audits.get(stream, {}) | dict.fromkeys(_LEVELS, 0)
        rows.append({"stream": stream} | since(audit, before))
        for name in audit:
            metric = name if name in _LEVELS else f"{name}_total"
            families[name] = metric, described(name, counter=name not in _LEVELS)
    if rows:
        yield _Series(pl.DataFrame(rows), ("stream",), families)


def since(counters: Mapping[str, int], at_start: Mapping[str, int]) -> dict[str, int]:
    """Counters that are read ahead of their commit, made to start at zero with the process.

    A crash takes back their last few counts, and rate() would read all the rest as new.
    """
    return {name: max(0, count - at_start.get(name, 0)) for name, count in counters.items()}


def described(name: str, counter: bool) -> str:
    """Help for a figure of the daemon's health or of an audit, whose name says what it is."""
    return name.replace("_", " ").capitalize() + (" since the daemon started." if counter else ".")


def _tallied(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """How many rows have each key, zeros included."""
    counts = rows.group_by(keys.columns).len()
    return keys.join(counts, on=keys.columns, how="left", maintain_order="left").fill_null(0)


def _written(series: _Series) -> Iterator[str]:
    """One block of text per family. A null has no line: there is no accuracy without cases."""
    families = {name: each for name, each in series.families.items() if name in series.rows.columns}
    labelled = series.rows.lazy().with_columns(_labels(series.labels))
    blocks = labelled.select(_lines(column, name) for column, (name, _) in families.items())
    for (name, text), lines in zip(families.values(), blocks.collect().row(0), strict=True):
        if lines:
            kind = "counter" if name.endswith("_total") else "gauge"
            yield f"# HELP {PREFIX}{name} {text}\n# TYPE {PREFIX}{name} {kind}\n{lines}"


@cache
def _labels(names: tuple[str, ...]) -> pl.Expr:
    values = (pl.col(name).cast(str).str.replace_many(_ESCAPES) for name in names)
    return pl.format(",".join(f'{name}="{{}}"' for name in names), *values).alias("_labels")


@cache
def _lines(column: str, name: str) -> pl.Expr:
    parts = pl.lit(f"{PREFIX}{name}{{"), "_labels", pl.lit("} "), column, pl.lit("\n")
    return pl.concat_str(parts).str.join("").alias(column)
