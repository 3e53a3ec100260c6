"""The local Gaussian process, which `aggregation = "gp"` solves on each query's nearest rows.

`solver` has the compiled solves and their gradient, and `training` fits a metric and a covariance
with that gradient. `columns` turns a table into the coordinates that `gp_metric` selects,
`aggregators` predicts, and `space` sets the defaults of a search.
"""
