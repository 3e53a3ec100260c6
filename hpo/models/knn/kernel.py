"""The weighting kernel of a model, which maps its neighbors' distances to weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.neighbors.kernels import KERNELS, KernelWeights, compute_weights
from hpo.neighbors.results import Neighbors


@dataclass(frozen=True)
class WeightingKernel:
    name: str
    width: float  # the kernel's sigma, radius or power
    cutoff: float | None
    # If no neighbor has weight, the nearest one gets it all. Otherwise all k get equal weights.
    falls_back_to_nearest: bool = False
    # If given, each weight is also multiplied by row_lengths[neighbor] ** -length_discount.
    row_lengths: np.ndarray | None = None
    length_discount: float = 0.0

    @classmethod
    def from_params(cls, params: ModelParams, *, falls_back_to_nearest: bool = False) -> Self:
        width_parameter = KERNELS[params.kernel].width_parameter
        width = getattr(params, width_parameter) if width_parameter else 0.0
        return cls(params.kernel, width, params.cutoff, falls_back_to_nearest)

    def compute_weights(self, neighbors: Neighbors, dtype: type = np.float64) -> KernelWeights:
        """Return (queries, k) weights of type `dtype`, and the number of fallbacks."""
        fallback_rows = neighbors.rows if self.falls_back_to_nearest else None
        weights = compute_weights(
            neighbors.distances, self.name, self.width, self.cutoff, dtype, fallback_rows
        )
        if self.row_lengths is not None:
            weights.values[...] *= self.row_lengths[neighbors.rows] ** -self.length_discount
        return weights

    def describe_fallback(self) -> str:
        """Return the model's `fallback_description`."""
        fallback = "the nearest row" if self.falls_back_to_nearest else "equal votes"
        return f"had no neighbour within the radius or cutoff, and got {fallback}"
