"""The data from which a `Predictor` is built, whether it comes from a study, a file or `fit`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpo.config.base import FrozenModel
from hpo.config.data import DataSettings
from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.data.dataset import Arrays, Dataset, SubmissionTemplate
from hpo.data.schema import Schema
from hpo.models.cache import Cache
from hpo.models.catalog import ModelCatalog, make_pinned_space
from hpo.splitting.split import Splits
from hpo.tasks.base import Task

if TYPE_CHECKING:
    from hpo.data.context.table import ContextTable


class Origin(FrozenModel):
    """The study and the trial that a model came from."""

    study: str
    source: str  # "the stack" or "trial 7"
    score: str
    value: float  # the trial's validation score in its study; for a stack, its best trial's
    train_digest: str
    refitted: bool  # whether it was fitted on other rows than the study's
    release: str  # the version of knn-hpo
    saved: str  # the time, in ISO 8601


@dataclass(frozen=True, kw_only=True)
class ModelContents:
    """Everything that prediction needs. Nothing in it refers to a database.

    Attributes:
        schema: How queries are parsed.
        catalog: The task, with its training set, and the arrays that were learned from it.
        params: The trial's parameters. For an ensemble, those of its best trial.
        origin: The study that the model came from, if any.
        settings: The study's [data] section, which a model file records.
        ensemble_arrays: The trained ensemble, which predicts in place of the trial.
        test: The study's test set. An ensemble may use its rows as neighbors, and a query that is
            one of its rows inherits that row's context.
        template: The header, ids and order of the study's submission.
        test_fingerprint: Identifies the rows of `template`. The default is that of `test`.
        load_context_table: Returns the study's context file. It is called once, on first use.
        calibration: The calibration of item probabilities, if it is already fitted.
        conformal_scores: The scores behind prediction intervals, if they are already fitted.
        validated_distance: The largest time or distance from a validation query to its training
            rows, if it is already measured.
        splits: The splits on which a missing calibration or conformal scores are fitted.
        cache: Keeps a calibration that is fitted on `splits`.
    """

    schema: Schema
    catalog: ModelCatalog
    params: ModelParams
    origin: Origin | None = None
    settings: DataSettings | None = None
    ensemble_arrays: Arrays | None = None
    test: Dataset | None = None
    template: SubmissionTemplate | None = None
    test_fingerprint: Arrays | None = None
    load_context_table: Callable[[], ContextTable | None] | None = None
    calibration: Arrays | None = None
    conformal_scores: Arrays | None = None
    validated_distance: float | None = None
    splits: Splits | None = None
    cache: Cache | None = None


def fit_catalog(
    task: Task, params: ModelParams, splits: Splits | None = None, space: Space | None = None
) -> ModelCatalog:
    """Return a catalog with the arrays that a model needs, learned from `task.train`.

    Args:
        task: The task, with its new training set.
        params: The model, which is checked against that set.
        splits: If given, the arrays of each fold are learned too.
        space: Further models to learn for, such as an ensemble's candidates. It includes `params`.
    """
    catalog = ModelCatalog(task)
    catalog.get_factory(params).check_params(params, task.train)
    return ModelCatalog(task, catalog.learn(space or make_pinned_space(params), splits))
