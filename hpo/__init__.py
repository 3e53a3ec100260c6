"""Fast, exact hyperparameter search for weighted kNN, built on Optuna."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hpo.errors import HpoError as HpoError

if TYPE_CHECKING:
    from hpo.api.describing import describe_files as describe_files
    from hpo.api.search_cv import KNNSearchCV as KNNSearchCV
    from hpo.inference.estimators import KNNClassifier as KNNClassifier
    from hpo.inference.estimators import KNNRecommender as KNNRecommender
    from hpo.inference.estimators import KNNRegressor as KNNRegressor
    from hpo.inference.estimators import load_model as load_model
    from hpo.study.comparison import compare as compare
    from hpo.study.creation import create_study as create_study
    from hpo.study.opening import open_study_file as open_study_file
    from hpo.study.recommend import recommend as recommend
    from hpo.study.study import Study as Study
    from hpo.study.study import list_studies as list_studies
    from hpo.study.study import load_study as load_study
    from hpo.views.report import write_report as write_report

# Importing pyarrow starts a thread for jemalloc, an allocator that it does not use by default.
# Workers could then not be forked.
os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")

_EXPORTS_BY_MODULE = {
    "api.describing": ("describe_files",),
    "api.search_cv": ("KNNSearchCV",),
    "inference.estimators": ("KNNClassifier", "KNNRecommender", "KNNRegressor", "load_model"),
    "study.comparison": ("compare",),
    "study.creation": ("create_study",),
    "study.opening": ("open_study_file",),
    "study.recommend": ("recommend",),
    "study.study": ("Study", "list_studies", "load_study"),
    "views.report": ("write_report",),
}
__all__ = ["HpoError"]
__all__ += [name for names in _EXPORTS_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `hpo --help` does not wait for NumPy."""
    if name == "__version__":
        return import_module("importlib.metadata").version("knn-hpo")
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"hpo.{module}"), name)
    raise AttributeError(f"module 'hpo' has no attribute {name!r}")
