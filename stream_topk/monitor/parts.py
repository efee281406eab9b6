"""The monitor's state as named byte strings, of which only the changed ones are written.

A record is one part of MessagePack. Its large arrays lie beside it in blocks, so that a change to
a few strata rewrites a few blocks.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_topk.errors import StoreError
from stream_topk.monitor.detector import CELL

VERSION = 1
BLOCK = 8192
_DTYPES: dict[str, np.dtype[Any]] = {
    "float64": np.dtype("<f8"),
    "float32": np.dtype("<f4"),
    "cell": CELL,
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

Record = TypeVar("Record")


class Parts:
    def __init__(self) -> None:
        self._written: dict[str, dict[str, int]] = {}
        """For each record, the hash of each of its parts."""
        self._changes: dict[str, bytes | None] = {}

    def put(self, name: str, record: Any) -> None:
        parts: dict[str, bytes] = {}

        def describe(array: Any) -> Any:
            data = array.tobytes()
            if len(data) <= BLOCK // 4:
                return _DTYPE_NAMES[array.dtype], array.shape, data
            blocks = range(len(parts), len(parts) + -(-len(data) // BLOCK))
            for place, block in enumerate(blocks):
                parts[f"{name}#{block}"] = data[place * BLOCK : (place + 1) * BLOCK]
            return _DTYPE_NAMES[array.dtype], array.shape, (blocks.start, blocks.stop)

        parts[name] = msgspec.msgpack.encode((VERSION, record), enc_hook=describe)
        before = self._written.get(name, {})
        hashes = self._written[name] = {part: hash(data) for part, data in parts.items()}
        self._changes |= {part: parts[part] for part in parts if hashes[part] != before.get(part)}
        self._changes |= dict.fromkeys(before.keys() - parts.keys())

    def drop(self, name: str) -> None:
        self._changes |= dict.fromkeys(self._written.pop(name, ()))

    def take(self) -> dict[str, bytes | None]:
        changes, self._changes = self._changes, {}
        return changes

    def read(self, parts: Mapping[str, bytes], name: str, kind: type[Record]) -> Record:
        hashes = self._written[name] = {name: hash(parts[name])}

        def rebuild(_: Any, described: Any) -> Any:
            dtype, shape, data = described
            if not isinstance(data, bytes):
                blocks = [f"{name}#{block}" for block in range(*data)]
                hashes.update((block, hash(parts[block])) for block in blocks)
                data = b"".join(parts[block] for block in blocks)
            return np.frombuffer(bytearray(data), _DTYPES[dtype]).reshape(shape)

        try:
            version, record = msgspec.msgpack.decode(parts[name], type=tuple[int, msgspec.Raw])
            if version != VERSION:
                raise StoreError(f"the alert state has format {version}; upgrade stream_topk")
            return msgspec.msgpack.decode(record, type=kind, dec_hook=rebuild)
        except (KeyError, ValueError, TypeError) as error:
            raise StoreError(f"the alert state is damaged at {name!r}: {error}") from error


def records(parts: Mapping[str, bytes], prefix: str) -> list[str]:
    """The names `prefix` + number, in numeric order."""
    numbers = (name.removeprefix(prefix) for name in parts if name.startswith(prefix))
    return [f"{prefix}{number}" for number in sorted(map(int, filter(str.isdigit, numbers)))]
