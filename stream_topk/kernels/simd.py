"""Comparisons of a block of scores at a time, for the kernels.

Left to itself the compiler vectorises only long rows, and ten classes run at a fifth of the speed.
These intrinsics state the vectors outright, in portable LLVM. Scores are compared as ordinals,
which `block.py` explains, and nothing outside an array is read.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_topk.kernels.block import (
    I16,
    I64,
    INFINITY_BITS,
    Block,
    fold,
    higher_of,
    ordinal_type,
    padding_ordinal,
    relate,
    to_ordinals,
)

NARROW, MIDDLE, WIDE = 32, 64, 128
"""The sizes of a block, in bytes. A wide one has at most 64 lanes, so its flags fit an integer."""
MOST_COUNTED = 2**16 - 1
"""As many scores as `count_blocks` can count in lanes of 16 bits."""


def _block_signature(result: Any, array: Any, size: Any, *others: Any) -> Any:
    """None, which numba takes as a refusal, unless the array is contiguous and the size fixed."""
    if array.layout != "C" or not isinstance(size, types.IntegerLiteral):
        return None
    return result(array, types.int64, types.int64, size, *others)


def _lanes_of(typing: Any, values: Any, size: Any) -> Any:
    """How many values a block of `size` bytes holds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.udiv(arguments[1], I64(values.dtype.bitwidth // 8))

    return types.int64(values, types.int64), generate


def _padding_of(typing: Any, scores: Any) -> Any:
    """The ordinal of -inf."""
    return ordinal_type(scores.dtype)(scores), lambda context, *_: padding_ordinal(
        context, scores.dtype
    )


def _ordinal_at(typing: Any, scores: Any, index: Any) -> Any:
    """The score at a flat index of a contiguous array, in the form that `compare` takes.

    A NaN is neither above padding nor equal to it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(scores)(context, builder, arguments[0]).data
        score = builder.load(builder.gep(data, [arguments[1]]), align=1)
        if scores.dtype not in INFINITY_BITS:
            return score
        ordinal = to_ordinals(builder, score, None)
        real = builder.icmp_signed("<=", ordinal, I16(INFINITY_BITS[scores.dtype]))
        return builder.select(real, ordinal, I16(-0x8000))

    return ordinal_type(scores.dtype)(scores, types.int64), generate


def _compare(typing: Any, scores: Any, index: Any, count: Any, size: Any, ordinal: Any) -> Any:
    """Bit masks over `count` scores: above the ordinal, below it, equal to it, and padding.

    A NaN is in none of them, and the ordinal must not be one. An unused mask costs nothing.
    """
    dtype, result = scores.dtype, types.UniTuple(types.int64, 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = Block.of(context, builder, signature, arguments)
        block.blank(">=", arguments[2])
        flags = block.flags(arguments[4])
        return context.make_tuple(builder, result, list(map(block.bits, flags)))

    return _block_signature(result, scores, size, ordinal_type(dtype)), generate


def _count_blocks(typing: Any, scores: Any, index: Any, count: Any, ordinal: Any) -> Any:
    """What `compare` would flag, counted, in more than a MIDDLE block and up to MOST_COUNTED."""
    result = types.UniTuple(types.int64, 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, count, ordinal = arguments
        block = Block(context, builder, scores, array, MIDDLE)
        sums = [cgutils.alloca_once_value(builder, block.integers(None)) for _ in result]

        def add_flags() -> None:
            for held, flags in zip(sums, block.flags(ordinal), strict=True):
                added = builder.sub(builder.load(held), builder.sext(flags, block.integers))
                builder.store(added, held)

        lanes = I64(block.lanes)
        last = builder.add(start, builder.sub(count, lanes))
        builder.assume(builder.icmp_signed("<", start, last))
        with cgutils.for_range_slice(builder, start, last, lanes) as (index, _):
            block.read(index)
            add_flags()
        # The last block ends where the scores do, so its first lanes may be counted already.
        block.read(last)
        block.blank("<", builder.and_(builder.neg(count), I64(block.lanes - 1)))
        add_flags()
        above, below, level, padding = map(builder.load, sums)
        total = partial(fold, builder, combine=builder.add)
        if scores.dtype in INFINITY_BITS:
            below, padding = total(below), total(padding)
        else:  # Wider lanes have room for two counts, which saves summing one of them.
            half = block.integers.element(16)
            both = total(builder.or_(below, builder.shl(padding, block.spread(half))))
            below, padding = builder.trunc(both, I16), builder.lshr(both, half)
        totals = total(above), below, total(level), padding
        return context.make_tuple(builder, result, [builder.zext(one, I64) for one in totals])

    return result(scores, types.int64, types.int64, ordinal_type(scores.dtype)), generate


def _highest(typing: Any, scores: Any, index: Any, count: Any, size: Any) -> Any:
    """The highest ordinal among `count` scores, and the bit mask of those that are NaN."""
    result = types.Tuple([ordinal_type(scores.dtype), types.int64])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ordinals, nans = Block.of(context, builder, signature, arguments).filled(arguments[2])
        best = fold(builder, ordinals, partial(higher_of, builder))
        return context.make_tuple(builder, result, [best, nans])

    return _block_signature(result, scores, size), generate


def _raise_peaks(typing: Any, scores: Any, index: Any, count: Any, size: Any, peaks: Any) -> Any:
    """Raise each of the first `count` peaks to the score in its lane. A NaN raises nothing.

    `peaks` holds at least a block of ordinals, as float32 for 16-bit scores.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ordinals, _ = Block.of(context, builder, signature, arguments).filled(arguments[2])
        if scores.dtype in INFINITY_BITS:
            ordinals = builder.sitofp(ordinals, ir.VectorType(ir.FloatType(), ordinals.type.count))
        data = context.make_array(peaks)(context, builder, arguments[4]).data
        at = builder.bitcast(data, ordinals.type.as_pointer())
        builder.store(higher_of(builder, ordinals, builder.load(at, align=1)), at, align=1)
        return context.get_dummy_value()

    fits = peaks.dtype == (types.float32 if scores.dtype in INFINITY_BITS else scores.dtype)
    return _block_signature(types.none, scores, size, peaks) if fits else None, generate


def _count_higher(typing: Any, values: Any, index: Any, count: Any, higher: Any) -> Any:
    """For each float of the WIDE block at `index`, how many of the first `count` are higher.

    The int64 results go to the same places of `higher`. Both arrays hold the whole block.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index, count, results = arguments
        block = Block(context, builder, values, array, WIDE)
        block.read(index)
        sums = cgutils.alloca_once_value(builder, block.integers(None))
        with cgutils.for_range(builder, count) as loop:
            rival = block.spread(builder.load(builder.gep(block.array.data, [loop.index])))
            flags = builder.sext(relate(builder, ">", rival, block.values), block.integers)
            builder.store(builder.sub(builder.load(sums), flags), sums)
        wide = builder.zext(builder.load(sums), ir.VectorType(I64, block.lanes))
        data = builder.gep(context.make_array(higher)(context, builder, results).data, [index])
        builder.store(wide, builder.bitcast(data, wide.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(values, types.int64, types.int64, higher), generate


def _equal_keys(typing: Any, keys: Any, index: Any, count: Any, size: Any, key: Any) -> Any:
    """The bit mask of those among `count` signed integers that equal `key`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, key = Block.of(context, builder, signature, arguments), arguments[4]
        narrow = builder.trunc(key, block.values.type.element)
        bits = block.bits(
            builder.icmp_signed("==", block.values, block.spread(narrow)), arguments[2]
        )
        fits = builder.icmp_signed("==", builder.sext(narrow, I64), key)
        return builder.select(fits, bits, I64(0))

    return _block_signature(types.int64, keys, size, types.int64), generate


def _store_row(typing: Any, table: Any, row: Any, values: Any) -> Any:
    """Write a tuple as one row of a contiguous int32 table that is as wide, two at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        start = builder.gep(data, [builder.mul(arguments[1], I64(len(values)))])
        given = zip(cgutils.unpack_tuple(builder, arguments[2]), values, strict=True)
        words = [builder.zext(context.cast(builder, *one, types.int32), I64) for one in given]
        for column in range(0, len(words), 2):
            pair = builder.or_(words[column], builder.shl(words[column + 1], I64(32)))
            address = builder.bitcast(builder.gep(start, [I64(column)]), I64.as_pointer())
            builder.store(pair, address, align=4)
        return context.get_dummy_value()

    fits = table.layout == "C" and table.dtype == types.int32
    return types.none(table, types.int64, values) if fits else None, generate


def _choose(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, never compiled to a branch: for what cannot be predicted."""
    result = typing.unify_types(types.unliteral(yes), types.unliteral(no))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.IntType(result.bitwidth)
        # The compiler cannot see through empty assembly, so it cannot turn the mask into a test.
        wide = builder.sext(arguments[0], I64)
        mask = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [wide], False)
        first, second = (builder.bitcast(value, bits) for value in arguments[1:])
        differences = builder.and_(builder.xor(first, second), builder.trunc(mask, bits))
        return builder.bitcast(builder.xor(second, differences), arguments[1].type)

    return result(types.boolean, result, result), generate


def _ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


def _lowest_bit(typing: Any, bits: Any) -> Any:
    defined = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], defined)


lanes_of = intrinsic(_lanes_of)
padding_of = intrinsic(_padding_of)
ordinal_at = intrinsic(_ordinal_at)
compare = intrinsic(prefer_literal=True)(_compare)
count_blocks = intrinsic(_count_blocks)
highest = intrinsic(prefer_literal=True)(_highest)
raise_peaks = intrinsic(prefer_literal=True)(_raise_peaks)
count_higher = intrinsic(_count_higher)
equal_keys = intrinsic(prefer_literal=True)(_equal_keys)
store_row = intrinsic(_store_row)
choose = intrinsic(_choose)
ones = intrinsic(_ones)
lowest_bit = intrinsic(_lowest_bit)
