"""Convert a fitted stack to and from named arrays. The names are part of the storage format."""

import json

import numpy as np

from hpo.config.parameters import SearchSpaceSpec
from hpo.data.dataset import Arrays
from hpo.ensemble.base import CandidateTrial, pack_calibration, unpack_calibration
from hpo.ensemble.checklists.base_estimators import FoldEstimators, StackPlan
from hpo.ensemble.checklists.clusters import ClusterModel
from hpo.ensemble.checklists.combiner import Combiner
from hpo.ensemble.checklists.denoiser import Denoiser
from hpo.ensemble.checklists.stack import FittedStack
from hpo.ensemble.mlp import MLP

_CLUSTER_KEYS = ("transform", "axes", "centres", "profiles")  # in the order of ClusterModel
_DENOISER_KEY = "denoiser"
_ATTENTION_NETWORK_KEY = "weigher"
_OUTPUT_NETWORK_KEY = "judge"
_NEIGHBOR_SCALING_KEY = "neighbour_scaling"
_SPECIES_SCALING_KEY = "species_scaling"


def serialize_stack(stack: FittedStack) -> Arrays:
    """Return the stack's arrays. The first axis is the fold, except in the calibration and plan."""
    folds = [
        _serialize_fold(estimators, combiner)
        for estimators, combiner in zip(stack.fold_estimators, stack.combiners, strict=True)
    ]
    plan = {
        "trials": [(trial.number, trial.params.to_dict()) for trial in stack.plan.trials],
        "pool": stack.plan.neighbor_count,
        "shortlist": stack.plan.shortlist_size,
    }
    return {
        **{key: np.stack([fold[key] for fold in folds]) for key in folds[0]},
        **pack_calibration(stack.calibration or {}),
        "plan": np.array(json.dumps(plan)),
    }


def deserialize_stack(arrays: Arrays, spec: SearchSpaceSpec) -> FittedStack:
    """Invert `serialize_stack`. `spec` validates the trials' parameters."""
    plan = json.loads(arrays["plan"].item())
    trials = [CandidateTrial(number, spec.make_params(values)) for number, values in plan["trials"]]
    folds = [_deserialize_fold(arrays, fold) for fold in range(len(arrays[_DENOISER_KEY]))]
    if not folds:
        raise ValueError(f"The stack's array {_DENOISER_KEY!r} has no folds.")
    return FittedStack(
        StackPlan(trials, plan["pool"], plan["shortlist"]),
        [estimators for estimators, _ in folds],
        [combiner for _, combiner in folds],
        unpack_calibration(arrays),
    )


def _serialize_fold(estimators: FoldEstimators, combiner: Combiner) -> Arrays:
    def serialize_network(key: str, network: MLP) -> Arrays:
        return {f"{key}_sizes": network.layer_sizes, key: network.weights}

    return {
        **dict(zip(_CLUSTER_KEYS, estimators.clusters, strict=True)),
        **serialize_network(_DENOISER_KEY, estimators.denoiser),
        **serialize_network(_ATTENTION_NETWORK_KEY, combiner.attention_network),
        **serialize_network(_OUTPUT_NETWORK_KEY, combiner.output_network),
        _NEIGHBOR_SCALING_KEY: combiner.neighbor_scaling,
        _SPECIES_SCALING_KEY: combiner.species_scaling,
    }


def _deserialize_fold(arrays: Arrays, fold: int) -> tuple[FoldEstimators, Combiner]:
    def get_network_arrays(key: str) -> tuple[np.ndarray, np.ndarray]:
        return arrays[f"{key}_sizes"][fold], arrays[key][fold]

    estimators = FoldEstimators(
        ClusterModel(*(arrays[key][fold] for key in _CLUSTER_KEYS)),
        Denoiser(*get_network_arrays(_DENOISER_KEY)),
    )
    combiner = Combiner(
        MLP(*get_network_arrays(_ATTENTION_NETWORK_KEY)),
        MLP(*get_network_arrays(_OUTPUT_NETWORK_KEY)),
        arrays[_NEIGHBOR_SCALING_KEY][fold],
        arrays[_SPECIES_SCALING_KEY][fold],
    )
    return estimators, combiner
