"""Vectors of 64 numbers inside numba code.

These are LLVM's generic vectors, so each processor gets its own instructions. Left to its
auto-vectoriser, LLVM cannot keep sums in registers across a loop over a table's columns.
Offsets are flat and unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Callers leave out the first parameter, which numba's own annotation does not say.
intrinsic: Any = extending.intrinsic

LANES = 64
QUADS = LANES // 4
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), list(order))
    return builder.shuffle_vector(a, b, mask)


def _repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _INDEX(0)), empty, [0] * count)


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(relation, a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if _is_float(a) else builder.add(a, b)


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b) if _is_float(a) else builder.sub(a, b)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b) if _is_float(a) else builder.mul(a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, "<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, ">", a, b), a, b)


def _apart(builder: Any, a: Any, b: Any) -> Any:
    difference = _subtract(builder, a, b)
    return _greater(builder, difference, _subtract(builder, difference.type(None), difference))


def _where_zero(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, "==", a, a.type(None)), b, b.type(None))


def _lanewise(emit: Callable[..., Any]) -> Any:
    def define(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda _context, builder, _signature, args: emit(builder, *args)

    return intrinsic(define)


def _define_operator(symbols: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Lanes) and a == b else None)
        lower_builtin(symbol, Lanes, Lanes)(lambda _c, builder, _s, args: emit(builder, *args))


# Integer sums wrap round, so only a final result has to fit.
_define_operator((operator.add, operator.iadd), _add)
_define_operator((operator.sub, operator.isub), _subtract)
_define_operator((operator.mul,), _multiply)
_define_operator((operator.and_,), ir.IRBuilder.and_)
_define_operator((operator.or_,), ir.IRBuilder.or_)
_define_operator((operator.xor,), ir.IRBuilder.xor)
type_callable(operator.invert)(lambda _: lambda a: a if isinstance(a, Lanes) else None)
lower_builtin(operator.invert, Lanes)(lambda _c, builder, _s, args: builder.not_(*args))
lesser = _lanewise(_lesser)
greater = _lanewise(_greater)
apart = _lanewise(_apart)  # |a - b|
where_zero = _lanewise(_where_zero)  # b in the lanes where a is 0, and 0 in the others


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """Read one element, without numba's test for a negative index."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *args))

    return array.dtype(array, types.intp), emit


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, *args[:2]))

    return types.void(array, types.intp, array.dtype), emit


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = builder.bitcast(_pointer(context, builder, array, *args), vector.as_pointer())
        return builder.load(pointer, align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def copy(_: Any, source: Any, target: Any, offset: Any, count: Any) -> Any:
    """Copy the first elements of `source` to an offset in `target`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        start = context.make_array(source)(context, builder, args[0]).data
        place = _pointer(context, builder, target, *args[1:3])
        cgutils.raw_memcpy(builder, place, start, args[3], source.dtype.bitwidth // 8)

    return types.void(source, source, types.intp, types.intp), emit


@intrinsic
def keep_first(_: Any, lanes: Any, count: Any, filler: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(_INDEX, LANES), list(range(LANES)))
        is_kept = _compare(builder, "<", numbers, _repeat(builder, args[1]))
        return builder.select(is_kept, args[0], _repeat(builder, args[2]))

    return lanes(lanes, types.int32, lanes.dtype), emit


@intrinsic
def repeat(_: Any, value: Any, like: Any) -> Any:
    """Put `value` in every lane, as the element type of `like`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _repeat(builder, args[0])

    return Lanes(like.dtype)(like.dtype, like), emit


@intrinsic
def repeat_bytes(_: Any, quad: Any) -> Any:
    """Repeat the four low bytes of `quad`. Unlike a single byte, that takes only a load."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quads = _repeat(builder, args[0], QUADS)
        return builder.bitcast(quads, context.get_value_type(signature.return_type))

    return Lanes(types.uint8)(types.int32), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch the memory of a vector. It need not exist."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        start = builder.bitcast(_pointer(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, LANES * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(start, [_INDEX(line)]), *map(_INDEX, (0, 2, 1))])

    return types.void(array, types.intp), emit


@intrinsic
def where_equal(_: Any, a: Any, b: Any, value: Any) -> Any:
    """Put `value` in the lanes where a equals b, and 0 in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        is_equal = _compare(builder, "==", args[0], args[1])
        return builder.select(is_equal, _repeat(builder, args[2]), args[0].type(None))

    return a(a, b, a.dtype), emit


@intrinsic
def widen(_: Any, counts: Any, like: Any) -> Any:
    """Widen bytes to integers. Lane i comes from byte 4 * (i % 16) + i // 16.

    That order needs only shifts and masks, where the natural one would need shuffles.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quads = builder.bitcast(args[0], ir.VectorType(_INDEX, QUADS))
        shifts = (0, 8, 16, 24)  # little-endian, like every platform that numba supports
        parts = [builder.and_(builder.lshr(quads, quads.type(s)), quads.type(255)) for s in shifts]
        halves = [_shuffle(builder, parts[i], parts[i + 1], range(LANES // 2)) for i in (0, 2)]
        whole = _shuffle(builder, halves[0], halves[1], range(LANES))
        return builder.zext(whole, context.get_value_type(signature.return_type))

    return Lanes(like.dtype)(counts, like), emit


@intrinsic
def narrow(_: Any, lanes: Any) -> Any:
    """Take the low bytes, in the order that `widen` reads."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.VectorType(ir.IntType(8), LANES))
        return _shuffle(builder, low, low, [byte // 4 + 16 * (byte % 4) for byte in range(LANES)])

    return Lanes(types.uint8)(lanes), emit


@intrinsic
def rounded(_: Any, floats: Any) -> Any:
    """Round float64 lanes as `np.rint` does."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.rint.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return floats(floats), emit


@intrinsic
def count_bits(_: Any, lanes: Any) -> Any:
    """Count the set bits of each int32 lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.ctpop.v{LANES}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return lanes(lanes), emit


@intrinsic
def truncate(_: Any, floats: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptosi(args[0], context.get_value_type(signature.return_type))

    return Lanes(like.dtype)(floats, like), emit


@intrinsic
def ratio(_: Any, a: Any, b: Any) -> Any:
    """Divide float32(a) by float32(b)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.fdiv(builder.sitofp(args[0], vector), builder.sitofp(args[1], vector))

    return Lanes(types.float32)(a, b), emit


@intrinsic
def or_else(_: Any, floats: Any, value: Any) -> Any:
    """Replace NaN by `value`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        is_number = builder.fcmp_ordered("ord", args[0], args[0])
        return builder.select(is_number, args[0], _repeat(builder, args[1]))

    return floats(floats, floats.dtype), emit


@intrinsic
def float_bits(_: Any, floats: Any) -> Any:
    """Return the bits of one float32, or of lanes. From 0 up they sort alike, with NaN last."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return (Lanes(types.int32) if isinstance(floats, Lanes) else types.int32)(floats), emit


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """Undo `float_bits` for one number."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.int32), emit


@intrinsic
def doubles(_: Any, bits: Any, most: Any) -> Any:
    """Undo `float_bits`, as float64. Lanes whose bits exceed `most` become infinite."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        floats = builder.bitcast(args[0], ir.VectorType(ir.FloatType(), LANES))
        is_beyond = _compare(builder, ">", args[0], _repeat(builder, args[1]))
        return builder.select(is_beyond, vector(float("inf")), builder.fpext(floats, vector))

    return Lanes(types.float64)(bits, types.int32), emit


def _least(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        low = _shuffle(builder, vector, vector, range(half))
        vector = _lesser(builder, low, _shuffle(builder, vector, vector, range(half, 2 * half)))
    return builder.extract_element(vector, _INDEX(0))


@intrinsic
def least(_: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), lambda _context, builder, _signature, args: _least(builder, *args)


@intrinsic
def store_quad_minima(_: Any, array: Any, offset: Any, bits: Any) -> Any:
    """Store the least of each four lanes. Those 16 then follow again as ranks, for `next_rank`.

    A rank is a minimum with its place in the low four bits.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = args[2]
        while (count := vector.type.count) > QUADS:
            pairs = (_shuffle(builder, vector, vector, range(side, count, 2)) for side in (0, 1))
            vector = _lesser(builder, *pairs)
        ranks = builder.and_(vector, vector.type(-QUADS))
        ranks = builder.or_(ranks, vector.type(list(range(QUADS))))
        joined = _shuffle(builder, vector, ranks, range(2 * QUADS))
        pointer = _pointer(context, builder, array, *args[:2])
        builder.store(joined, builder.bitcast(pointer, joined.type.as_pointer()), align=1)

    return types.void(array, types.intp, bits), emit


@intrinsic
def next_rank(_: Any, array: Any, offset: Any, last: Any) -> Any:
    """Return the least rank above `last` of those stored at the offset, or 2**31 - 1."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_INDEX, QUADS)
        pointer = builder.gep(_pointer(context, builder, array, *args[:2]), [_INDEX(QUADS)])
        ranks = builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)
        is_later = _compare(builder, ">", ranks, _repeat(builder, args[2], QUADS))
        return _least(builder, builder.select(is_later, ranks, vector(2**31 - 1)))

    return types.int32(array, types.intp, types.int32), emit


@intrinsic
def lanes_below(_: Any, lanes: Any, limit: Any) -> Any:
    """Set a bit for each lane that is less than `limit`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        is_below = _compare(builder, "<", args[0], _repeat(builder, args[1]))
        return builder.bitcast(is_below, ir.IntType(LANES))

    return types.int64(lanes, lanes.dtype), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def mirror_square(_: Any, source: Any, target: Any, top: Any, left: Any) -> Any:
    """Copy a square with sides of 16 bytes to its mirror place in another square array."""
    side = 128 // source.dtype.bitwidth

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(source.dtype), side)
        stride = builder.extract_value(
            context.make_array(source)(context, builder, args[0]).shape, 1
        )

        def line(array: Any, row: Any, column: Any, step: int) -> Any:
            offset = builder.add(builder.mul(builder.add(row, row.type(step)), stride), column)
            pointer = _pointer(context, builder, source, array, offset)
            return builder.bitcast(pointer, vector.as_pointer())

        lines = [builder.load(line(args[0], args[2], args[3], i), align=1) for i in range(side)]
        zipped = [place // 2 + place % 2 * side for place in range(2 * side)]
        for _round in range(side.bit_length() - 1):  # interleaving the halves log2(side) times
            pairs = zip(lines[: side // 2], lines[side // 2 :], strict=True)
            halves = (zipped[:side], zipped[side:])
            lines = [_shuffle(builder, a, b, order) for a, b in pairs for order in halves]
        for i, values in enumerate(lines):
            builder.store(values, line(args[1], args[3], args[2], i), align=1)

    return types.void(source, source, types.intp, types.intp), emit
