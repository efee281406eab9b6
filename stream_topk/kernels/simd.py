"""Comparisons of a block of scores at a time, for the kernels.

Left to itself the compiler vectorises only long rows, and ten classes run at a fifth of the speed.
These intrinsics state the vectors outright, in portable LLVM.

A block is read whole, even where it runs on into the next row, and the lanes that were not asked
for are then made NaN, which no comparison flags: masked loads are slow without AVX-512. Only a
block that would run past the end of its array is copied first, so nothing outside it is ever read.

numba has no 16-bit floats, so float16 arrives as uint16 and bfloat16 as int16. Both are compared as
ordinals: integers in the same order, with -0 equal to 0 and NaN beyond the infinities.
"""

from functools import partial
from typing import Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

NARROW, MIDDLE, WIDE = 32, 64, 128
"""The sizes of a block, in bytes. A wide one has at most 64 lanes, so its flags fit an integer."""
MOST_COUNTED = 2**16 - 1
"""As many scores as `count_blocks` can count in lanes of 16 bits."""

_CACHE_LINE = 64
_PREFETCH_BYTES = 2048
_INFINITY_BITS = {types.uint16: 0x7C00, types.int16: 0x7F80}
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class _Block:
    """Writes the code that reads `size` bytes of an array, and compares them."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, size: int) -> None:
        self.context, self.builder, self.dtype = context, builder, kind.dtype
        self.array = context.make_array(kind)(context, builder, array)
        self.size, self.lanes = size, size * 8 // kind.dtype.bitwidth
        self.vector = ir.VectorType(context.get_value_type(kind.dtype), self.lanes)
        self.integers = ir.VectorType(ir.IntType(kind.dtype.bitwidth), self.lanes)
        self.values: Any = None

    @classmethod
    def of(cls, context: Any, builder: Any, signature: Any, arguments: Any) -> Self:
        """Read what an intrinsic's first arguments name: array, index, count and size."""
        kind, _, _, size = signature.args[:4]
        block = cls(context, builder, kind, arguments[0], size.literal_value)
        block.read(arguments[1], arguments[2])
        return block

    def read(self, index: Any, count: Any = None) -> None:
        """Read from a flat index. Only `count` values need be in the array; None is all."""
        builder = self.builder
        address = builder.bitcast(builder.gep(self.array.data, [index]), _I8.as_pointer())
        hint = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        prefetch = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        for line in range(0, self.size, _CACHE_LINE):
            ahead = builder.gep(address, [_I64(_PREFETCH_BYTES + line)])
            builder.call(prefetch, [ahead, _I32(0), _I32(3), _I32(1)])
        source = cgutils.alloca_once_value(builder, address)
        if count is not None:
            last = builder.sub(self.array.nitems, _I64(self.lanes))
            with builder.if_then(builder.icmp_signed(">", index, last), likely=False):
                with builder.goto_entry_block():
                    copy = builder.alloca(self.vector)
                builder.store(self.vector(None), copy)
                cgutils.raw_memcpy(builder, copy, address, count, self.dtype.bitwidth // 8)
                builder.store(builder.bitcast(copy, address.type), source)
        pointer = builder.bitcast(builder.load(source), self.vector.as_pointer())
        self.values = builder.load(pointer, align=1)

    def blank(self, relation: str, lane: Any) -> None:
        """Make NaN the scores whose lanes stand in this relation to `lane`."""
        builder, lanes = self.builder, self.integers(list(range(self.lanes)))
        lane = self.spread(builder.trunc(lane, self.integers.element))
        ones = builder.sext(builder.icmp_signed(relation, lanes, lane), self.integers)
        blanked = builder.or_(builder.bitcast(self.values, self.integers), ones)
        self.values = builder.bitcast(blanked, self.vector)

    def spread(self, value: Any) -> Any:
        return _spread(self.builder, value, self.lanes)

    def bits(self, flags: Any, count: Any = None) -> Any:
        """Flags as an integer, perhaps only those of the first `count` lanes."""
        builder = self.builder
        bits = builder.zext(builder.bitcast(flags, ir.IntType(self.lanes)), _I64)
        if count is None:
            return bits
        asked = builder.sub(builder.shl(_I64(1), count), _I64(1))
        if self.lanes == 64:  # A shift by 64 is undefined.
            asked = builder.select(builder.icmp_signed("==", count, _I64(64)), _I64(-1), asked)
        return builder.and_(bits, asked)

    def ordinals(self) -> tuple[Any, Any]:
        """The scores in a form that can be compared, and which of them are not NaN."""
        builder, values = self.builder, self.values
        if self.dtype not in _INFINITY_BITS:
            return values, builder.fcmp_ordered("ord", values, values)
        size = builder.and_(values, self.spread(_I16(0x7FFF)))
        real = builder.icmp_signed("<=", size, self.spread(_I16(_INFINITY_BITS[self.dtype])))
        return _ordinals(builder, values, self.lanes), real

    def flags(self, ordinal: Any) -> list[Any]:
        """Which scores are above an ordinal, below it, equal to it, and padding."""
        builder, (ordinals, real), cut = self.builder, self.ordinals(), self.spread(ordinal)
        above, below = (_test(builder, relation, ordinals, cut) for relation in "><")
        if self.dtype not in _INFINITY_BITS:
            equal = cut, self.spread(_lowest(self.context, self.dtype))
            return [above, below, *(_test(builder, "==", ordinals, one) for one in equal)]
        # Equality needs no ordinals: it is that of the bits, less the sign if the score is zero.
        negative, zero = (
            builder.icmp_signed(relation, ordinal, _I16(0)) for relation in ("<", "==")
        )
        bits = builder.select(negative, builder.sub(_I16(-0x8000), ordinal), ordinal)
        compared = builder.and_(
            self.values, self.spread(builder.select(zero, _I16(0x7FFF), _I16(-1)))
        )
        level = _test(builder, "==", compared, self.spread(bits))
        padding = self.spread(_I16(_INFINITY_BITS[self.dtype] - 0x8000))
        padded = _test(builder, "==", self.values, padding)
        return [builder.and_(above, real), builder.and_(below, real), level, padded]

    def filled(self, count: Any) -> tuple[Any, Any]:
        """The ordinals with padding in place of NaN and of lanes past `count`; the NaNs' bits."""
        self.blank(">=", count)
        builder, (ordinals, real) = self.builder, self.ordinals()
        padding = self.spread(_lowest(self.context, self.dtype))
        return builder.select(real, ordinals, padding), self.bits(builder.not_(real), count)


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
    sign = builder.ashr(bits, _spread(builder, _I16(15), lanes))
    return builder.sub(builder.xor(size, sign), sign)


def _test(builder: Any, relation: str, left: Any, right: Any) -> Any:
    integers = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if integers else builder.fcmp_ordered)(relation, left, right)


