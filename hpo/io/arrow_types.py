"""Convert a column of any Arrow type to cells, which are numbers or text."""

import pyarrow as pa
from pyarrow import compute as pc

from hpo.io.cells import Cells, is_numeric, strip_cells

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400.0


def convert_to_cells(column: Cells) -> Cells:
    """Return numbers for numbers, decimals and durations, and text for other scalar types."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return convert_to_cells(column.dictionary_decode())
    if pa.types.is_float16(data_type):
        return column.cast(pa.float32())
    if is_numeric(column) or _is_list(data_type):
        return column
    if pa.types.is_decimal(data_type):
        # An integer may be an id of more digits than a float has, so it stays text.
        text = column.cast(pa.string())
        return text.cast(pa.float64()) if data_type.scale else strip_cells(text)
    if pa.types.is_duration(data_type):  # in days, as for a DataFrame
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS_PER_SECOND[data_type.unit] * _SECONDS_PER_DAY)
    if _is_binary(data_type):
        return pa.array(map(_format_bytes, column.to_pylist()), pa.string())
    return strip_cells(column)


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_binary(data_type: pa.DataType) -> bool:
    is_variable_size = data_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_variable_size or pa.types.is_fixed_size_binary(data_type)


def _format_bytes(value: bytes | None) -> str:
    """Return UTF-8 as text, which is how Impala and Hive store it, and other bytes in hex."""
    try:
        text = (value or b"").decode()
    except UnicodeDecodeError:
        text = "\0"
    return f"0x{value.hex()}" if value and "\0" in text else text.strip()
