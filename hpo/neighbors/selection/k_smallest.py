"""Select the k smallest keys of a short array, with ties going to the lowest id.

Unlike quickselect, these functions never move a key: they count the keys below a pivot, which is
branchless and vectorizes.
"""

import numpy as np

from hpo.neighbors.jit import jit_internal
from hpo.neighbors.selection.keys import PADDING_KEY, to_int32
from hpo.neighbors.simd.alignment import LANE_COUNT, round_up_to_lanes

_FINE_KEY_SHIFT = 4  # fits the range of three consecutive coarse keys into an int32


@jit_internal
def find_kth_key(key_buffer: np.ndarray, size: int, k: int, slack: int) -> int:
    """Return the (k + j)-th smallest of the int32 `key_buffer[:size]`, for some 0 ≤ j ≤ `slack`.

    It is an interpolation search over the range of the keys, which a larger `slack` ends sooner.
    It overwrites the LANE_COUNT entries after `size` with padding.
    """
    zero = to_int32(0)
    padding = to_int32(PADDING_KEY)
    keys = key_buffer[: round_up_to_lanes(size)]
    tail = key_buffer[size:]
    for i in range(LANE_COUNT):
        tail[i] = padding
    low, high = padding, zero
    count_below_low, count_up_to_high = zero, zero
    for i in range(len(keys)):
        valid_mask = to_int32(-1 if keys[i] < padding else 0)
        low, high = min(low, keys[i]), max(high, to_int32(keys[i] & valid_mask))
        # Subtracting a mask of −1 adds 1. Unlike the operator, `np.subtract` stays int32.
        count_up_to_high = np.subtract(count_up_to_high, valid_mask)
    while low < high and count_up_to_high > k + slack:
        fraction = (k + 0.5 * slack - count_below_low) / (count_up_to_high - count_below_low)
        pivot = to_int32(low + int(min(max(fraction, 0.15), 0.85) * (high - low)))
        count, max_lower_key, min_upper_key = zero, zero, padding
        for i in range(len(keys)):
            key = keys[i]
            lower_mask = to_int32(-1 if key <= pivot else 0)
            count = np.subtract(count, lower_mask)
            max_lower_key = max(max_lower_key, to_int32(key & lower_mask))
            upper_key = to_int32((key & ~lower_mask) | (padding & lower_mask))
            min_upper_key = min(min_upper_key, upper_key)
        if count >= k:
            high, count_up_to_high = max_lower_key, count
        else:
            low, count_below_low = min_upper_key, count
    return high


@jit_internal
def select_k_smallest(
    keys: np.ndarray,
    ids: np.ndarray,
    k: int,
    tolerance: int | np.int64,
    key_buffer: np.ndarray,
    selected: np.ndarray,
) -> None:
    """Write the positions of the `k` smallest entries by (key, id) to `selected[:k]`, ascending.

    Args:
        keys: (n,) int64.
        ids: (n,) distinct tie-breakers.
        k: At most n.
        tolerance: Keys within this of the k-th count as equal to it. Callers cast the constant
            with `np.int64`, because Numba compiles a function again for each literal argument.
        key_buffer: Scratch space from `allocate_key_buffer(n)`.
        selected: (n,) output.
    """
    for i in range(len(keys)):
        key_buffer[i] = keys[i] >> 32
    kth_key = find_kth_key(key_buffer, len(keys), k, to_int32(0))
    count = np.uint64(0)
    for i in range(len(keys)):
        selected[count] = i
        count += np.uint64(key_buffer[i] <= kth_key + 1)
    if count <= k:
        return

    # Other coarse keys are close to the k-th, so compare the lower bits too.
    finalists = selected[:count]
    fine_keys = key_buffer
    base_key = (kth_key - 1) << 32
    for j in range(len(finalists)):
        fine_keys[j] = max(keys[finalists[j]] - base_key, 0) >> _FINE_KEY_SHIFT
    kth_key = find_kth_key(fine_keys, len(finalists), k, to_int32(0))
    fine_tolerance = tolerance >> _FINE_KEY_SHIFT

    # Order the clearly smaller keys first, the tied keys by id, and the clearly larger keys last.
    for j in range(len(finalists)):
        id_key = ids[finalists[j]] + 1 if fine_keys[j] <= kth_key + fine_tolerance else PADDING_KEY
        fine_keys[j] = 0 if fine_keys[j] < kth_key - fine_tolerance else id_key
    kth_key = find_kth_key(fine_keys, len(finalists), k, to_int32(0))
    count = np.uint64(0)
    for j in range(len(finalists)):
        selected[count] = finalists[j]
        count += np.uint64(fine_keys[j] <= kth_key)