def _higher(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_test(builder, ">", left, right), left, right)


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    while half := vector.type.count // 2:
        halves = (ir.VectorType(_I32, half)(list(range(at, at + half))) for at in (0, half))
        vector = combine(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, _I32(0))


def _block_signature(result: Any, array: Any, size: Any, *others: Any) -> Any:
    """None, which numba takes as a refusal, unless the array is contiguous and the size fixed."""
    if array.layout != "C" or not isinstance(size, types.IntegerLiteral):
        return None
    return result(array, types.int64, types.int64, size, *others)


def _lanes_of(typing: Any, values: Any, size: Any) -> Any:
    """How many values a block of `size` bytes holds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.udiv(arguments[1], _I64(values.dtype.bitwidth // 8))

    return types.int64(values, types.int64), generate


def _padding_of(typing: Any, scores: Any) -> Any:
    """The ordinal of -inf."""
    return _ordinal_type(scores.dtype)(scores), lambda context, *_: _lowest(context, scores.dtype)


def _ordinal_at(typing: Any, scores: Any, index: Any) -> Any:
    """The score at a flat index of a contiguous array, in the form that `compare` takes.

    A NaN is neither above padding nor equal to it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(scores)(context, builder, arguments[0]).data
        score = builder.load(builder.gep(data, [arguments[1]]), align=1)
        if scores.dtype not in _INFINITY_BITS:
            return score
        ordinal = _ordinals(builder, score, None)
        real = builder.icmp_signed("<=", ordinal, _I16(_INFINITY_BITS[scores.dtype]))
        return builder.select(real, ordinal, _I16(-0x8000))

    return _ordinal_type(scores.dtype)(scores, types.int64), generate


