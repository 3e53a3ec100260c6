"""A Numba type for LANE_COUNT numbers in SIMD registers, with elementwise operations.

Numba auto-vectorizes only long inner loops over memory. This type vectorizes any formula. A vector
supports + − * / > == != with another vector or a scalar, and every operation rounds as it does on
scalars. A comparison with NaN is false, even `!=`. Elementwise functions have their NumPy names.

A *narrow* vector has NARROW_LANE_COUNT lanes, for a loop that holds several vectors in registers.

Arrays must be C-contiguous, and no index is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import models, overload, register_model

from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.codegen import (
    INT32,
    INT32_VECTOR,
    define_intrinsic,
    emit_broadcast,
    emit_call,
    emit_multiply_add,
)

NARROW_LANE_COUNT = 4

Vector = Any  # for annotations: the type exists only in compiled code, which mypy cannot follow

_LLVM_LANE_TYPES = {
    types.float64: ir.DoubleType(),
    types.float32: ir.FloatType(),
    types.bool_: ir.IntType(1),
}


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        self.llvm_type = ir.VectorType(_LLVM_LANE_TYPES[dtype], lane_count)
        super().__init__(f"vector({dtype}, {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


_NARROW_TYPE = _VectorType(types.float64, NARROW_LANE_COUNT)


def _is_mask(operand_type: Any) -> bool:
    return isinstance(operand_type, _VectorType) and operand_type.dtype == types.bool_


def _cast_to_vector(
    context: Any, builder: Any, value: Any, source_type: Any, target_type: _VectorType
) -> Any:
    """Emit the conversion of a scalar or a float vector to `target_type`."""
    if not isinstance(source_type, _VectorType):
        scalar = context.cast(builder, value, source_type, target_type.dtype)
        return emit_broadcast(builder, scalar, target_type.lane_count)
    if source_type == target_type:
        return value
    convert = builder.fpext if target_type.dtype == types.float64 else builder.fptrunc
    return convert(value, target_type.llvm_type)


def _define_operation(
    emit: Callable[..., Any], *operand_types: Any, result_dtype: Any = None
) -> Any:
    """Return the signature and the code generator of `emit(builder, *vectors)`.

    Operands other than masks are converted to the widest float vector among `operand_types`, or to
    float64 if there is none. The result has that type, unless `result_dtype` is given: a lane type
    gives a vector, and any other type a scalar.
    """
    float_types = [
        operand_type
        for operand_type in operand_types
        if isinstance(operand_type, _VectorType) and not _is_mask(operand_type)
    ]
    common_type = max(
        float_types,
        key=lambda float_type: float_type.dtype.bitwidth,
        default=_VectorType(types.float64),
    )

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vectors = [
            operand
            if _is_mask(operand_type)
            else _cast_to_vector(context, builder, operand, operand_type, common_type)
            for operand_type, operand in zip(operand_types, operands, strict=True)
        ]
        return emit(builder, *vectors)

    result_type = common_type if result_dtype is None else result_dtype
    if result_dtype in _LLVM_LANE_TYPES:
        result_type = _VectorType(result_dtype, common_type.lane_count)
    return result_type(*operand_types), generate_code


def _emit_unary_call(builder: Any, name: str, return_type: Any, operand: Any) -> Any:
    """Emit a call of the overload of `llvm.<name>` for the vector `operand`."""
    overload_name = f"llvm.{name}.v{operand.type.count}{operand.type.element.intrinsic_name}"
    return emit_call(builder, overload_name, return_type, operand)


def _register_operator(function: Any, emit: Callable[..., Any], result_dtype: Any = None) -> None:
    """Overload the binary operator `function` for operands of which at least one is a vector."""
    apply = define_intrinsic(
        lambda _, a, b: _define_operation(emit, a, b, result_dtype=result_dtype)
    )

    @overload(function, jit_options={"forceinline": True}, strict=False)
    def select_implementation(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if _VectorType in (type(a), type(b)) else None


def _make_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _make_selection(symbol: str) -> Callable[..., Any]:
    """Return the emitter of `a if a <symbol> b else b`."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.iadd, ir.IRBuilder.fadd)
_register_operator(operator.isub, ir.IRBuilder.fsub)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_operator(operator.gt, _make_comparison(">"), types.bool_)
_register_operator(operator.eq, _make_comparison("=="), types.bool_)
_register_operator(operator.ne, _make_comparison("!="), types.bool_)


@define_intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return _define_operation(ir.IRBuilder.select, condition, if_true, if_false)


