"""The registered selection criteria. At most one may have a `prediction_type` for any study."""

from hpo.config.space import Space
from hpo.models.catalog import ModelCatalog
from hpo.models.selection.base import SelectionCriterion
from hpo.models.selection.brier import BrierCriterion
from hpo.models.selection.forward import ForwardCriterion
from hpo.splitting.split import Split

CRITERIA = (ForwardCriterion, BrierCriterion)


def create_criteria(catalog: ModelCatalog, split: Split, space: Space) -> list[SelectionCriterion]:
    """Return the criteria that apply to a search of `space`."""
    criteria = (criterion_class(catalog, split) for criterion_class in CRITERIA)
    return [criterion for criterion in criteria if criterion.supports(space)]
