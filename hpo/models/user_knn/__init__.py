"""The user kNN, which recommends the items of the most similar training rows.

`factory` composes it of an index from `indexes` or `context`, and an aggregator from `item_votes`.
The dense and the sparse components give the same results. The dense ones are faster on data that
fits in a dense matrix, but support neither item weights, asymmetry nor discounts.
"""
