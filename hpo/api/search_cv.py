"""`KNNSearchCV`: a study behind scikit-learn's search interface."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_X_y, validate_data

from hpo.api.estimator_spaces import EstimatorSpace, get_grid_position, make_estimator_space
from hpo.api.pipeline_search import Folds, SearchResults, search_pipeline
from hpo.data.in_memory.frames import is_dataframe
from hpo.data.in_memory.wide_input import is_sparse_matrix, is_wide_input
from hpo.errors import HpoError
from hpo.inference.estimators import TabularEstimator
from hpo.io.text import format_value
from hpo.scoring.code_digest import compute_code_digest
from hpo.scoring.custom import takes_estimator
from hpo.study.creation import create_study
from hpo.study.reader import StorageLocation
from hpo.workers.progress import Progress


class KNNSearchCV(BaseSearchCV):
    """Searches a kNN's parameters as `GridSearchCV` does, but shares the neighbor searches.

    Args:
        estimator: A `KNNClassifier`, `KNNRegressor`, `KNeighborsClassifier` or
            `KNeighborsRegressor`, or a `Pipeline` that ends in one.
        space: By parameter name, a list as in `param_grid`, or a range such as
            `{"low": 1, "high": 50, "log": True}`. Other parameters keep the estimator's values.
            None selects the default space.
        n_trials: The maximum number of settings. By default, all combinations of lists are
            scored, and 500 settings of any other space.
        cv: A number of folds, a splitter, or an iterable of (train, test) indices.
        scoring: A scikit-learn scorer or its name. By default, accuracy or R².
        sampler: The name of a sampler, or an Optuna sampler. By default "grid" or "racing".
        n_jobs: The number of workers. None is 1, and -1 is one per core.
        refit: Whether to fit `best_estimator_` on all rows.
        random_state: The sampler's seed.
        storage: A database that keeps the study as `study_name_`. By default no file is left.
        verbose: If positive, print the progress.

    Attributes:
        best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, scorer_:
            As in `GridSearchCV`. `cv_results_` has no times, and omits settings whose score failed.
    """

    def __init__(
        self,
        estimator: Any,
        space: Mapping[str, Any] | None = None,
        *,
        n_trials: int | None = None,
        cv: Any = None,
        scoring: Any = None,
        sampler: Any = None,
        n_jobs: int | None = None,
        refit: bool = True,
        random_state: int | None = None,
        storage: StorageLocation = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.space = space
        self.n_trials = n_trials
        self.cv = cv
        self.scoring = scoring
        self.sampler = sampler
        self.n_jobs = n_jobs
        self.refit = refit
        self.random_state = random_state
        self.storage = storage
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        tags.array_api_support = False
        tags.target_tags.required = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Run the search. `groups` is passed to the splitter."""
        self._check_options()
        self.scorer_ = check_scoring(self.estimator, self.scoring)
        self.multimetric_ = False
        if isinstance(self.estimator, Pipeline):
            target = validate_data(self, y=y)
            folds = self._split_rows(X, target, groups)
            results = search_pipeline(
                self.estimator, self.space, X, target, folds, self._search_final_step
            )
        else:
            features, target = _validate_training_data(self.estimator, X, y)
            folds = self._split_rows(features, target, groups)
            results = self._search_estimator(self.estimator, self.space, features, target, folds)
        self.n_splits_ = len(folds)

        self.cv_results_ = _tabulate_results(results)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        if self.refit:
            start_time = time.perf_counter()
            estimator = clone(self.estimator).set_params(**self.best_params_)
            self.best_estimator_ = estimator.fit(X, target)
            self.refit_time_ = time.perf_counter() - start_time
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(estimator, "feature_names_in_"):
                self.feature_names_in_ = estimator.feature_names_in_
        return self

    def _check_options(self) -> None:
        if not isinstance(self.refit, bool | np.bool_):
            raise HpoError(f"refit cannot be {self.refit!r}. Give True or False.")
        is_name = isinstance(self.scoring, str) and self.scoring in get_scorer_names()
        if not (self.scoring is None or is_name or takes_estimator(self.scoring)):
            raise HpoError(
                f"scoring cannot be {self.scoring!r}. Give one scorer, or a name from "
                "sklearn.metrics.get_scorer_names(). "
                "Wrap a function of (y_true, y_pred) in make_scorer."
            )

    def _split_rows(self, X: Any, target: np.ndarray, groups: Any) -> Folds:
        splitter = check_cv(self.cv, target, classifier=is_classifier(self.estimator))
        return list(splitter.split(X, target, groups))

    def _search_final_step(
        self, estimator: Any, given: Mapping[str, Any] | None, X: Any, y: Any, folds: Folds
    ) -> SearchResults:
        """Like `_search_estimator`, for the output `X` of a pipeline's transformers."""
        features, target = _validate_training_data(estimator, X, y)
        return self._search_estimator(estimator, given, features, target, folds)

    def _search_estimator(
        self,
        estimator: Any,
        given: Mapping[str, Any] | None,
        features: Any,
        target: np.ndarray,
        folds: Folds,
    ) -> SearchResults:
        """Search the space `given` of a kNN `estimator`, on validated data."""
        max_k = min((len(train) for train, _ in folds), default=1)
        space = make_estimator_space(estimator, given, features, max_k)
        return self._run_study(features, target, folds, space)

    def _run_study(
        self, features: Any, target: np.ndarray, folds: Folds, space: EstimatorSpace
    ) -> SearchResults:
        score = self.scoring or ("accuracy" if space.task == "classify" else "r2")
        validation = {"cv": folds, "audit": 0.0, "score": score, "average_folds": True}
        validation["calibrate"] = bool(space.arguments.get("calibrate"))
        search = self._get_search_settings(space)
        name = "search"
        if self.storage is not None:  # each fit on other data or settings needs its own study
            code = score if isinstance(score, str) else compute_code_digest(score)
            identity = validation | {"score": code}, space.space, search["sampler"] == "grid"
            name = self.study_name_ = f"search-{joblib.hash((features, target, identity))[:12]}"
        with tempfile.TemporaryDirectory(prefix="hpo-", ignore_cleanup_errors=True) as directory:
            study = create_study(
                features,
                name=name,
                task=space.task,
                target=target,
                text=space.arguments.get("text"),
                validation=validation,
                search=search,
                space=space.space,
                storage=self.storage or Path(directory, "studies.db"),
                cache=Path(directory, "cache"),
            )
            with closing(study.stored.database):
                workers = joblib.effective_n_jobs(self.n_jobs)
                on_progress = _make_progress_printer() if self.verbose > 0 else None
                trials = study.run(workers=workers, on_progress=on_progress).trials()
        results = [(space.get_arguments(study.params(trial)), trial) for trial in trials]
        if search["sampler"] == "grid":  # ties then go to the same setting as in `GridSearchCV`
            results.sort(key=lambda result: get_grid_position(space.searched, result[0]))
        return results

    def _get_search_settings(self, space: EstimatorSpace) -> dict[str, Any]:
        sizes = [
            len(entry) if isinstance(entry, list) else math.inf for entry in space.searched.values()
        ]
        size = math.prod(sizes) if sizes else math.inf
        is_exhaustive = size < math.inf and size <= (self.n_trials or size)
        sampler = self.sampler or ("grid" if is_exhaustive else "racing")
        trials = int(size) if is_exhaustive and sampler != "grid" else self.n_trials
        return {"sampler": sampler, "trials": trials, "seed": self.random_state or 0}


