"""Select an ensemble for a study, and convert it to and from its stored arrays."""

from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from hpo.config.tasks import TaskName
from hpo.data.dataset import Arrays, Dataset
from hpo.ensemble.base import Ensemble, EnsembleConfig
from hpo.ensemble.comparison import Comparison
from hpo.models.catalog import ModelCatalog


class EnsembleEntry(NamedTuple):
    task: TaskName
    class_path: str  # "module:class", imported when first used


# By the name that is stored as the array "kind". A study gets the first entry of its task whose
# class supports it.
ENSEMBLES = {
    "recommend": EnsembleEntry("recommend", "hpo.ensemble.checklists.ensemble:ChecklistEnsemble"),
    "baskets": EnsembleEntry("recommend", "hpo.ensemble.reranking:RerankingEnsemble"),
    "classify": EnsembleEntry("classify", "hpo.ensemble.blend:BlendEnsemble"),
    "regress": EnsembleEntry("regress", "hpo.ensemble.blend:BlendEnsemble"),
}


def select_ensemble_kind(config: EnsembleConfig) -> str:
    """Return the key in ENSEMBLES of the ensemble to train."""
    return next(
        kind
        for kind, entry in ENSEMBLES.items()
        if entry.task == config.catalog.task.name and _load_class(kind).supports_config(config)
    )


def train_ensemble(config: EnsembleConfig) -> tuple[Comparison, Arrays]:
    """Train an ensemble, and return its comparison with the best trial and the arrays to store.

    The arrays always hold its kind, its version and the comparison. They hold its fitted models
    only if it beats the best trial.
    """
    kind = select_ensemble_kind(config)
    ensemble_class = _load_class(kind)
    comparison, model_arrays = ensemble_class.train(config)
    metadata = {
        "kind": np.array(kind),
        "version": np.array(ensemble_class.version),
        "json": np.array(comparison.model_dump_json()),
    }
    return comparison, metadata | (model_arrays if comparison.stack_wins else {})


def load_ensemble(arrays: Arrays, catalog: ModelCatalog, test: Dataset | None) -> Ensemble:
    """Restore an ensemble that beat the best trial, from the arrays of `train_ensemble`."""
    return _load_class(str(arrays["kind"])).load(arrays, catalog, test)


def read_comparison(arrays: Arrays) -> Comparison | None:
    """Return the stored comparison, or None if this release cannot use the stored ensemble."""
    kind = str(arrays["kind"])
    if kind not in ENSEMBLES or arrays["version"] != _load_class(kind).version:
        return None
    return Comparison.model_validate_json(arrays["json"].item())


def _load_class(kind: str) -> type[Ensemble]:
    return resolve_name(ENSEMBLES[kind].class_path)
