"""Convert files and DataFrames to typed arrays.

`load` and `in_memory.training` read training data, from which `schema_inference` infers a `Schema`.
`queries` applies that schema to any later input. `parsing` interprets cells, `column_types` encodes
a table's features, and `layouts` arranges counts as a matrix of users by items.
"""