def _validate_training_data(estimator: Any, X: Any, y: Any) -> tuple[Any, np.ndarray]:
    """Return the features as the kNN `estimator` reads them, and the (rows,) target."""
    has_labels = is_classifier(estimator)
    is_native = isinstance(estimator, TabularEstimator)
    if is_native and (is_dataframe(X) or is_wide_input(X)):
        y = validate_data(clone(estimator), y=y, y_numeric=not has_labels)
        check_consistent_length(X, y)
    else:
        X, y = check_X_y(
            X,
            y,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_all_finite="allow-nan" if is_native else True,
            ensure_min_samples=2,
            y_numeric=not has_labels,
            estimator=estimator,
        )
        X = X.toarray() if is_sparse_matrix(X) and not is_wide_input(X) else X
    if has_labels:
        check_classification_targets(y)
    return X, y


def _make_progress_printer() -> Callable[[Progress], None]:
    printed_count = 0

    def print_progress(progress: Progress) -> None:
        nonlocal printed_count
        if progress.done > printed_count:
            printed_count = progress.done
            print(f"{progress.done}/{progress.total} settings, best {format_value(progress.best)}")

    return print_progress


def _tabulate_results(results: SearchResults) -> dict[str, Any]:
    """Return `cv_results_`. A parameter's column is masked where it does not apply."""
    settings = [arguments for arguments, _ in results]
    table: dict[str, Any] = {}
    for name in sorted({name for arguments in settings for name in arguments}):
        values = np.fromiter((arguments.get(name) for arguments in settings), object)
        mask = [name not in arguments for arguments in settings]
        table[f"param_{name}"] = np.ma.MaskedArray(values, mask)
    table["params"] = settings
    fold_scores = np.array([trial.attributes["fold_scores"] for _, trial in results])
    table |= {f"split{fold}_test_score": scores for fold, scores in enumerate(fold_scores.T)}
    means = np.array([trial.value for _, trial in results])
    return table | {
        "mean_test_score": means,
        "std_test_score": fold_scores.std(axis=1),
        "rank_test_score": rankdata(-means, method="min").astype(np.int32),
    }