@define_intrinsic
def has_true_lane(_: Any, mask: Any) -> Any:
    def generate_code(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        bits = builder.bitcast(operands[0], ir.IntType(mask.lane_count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.bool_(mask), generate_code


@define_intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the elementwise minimum, which is `b` where `a` is NaN."""
    return _define_operation(_make_selection("<"), a, b)


@define_intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the elementwise maximum, which is `b` where `a` is NaN."""
    return _define_operation(_make_selection(">"), a, b)


@define_intrinsic
def minimum_non_negative(_: Any, a: Any, b: Any) -> Any:
    """Like `minimum`, for float32 of at least +0. It compares integers, as more CPU ports can."""

    def emit_code(builder: Any, a: Any, b: Any) -> Any:
        a_bits, b_bits = builder.bitcast(a, INT32_VECTOR), builder.bitcast(b, INT32_VECTOR)
        min_bits = builder.select(builder.icmp_signed("<", a_bits, b_bits), a_bits, b_bits)
        return builder.bitcast(min_bits, a.type)

    return _define_operation(emit_code, a, b)


@define_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c. A CPU that fuses them rounds only once, so the last bit depends on it."""
    return _define_operation(emit_multiply_add, a, b, c)


@define_intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _define_operation(lambda builder, a: _emit_unary_call(builder, "sqrt", a.type, a), a)


@define_intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _define_operation(lambda builder, a: _emit_unary_call(builder, "fabs", a.type, a), a)


@define_intrinsic
def replace_bits(_: Any, a: Any, kept_mask: Any, new_bits: Any) -> Any:
    """Return the float64 vector with the bits `a & kept_mask | new_bits`, for int64 scalars."""

    def generate_code(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        mask, addition = (emit_broadcast(builder, value, a.lane_count) for value in operands[1:])
        bits = builder.and_(builder.bitcast(operands[0], mask.type), mask)
        return builder.bitcast(builder.or_(bits, addition), a.llvm_type)

    return a(a, types.int64, types.int64), generate_code


@define_intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a float64 vector with `scalar` in every lane."""
    return _define_operation(lambda _, converted: converted, scalar)


@define_intrinsic
def to_float32(_: Any, a: Any) -> Any:
    """Round a float64 vector to float32."""
    result_type = _VectorType(types.float32)
    return _define_operation(
        lambda builder, a: builder.fptrunc(a, result_type.llvm_type), a, result_dtype=types.float32
    )


@define_intrinsic
def find_min_bits(_: Any, a: Any) -> Any:
    """Return the int32 bits of the smallest lane of a non-negative float32 vector."""

    def emit_code(builder: Any, a: Any) -> Any:
        keys = builder.bitcast(a, INT32_VECTOR)
        return _emit_unary_call(builder, "vector.reduce.smin", INT32, keys)

    return _define_operation(emit_code, a, result_dtype=types.int32)


def _emit_address(
    context: Any,
    builder: Any,
    array_type: Any,
    array: Any,
    start: Any,
    lane_count: int = LANE_COUNT,
) -> Any:
    """Emit a vector pointer to `array.flat[start]`."""
    data = context.make_array(array_type)(context, builder, array).data
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), lane_count)
    return builder.bitcast(builder.gep(data, [start]), vector_type.as_pointer())


@define_intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start : start + LANE_COUNT]`.

    A uint16 array is read as bfloat16, the upper half of a float32, and gives a float32 vector.
    """
    is_bfloat16 = array.dtype == types.uint16
    result_type = _VectorType(types.float32 if is_bfloat16 else array.dtype)

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        loaded = builder.load(_emit_address(context, builder, array, *operands), align=1)
        if not is_bfloat16:
            return loaded
        bits = builder.shl(builder.zext(loaded, INT32_VECTOR), INT32_VECTOR([16] * LANE_COUNT))
        return builder.bitcast(bits, result_type.llvm_type)

    return result_type(array, types.intp), generate_code


@define_intrinsic
def load_narrow(_: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start : start + NARROW_LANE_COUNT]` of a float64 array."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        address = _emit_address(
            context, builder, array, operands[0], operands[1], NARROW_LANE_COUNT
        )
        return builder.load(address, align=1)

    return _NARROW_TYPE(array, types.intp), generate_code


@define_intrinsic
def broadcast_narrow(_: Any, scalar: Any) -> Any:
    """Return a narrow float64 vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return _cast_to_vector(context, builder, operands[0], scalar, _NARROW_TYPE)

    return _NARROW_TYPE(scalar), generate_code


@define_intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Write the bits of the vector `values` to `array.flat`, from `start` on.

    The array's items must be as wide as the lanes. An integer array receives the values' keys.
    """

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> None:
        address = _emit_address(
            context, builder, array, operands[0], operands[1], values.lane_count
        )
        builder.store(builder.bitcast(operands[2], address.type.pointee), address, align=1)

    return types.void(array, types.intp, values), generate_code
