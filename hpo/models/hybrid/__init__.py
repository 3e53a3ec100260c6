"""Recommenders whose score is a weighted sum of terms.

The terms are the user kNN's votes, the item kNN's votes, the user's own history and a low-rank
projection. `hybrid_knn` uses all four. On a log with times, `user_knn` and `item_knn` are also
built here, from their own term and the history, so that they weight records by recency.
"""
