"""Any container to one of three: a NumPy array, a Polars column or a list.

torch, pandas and Arrow are recognised by what they offer and never imported. Polars is imported
only when a column arrives.
"""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array
from stream_topk.batch.device import fetch
from stream_topk.errors import InputError
from stream_topk.spelling import is_null

_PLAIN_TYPES = (list, str, bytes, int, float, np.generic, dict)
_MATRICES = ("scores", "candidates")
_ADDED_TYPE = 2  # dtype.isbuiltin of a type that another library added to NumPy
_SPARSE = "a sparse array hides its zeros; give {}, or lists"


def plain(value: Any, argument: str | None = None) -> Any:
    """An array, column or list, sharing memory where it can. Scalars and mappings pass through.

    `argument` names what has one value per case, or per candidate, and so cannot be a set.
    """
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    if value is None or isinstance(value, _PLAIN_TYPES) or is_column(value):
        return value
    if isinstance(value, set | frozenset) and argument and len(value) > 1:
        raise InputError("a set has no order; give a list", argument)
    try:
        converted = _from_library(value, argument in _MATRICES)
    except InputError as error:
        raise InputError(error.problem, argument) from None
    except Exception as error:
        raise InputError(
            f"a {type(value).__name__} of {library(value)} cannot be read ({error!s:.200}); give a"
            " NumPy array or a list",
            argument,
        ) from error
    iterable = converted is value and isinstance(value, Iterable) and not isinstance(value, Mapping)
    return list(value) if iterable else converted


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
        rows, width = len(values), math.prod(values.shape[1:2])
        flat = values.reshape(rows * width, *values.shape[2:])
        ends = np.arange(0, rows * width + 1, width) if width else np.zeros(rows + 1, np.int64)
        return flat, ends, None
    if isinstance(values, list):
        return _flatten_list(values)
    if not hasattr(values.dtype, "inner"):
        raise InputError("give a list for each case, not a record or mapping")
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


def _from_library(value: Any, matrix: bool) -> Any:
    if hasattr(value, "requires_grad") and "torch" in sys.modules:
        return _from_torch(value)
    home = library(value)
    if home == "pandas" and hasattr(value, "ndim"):
        return _from_pandas(value)
    if home in ("scipy", "sparse") and hasattr(value, "nnz"):
        raise InputError(_SPARSE.format("matrix.toarray()"))
    if home == "polars" and hasattr(value, "collect"):
        raise InputError("a lazy frame holds no values yet; give its collect()")
    if home == "pyarrow" and hasattr(value, "as_py"):
        return value.as_py()
    arrow = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    if arrow and not hasattr(value, "dims"):  # xarray exports a table with a row for each value.
        return _from_arrow(value, matrix)
    if hasattr(value, "__array__") or isinstance(value, memoryview):
        try:
            return _from_numpy(np.asarray(value))
        except TypeError:  # CuPy is copied to the host only when asked through DLPack.
            if not hasattr(value, "__dlpack__"):
                raise
    if hasattr(value, "__dlpack__"):
        return _from_numpy(np.from_dlpack(value, device="cpu"))
    return value


def _from_numpy(array: Array) -> Any:
    dtype = array.dtype
    kind, added = dtype.kind, dtype.isbuiltin == _ADDED_TYPE
    if kind in "fiub" and not added and type(array) is np.ndarray and array.ndim:
        return array
    if added and kind != "T":  # ml_dtypes, as JAX uses
        if dtype.name == "bfloat16" and array.ndim:
            return array.view(BFLOAT16)
        array = array.astype(np.int8 if "int" in dtype.name else np.float32)
    elif dtype.names and dtype != BFLOAT16 and array.ndim:
        return plain(np.stack([array[name] for name in dtype.names], -1))
    if kind in "OT" or not array.ndim or np.ma.is_masked(array):
        return array[()] if kind == "M" and not array.ndim else array.tolist()
    return np.char.decode(array, "utf-8", "backslashreplace") if kind == "S" else np.asarray(array)


def _from_torch(tensor: Any) -> Any:
    if tensor.is_nested:
        return list(map(fetch, tensor.unbind()))
    if tensor.layout is not sys.modules["torch"].strided:
        raise InputError(_SPARSE.format("tensor.to_dense()"))
    if not tensor.ndim:
        return tensor.item()
    return fetch(tensor.dequantize() if tensor.is_quantized else tensor)


def _from_pandas(values: Any) -> Any:
    types = set(values.dtypes.to_numpy()) if values.ndim == 2 else [values.dtype]
    kinds = {type(dtype).__name__ for dtype in types if not isinstance(dtype, np.dtype)}
    if kinds <= {"SparseDtype"}:
        return _from_numpy(np.asarray(values))
    if values.ndim == 1:
        pandas = sys.modules["pandas"]
        values = pandas.Series(values, copy=False)
        if kinds & {"PeriodDtype", "IntervalDtype", "CategoricalDtype"}:
            values = values.astype("category")
            names = values.cat.categories
            if isinstance(names, pandas.PeriodIndex | pandas.IntervalIndex):
                values = values.cat.rename_categories(names := pandas.Index(map(str, names)))
            if names.inferred_type != "string":
                return values.astype(object).tolist()
        if "pyarrow" in sys.modules and hasattr(values, "__arrow_c_stream__"):
            return _from_arrow(sys.modules["pyarrow"].chunked_array(values))
    return values.astype(object).where(values.notna(), None).to_numpy().tolist()


def _from_arrow(values: Any, matrix: bool = False) -> Any:
    import polars as pl

    if not hasattr(values, "columns"):
        column = pl.Series(values)
        return column.ext.storage() if column.dtype.is_extension() else column
    frame = values if isinstance(values, pl.DataFrame) else pl.DataFrame(values)
    if frame.width == 1 and (frame.dtypes[0].is_nested() or not matrix):
        return frame.to_series()
    if all(dtype.is_float() for dtype in set(frame.dtypes)) and not any(frame.null_count().row(0)):
        return frame.to_numpy()
    return frame.select(pl.concat_arr(pl.all())).to_series()
