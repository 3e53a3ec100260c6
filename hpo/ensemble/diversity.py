"""Select good trials that differ from one another, using only their parameters' declarations.

Two keys describe a trial. Its *index key* is the values of the parameters that require a new
neighbor index, which change the predictions most; the choice of model is among them. Its *variant
key* is a coarse summary of the parameters that reuse the neighbors. For a model that declares no
such parameter, every distinct setting is a variant.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from hpo.config.parameters import ModelParams, Parameter, SearchSpaceSpec, Value
from hpo.ensemble.base import CandidateTrial

_MAX_STACK_TRIALS = 3  # each costs one neighbor search per query
_MAX_BLEND_INDEXES = 6
_MAX_BLEND_VARIANTS_PER_INDEX = 4
_BLEND_LOG_BASE = 6  # batched values within one power of this are the same variant


def get_index_key(params: ModelParams, spec: SearchSpaceSpec) -> Hashable:
    """Return a key that is equal for two trials if they can share a neighbor index."""
    return tuple(getattr(params, name) for name in spec if spec[name].requires_reindex)


def select_stack_trials(
    ranked_trials: Sequence[CandidateTrial], spec: SearchSpaceSpec
) -> list[CandidateTrial]:
    """Return the best trial, the best with other index keys, then the best of other variants."""
    selected = [ranked_trials[0]]
    for get_key in (get_index_key, _get_stack_variant_key):
        seen_keys = {get_key(trial.params, spec) for trial in selected}
        for trial in ranked_trials:
            if len(selected) == _MAX_STACK_TRIALS:
                return selected
            if (key := get_key(trial.params, spec)) not in seen_keys:
                seen_keys.add(key)
                selected.append(trial)
    return selected


def select_blend_trials(
    ranked_trials: Sequence[CandidateTrial], spec: SearchSpaceSpec, row_count: int
) -> list[CandidateTrial]:
    """Return the best trial of each of the best variants, for each of the best index keys.

    The best index key of every family is among them, however low it ranks. Trials with the same
    index key are adjacent. `row_count` is the size of the training set.
    """
    variants_by_index: dict[Hashable, dict[Hashable, CandidateTrial]] = {}
    index_by_family: dict[Hashable, Hashable] = {}
    for trial in ranked_trials:
        index_key = get_index_key(trial.params, spec)
        index_by_family.setdefault(_get_family_key(trial.params, spec), index_key)
        variants = variants_by_index.setdefault(index_key, {})
        variants.setdefault(_get_blend_variant_key(trial.params, spec, row_count), trial)
    index_keys = dict.fromkeys(
        [*list(variants_by_index)[:_MAX_BLEND_INDEXES], *index_by_family.values()]
    )
    return [
        trial
        for index_key in index_keys
        for trial in list(variants_by_index[index_key].values())[:_MAX_BLEND_VARIANTS_PER_INDEX]
    ]


def _get_family_key(params: ModelParams, spec: SearchSpaceSpec) -> Hashable:
    """Return the part of the index key that decides which other parameters are active.

    For a table, this is the weighting, the aggregation and the metric of a Gaussian process.
    """
    return tuple(getattr(params, name) for name in spec.switches if spec[name].requires_reindex)


def _get_stack_variant_key(params: ModelParams, spec: SearchSpaceSpec) -> Hashable:
    """Return the categorical choices that reuse neighbors, and the batched value's power of 2.

    For the kNN these are the kernel, the vote and k.
    """
    key: list[Value] = []
    for parameter, value in _iter_active_parameters(params, spec):
        if parameter.batched:
            key.append(value if isinstance(value, str) else int(value).bit_length())
        elif parameter.reuses_neighbors and parameter.bounds is None:
            key.append(value)
    return tuple(key) or params


def _get_blend_variant_key(params: ModelParams, spec: SearchSpaceSpec, row_count: int) -> Hashable:
    """Return the fractions that reuse neighbors, in halves, and the batched value's power of 6.

    For the kNN these are the trend and k. A batched value such as "all" counts as `row_count`.
    """
    key = []
    for parameter, value in _iter_active_parameters(params, spec):
        if parameter.batched:
            size = row_count if isinstance(value, str) else max(value, 1)
            key.append(int(np.log(size) / np.log(_BLEND_LOG_BASE)))
        elif parameter.reuses_neighbors and _is_fraction(parameter):
            key.append(round(2 * float(value)))
    return tuple(key) or params


def _iter_active_parameters(
    params: ModelParams, spec: SearchSpaceSpec
) -> Iterator[tuple[Parameter, Value]]:
    """Yield the declaration and the value of each active parameter that a variant key may use."""
    for name, parameter in spec.items():
        if parameter.batched or parameter.reuses_neighbors:
            value = getattr(params, name)
            if value is not None:
                yield parameter, value


def _is_fraction(parameter: Parameter) -> bool:
    bounds = parameter.bounds
    return not parameter.choices and bounds is not None and (bounds.low, bounds.high) == (0, 1)
