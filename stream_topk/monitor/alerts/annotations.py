"""Annotations: a person's note that something happened at some time, such as a deploy."""

import msgspec

MAX_ANNOTATIONS, MAX_ANNOTATION_LENGTH = 1000, 200
QUOTED_WITHIN_SECONDS = 6 * 3600
"""How long before a trouble began an annotation may still explain it."""


class Annotation(msgspec.Struct, kw_only=True, frozen=True):
    """`time` is in epoch seconds. Without a stream, it belongs to all of them."""

    time: float
    text: str
    stream: str | None = None


def nearest(annotations: list[Annotation], began: float, now: float) -> Annotation | None:
    """The annotation closest to the start of a trouble. That is an estimate, so it may be later."""
    earliest = min(began, now) - QUOTED_WITHIN_SECONDS
    likely = [each for each in annotations if earliest <= each.time <= max(began, now)]
    return min(likely, key=lambda each: abs(each.time - began), default=None)
