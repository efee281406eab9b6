"""The errors that callers are meant to catch."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Bad data or settings. Nothing was counted.

    `argument` and `row` (from 0) locate the value, so a reader can put them in a file's terms.

    >>> from stream_topk import Evaluator
    >>> try:
    ...     Evaluator().update(ranks=[1, 0])
    ... except InputError as error:
    ...     print(error.argument, error.row)
    ranks 1
    """

    def __init__(self, problem: str, argument: str | None = None, row: int | None = None) -> None:
        super().__init__(problem, argument, row)
        self.problem = problem
        self.argument = argument
        self.row = row

    def __str__(self) -> str:
        place = [self.argument, None if self.row is None else f"row {self.row}"]
        where = ", ".join(filter(None, place))
        return f"{where}: {self.problem}" if where else self.problem


class DeliveryError(RuntimeError):
    """Something that was sent is not durable at the daemon: it is away, or it refused a batch.

    >>> try:  # doctest: +SKIP
    ...     producer.flush()
    ... except DeliveryError as error:
    ...     print(f"not counted yet: {error}")
    """


class StoreError(RuntimeError):
    """Stored state is damaged, in use, or from a later release. It was left untouched."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra} extra (stream-topk[{extra}]): "
            f"run pip install '.[{extra}]' in your clone of stream_topk"
        ) from error
