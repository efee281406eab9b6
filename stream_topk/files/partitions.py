"""Bring together the rows that share an id, on disk when they do not fit in memory."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import mkdtemp

import polars as pl

from stream_topk.files import cells
from stream_topk.schema.errors import InputError

MEMORY_BYTES = 48 << 20
_FAN_OUT = 32
# Beyond this, what is still too large is one id, which no hash can split.
_LEVELS = 4


def by_id(
    sides: Sequence[Iterable[pl.DataFrame]], scratch: Path, level: int = 0
) -> Iterator[list[pl.DataFrame]]:
    """A frame from each side at a time, holding all the rows of their ids in the order given."""
    held: list[list[pl.DataFrame]] = [[] for _ in sides]
    size, spill = 0.0, None
    for side, frames in zip(held, sides, strict=True):
        for frame in frames:
            side.append(frame)
            size += frame.estimated_size() + 16 * frame.height * frame.width
            if size > MEMORY_BYTES and level < _LEVELS:
                spill = spill or _Spill(Path(mkdtemp(dir=scratch)), len(sides), level)
                spill.take(held)
                size = 0
    if spill is None:
        yield [stack(side) for side in held]
        return
    spill.take(held)
    for files in spill.partitions.values():
        stored = [(pl.read_ipc(path.read_bytes()) for path in side) for side in files]
        yield from by_id(stored, scratch, level + 1)
    shutil.rmtree(spill.folder)


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One frame, where some may have single labels and others lists of them."""
    if any(cells.is_list(frame.schema.get("label", pl.Null())) for frame in frames):
        frames = [
            frame.with_columns(label=cells.as_lists(frame["label"])) if "label" in frame else frame
            for frame in frames
        ]
    try:
        return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"files that are joined by id need columns of one type: {cause}") from None


class _Spill:
    def __init__(self, folder: Path, sides: int, seed: int) -> None:
        self.folder, self.sides, self.seed = folder, sides, seed
        self.partitions: dict[int, list[list[Path]]] = {}

    def take(self, held: list[list[pl.DataFrame]]) -> None:
        """Move frames from memory to the files of their partitions."""
        for side, frames in enumerate(held):
            if not frames:
                continue
            # Polars' hash differs between its releases, but these files never outlive the run.
            keyed = stack(frames).with_columns(partition=pl.col("id").hash(self.seed) % _FAN_OUT)
            frames.clear()
            parts = keyed.partition_by("partition", as_dict=True, include_key=False)
            for (key,), part in parts.items():
                files = self.partitions.setdefault(key, [[] for _ in range(self.sides)])[side]
                files.append(self.folder / f"{key}-{side}-{len(files)}")
                part.write_ipc(files[-1], compression="lz4")
