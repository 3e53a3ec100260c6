"""A direct float64 implementation of the documented formulas. It shares no code with `hpo`."""

import numpy as np


def transform_counts(name, counts):
    """Apply the transform `name` to (users, items) counts."""
    x = np.asarray(counts, np.float64)
    if name == "minmax":
        shifted = x - x.min(axis=1, keepdims=True)
        value_range = np.ptp(x, axis=1, keepdims=True)
        return np.divide(shifted, value_range, np.zeros_like(x), where=value_range > 0)
    return {"none": x, "log": np.log(1 + x), "sqrt": np.sqrt(x), "binary": 1.0 * (x > 0)}[name]


def compute_distances(metric, x, rows, weights):
    """Return the distances from one transformed query `x` to the transformed `rows`.

    `weights` is the factor of each column's terms.
    """
    if metric == "manhattan":
        return (weights * abs(x - rows)).sum(axis=1)
    if metric == "euclidean":
        return np.sqrt((weights * (x - rows) ** 2).sum(axis=1))
    if metric == "cosine":
        numerator = (weights * x * rows).sum(axis=1)
        denominator = np.sqrt((weights * x * x).sum() * (weights * rows * rows).sum(axis=1))
        return 1 - np.divide(numerator, denominator, np.zeros(len(rows)), where=denominator > 0)
    if metric == "jaccard":
        numerator = (weights * np.minimum(x, rows)).sum(axis=1)
        denominator = (weights * np.maximum(x, rows)).sum(axis=1)
        return 1 - np.divide(numerator, denominator, np.zeros(len(rows)), where=denominator > 0)
    assert metric == "bray_curtis"
    numerator = (weights * abs(x - rows)).sum(axis=1)
    denominator = (weights * (x + rows)).sum(axis=1)
    return np.divide(numerator, denominator, np.ones(len(rows)), where=denominator > 0)


def iter_query_distances(train, queries, params):
    """Yield each query's distances to all training rows. Both inputs are untransformed counts."""
    rows = transform_counts(params.transform, train)
    for counts, x in zip(queries, transform_counts(params.transform, queries), strict=True):
        column_weights = np.where(counts == 0, params.soft_zero, 1.0)
        yield compute_distances(params.metric, x, rows, column_weights)


def compute_weights(distances, params):
    """Return the vote weights of one query's neighbors."""
    if params.kernel == "exponential":
        weights = np.exp(-(distances - distances.min()) / params.sigma)
    elif params.kernel == "gaussian":
        weights = np.exp(-(distances**2 - distances.min() ** 2) / (2 * params.sigma**2))
    elif params.kernel == "triangular":
        weights = np.maximum(0, 1 - distances / params.radius)
    elif params.kernel == "similarity":
        weights = np.where(distances.round(10) < 1, abs(1 - distances) ** params.power, 0)
    elif params.kernel == "inverse":
        is_exact_match = distances == 0
        weights = 1.0 * is_exact_match if is_exact_match.any() else 1 / distances**params.power
    else:
        assert params.kernel == "uniform"
        weights = np.ones(len(distances))
    if params.cutoff is not None:
        weights = weights * (distances <= params.cutoff)
    elif params.kernel == "similarity":
        return weights
    return weights if weights.any() else np.ones(len(distances))


def recommend(train, queries, params, top=5, excluded=None, digits=None):
    """Return a (queries, items) array with a 1 for each recommended item.

    `excluded[query]` is a mask of the training rows that the query must not use. With `digits`,
    distances and scores are rounded, so that mathematically equal values tie.
    """
    vote_transforms = {"count": "none", "presence": "binary", "transformed": params.transform}
    votes = transform_counts(vote_transforms[params.vote], train)
    frequency = (train > 0).sum(axis=0)
    recommended = np.zeros(queries.shape, np.uint8)
    for query, distances in enumerate(iter_query_distances(train, queries, params)):
        if digits is not None:
            distances = distances.round(digits)
        neighbors = np.argsort(distances, kind="stable")
        if excluded is not None:
            neighbors = neighbors[~excluded[query][neighbors]]
        if params.k != "all":
            neighbors = neighbors[: params.k]
        weights = compute_weights(distances[neighbors], params)
        scores = weights @ votes[neighbors] / (weights.sum() or 1)
        if digits is not None:
            scores = np.array([float(f"{score:.{digits - 2}e}") for score in scores])
        order = np.lexsort((-frequency, -scores))
        unseen_items = order[queries[query, order] == 0]
        recommended[query, unseen_items[:top]] = 1
    return recommended


def simulate_counts(rng, row_count, item_count, density=0.3, max_count=6):
    """Return float32 counts with many ties, including duplicate rows, empty rows and a full row."""
    shape = (row_count, item_count)
    counts = rng.integers(1, max_count + 1, shape) * (rng.random(shape) < density)
    duplicates = counts[rng.integers(row_count, size=row_count // 5)]
    counts[rng.integers(row_count, size=row_count // 5)] = duplicates
    counts[rng.integers(row_count, size=1 + row_count // 20)] = 0
    counts[rng.integers(row_count)] = rng.integers(1, 3, item_count)
    return counts.astype(np.float32)
