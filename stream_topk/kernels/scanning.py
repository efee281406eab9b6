"""Compiled reading of a plain grid of text: rows of bare cells, parted by one byte.

`find_cells` notes where each cell ends. In "7,a,0.5\\n7,b,0.25\\n" that is at 1 3 7 and 9 11 16.
With ends[0] = -1, cell n runs from just after ends[n] to ends[n + 1]. The other kernels read one
column from them. Each gives up, by returning a negative number or False, on anything unusual.

`words` is the text seen as 8 bytes from every position, so SPARE_BYTES must follow the text.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined

SPARE_BYTES = 128

_U = np.uint64
_BLOCK = 64
_TENS = 10 ** np.arange(9)
_NEWLINE, _RETURN, _SPACE, _QUOTE, _HASH, _MINUS, _PLUS, _DOT, _ZERO, _E = b'\n\r "#-+.0e'
_INLINE_BYTES = 12
_MOST_DIGITS, _MOST_EXPONENT = 18, 200


def _powers_of_ten() -> Array:
    """Each as the sum of two floats, which together have 106 bits."""
    exact = [Fraction(10) ** power for power in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
    return np.array([(float(each), float(each - Fraction(float(each)))) for each in exact])


POWERS_OF_TEN = _powers_of_ten()


@intrinsic  # type: ignore[untyped-decorator]
def _marks(typing: Any, text: Any, at: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes from `at` that is `byte`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), _BLOCK)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        found = builder.bitcast(builder.gep(data, [values[1]]), block.as_pointer())
        one = builder.insert_element(
            block(None), builder.trunc(values[2], ir.IntType(8)), ir.IntType(32)(0)
        )
        wanted = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _BLOCK)(None))
        same = builder.icmp_unsigned("==", builder.load(found, align=1), wanted)
        return builder.bitcast(same, ir.IntType(_BLOCK))

    return types.uint64(text, types.int64, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _bits_set(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


@inlined
def _low(word: int, count: int) -> int:
    """The first `count` bytes of a word."""
    return _U(word) if count >= 8 else _U(word) & ((_U(1) << _U(8 * count)) - _U(1))  # type: ignore[return-value]


@bare_kernel
def find_cells(text: Array, size: int, separator: int, banned: int, width: int, ends: Array) -> int:
    """The number of rows. The text ends in a newline, and only zeros follow it.

    A `banned` byte other than the newline says that white space parts the cells, so none is empty.
    """
    count, rows, odd, last = 0, 0, _U(0), _U(1)
    ends[0] = -1
    for at in range(0, size, _BLOCK):
        newlines = _marks(text, at, _NEWLINE)
        marks = _marks(text, at, separator) | newlines
        odd |= _marks(text, at, _QUOTE)
        if banned != _NEWLINE:
            odd |= _marks(text, at, banned) | (marks & ((marks << _U(1)) | last))
            last = marks >> _U(_BLOCK - 1)
        place, count, rows = count, count + _bits_set(marks), rows + _bits_set(newlines)
        # Writing twelve, needed or not, spares the processor a guess at each one.
        while place < count:
            for _ in range(12):
                place += 1
                ends[_U(place)] = at + np.int64(trailing_zeros(marks))
                marks &= marks - _U(1)
    if odd or count != rows * width:
        return -1
    for row in range(rows):
        first, end = ends[_U(row * width)] + 1, ends[_U((row + 1) * width)]
        if text[_U(end)] != _NEWLINE or text[_U(first)] == _HASH:
            return -1
    return rows


@inlined
def _cell(text: Array, ends: Array, cell: int) -> tuple[int, int]:
    start, stop = np.int64(ends[_U(cell)]) + 1, np.int64(ends[_U(cell + 1)])
    return start, stop - (stop > start and text[_U(stop - 1)] == _RETURN)  # type: ignore[return-value]


@inlined
def _as_above(words: Array, ends: Array, cell: int, width: int) -> bool:
    start, above = np.int64(ends[_U(cell)]) + 1, np.int64(ends[_U(cell - width)]) + 1
    left = ends[_U(cell + 1)] - start
    if left != ends[_U(cell - width + 1)] - above:
        return False
    while left > 0:
        if _low(words[_U(start)] ^ words[_U(above)], left):
            return False
        start, above, left = start + 8, above + 8, left - 8
    return True


@bare_kernel
def find_runs(words: Array, ends: Array, width: int, columns: Array, starts: Array) -> int:
    """The number of runs of rows with one value in columns[0]. The others may not vary in a run."""
    count = 1
    starts[0] = 0
    for row in range(1, len(starts)):
        if not _as_above(words, ends, row * width + columns[0], width):
            starts[count] = row
            count += 1
            continue
        for place in range(1, len(columns)):
            if not _as_above(words, ends, row * width + columns[place], width):
                return -1
    return count


@bare_kernel
def read_views(text: Array, words: Array, ends: Array, cells: Array, views: Array) -> bool:
    """These cells as Arrow's views of the text. Returns whether none is empty or needs trimming."""
    bare = True
    for place in range(len(cells)):
        start, stop = _cell(text, ends, cells[place])
        size = stop - start
        views[place, 0] = _U(size) | (_low(words[_U(start)], min(size, 4)) << _U(32))
        if size > _INLINE_BYTES:
            views[place, 1] = _U(start) << _U(32)
        else:
            views[place, 1] = _low(words[_U(start + 4)], max(0, size - 4))
        first, last = text[_U(start)], text[_U(max(start, stop - 1))]
        bare &= (size > 0) & (first > _SPACE) & (last > _SPACE) & (first < 128) & (last < 128)
    return bare


