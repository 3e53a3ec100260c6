"""The kNN classifier and regressor for tables.

The `preprocessor` turns a row's features into *inputs* without missing values. `fixed_columns` or
`learned_columns` turn the inputs into the columns of a distance, which `feature_map` indexes. An
aggregator, `label_vote` or `weighted_mean`, combines the neighbors' residuals from the *trend*,
which is an `additive_model` of the target.

Everything that depends on the target belongs to a `FoldState`, which is fitted on some of the
training rows and sees no others. Each validation fold, the audit and the final model have one.
"""
