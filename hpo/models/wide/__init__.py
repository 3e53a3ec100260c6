"""The kNN classifier and regressor for tables with text, embeddings or a sparse matrix.

It has the parameters, kernels, aggregators and calibration of the `tabular` kNN, and its own trend
and distance. `encoders` turn each wide feature into vectors. The `trend` combines one `linear`
model of each with the additive model of the other columns. The `distance` joins all of them, with
`block_weights`, and `index` searches it exactly.

Every study of a table imports this package, so SciPy's subpackages are left to load on first use.
"""
