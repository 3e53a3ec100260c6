"""Fit what probabilities and intervals need. Both take extra searches, so they run on first use."""

from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from joblib import cpu_count

from hpo.data.dataset import Arrays
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents
from hpo.models.calibration.items import calibrate_model, make_calibration_key
from hpo.models.conformal import ConformalScores
from hpo.models.objective import Objective

if TYPE_CHECKING:
    from hpo.ensemble.base import Ensemble


def load_calibration(contents: ModelContents, ensemble: Ensemble | None) -> Arrays:
    """Return the calibration of item probabilities: the stored one, the ensemble's or a new one.

    It is empty if there is none and `contents` has no splits to fit one on.
    """
    if contents.calibration is not None:
        return contents.calibration
    if ensemble:
        return ensemble.calibration or {}
    if contents.splits is None:
        return {}
    catalog, params = contents.catalog, contents.params
    fit = cache(partial(calibrate_model, catalog, params, contents.splits.audit_mask, cpu_count()))
    if contents.cache is not None:
        with suppress(HpoError):  # the cache directory may be read-only
            return contents.cache.get_or_build(make_calibration_key(catalog, params), fit)
    return fit()


def load_conformal_scores(
    contents: ModelContents, ensemble: Ensemble | None
) -> ConformalScores | None:
    """Return a regression's conformal scores: the stored ones, or new ones from its splits."""
    if contents.conformal_scores:
        return ConformalScores.from_arrays(contents.conformal_scores)
    if contents.splits is None:
        return None
    split = contents.splits.search
    if contents.splits.has_audit and not contents.catalog.task.splitter.is_exchangeable:
        split = contents.splits.merge_splits()  # the search alone has few periods or regions
    objective = Objective(contents.catalog, split, threads=cpu_count())
    if ensemble:
        predictions = ensemble.predict_out_of_fold(objective)
    else:
        predictions = objective.predict(contents.params).values
    return ConformalScores.fit(contents.catalog, contents.params, split, predictions)
