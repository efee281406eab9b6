"""The latest refused batches, kept so that a sender with no reply can learn what was wrong."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Mapping

import msgspec

EXCERPT_BYTES = 2000
MAX_REASON_LENGTH = 1000

_LOGGED_PER_SECOND = 10
log = logging.getLogger("stream_topk.daemon")


class RefusedBatch(msgspec.Struct):
    """One row of /api/v1/refused. This is also the stored form."""

    time: float
    source: str
    stream: str
    reason: str
    excerpt: str


class Refusals:
    """The latest `most` of each stream, so that one noisy stream cannot hide another's."""

    def __init__(self, most: int, parts: Mapping[str, bytes]) -> None:
        self._most = most
        self._latest: dict[str, deque[RefusedBatch]] = {}
        self._changed: set[str] = set()
        self._logged = (0, 0)
        self.totals: Counter[str] = Counter()
        """Batches refused, by stream."""
        for name, part in parts.items():
            if name.startswith("refused/"):
                total, rows = msgspec.json.decode(part, type=tuple[int, list[RefusedBatch]])
                stream = name.removeprefix("refused/")
                self.totals[stream], self._latest[stream] = total, deque(rows, most)
        # The first release kept one list for all streams.
        self._had_one_list = "refused" in parts
        for old in msgspec.json.decode(parts.get("refused", b"[]"), type=list[RefusedBatch]):
            self._keep(old.stream, old)

    def __iter__(self) -> Iterator[RefusedBatch]:
        """Oldest first. Safe on any thread."""
        rows = [row for stream in list(self._latest) for row in self.of(stream)]
        return iter(sorted(rows, key=lambda row: row.time))

    def of(self, stream: str) -> list[RefusedBatch]:
        """A stream's, oldest first. Safe on any thread."""
        return list(self._latest.get(stream, ()))

    def add(self, stream: str, refused: RefusedBatch) -> None:
        """Keep and log a refusal, under a stream that need not be the one that it names."""
        self._keep(stream, refused)
        second, logged = self._logged
        self._logged = int(refused.time), logged + 1 if second == int(refused.time) else 1
        if self._logged[1] <= _LOGGED_PER_SECOND:
            text = "refused a batch of stream %r from %r: %r"
            log.warning(text, refused.stream, refused.source, refused.reason)

    def forget(self, stream: str) -> None:
        self._latest.pop(stream, None)
        self.totals.pop(stream, None)
        self._changed.add(stream)

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call; None deletes one."""
        parts: dict[str, bytes | None] = {"refused": None} if self._had_one_list else {}
        for stream in self._changed:
            record = self.totals[stream], self.of(stream)
            parts[f"refused/{stream}"] = msgspec.json.encode(record) if record[0] else None
        self._changed, self._had_one_list = set(), False
        return parts

    def _keep(self, stream: str, refused: RefusedBatch) -> None:
        self._latest.setdefault(stream, deque(maxlen=self._most)).append(refused)
        self.totals[stream] += 1
        self._changed.add(stream)
