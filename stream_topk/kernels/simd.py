"""Comparisons of 64 bytes at a time, for the kernels.

Left to itself the compiler vectorises only long rows, and ten classes run at a fifth of the speed.
These intrinsics state the vectors outright, in portable LLVM. A masked load reads the end of a row,
so nothing past it is touched.

numba has no 16-bit floats, so float16 arrives as uint16 and bfloat16 as int16. Both are compared as
ordinals: integers in the same order, with -0 equal to 0 and NaN beyond the infinities.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

KEY_LANES = 16

_BYTES = 64
FLOAT_LANES = _BYTES // 4
"""The most that `lanes_of` gives for float32 or float64."""
_PREFETCH_BYTES = 2048
_INFINITY_BITS = {types.uint16: 0x7C00, types.int16: 0x7F80}
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def _ordinal_type(dtype: Any) -> Any:
    return types.int16 if dtype in _INFINITY_BITS else dtype


def _lowest(context: Any, dtype: Any) -> Any:
    value = -_INFINITY_BITS[dtype] if dtype in _INFINITY_BITS else float("-inf")
    return context.get_constant(_ordinal_type(dtype), value)


def _spread(builder: Any, value: Any, lanes: int | None) -> Any:
    if lanes is None:
        return value
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes)(None))


def _ordinals(builder: Any, bits: Any, lanes: int | None) -> Any:
    size = builder.and_(bits, _spread(builder, _I16(0x7FFF), lanes))
    negative = builder.icmp_signed("<", bits, bits.type(None))
    return builder.select(negative, builder.sub(bits.type(None), size), size)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load(builder: Any, address: Any, element: Any, lanes: int, count: Any) -> tuple[Any, Any]:
    """The first `count` elements (1 to `lanes`) at an address, and the mask of them."""
    vector, flags = ir.VectorType(element, lanes), ir.VectorType(ir.IntType(1), lanes)
    bits = builder.sub(builder.shl(_I64(1), count), _I64(1))
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), flags)
    pointer = builder.bitcast(address, vector.as_pointer())
    kind = ir.FunctionType(vector, [pointer.type, _I32, flags, vector])
    name = f"llvm.masked.load.v{lanes}{element.intrinsic_name}.p0"
    load = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(load, [pointer, _I32(1), mask, vector(None)]), mask


def _prefetch(builder: Any, address: Any) -> None:
    ahead = builder.gep(builder.bitcast(address, _I8.as_pointer()), [_I64(_PREFETCH_BYTES)])
    kind = ir.FunctionType(ir.VoidType(), [ahead.type, _I32, _I32, _I32])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [ahead, _I32(0), _I32(3), _I32(1)])


def _bits(builder: Any, flags: Any, mask: Any) -> Any:
    packed = builder.bitcast(builder.and_(flags, mask), ir.IntType(mask.type.count))
    return builder.zext(packed, _I64)


def _lanes_of(typing: Any, scores: Any) -> Any:
    """How many scores `compare` takes at once."""
    return types.int64(scores), lambda *_: _I64(_BYTES * 8 // scores.dtype.bitwidth)


def _padding_of(typing: Any, scores: Any) -> Any:
    """The ordinal of -inf."""
    return _ordinal_type(scores.dtype)(scores), lambda context, *_: _lowest(context, scores.dtype)


def _ordinal_at(typing: Any, scores: Any, index: Any) -> Any:
    """The score at a flat index of a contiguous array, in the form that `compare` takes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        score = builder.load(_address(context, builder, scores, *arguments), align=1)
        return _ordinals(builder, score, None) if scores.dtype in _INFINITY_BITS else score

    return _ordinal_type(scores.dtype)(scores, types.int64), generate


def _compare(typing: Any, scores: Any, index: Any, count: Any, ordinal: Any) -> Any:
    """Bit masks over `count` scores: above the ordinal, at least it, not NaN or padding."""
    dtype, lanes = scores.dtype, _BYTES * 8 // scores.dtype.bitwidth
    result = types.UniTuple(types.int64, 3)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index, count, ordinal = arguments
        address = _address(context, builder, scores, array, index)
        _prefetch(builder, address)
        values, mask = _load(builder, address, context.get_value_type(dtype), lanes, count)
        cut, lowest = (_spread(builder, one, lanes) for one in (ordinal, _lowest(context, dtype)))
        if dtype in _INFINITY_BITS:
            test, values = builder.icmp_signed, _ordinals(builder, values, lanes)
            highest = _spread(builder, _I16(_INFINITY_BITS[dtype]), lanes)
            ordinary = builder.and_(test(">", values, lowest), test("<=", values, highest))
        else:
            test = builder.fcmp_ordered
            ordinary = test(">", values, lowest)
        flags = test(">", values, cut), test(">=", values, cut), ordinary
        return context.make_tuple(builder, result, [_bits(builder, one, mask) for one in flags])

    return result(scores, types.int64, types.int64, _ordinal_type(dtype)), generate


def _equal_keys(typing: Any, keys: Any, index: Any, count: Any, key: Any) -> Any:
    """The bit mask of those among `count` keys (at most KEY_LANES) that equal `key`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index, count, key = arguments
        address = _address(context, builder, keys, array, index)
        _prefetch(builder, address)
        values, mask = _load(builder, address, context.get_value_type(keys.dtype), KEY_LANES, count)
        wide = builder.sext(values, ir.VectorType(_I64, KEY_LANES))
        return _bits(
            builder, builder.icmp_signed("==", wide, _spread(builder, key, KEY_LANES)), mask
        )

    return types.int64(keys, types.int64, types.int64, types.int64), generate


def _ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


def _lowest_bit(typing: Any, bits: Any) -> Any:
    defined = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], defined)


lanes_of = intrinsic(_lanes_of)
padding_of = intrinsic(_padding_of)
ordinal_at = intrinsic(_ordinal_at)
compare = intrinsic(_compare)
equal_keys = intrinsic(_equal_keys)
ones = intrinsic(_ones)
lowest_bit = intrinsic(_lowest_bit)
