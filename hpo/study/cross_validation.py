"""Turn the scikit-learn splitter in `validation["cv"]` into folds, which a study can store."""

from typing import Any

import numpy as np

from hpo.config.study import Settings
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.splitting.predefined import (
    compute_split_digest,
    make_unaudited_splits,
    run_cross_validator,
)
from hpo.study.builder import StudyBuilder


def make_cv_builder(settings: Settings, data: TrainTestData, cv: Any, X: Any) -> StudyBuilder:
    """Return the builder of a study with the folds of `cv`. `X` is the table that was passed."""
    train = data.train
    if train.target is None:
        raise HpoError("`cv` is for tables. To keep rows together, use `groups` instead.")
    if train.folds is not None:
        raise HpoError("`cv` and `fold` each give the folds. Give only one.")
    if np.shape(X)[0] != len(train):
        if not (isinstance(cv, int) or hasattr(cv, "split")):
            raise HpoError(
                "The indices in `cv` count rows without a target, which are left out. Remove "
                "those rows before you split."
            )
        X = train.values
    split = run_cross_validator(cv, X, train.target, train.groups)
    validation = settings.validation.model_copy(update={"cv": compute_split_digest(split)})
    settings = settings.model_copy(update={"validation": validation})
    return StudyBuilder(settings, data, splits=make_unaudited_splits(split, validation))