@inlined
def _digits(words: Array, at: int, value: int) -> tuple[int, int]:
    """The place after the digits at `at`, and `value` with them appended, which may wrap."""
    while True:
        word = words[_U(at)] ^ _U(0x3030303030303030)
        others = (word | (word + _U(0x7676767676767676))) & _U(0x8080808080808080)
        count = np.int64(trailing_zeros(others)) >> 3
        word = word << _U(64 - 8 * count) if count else _U(0)
        word = (word * _U(10) + (word >> _U(8))) & _U(0x00FF00FF00FF00FF)
        word = (word * _U(100) + (word >> _U(16))) & _U(0x0000FFFF0000FFFF)
        word = (word * _U(10_000) + (word >> _U(32))) & _U(0xFFFFFFFF)
        at, value = at + int(count), value * _TENS[count] + np.int64(word)
        if others:
            return at, value


@bare_kernel
def read_integers(text: Array, words: Array, ends: Array, cells: Array, values: Array) -> bool:
    """Only integers in their one plain spelling, so that 007 stays text."""
    for place in range(len(cells)):
        start, stop = _cell(text, ends, cells[place])
        at, values[place] = _digits(words, start, 0)
        padded = text[_U(start)] == _ZERO and stop > start + 1
        if at != stop or padded or not 0 < stop - start <= _MOST_DIGITS:
            return False
    return True


@inlined
def _scaled(digits: int, high: float, low: float) -> float:
    """digits * (high + low), rounded once. Dekker's split gives the product's own error."""
    whole = float(digits)
    a, b = whole * 134217729.0, high * 134217729.0
    a, b = a - (a - whole), b - (b - high)
    product = whole * high
    error = ((a * b - product) + a * (high - b) + (whole - a) * b) + (whole - a) * (high - b)
    return product + (error + whole * low + float(digits - np.int64(whole)) * high)


@bare_kernel
def read_floats(
    text: Array, words: Array, ends: Array, cells: Array, powers: Array, values: Array
) -> int:
    """Decimals of up to 18 digits. Any other cell is left NaN, and their number is returned."""
    left = 0
    for place in range(len(cells)):
        start, stop = _cell(text, ends, cells[place])
        negative = text[_U(start)] == _MINUS
        start += negative
        at, digits = _digits(words, start, 0)
        count, written, power = (at - start) * (digits != 0 or at > start + 1), at - start, 0
        if text[_U(at)] == _DOT:
            first = point = at + 1
            while count == 0 and text[_U(first)] == _ZERO:
                first += 1
            at, digits = _digits(words, first, digits)
            count, written, power = count + at - first, written + at - point, point - at
        if at < stop and text[_U(at)] | 32 == _E:
            sign = text[_U(at + 1)]
            first = at + 1 + (sign in (_MINUS, _PLUS))
            at, exponent = _digits(words, first, 0)
            written *= 0 < at - first < 4
            power += -exponent if sign == _MINUS else exponent
        if at != stop or not written or count > _MOST_DIGITS or abs(power) > _MOST_EXPONENT:
            values[place] = np.nan
            left += 1
            continue
        value = _scaled(
            digits, powers[power + _MOST_EXPONENT, 0], powers[power + _MOST_EXPONENT, 1]
        )
        values[place] = -value if negative else value
    return left
