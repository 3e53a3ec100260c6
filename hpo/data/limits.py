"""Size limits for a study's data."""

from hpo.errors import HpoError
from hpo.io.limits import check_memory

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_SPARSE_COLUMNS = 2_000_000
MAX_COUNT = 1e12
MAX_DENSE_CELLS = 50_000_000  # a larger matrix of counts is sparse, unless a tenth is nonzero


def should_be_sparse(row_count: int, column_count: int, nonzero_count: int) -> bool:
    """Return whether a matrix of counts of this size is stored as a sparse matrix."""
    cell_count = row_count * column_count
    return column_count > MAX_COLUMNS or cell_count > max(MAX_DENSE_CELLS, 10 * nonzero_count)


def check_size(
    name: str, row_count: int, column_count: int, nonzero_count: int | None = None
) -> None:
    """Raise if a matrix exceeds the limits or the memory. Pass `nonzero_count` if it is sparse."""
    max_columns = MAX_COLUMNS if nonzero_count is None else MAX_SPARSE_COLUMNS
    if row_count > MAX_ROWS:
        raise HpoError(
            f"{name} has more than {MAX_ROWS:,} checklists, users or rows, which is the limit. "
            "Use a subset, such as one region or season."
        )
    if column_count > max_columns:
        raise HpoError(
            f"{name} has more than {max_columns:,} species, items or features, which is the "
            "limit. Check `layout` under [data], or leave out the rarest."
        )
    check_memory(name, row_count * column_count if nonzero_count is None else nonzero_count)
