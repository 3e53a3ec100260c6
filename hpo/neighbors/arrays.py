"""Array conversion for compiled code."""

import numpy as np


def as_read_only(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Return a read-only, C-contiguous view of `array`, which is copied only if necessary.

    Numba compiles a function once per combination of dtype, layout and writability. Passing every
    array in this form lets in-memory and memory-mapped arrays share one compiled version.
    """
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
