"""Turns one stream's findings into the journal's alerts."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from stream_topk.monitor.alerts.alert import FIRING, Alert, stratum_phrase
from stream_topk.monitor.buckets import Bucket
from stream_topk.monitor.journal import Journal
from stream_topk.monitor.wording import Finding
from stream_topk.settings.alerts import SEVERITY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Reporter:
    def __init__(
        self,
        stream: str,
        journal: Journal,
        names: Callable[[], list[tuple[str, str]]],
        confidence: float,
    ) -> None:
        self.stream, self.names, self.confidence = stream, names, confidence
        self.timed = True
        self._journal = journal

    def rows(self, watched: str) -> set[int]:
        """The strata with an open incident."""
        return {key[2] for key in self._journal.open if key[:2] == (self.stream, watched)}

    def is_firing(self, watched: str, row: int = 0) -> bool:
        return (self.stream, watched, row) in self._journal.open

    def fire(self, watched: str, kind: str, row: int, bucket: Bucket, finding: Finding) -> None:
        by, stratum = self.names()[row]
        started, case = self._iso(finding.started), finding.figures.get("started_case")
        start = "" if case is None else f"near case {case:,}"
        if started:
            start = f"around {datetime.fromisoformat(started):%Y-%m-%d %H:%M} UTC"
        sentences = [finding.text, start and f"It began {start}.", finding.advice]
        alert = Alert(
            id="",
            state=FIRING,
            kind=kind,
            severity=SEVERITY[kind],
            stream=self.stream,
            by=by,
            stratum=stratum,
            time=self._iso(bucket.last),
            case=bucket.last_case,
            message=self._about(row, " ".join(filter(None, sentences))),
            started=started,
            **finding.figures,
        )
        self._journal.fire((self.stream, watched, row), alert, bucket.last if self.timed else None)

    def resolve(self, watched: str, row: int, bucket: Bucket, text: str) -> None:
        if self.is_firing(watched, row):
            key, message = (self.stream, watched, row), self._about(row, text)
            self._journal.resolve(key, self._iso(bucket.last), bucket.last_case, message)

    def _about(self, row: int, text: str) -> str:
        return f"{stratum_phrase(*self.names()[row]) if row else 'Overall'}: {text}"

    def _iso(self, time: int | None) -> str | None:
        return None if time is None or not self.timed else iso_time(time)


def iso_time(microseconds: int) -> str:
    moment = _EPOCH + timedelta(seconds=microseconds // 1_000_000)
    return moment.isoformat().replace("+00:00", "Z")
