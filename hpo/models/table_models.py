"""Which of the two kNNs for tables a study or an estimator uses: `knn` or `wide_knn`."""

from hpo.config.space import Choices, Space
from hpo.data.dataset import Dataset
from hpo.data.embedding_columns import is_wide_table
from hpo.data.names import format_names
from hpo.errors import HpoError
from hpo.models.parameters import TABULAR_MODEL, WIDE_MODEL, WIDE_VALUES


def select_table_models(train: Dataset, given: Space) -> tuple[str, ...]:
    """Return the models to search, given the dimensions that the study file names.

    An embedding in numeric columns suits both, so it gets `knn` if `given` needs that.
    """
    if "model" not in given:
        is_wide = train.blocks or (_suits_wide_model(given) and is_wide_table(train))
        return (WIDE_MODEL if is_wide else TABULAR_MODEL,)
    models = tuple(map(str, given["model"].values))
    if TABULAR_MODEL in models:
        reject_wide_features(train)
    return models


def reject_wide_features(train: Dataset) -> None:
    """Raise `HpoError` if `train` has features that the model `knn` cannot use."""
    if train.blocks:
        raise HpoError(
            f'model = "{TABULAR_MODEL}" cannot use text or vectors, as in '
            f'{format_names(list(train.blocks))}. Give "{WIDE_MODEL}", or leave those out.'
        )


def _suits_wide_model(given: Space) -> bool:
    supported = WIDE_VALUES | {"transform": ("none",), "weighting": ("none", "learned")}
    return "gp_metric" not in given and all(
        isinstance(dimension, Choices) and set(dimension.values) <= set(supported[name])
        for name, dimension in given.items()
        if name in supported
    )
