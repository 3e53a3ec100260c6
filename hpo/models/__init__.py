"""The models: each declares its parameters, fits on training rows and predicts queries.

- `base` defines the interfaces `Model`, `ModelFactory` and `Evaluator`.
- `registry` and `parameters` declare the models. They do not import Numba, so that reading a
  study starts quickly.
- `catalog` holds the factories of one task, and `objective` scores their models for the search.
- `knn` has the components that `user_knn` and `tabular` are composed of. `item_knn` compares items.
- `calibration` and `conformal` add probabilities and prediction intervals.

This package does not depend on the storage.
"""
