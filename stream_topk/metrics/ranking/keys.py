"""Candidates, labels and ids as 64-bit keys, which is all that the kernels compare.

Two different strings share a key once in about 2^62 pairs.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import Array, Ids, Text, as_list
from stream_topk.errors import InputError
from stream_topk.kernels.hashing import hash_terminated
from stream_topk.metrics.ranking.molecules import matcher
from stream_topk.spelling import is_null, stratum_text

UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL = -(2**63), -(2**63) + 1


def stable_keys(text: Text) -> Array:
    """Keys that are the same in every process and release, so they can be stored."""
    data = _utf8("\0".join(text) if isinstance(text, list) else text.str.join("\0").item())
    if len(text) and np.count_nonzero(np.frombuffer(data, np.uint8)) + len(text) - 1 != len(data):
        # No UTF-8 holds this overlong NUL, so it can stand for a NUL inside a string.
        data = b"\0".join(_utf8(item).replace(b"\0", b"\xc0\x80") for item in as_list(text))
    padded = np.frombuffer(data + bytes(16 - len(data) % 8), np.uint8)
    keys = np.empty(len(text), np.int64)
    hash_terminated(padded, padded.view("<u8"), keys)
    return keys


def keys_of(ids: Ids, match: Any, unparsable: int) -> Array:
    """Stable keys of candidates or labels, in their canonical form if there is a `match`."""
    if match is None:
        return ids if isinstance(ids, np.ndarray) else stable_keys(ids)
    canonical = matcher(match) if isinstance(match, str) else match
    values = as_list(ids)
    forms = {value: _form(canonical, value) for value in dict.fromkeys(values)}
    keys = stable_keys([form or "" for form in forms.values()])
    keys[[form is None for form in forms.values()]] = unparsable
    key_of = dict(zip(forms, keys.tolist(), strict=True))
    return np.fromiter(map(key_of.__getitem__, values), np.int64, len(values))


def comparable(candidates: Ids, labels: Ids, match: Any) -> tuple[Array, Array]:
    """Keys that need only hold within one batch, which allows the container's own quicker hash."""
    if match is not None or isinstance(candidates, np.ndarray):
        keys = keys_of(candidates, match, UNPARSABLE_CANDIDATE)
        return keys, keys_of(labels, match, UNPARSABLE_LABEL).astype(np.int64, copy=False)
    if isinstance(candidates, list):
        return _python_keys(candidates), _python_keys(as_list(labels))
    column = type(candidates)(values=labels, dtype=candidates.dtype)
    return column_keys(candidates), column_keys(column)


def column_keys(column: Any) -> Array:
    keys: Array = column.hash().to_numpy().view(np.int64)
    return keys


def _python_keys(text: list[str]) -> Array:
    return np.fromiter(map(hash, text), np.int64, len(text))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _form(canonical: Any, value: Any) -> str | None:
    if value == "":  # It stands for null, which the function must not be asked about.
        return None
    try:
        form = canonical(value)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the function raised {error!r} for {value!r:.60}; return None for an id that it"
            " cannot parse",
            "match",
        ) from error
    if isinstance(form, set | frozenset):
        form = sorted(map(repr, form))
    return None if is_null(form) else stratum_text(form)
