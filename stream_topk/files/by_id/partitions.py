"""Bring together the rows that share an id, on disk when they do not fit in memory."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import mkdtemp

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells

MEMORY_BYTES = 48 << 20
_FAN_OUT = 32
# Beyond this, what is still too large is one id, which no hash can split.
_LEVELS = 4


def by_id(
    sides: Sequence[Iterable[pl.DataFrame]], scratch: Path, level: int = 0, ways: int | None = None
) -> Iterator[list[pl.DataFrame]]:
    """A frame from each side at a time, holding all the rows of their ids in the order given."""
    held: list[list[pl.DataFrame]] = [[] for _ in sides]
    size, spill = 0, None
    for side, frames in zip(held, sides, strict=True):
        for frame in frames:
            side.append(frame)
            size += _bytes(frame)
            if size > MEMORY_BYTES and level < _LEVELS:
                spill = spill or _Spill(scratch, len(sides), level, ways or _FAN_OUT)
                spill.take(held)
                size = 0
    if spill is None:
        yield [stack(side) for side in held]
        return
    spill.take(held)
    for key, files in spill.files.items():
        stored = [(pl.read_ipc(path.read_bytes()) for path in side) for side in files]
        needed = min(_FAN_OUT, spill.sizes[key] * 5 // (4 * MEMORY_BYTES) + 1)
        yield from by_id(stored, scratch, level + 1, needed)
    shutil.rmtree(spill.folder)


def take_within_memory(frames: Iterator[pl.DataFrame]) -> tuple[list[pl.DataFrame], bool]:
    """The first frames, up to the limit of memory, and whether they are all."""
    held, size = [], 0
    for frame in frames:
        held.append(frame)
        if (size := size + _bytes(frame)) > MEMORY_BYTES:
            return held, False
    return held, True


def with_text_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """So that the ids of one file equal, and hash as, those of another."""
    return frame.with_columns(id=cells.as_text(frame["id"]))


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One frame, where some may have single labels and others lists of them."""
    if any(cells.is_list(frame.schema.get("label", pl.Null())) for frame in frames):
        frames = [
            frame.with_columns(label=cells.as_lists(frame["label"])) if "label" in frame else frame
            for frame in frames
        ]
    try:
        return pl.concat(frames, how="diagonal_relaxed", rechunk=True) if frames else pl.DataFrame()
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"files that are joined by id need columns of one type: {cause}") from None


class _Spill:
    def __init__(self, scratch: Path, sides: int, seed: int, ways: int) -> None:
        self.folder = Path(mkdtemp(dir=scratch))
        # Polars' hash differs between its releases, but these files never outlive the run.
        self.partition = pl.col("id").hash(seed) % ways
        self.files: dict[int, list[list[Path]]] = defaultdict(lambda: [[] for _ in range(sides)])
        self.sizes: Counter[int] = Counter()

    def take(self, held: list[list[pl.DataFrame]]) -> None:
        """Move frames from memory to the files of their partitions."""
        for side, frames in enumerate(held):
            if not frames:
                continue
            keyed = stack(frames).with_columns(partition=self.partition)
            frames.clear()
            parts = keyed.partition_by("partition", as_dict=True, include_key=False)
            for (key,), part in parts.items():
                files = self.files[key][side]
                files.append(self.folder / f"{key}-{side}-{len(files)}")
                part.write_ipc(files[-1])
                self.sizes[key] += _bytes(part)


def _bytes(frame: pl.DataFrame) -> int:
    """Polars leaves the 16-byte handle of each string out of its estimate."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
