"""The components of a kNN over training rows, which `user_knn` and `tabular` share.

A `KnnModel` is a pipeline of four components:

    queries ─▶ preprocessor ─▶ neighbor index ─▶ weighting kernel ─▶ aggregator ─▶ predictions

The first two form a `NeighborSearch`. A `KnnFactory` chooses the components for given parameters.
A `KnnEvaluator` replaces the search by a `NeighborCache`, so that trials share their neighbors.
"""
