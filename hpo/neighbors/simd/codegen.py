"""Helpers for emitting LLVM IR. `builder` is an `llvmlite.ir.IRBuilder` throughout."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from hpo.neighbors.simd.alignment import LANE_COUNT

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
INT32_VECTOR = ir.VectorType(INT32, LANE_COUNT)


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic` decorator, annotated for mypy.

    `definition` takes Numba's typing context and the arguments' types, and returns a signature and
    a code generator. Compiled code calls the result without the typing context.
    """
    return intrinsic(definition)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int = LANE_COUNT) -> Any:
    """Emit a vector with `scalar` in each of its `lane_count` lanes."""
    zeros = ir.VectorType(scalar.type, lane_count)(None)
    first_lane = builder.insert_element(zeros, scalar, INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(INT32, lane_count)(None))


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a · b + c, which the CPU may fuse into one rounding."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)
