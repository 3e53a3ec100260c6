"""SIMD operations on arrays and bit masks that Numba does not generate from loops.

Arrays must be C-contiguous, and no index is bounds-checked. The width of a 2-D array must be a
multiple of LANE_COUNT.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.codegen import (
    INT32,
    INT32_VECTOR,
    INT64,
    define_intrinsic,
    emit_broadcast,
    emit_call,
    emit_multiply_add,
)

_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANE_COUNT)
_ACCUMULATOR_COUNT = 3  # vectors of running sums, which fill 12 of AVX2's 16 registers
# (256, 8): for each byte, the positions of its set bits, followed by those of its clear bits.
_IS_BIT_CLEAR = ~np.arange(256)[:, None] >> np.arange(8) & 1
_BIT_POSITIONS = np.argsort(_IS_BIT_CLEAR, kind="stable").astype(np.int32)


class ArrayArgument:
    """Emits accesses to an array argument of an intrinsic."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._array_type = array_type
        self._array = context.make_array(array_type)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def get_address(self, *index: Any, vector_type: Any = None) -> Any:
        """Return a pointer to the item at `index`, or to a vector that starts there."""
        address = cgutils.get_item_pointer(
            self._context, self._builder, self._array_type, self._array, index
        )
        return self._builder.bitcast(address, vector_type.as_pointer()) if vector_type else address

    def load(self, *index: Any, vector_type: Any = None) -> Any:
        return self._builder.load(self.get_address(*index, vector_type=vector_type), align=1)


def make_generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a Numba code generator that calls `emit(builder, *arguments)`, with arrays wrapped."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            ArrayArgument(context, builder, value_type, value)
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *arguments)

    return generate_code


def _emit_prefetch(builder: Any, address: Any) -> None:
    options = INT32(0), INT32(3), INT32(1)  # for reading, into all levels, of the data cache
    pointer = builder.bitcast(address, cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options)


@define_intrinsic
def mask_less_equal(_: Any, keys: Any, row: Any, start: Any, limit: Any) -> Any:
    """Return a mask of LANE_COUNT bits. Bit i is set if the int32 keys[row, start + i] ≤ limit."""

    def emit_code(builder: Any, keys: ArrayArgument, row: Any, start: Any, limit: Any) -> Any:
        loaded = keys.load(row, start, vector_type=INT32_VECTOR)
        is_within = builder.icmp_signed("<=", loaded, emit_broadcast(builder, limit))
        return builder.zext(builder.bitcast(is_within, ir.IntType(LANE_COUNT)), INT64)

    return types.int64(keys, types.intp, types.intp, types.int32), make_generator(emit_code)


@define_intrinsic
def count_greater(_: Any, keys: Any, row: Any, width: Any, limit: Any) -> Any:
    """Return how many of the int32 keys[row, :width] exceed `limit`.

    `width` is a multiple of LANE_COUNT. On AVX2, this is faster than counting the bits of masks.
    """

    def emit_code(builder: Any, keys: ArrayArgument, row: Any, width: Any, limit: Any) -> Any:
        counts = cgutils.alloca_once_value(builder, INT32_VECTOR(None))
        with cgutils.for_range_slice(builder, INT64(0), width, INT64(LANE_COUNT)) as (start, _):
            loaded = keys.load(row, start, vector_type=INT32_VECTOR)
            is_greater = builder.icmp_signed(">", loaded, emit_broadcast(builder, limit))
            increments = builder.zext(is_greater, INT32_VECTOR)
            builder.store(builder.add(builder.load(counts), increments), counts)
        reduction = f"llvm.vector.reduce.add.v{LANE_COUNT}i32"
        return emit_call(builder, reduction, INT32, builder.load(counts))

    return types.int32(keys, types.intp, types.intp, types.int32), make_generator(emit_code)


@define_intrinsic
def count_set_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), make_generator(lambda builder, mask: builder.ctpop(mask))


@define_intrinsic
def append_set_bits(_: Any, mask: Any, start: Any, positions: Any, count: Any) -> Any:
    """Append start + i to `positions[:count]` for each set bit i, and return the new count.

    It is branchless, so it may overwrite LANE_COUNT entries after `count` for any `mask`.
    """
    byte_vector = ir.VectorType(INT32, 8)

    def emit_code(builder: Any, mask: Any, start: Any, positions: ArrayArgument, count: Any) -> Any:
        table = builder.module.globals.get("bit_positions")
        if table is None:
            entries = [byte_vector(entry) for entry in _BIT_POSITIONS.tolist()]
            constant = ir.ArrayType(byte_vector, len(entries))(entries)
            table = cgutils.global_constant(builder, "bit_positions", constant)
        for bit in range(0, LANE_COUNT, 8):
            byte = builder.and_(builder.lshr(mask, INT64(bit)), INT64(0xFF))
            offset = builder.add(emit_broadcast(builder, start, 8), byte_vector([bit] * 8))
            appended = builder.add(builder.load(builder.gep(table, [INT32(0), byte])), offset)
            builder.store(appended, positions.get_address(count, vector_type=byte_vector), align=1)
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.int64(types.int64, types.int32, positions, types.int64), make_generator(emit_code)