def _compare(typing: Any, scores: Any, index: Any, count: Any, size: Any, ordinal: Any) -> Any:
    """Bit masks over `count` scores: above the ordinal, below it, equal to it, and padding.

    A NaN is in none of them, and the ordinal must not be one. An unused mask costs nothing.
    """
    dtype, result = scores.dtype, types.UniTuple(types.int64, 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _Block.of(context, builder, signature, arguments)
        block.blank(">=", arguments[2])
        flags = block.flags(arguments[4])
        return context.make_tuple(builder, result, list(map(block.bits, flags)))

    return _block_signature(result, scores, size, _ordinal_type(dtype)), generate


def _count_blocks(typing: Any, scores: Any, index: Any, count: Any, ordinal: Any) -> Any:
    """What `compare` would flag, counted, in more than a MIDDLE block and up to MOST_COUNTED."""
    result = types.UniTuple(types.int64, 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, count, ordinal = arguments
        block = _Block(context, builder, scores, array, MIDDLE)
        sums = [cgutils.alloca_once_value(builder, block.integers(None)) for _ in result]

        def add_flags() -> None:
            for held, flags in zip(sums, block.flags(ordinal), strict=True):
                added = builder.sub(builder.load(held), builder.sext(flags, block.integers))
                builder.store(added, held)

        lanes = _I64(block.lanes)
        last = builder.add(start, builder.sub(count, lanes))
        builder.assume(builder.icmp_signed("<", start, last))
        with cgutils.for_range_slice(builder, start, last, lanes) as (index, _):
            block.read(index)
            add_flags()
        # The last block ends where the scores do, so its first lanes may be counted already.
        block.read(last)
        block.blank("<", builder.and_(builder.neg(count), _I64(block.lanes - 1)))
        add_flags()
        above, below, level, padding = map(builder.load, sums)
        total = partial(_fold, builder, combine=builder.add)
        if scores.dtype in _INFINITY_BITS:
            below, padding = total(below), total(padding)
        else:  # Wider lanes have room for two counts, which saves summing one of them.
            half = block.integers.element(16)
            both = total(builder.or_(below, builder.shl(padding, block.spread(half))))
            below, padding = builder.trunc(both, _I16), builder.lshr(both, half)
        totals = total(above), below, total(level), padding
        return context.make_tuple(builder, result, [builder.zext(one, _I64) for one in totals])

    return result(scores, types.int64, types.int64, _ordinal_type(scores.dtype)), generate


def _highest(typing: Any, scores: Any, index: Any, count: Any, size: Any) -> Any:
    """The highest ordinal among `count` scores, and the bit mask of those that are NaN."""
    result = types.Tuple([_ordinal_type(scores.dtype), types.int64])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ordinals, nans = _Block.of(context, builder, signature, arguments).filled(arguments[2])
        best = _fold(builder, ordinals, partial(_higher, builder))
        return context.make_tuple(builder, result, [best, nans])

    return _block_signature(result, scores, size), generate


def _raise_peaks(typing: Any, scores: Any, index: Any, count: Any, size: Any, peaks: Any) -> Any:
    """Raise each of the first `count` peaks to the score in its lane. A NaN raises nothing.

    `peaks` holds at least a block of ordinals, as float32 for 16-bit scores.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ordinals, _ = _Block.of(context, builder, signature, arguments).filled(arguments[2])
        if scores.dtype in _INFINITY_BITS:
            ordinals = builder.sitofp(ordinals, ir.VectorType(ir.FloatType(), ordinals.type.count))
        data = context.make_array(peaks)(context, builder, arguments[4]).data
        at = builder.bitcast(data, ordinals.type.as_pointer())
        builder.store(_higher(builder, ordinals, builder.load(at, align=1)), at, align=1)
        return context.get_dummy_value()

    fits = peaks.dtype == (types.float32 if scores.dtype in _INFINITY_BITS else scores.dtype)
    return _block_signature(types.none, scores, size, peaks) if fits else None, generate


def _count_higher(typing: Any, values: Any, index: Any, count: Any, higher: Any) -> Any:
    """For each float of the WIDE block at `index`, how many of the first `count` are higher.

    The int64 results go to the same places of `higher`. Both arrays hold the whole block.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index, count, results = arguments
        block = _Block(context, builder, values, array, WIDE)
        block.read(index)
        sums = cgutils.alloca_once_value(builder, block.integers(None))
        with cgutils.for_range(builder, count) as loop:
            rival = block.spread(builder.load(builder.gep(block.array.data, [loop.index])))
            flags = builder.sext(_test(builder, ">", rival, block.values), block.integers)
            builder.store(builder.sub(builder.load(sums), flags), sums)
        wide = builder.zext(builder.load(sums), ir.VectorType(_I64, block.lanes))
        data = builder.gep(context.make_array(higher)(context, builder, results).data, [index])
        builder.store(wide, builder.bitcast(data, wide.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(values, types.int64, types.int64, higher), generate


def _equal_keys(typing: Any, keys: Any, index: Any, count: Any, size: Any, key: Any) -> Any:
    """The bit mask of those among `count` signed integers that equal `key`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, key = _Block.of(context, builder, signature, arguments), arguments[4]
        narrow = builder.trunc(key, block.values.type.element)
        bits = block.bits(
            builder.icmp_signed("==", block.values, block.spread(narrow)), arguments[2]
        )
        fits = builder.icmp_signed("==", builder.sext(narrow, _I64), key)
        return builder.select(fits, bits, _I64(0))

    return _block_signature(types.int64, keys, size, types.int64), generate


def _store_row(typing: Any, table: Any, row: Any, values: Any) -> Any:
    """Write a tuple as one row of a contiguous int32 table that is as wide, two at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        start = builder.gep(data, [builder.mul(arguments[1], _I64(len(values)))])
        given = zip(cgutils.unpack_tuple(builder, arguments[2]), values, strict=True)
        words = [builder.zext(context.cast(builder, *one, types.int32), _I64) for one in given]
        for column in range(0, len(words), 2):
            pair = builder.or_(words[column], builder.shl(words[column + 1], _I64(32)))
            address = builder.bitcast(builder.gep(start, [_I64(column)]), _I64.as_pointer())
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
        wide = builder.sext(arguments[0], _I64)
        mask = builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", [wide], False)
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
