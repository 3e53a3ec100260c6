"""The two peers on real tables: a tuned scikit-learn kNN, and gradient boosting.

Each returns (rows,) values or (rows, labels) probabilities.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, neighbors
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

KS, WEIGHTS, POWERS = (1, 3, 5, 9, 15, 25, 40, 60, 100), ("uniform", "distance"), (1, 2)
_MIN_QUERIES = 5000  # of five folds, as many are used as it takes to score this many rows

Error = Callable[[np.ndarray, np.ndarray], float]


def make_knn_preprocessor() -> Any:
    """Median imputation, standard scaling and one-hot columns."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def predict_with_tuned_knn(
    X: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, is_classification: bool, error: Error
) -> np.ndarray:
    """Tune k, the weights and the power. One graph of neighbors serves each fold and power."""
    estimator_class = (
        neighbors.KNeighborsClassifier if is_classification else neighbors.KNeighborsRegressor
    )

    def predict_rows(model: Any, rows: Any) -> np.ndarray:
        return model.predict_proba(rows) if is_classification else model.predict(rows)

    errors: dict[tuple[int, str, int], list[float]] = {}
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    for train_rows, validation_rows in folds[: -(-_MIN_QUERIES * 5 // len(X))]:
        preprocessor = make_knn_preprocessor().fit(X.iloc[train_rows])
        train_features, queries = (
            preprocessor.transform(X.iloc[rows]) for rows in (train_rows, validation_rows)
        )
        for p in POWERS:
            graph = neighbors.KNeighborsTransformer(n_neighbors=max(KS), p=p, algorithm="brute")
            graph_rows = graph.fit(train_features).transform(queries)
            # With precomputed distances, fitting only checks the training graph's shape.
            model = estimator_class(metric="precomputed").fit(
                graph_rows[np.arange(len(train_features)) * 0], y[train_rows]
            )
            for k, weights in product(KS, WEIGHTS):
                result = predict_rows(model.set_params(n_neighbors=k, weights=weights), graph_rows)
                errors.setdefault((k, weights, p), []).append(error(y[validation_rows], result))
    k, weights, p = min(errors, key=lambda setting: float(np.mean(errors[setting])))
    best = make_pipeline(
        make_knn_preprocessor(), estimator_class(k, weights=weights, p=p, algorithm="brute")
    )
    return predict_rows(best.fit(X, y), test)


def predict_with_boosting(
    X: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, is_classification: bool
) -> np.ndarray:
    """Native categories, the rate 0.05, up to 600 trees and early stopping."""
    texts = list(X.select_dtypes(exclude="number"))
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
    )
    estimator_class = ensemble.HistGradientBoostingRegressor
    model = (ensemble.HistGradientBoostingClassifier if is_classification else estimator_class)(
        learning_rate=0.05,
        max_iter=600,
        early_stopping=True,
        categorical_features=np.arange(X.shape[1]) < len(texts),
        random_state=0,
    )
    pipeline = make_pipeline(
        make_column_transformer((codes, texts), remainder="passthrough"), model
    )
    pipeline.fit(X, y)
    return pipeline.predict_proba(test) if is_classification else pipeline.predict(test)
