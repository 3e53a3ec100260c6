"""Ablation: a model's score with each of its optional components disabled in turn."""

from hpo.config.parameters import ModelParams
from hpo.models.objective import Objective
from hpo.scoring.bootstrap import Estimate, estimate_scores


def estimate_ablations(
    objective: Objective, params: ModelParams, model_name: str
) -> list[Estimate]:
    """Reset each optional numeric parameter of `params` to its default, one at a time.

    Returns:
        The estimate of `params` as `model_name`, followed by one for each ablation, on
        `objective.split`. The list is empty if no optional parameter differs from its default.
    """
    variants = {model_name: params}
    for name, value in params.to_dict().items():
        parameter = objective.catalog.spec[name]
        has_numeric_default = isinstance(parameter.default, int | float)
        if parameter.optional and has_numeric_default and parameter.default != value:
            variants[f"{name} = {parameter.default:g}"] = params.replace(
                **{name: parameter.default}
            )
    if len(variants) == 1:
        return []
    sample_scores = {name: objective.score_samples(variant) for name, variant in variants.items()}
    task = objective.task
    groups = task.splitter.get_resampling_groups(objective.split)
    return estimate_scores(task.scorer, sample_scores, groups)
