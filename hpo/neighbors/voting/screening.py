"""A fast approximate vote in float32, which decides the queries whose top items win clearly.

No vote is negative, so a score's relative error is at most one unit in the last place per addition,
plus the errors of the weights and of the quantized votes. If the last selected item leads by more
than twice that, the exact vote in `dense` would select the same items. The other queries, usually a
few percent, need the exact vote.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.selection.keys import to_int32
from hpo.neighbors.simd.alignment import allocate_aligned, round_up_to_lanes
from hpo.neighbors.simd.intrinsics import sum_weighted_rows
from hpo.neighbors.voting.dense import VoteMatrix
from hpo.neighbors.voting.ranking import decode_top_items, find_top_scores

_BATCH_SIZE = 16
_DENSE_CELLS_PER_SPARSE_CELL = 16  # that take the same time to add
_MAX_CELLS = 1 << 24
_BLOCKS_PER_CHUNK = 1 << 14  # limits the temporary memory of `quantize_votes`
_WEIGHT_ERROR = 256  # units in the last place, from rounding an exponent of up to 70
_FLOAT32 = np.finfo(np.float32)
# Weights and votes below this fraction of the largest are dropped, because subnormals can be slow.
_MIN_RELATIVE_VALUE = 1e-30
_MIN_CERTAIN_SCORE = 1e-15  # far above the sum of everything that was dropped or underflowed


class QuantizedVotes(NamedTuple):
    """A dense vote matrix with 16 bits per cell, because memory bandwidth limits the vote.

    A code is the bits of a float32, shifted right by `shift`. The smallest vote is scaled to the
    smallest normal number, so the exponent uses only as many bits as the votes' range needs.
    """

    codes: np.ndarray  # (rows, padded items) uint16
    shift: int
    scale: float  # brings the largest decoded vote to at most 1
    error: int  # the largest quantization error, in units in the last place


def quantize_votes(vote_matrix: VoteMatrix, item_count: int) -> QuantizedVotes | None:
    """Return the input of `screen_top_items`, or None if it would be too sparse or too large."""
    blocks_per_row = np.diff(vote_matrix.starts)
    width = round_up_to_lanes(item_count)
    cell_count = len(blocks_per_row) * width
    votes = vote_matrix.votes
    if cell_count > min(_MAX_CELLS, _DENSE_CELLS_PER_SPARSE_CELL * votes.size):
        return None
    max_vote = votes.max()
    min_vote = votes.min(where=votes > max_vote * _MIN_RELATIVE_VALUE, initial=max_vote)

    def scale_votes(values: Any) -> Any:
        return values / min_vote * _FLOAT32.smallest_normal

    shift = int(np.float32(scale_votes(max_vote)).view(np.uint32) // 0xFFFF).bit_length()
    codes = allocate_aligned(cell_count // 4).view(np.uint16)
    row_offsets = np.repeat(np.arange(0, cell_count, width), blocks_per_row)
    max_decoded = max_error = 0.0
    for start in range(0, len(votes), _BLOCKS_PER_CHUNK):
        chunk = slice(start, start + _BLOCKS_PER_CHUNK)
        is_kept = votes[chunk] >= min_vote
        scaled = scale_votes(votes[chunk][is_kept])
        chunk_codes = (scaled.astype(np.float32).view(np.uint32) + (1 << shift - 1)) >> shift
        codes[(row_offsets[chunk, None] + vote_matrix.items[chunk])[is_kept]] = chunk_codes
        decoded = (chunk_codes << shift).view(np.float32)
        max_decoded = decoded.max(initial=max_decoded)
        max_error = np.abs(decoded / scaled - 1).max(initial=max_error)
    scale = 2.0 ** -math.frexp(max_decoded)[1]
    error = math.ceil(max_error / _FLOAT32.epsneg)
    return QuantizedVotes(codes.reshape(-1, width), shift, scale, error)


@jit_cached
def screen_top_items(
    votes: QuantizedVotes, rows: np.ndarray, weights: np.ndarray, seen: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (queries, top) best unseen items, and a (queries,) mask of the certain results.

    `rows` and `weights` are (queries, k), and the weights are float32 and at most 1. `seen` is a
    (queries, items) mask.
    """
    out_items = np.empty((len(rows), top), np.int16)
    is_certain = np.empty(len(rows), np.bool_)
    score_buffer = allocate_aligned(_BATCH_SIZE * votes.codes.shape[1] // 2).view(np.float32)
    scores = score_buffer.reshape(_BATCH_SIZE, -1)
    scaled_weights = np.empty(rows.shape[1], np.float32)
    top_keys = np.empty((_BATCH_SIZE, top + 1), np.int32)
    scratch = scaled_weights, scores, scores.view(np.int32), top_keys
    _screen_in_batches(votes, rows, weights, seen, scratch, out_items, is_certain)
    return out_items, is_certain


@jit_internal
def _screen_in_batches(
    votes: QuantizedVotes,
    rows: np.ndarray,
    weights: np.ndarray,
    seen: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    out_items: np.ndarray,
    is_certain: np.ndarray,
) -> None:
    scaled_weights, scores, keys, top_keys = scratch  # `keys` is an int32 view of `scores`
    k = rows.shape[1]
    top = out_items.shape[1]
    scale = np.float32(votes.scale)
    min_weight = np.float32(_MIN_RELATIVE_VALUE)
    min_certain_key = np.float32(_MIN_CERTAIN_SCORE).view(np.int32)
    error = k + _WEIGHT_ERROR + votes.error
    for batch_start in range(0, len(rows), _BATCH_SIZE):
        batch_size = min(_BATCH_SIZE, len(rows) - batch_start)
        for slot in range(batch_size):
            query_weights = weights[batch_start + slot]
            for i in range(k):
                weight = query_weights[i] if query_weights[i] > min_weight else np.float32(0)
                scaled_weights[i] = scale * weight
            query_rows = rows[batch_start + slot]
            next_rows = rows[min(batch_start + slot + 1, len(rows) - 1)]
            sum_weighted_rows(
                votes.codes, votes.shift, query_rows, next_rows, scaled_weights, scores[slot]
            )
        for slot in range(batch_size):
            query = batch_start + slot
            for item in range(seen.shape[1]):
                keys[slot, item] = to_int32(0) if seen[query, item] else keys[slot, item]
        item_modulus = find_top_scores(keys[:batch_size], top_keys)
        for slot in range(batch_size):
            query = batch_start + slot
            items = out_items[query]
            has_margin = decode_top_items(top_keys[slot], item_modulus, top, 2 * error, items)
            is_certain[query] = has_margin & (top_keys[slot, top - 1] > min_certain_key)
