"""Any container to one of three: a NumPy array, a Polars column or a list.

torch, pandas and Arrow are recognised by what they offer and never imported. Polars is imported
only when a column arrives.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array
from stream_topk.errors import InputError
from stream_topk.spelling import is_null

SEQUENCES = (list, tuple, set, frozenset, range)


def plain(value: Any) -> Any:
    """An array, column or list, sharing memory where it can. Scalars and mappings pass through."""
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    if value is None or isinstance(value, list | str | bytes | int | float | Mapping | np.generic):
        return value
    if hasattr(value, "requires_grad"):
        return _from_torch(value)
    if is_column(value):
        return value
    if library(value) == "pandas" and hasattr(value, "ndim"):
        return _from_pandas(value)
    if hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__"):
        return _from_arrow(value)
    if hasattr(value, "__array__"):
        return _from_numpy(np.asarray(value))
    return list(value) if isinstance(value, Iterable) else value


def library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_column(value: Any) -> bool:
    return "polars" in sys.modules and isinstance(value, sys.modules["polars"].Series)


def is_many(value: Any) -> bool:
    """Whether a result of `plain` holds values, rather than being one."""
    return isinstance(value, list | np.ndarray) or is_column(value)


def is_nested(values: Any) -> bool:
    """Whether an array, column or list holds lists."""
    if isinstance(values, np.ndarray):
        return values.ndim > 1
    if isinstance(values, list):
        return any(map(_is_row_type, set(map(type, values)))) and any(map(_is_row, values))
    return bool(values.dtype.is_nested())


def flatten(values: Any) -> tuple[Any, Array, Array | None]:
    """The entries of nested `values` in one run, each row's offset, and which rows are null.

    A lone value among lists is a row of one.
    """
    if isinstance(values, np.ndarray):
        rows, width = len(values), int(np.prod(values.shape[1:2]))
        flat = values.reshape(rows * width, *values.shape[2:])
        return flat, np.arange(rows + 1, dtype=np.int64) * width, None
    if isinstance(values, list):
        return _flatten_list(values)
    lists = values.arr if hasattr(values.dtype, "size") else values.list
    null = values.is_null().to_numpy() if values.null_count() else None
    lengths = lists.len() if null is None else lists.len().fill_null(0)
    flat = values.explode(empty_as_null=False, keep_nulls=False)
    return flat, offsets_of(lengths.to_numpy()), null


def chained(rows: Iterable[Iterable[Any]]) -> list[Any]:
    """The items of all rows. For lists, `extend` is three times as fast as `itertools.chain`."""
    items: list[Any] = []
    for row in rows:
        items.extend(row)
    return items


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths  # Summing them where they are would convert them in a temporary.
    return offsets.cumsum(out=offsets)


def _flatten_list(rows: list[Any]) -> tuple[Any, Array, Array | None]:
    null = None
    if not set(map(type, rows)) <= {list, tuple}:
        null = np.fromiter(map(is_null, rows), bool, len(rows))
        rows = [[] if gap else plain(row) for row, gap in zip(rows, null, strict=True)]
        rows = [row if is_many(row) else [row] for row in rows]
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    if null is not None:
        filled = [row for row in rows if len(row)]
        kinds = {isinstance(row, np.ndarray) and (row.dtype.kind, row.shape[1:]) for row in filled}
        if len(kinds) == 1 and all(kinds):
            return np.concatenate(filled), offsets, null
    return chained(rows), offsets, null


def _is_row_type(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes | Mapping)


def _is_row(value: Any) -> bool:
    return _is_row_type(type(value)) and getattr(value, "ndim", 1) > 0


def _from_numpy(array: Array) -> Any:
    kind = array.dtype.kind
    if kind in "OT" or not array.ndim or np.ma.is_masked(array):
        return array[()] if kind == "M" and not array.ndim else array.tolist()
    if kind == "V" and array.dtype.name == "bfloat16":
        return array.view(BFLOAT16)
    return np.char.decode(array, errors="replace") if kind == "S" else np.asarray(array)


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if not tensor.ndim:
        return tensor.item()
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    if tensor.layout is not torch.strided:
        raise InputError("a sparse tensor hides its zeros; give tensor.to_dense(), or candidates")
    eight_bits = tensor.is_floating_point() and tensor.element_size() == 1
    return (tensor.half() if eight_bits else tensor).numpy(force=True)


def _from_pandas(values: Any) -> Any:
    types = list(values.dtypes) if values.ndim == 2 else [values.dtype]
    if all(isinstance(dtype, np.dtype) for dtype in types):
        return _from_numpy(values.to_numpy())
    if "pyarrow" in sys.modules and values.ndim == 1 and hasattr(values, "__arrow_c_stream__"):
        return _from_arrow(sys.modules["pyarrow"].chunked_array(values))
    return values.to_numpy(dtype=object, na_value=None).tolist()


def _from_arrow(values: Any) -> Any:
    import polars as pl

    if hasattr(values, "columns"):
        return pl.DataFrame(values).select(pl.concat_arr(pl.all())).to_series()
    return pl.Series(values)
