"""A vectorised sum whose order, and so whose bits, are the same on every processor."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Callers leave out the first parameter, which numba's own annotation does not say.
intrinsic: Any = extending.intrinsic

_WIDTHS = (16, 4, 1)  # lanes of the main loop, and of those that take what is left


@intrinsic
def weighted_sum(_: Any, distances: Any, weights: Any, caps: Any, start: Any, stop: Any) -> Any:
    """The sum of weight × min(distance, cap) from `start` to `stop`. `caps` may be None."""
    arrays = (distances, weights) if caps == types.none else (distances, weights, caps)
    if any(array.layout != "C" for array in arrays):
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def load(index: int, place: Any, width: int) -> Any:
            data = context.make_array(arrays[index])(context, builder, args[index]).data
            vector = ir.VectorType(context.get_value_type(arrays[index].dtype), width)
            pointer = builder.bitcast(builder.gep(data, [place]), vector.as_pointer())
            return builder.load(pointer, align=1)

        first, last = args[3:]
        sums = ir.Constant(ir.VectorType(ir.DoubleType(), _WIDTHS[0]), None)
        for width in _WIDTHS:
            totals = cgutils.alloca_once_value(builder, sums := _folded(builder, sums, width))
            end = builder.sub(last, builder.and_(builder.sub(last, first), last.type(width - 1)))
            with cgutils.for_range_slice(builder, first, end, last.type(width)) as (place, _):
                near = load(0, place, width)
                if caps != types.none:
                    cap = load(2, place, width)
                    near = builder.select(builder.fcmp_ordered("<", near, cap), near, cap)
                terms = builder.fmul(load(1, place, width), builder.fpext(near, sums.type))
                builder.store(builder.fadd(builder.load(totals), terms), totals)
            first, sums = end, builder.load(totals)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(distances, weights, caps, types.intp, types.intp), emit


def _folded(builder: Any, sums: Any, width: int) -> Any:
    """Add the upper half of the lanes to the lower until `width` are left."""
    while (half := sums.type.count // 2) >= width:
        mask = ir.VectorType(ir.IntType(32), half)
        halves = (mask(list(range(first, first + half))) for first in (0, half))
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, lanes) for lanes in halves))
    return sums