@define_intrinsic
def find_max_below(_: Any, keys: Any, row: Any, limit: Any) -> Any:
    """Return the largest of the int32 `keys[row]` that is below `limit`, and at least −1."""

    def emit_code(builder: Any, keys: ArrayArgument, row: Any, limit: Any) -> Any:
        maxima = cgutils.alloca_once_value(builder, INT32_VECTOR([-1] * LANE_COUNT))
        step = INT64(LANE_COUNT)
        with cgutils.for_range_slice(builder, INT64(0), keys.shape[1], step) as (start, _):
            loaded = keys.load(row, start, vector_type=INT32_VECTOR)
            previous = builder.load(maxima)
            larger = builder.select(builder.icmp_signed(">", loaded, previous), loaded, previous)
            is_below = builder.icmp_signed("<", loaded, emit_broadcast(builder, limit))
            builder.store(builder.select(is_below, larger, previous), maxima)
        reduction = f"llvm.vector.reduce.smax.v{LANE_COUNT}i32"
        return emit_call(builder, reduction, INT32, builder.load(maxima))

    return types.int32(keys, types.intp, types.int32), make_generator(emit_code)


@define_intrinsic
def sum_weighted_rows(
    _: Any, table: Any, shift: Any, rows: Any, next_rows: Any, weights: Any, sums: Any
) -> Any:
    """Compute `sums[:] = weights @ (table[rows] << shift).view(float32)` for a uint16 `table`.

    It keeps the running sums in registers, where a Numba loop would keep them in memory. It may
    fuse multiplication and addition, so the last bits depend on the CPU. It prefetches
    `next_rows`, the `rows` of the next call, which have the same length.
    """

    def emit_code(
        builder: Any,
        table: ArrayArgument,
        shift: Any,
        rows: ArrayArgument,
        next_rows: ArrayArgument,
        weights: ArrayArgument,
        sums: ArrayArgument,
    ) -> None:
        def sum_columns(starts: list[Any]) -> None:
            """Emit the sums of the vectors of columns that begin at `starts`."""
            totals = [cgutils.alloca_once_value(builder, _FLOAT32_VECTOR(None)) for _ in starts]
            with cgutils.for_range(builder, rows.shape[0]) as loop:
                row = builder.sext(rows.load(loop.index), INT64)
                next_row = builder.sext(next_rows.load(loop.index), INT64)
                weight = emit_broadcast(builder, weights.load(loop.index))
                for start, total in zip(starts, totals, strict=True):
                    _emit_prefetch(builder, table.get_address(next_row, start))
                    codes = table.load(row, start, vector_type=_INT16_VECTOR)
                    widened = builder.zext(codes, INT32_VECTOR)
                    bits = builder.shl(widened, emit_broadcast(builder, shift))
                    values = builder.bitcast(bits, _FLOAT32_VECTOR)
                    updated = emit_multiply_add(builder, weight, values, builder.load(total))
                    builder.store(updated, total)
            for start, total in zip(starts, totals, strict=True):
                result = builder.load(total)
                builder.store(result, sums.get_address(start, vector_type=_FLOAT32_VECTOR), align=1)

        begin = INT64(0)
        width = table.shape[1]
        for step in (_ACCUMULATOR_COUNT * LANE_COUNT, LANE_COUNT):  # wide steps, then the remainder
            end = builder.sub(width, builder.urem(builder.sub(width, begin), INT64(step)))
            with cgutils.for_range_slice(builder, begin, end, INT64(step)) as (column, _):
                sum_columns([builder.add(column, INT64(i)) for i in range(0, step, LANE_COUNT)])
            begin = end

    signature = types.void(table, types.int32, rows, next_rows, weights, sums)
    return signature, make_generator(emit_code)


@define_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache. `index` may be out of bounds."""

    def emit_code(builder: Any, array: ArrayArgument, index: Any) -> None:
        _emit_prefetch(builder, array.get_address(index))

    return types.void(array, types.intp), make_generator(emit_code)
