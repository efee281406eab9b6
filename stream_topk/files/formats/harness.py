"""The samples that lm-evaluation-harness logs for a multiple-choice task.

Each has a [log-likelihood, is greedy] pair per choice, and a target that is the right choice's
position or its text. The harness's own `acc` settles which, and checks the reading of every case.
"""

import json
from collections.abc import Iterator
from typing import Any

from stream_topk.errors import InputError
from stream_topk.files.formats.json_records import JsonRecords, parse_records
from stream_topk.files.formats.text import TextFile
from stream_topk.files.layout import Layout

_RESPONSES = "filtered_resps"


class Samples(JsonRecords):
    """Samples with their responses as scores, and their target as a position."""

    def __init__(self, source: TextFile, head: str, layout: Layout) -> None:
        super().__init__(source, head, layout, labels=False)
        self.kind = "lm-evaluation-harness samples"
        self.roles = {"id": "doc_id", "scores": _RESPONSES, "candidates": "choices"}
        self.roles |= {} if layout.labels else {"label": "target"}

    def _lines(self) -> Iterator[str]:
        first = 1
        for text in super()._lines():
            lines = [self._line(row, sample) for row, sample in parse_records(text, first)]
            first += len(lines)
            yield "\n".join(lines)

    def _line(self, row: int, sample: dict[str, Any]) -> str:
        if not sample:
            return ""
        responses, requests = sample.get(_RESPONSES), _requests(sample)
        try:
            scores = [float(score) for score, _ in responses]  # type: ignore[union-attr]
        except (TypeError, ValueError):
            scores = []
        if len(scores) < 2:
            raise InputError(
                f"row {row} is not of a multiple-choice task, so it ranks nothing; to compare"
                f" generated text with the target exactly, give --candidates {_RESPONSES}"
            )
        # For mutual information, each choice is asked again without its context.
        half = len(scores) // 2
        if len(requests) == len(scores) and requests[0][0] and not requests[half][0]:
            scores, requests = scores[:half], requests[:half]
        case = {key: value for key, value in sample.items() if key not in ("arguments", "resps")}
        case |= {_RESPONSES: scores, "choices": list(range(len(scores)))}
        if self.layout.label in (None, "target") and not self.layout.labels:
            case["target"] = _right_choices(row, sample, scores, requests)
        return json.dumps(case)


def harness(source: TextFile, head: str, layout: Layout) -> Samples | None:
    logged = '"doc_id"' in head and f'"{_RESPONSES}"' in head
    return Samples(source, head, layout) if logged and not layout.candidates else None


def _requests(sample: dict[str, Any]) -> list[list[Any]]:
    """The context and the continuation of each choice."""
    requests = sample.get("arguments") or []
    if isinstance(requests, dict):
        requests = [list(request.values()) for request in requests.values()]
    return [request for request in requests if isinstance(request, list) and len(request) > 1]


def _right_choices(
    row: int, sample: dict[str, Any], scores: list[float], requests: list[list[Any]]
) -> list[int]:
    target = str(sample.get("target")).strip()
    places = [each.strip() for each in target.strip("[]").split(",")]
    by_place = [int(each) for each in places] if all(map(str.isdecimal, places)) else []
    by_text = [place for place, each in enumerate(requests) if str(each[1]).strip() == target]
    best = scores.index(max(scores))
    for right in (by_place, by_text[:1] if len(by_text) < len(scores) else []):
        if right and max(right) < len(scores) and sample.get("acc") in (None, best in right):
            return right
    raise InputError(
        f"row {row}: the target {target!r:.60} is not the position or the text of one choice, or"
        " contradicts acc; name the field that holds the position, as in --label doc.gold"
    )
