"""The product of small float32 matrices, for compiled code.

A BLAS call costs more than such a product does. Here, each entry is summed in the order of the
inner axis, so it does not depend on the matrices' other dimensions. Multiplication and addition may
be fused, so the last bits depend on the CPU.

`left` may have any strides, so a transposed view needs no copy. The rows of `right` and of `out`
must be contiguous, and `out` must not overlap the other two. No shape is checked: the inner
axis has the length of a row of `left`, so `right` may have more rows than are used.
"""

from itertools import batched
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from hpo.neighbors.simd.codegen import (
    INT32,
    INT64,
    define_intrinsic,
    emit_broadcast,
    emit_call,
    emit_multiply_add,
)

_FLOAT32 = ir.FloatType()
# The (rows, columns) of the tiles of `out` whose sums are held in registers. A wide tile fills 12
# of AVX2's 16 registers. Narrow tiles are masked, and cover the remaining columns.
_WIDE_TILE = 6, 16
_NARROW_TILE = 6, 8


class _Matrix(NamedTuple):
    """The LLVM values that describe a 2-D array. The strides are in bytes."""

    data: Any
    row_count: Any
    column_count: Any
    row_stride: Any
    column_stride: Any

    def get_address(self, builder: Any, row: Any, column: Any, value_type: Any) -> Any:
        offset = builder.add(
            builder.mul(row, self.row_stride), builder.mul(column, self.column_stride)
        )
        return cgutils.pointer_add(builder, self.data, offset, value_type.as_pointer())


class _Product(NamedTuple):
    left: _Matrix
    right: _Matrix
    out: _Matrix
    accumulates: bool


def _emit_load(builder: Any, address: Any, mask: Any) -> Any:
    vector_type = address.type.pointee
    if mask is None:
        return builder.load(address, align=1)
    name = f"llvm.masked.load.v{vector_type.count}f32.p0"
    return emit_call(builder, name, vector_type, address, INT32(1), mask, vector_type(None))


def _emit_store(builder: Any, values: Any, address: Any, mask: Any) -> None:
    if mask is None:
        builder.store(values, address, align=1)
    else:
        name = f"llvm.masked.store.v{values.type.count}f32.p0"
        emit_call(builder, name, ir.VoidType(), values, address, INT32(1), mask)


def _emit_strip(
    builder: Any, product: _Product, column: Any, tile: tuple[int, int], mask: Any = None
) -> None:
    """Emit the tiles of all rows of `out` that start at `column`, in the lanes of `mask`."""
    left, right, out, accumulates = product
    height, width = tile
    vector_type = ir.VectorType(_FLOAT32, width)
    last_row = builder.sub(out.row_count, INT64(1))
    with cgutils.for_range_slice(builder, INT64(0), out.row_count, INT64(height)) as (first_row, _):
        # A tile that extends beyond the last row repeats that row, with the same result.
        rows = [builder.add(first_row, INT64(offset)) for offset in range(height)]
        rows = [
            builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows
        ]
        addresses = [out.get_address(builder, row, column, vector_type) for row in rows]
        totals = [
            cgutils.alloca_once_value(
                builder, _emit_load(builder, address, mask) if accumulates else vector_type(None)
            )
            for address in addresses
        ]
        with cgutils.for_range(builder, left.column_count) as loop:
            values = _emit_load(
                builder, right.get_address(builder, loop.index, column, vector_type), mask
            )
            for row, total in zip(rows, totals, strict=True):
                factor = builder.load(left.get_address(builder, row, loop.index, _FLOAT32))
                factors = emit_broadcast(builder, factor, width)
                updated = emit_multiply_add(builder, factors, values, builder.load(total))
                builder.store(updated, total)
        for address, total in zip(addresses, totals, strict=True):
            _emit_store(builder, builder.load(total), address, mask)


def _emit_product(builder: Any, product: _Product) -> None:
    column_count = product.out.column_count
    wide_step, narrow_width = INT64(_WIDE_TILE[1]), _NARROW_TILE[1]
    wide_end = builder.sub(column_count, builder.urem(column_count, wide_step))
    with cgutils.for_range_slice(builder, INT64(0), wide_end, wide_step) as (column, _):
        _emit_strip(builder, product, column, _WIDE_TILE)
    lanes = ir.VectorType(INT32, narrow_width)(list(range(narrow_width)))
    with cgutils.for_range_slice(builder, wide_end, column_count, INT64(narrow_width)) as (
        column,
        _,
    ):
        remainder = builder.trunc(builder.sub(column_count, column), INT32)
        mask = builder.icmp_signed("<", lanes, emit_broadcast(builder, remainder, narrow_width))
        _emit_strip(builder, product, column, _NARROW_TILE, mask)


def _get_product_function(module: Any, argument_types: list[Any], accumulates: bool) -> Any:
    """Return the LLVM function of the fields of three `_Matrix`. All calls in `module` share it."""
    name = "add_matrix_product" if accumulates else "multiply_matrices"
    function_type = ir.FunctionType(ir.VoidType(), argument_types)
    function = cgutils.get_or_insert_function(module, function_type, name)
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        left, right, out = (
            _Matrix(*fields) for fields in batched(function.args, len(_Matrix._fields), strict=True)
        )
        _emit_product(builder, _Product(left, right, out, accumulates))
        builder.ret_void()
    return function


def _define_product(*array_types: Any, accumulates: bool) -> Any:
    """Return the signature and the code generator, or None unless all are float32 matrices."""
    if any(array_type.dtype != types.float32 or array_type.ndim != 2 for array_type in array_types):
        return None

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        arguments: list[Any] = []
        for array_type, value in zip(array_types, values, strict=True):
            array = context.make_array(array_type)(context, builder, value)
            shape, strides = (
                cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides)
            )
            arguments += _Matrix(array.data, *shape, *strides)
        argument_types = [argument.type for argument in arguments]
        builder.call(_get_product_function(builder.module, argument_types, accumulates), arguments)

    return types.void(*array_types), generate_code


@define_intrinsic
def multiply_matrices(_: Any, left: Any, right: Any, out: Any) -> Any:
    """Compute `out[:] = left @ right`."""
    return _define_product(left, right, out, accumulates=False)


@define_intrinsic
def add_matrix_product(_: Any, left: Any, right: Any, out: Any) -> Any:
    """Compute `out += left @ right`."""
    return _define_product(left, right, out, accumulates=True)
