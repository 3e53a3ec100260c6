"""Weighted k-nearest neighbors on arrays, independent of Optuna, files and tasks.

Terms used throughout the package:

soft zero
    The weight s, from 0 to 1, of the columns in which the query is zero. The other columns are
    the query's *present* columns.
line
    Every metric has the form g(intercept + s·slope) with g increasing, so the distance from a
    query to a training row is a line over s. Searches compare *line values* and apply g last.
candidates
    The lines that can be among a query's k lowest for some s in a range. A study caches them, so
    that trials with another s or k need no new search. A direct search uses a range of one point,
    so both share all their arithmetic.
key
    The bits of a non-negative float as an integer, which has the same order. A *coarse key* is
    the upper 32 bits of a float64 key. See `selection.keys`.
group
    An integer label of rows. A query never gets a neighbor from its own group.

Modules:

    transforms, distances, kernels    the registries; they import NumPy but not Numba
    compiled_distances                the metrics' sums and lines, which the indexes share
    base, queries, results            the index interface, its input and its output
    brute/                            exhaustive search of dense rows
    dense/                            faster exhaustive search of a table without a soft zero
    kd_tree/                          search of large tables with few effective dimensions
    inverted_index/                   search of sparse rows
    context/                          search with location, season and observer in the distance
    voting/                           from weighted neighbors to ranked items
    selection/, simd/, jit            building blocks of the compiled code

Sums are float64, in column order and without fused or reordered operations, so every CPU computes
the same bits. Distances that agree to about ten digits count as equal, so a mathematical tie goes
to the earlier row regardless of rounding. The passes in lower precision (`brute.shortlist`,
`brute.byte_filter`, `voting.screening` and `voting.grid`) only decide what float64 is certain to
decide in the same way. `simd.matmul` is not part of any search, and may fuse operations.
"""
