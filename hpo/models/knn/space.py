"""The defaults that all kNNs over rows share: the range of k, a grid's kernel and the baseline."""

import math

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Dimension, Range, Space
from hpo.errors import HpoError
from hpo.models.base import ModelFactory, SpaceRequest
from hpo.neighbors.kernels import KERNELS
from hpo.splitting.split import Split


def make_plain_params(factory: ModelFactory, split: Split) -> ModelParams:
    """Return the plain kNN: untransformed and Euclidean, with k = √rows and equal weights."""
    defaults = {
        name: parameter.default
        for name, parameter in factory.spec.items()
        if not parameter.optional
    }
    plain_k = _get_plain_k(factory, split)
    return factory.spec.make_params(defaults | {"metric": "euclidean", "k": plain_k})


def adapt_knn_space(
    factory: ModelFactory,
    space: Space,
    request: SpaceRequest,
    *,
    grid_kernel: str = "uniform",
    extend_k: bool = False,
) -> Space:
    """Return the dimensions `k` and `kernel`, where their defaults depend on the request.

    `grid_kernel` is the kernel of a grid that names neither a kernel nor a width. With
    `extend_k`, the default range of k reaches at least that of the plain kNN.
    """
    given = request.given
    available_rows = request.split.count_available_rows(factory.task.groups)
    changes: Space = {}
    if "k" in given:
        _check_k(given["k"], available_rows)
    elif request.is_grid:
        changes["k"] = Choices((_get_plain_k(factory, request.split),))
    else:
        declared = space["k"].numeric_values
        max_k = get_max_k(int(max(declared)), _get_plain_k(factory, request.split), extend_k)
        low = min(int(min(declared)), available_rows)
        high = min(max_k, available_rows)
        changes["k"] = Range(low, high, 1, log=True) if low < high else Choices((low,))
    if request.is_grid and "kernel" not in given:
        widths = {factory.spec.scales.get(name, name) for name in given}
        kernels = [
            name
            for name, kernel in KERNELS.items()
            if kernel.searched_by_default and kernel.width_parameter in widths
        ]
        changes["kernel"] = Choices(tuple(kernels or [grid_kernel]))
    return changes


def get_max_k(declared_max: int, plain_k: int, extend: bool) -> int:
    """Return the upper end of the default range of k."""
    return max(declared_max, plain_k) if extend else declared_max


def _check_k(dimension: Dimension, available_rows: int) -> None:
    max_k = max(dimension.numeric_values, default=0)
    if max_k > available_rows:
        raise HpoError(
            f"In [space], k goes up to {max_k}, but validation leaves some queries only "
            f'{available_rows} rows. Lower k to {available_rows}, or use k = "all".'
        )


def _get_plain_k(factory: ModelFactory, split: Split) -> int:
    task = factory.task
    return min(round(math.sqrt(len(task.train))), split.count_available_rows(task.groups))
