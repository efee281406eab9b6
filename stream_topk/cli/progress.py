"""What reading files shows on standard error: how they are read, and on a terminal how far."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


def note(message: str) -> None:
    """Messages quote users' text, which must not drive the terminal."""
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"stream-topk: {printable}", file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """A function to call with the share done."""
    console, log, notes = Console(stderr=True), logging.getLogger("stream_topk.files"), _Notes()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task(title, total=1)
            yield lambda done: bar.update(task, completed=done)
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
