"""SIMD operations on uint8 arrays, which must be C-contiguous. No index is bounds-checked."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from hpo.neighbors.simd.codegen import INT32, INT64, define_intrinsic, emit_broadcast, emit_call
from hpo.neighbors.simd.intrinsics import ArrayArgument, make_generator

SUM_COUNT = 256  # the sums that `write_mismatches` holds in registers, half of those that AVX2 has
MINIMUM_COUNT = 8
MASK_SIZE = 64

_UINT8 = ir.IntType(8)
_SUM_VECTOR = ir.VectorType(_UINT8, SUM_COUNT)
_WORD_VECTOR = ir.VectorType(ir.IntType(16), SUM_COUNT // 2)


def _emit_unsigned_call(builder: Any, name: str, a: Any, b: Any) -> Any:
    return emit_call(builder, f"llvm.{name}.v{a.type.count}i8", a.type, a, b)


def _emit_lanes(builder: Any, values: Any, lanes: range) -> Any:
    return builder.shuffle_vector(values, values, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _emit_weighting(builder: Any, values: Any, weight: Any) -> Any:
    """Emit ⌊values · weight / 256⌋. The low and high bytes of 16-bit words are multiplied apart."""
    words = builder.bitcast(values, _WORD_VECTOR)
    weights = emit_broadcast(builder, weight, _WORD_VECTOR.count)
    byte_size, low_mask = (_WORD_VECTOR([n] * _WORD_VECTOR.count) for n in (8, 0xFF))
    low = builder.lshr(builder.mul(builder.and_(words, low_mask), weights), byte_size)
    high = builder.mul(builder.lshr(words, byte_size), weights)
    high = builder.and_(high, builder.not_(low_mask))
    return builder.bitcast(builder.or_(low, high), _SUM_VECTOR)


@define_intrinsic
def write_mismatches(
    _: Any, tile: Any, columns: Any, ranges: Any, weight: Any, out: Any, limit: Any
) -> Any:
    """Measure how far the lanes of a (columns, SUM_COUNT) `tile` are outside the given ranges.

    With y = tile[columns[j]] and (low, high) = ranges[j], it writes to `out`

        Σ max(low − y, 0) + ⌊weight / 256 · Σ max(y − high, 0)⌋

    where every sum saturates at 255, and `weight` is at most 256. `columns` is uint32. It returns
    a tuple of masks of MASK_SIZE lanes each, whose bits mark the results of at most `limit`.
    """
    masks_type = types.UniTuple(types.uint64, SUM_COUNT // MASK_SIZE)

    def emit_code(builder: Any, *arguments: Any) -> Any:
        tile, columns, ranges, weight, out, limit = arguments

        def emit_sums(is_upper: bool) -> Any:
            totals = cgutils.alloca_once_value(builder, _SUM_VECTOR(None))
            with cgutils.for_range(builder, columns.shape[0]) as loop:
                column = builder.zext(columns.load(loop.index), INT64)
                y = tile.load(column, INT64(0), vector_type=_SUM_VECTOR)
                end = emit_broadcast(
                    builder, ranges.load(loop.index, INT64(int(is_upper))), SUM_COUNT
                )
                terms = _emit_unsigned_call(
                    builder, "usub.sat", *((y, end) if is_upper else (end, y))
                )
                updated = _emit_unsigned_call(builder, "uadd.sat", builder.load(totals), terms)
                builder.store(updated, totals)
            return builder.load(totals)

        result = cgutils.alloca_once_value(builder, emit_sums(is_upper=False))
        with builder.if_then(cgutils.is_not_null(builder, weight)):
            weighted = _emit_weighting(builder, emit_sums(is_upper=True), weight)
            builder.store(
                _emit_unsigned_call(builder, "uadd.sat", builder.load(result), weighted), result
            )
        sums = builder.load(result)
        builder.store(sums, out.get_address(INT64(0), vector_type=_SUM_VECTOR), align=1)
        limits, masks = emit_broadcast(builder, limit, MASK_SIZE), []
        for start in range(0, SUM_COUNT, MASK_SIZE):
            part = _emit_lanes(builder, sums, range(start, start + MASK_SIZE))
            masks.append(builder.bitcast(builder.icmp_unsigned("<=", part, limits), INT64))
        return cgutils.pack_array(builder, masks)

    signature = masks_type(tile, columns, ranges, types.uint16, out, types.uint8)
    return signature, make_generator(emit_code)


@define_intrinsic
def fold_minima(_: Any, sums: Any) -> Any:
    """For i < MINIMUM_COUNT, set `sums[i]` to the minimum of `sums[i:SUM_COUNT:MINIMUM_COUNT]`."""

    def emit_code(builder: Any, sums: ArrayArgument) -> None:
        result = sums.load(INT64(0), vector_type=_SUM_VECTOR)
        while (size := result.type.count) > MINIMUM_COUNT:
            low = _emit_lanes(builder, result, range(size // 2))
            high = _emit_lanes(builder, result, range(size // 2, size))
            result = _emit_unsigned_call(builder, "umin", low, high)
        builder.store(result, sums.get_address(INT64(0), vector_type=result.type), align=1)

    return types.void(sums), make_generator(emit_code)
