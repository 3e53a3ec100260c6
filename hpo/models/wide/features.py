"""The three kinds of wide feature, and how each enters the trend and the distance."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

from hpo.data.blocks import Block, get_block_kind
from hpo.models.wide.encoders import (
    Encoder,
    IdentityEncoder,
    MaxAbsEncoder,
    TextEncoder,
    TfidfEncoder,
)
from hpo.models.wide.linear import DenseSolver, LinearSolver, SparseSolver
from hpo.models.wide.matrices import Matrix
from hpo.models.wide.ngrams import count_ngrams


class WideFeature(ABC):
    """One block of the training set. `key` identifies it in the names of stored arrays."""

    solver_type: ClassVar[type[LinearSolver]]
    has_unit_length: ClassVar[bool] = False  # if so, cosine and Euclidean are equivalent

    def __init__(self, name: str, key: str, block: Block) -> None:
        self.name = name
        self.key = key
        self._block = block

    def to_matrix(self, block: Block) -> Matrix:
        """Convert any rows of this feature to the input of its encoders. Nothing is fitted."""
        return block

    @cached_property
    def train_matrix(self) -> Matrix:
        return self.to_matrix(self._block)

    @abstractmethod
    def list_trend_encoders(self) -> list[type[Encoder]]:
        """Return the encoders that each get a linear model in the trend."""

    def get_distance_encoder(self, *, is_learned: bool) -> type[Encoder]:
        """Return the encoder of the distance. `is_learned` is whether `weighting` is learned."""
        return IdentityEncoder


class TextFeature(WideFeature):
    solver_type = SparseSolver
    has_unit_length = True

    def to_matrix(self, block: Block) -> Matrix:
        return count_ngrams(block)

    def list_trend_encoders(self) -> list[type[Encoder]]:
        return [TextEncoder]

    def get_distance_encoder(self, *, is_learned: bool) -> type[Encoder]:
        return TextEncoder


class DenseFeature(WideFeature):
    solver_type = DenseSolver

    def list_trend_encoders(self) -> list[type[Encoder]]:
        return [IdentityEncoder]


class SparseFeature(WideFeature):
    """A matrix of counts also gets TF-IDF weights, as those of words need."""

    solver_type = SparseSolver

    def list_trend_encoders(self) -> list[type[Encoder]]:
        return [TfidfEncoder, MaxAbsEncoder] if self._has_counts else [MaxAbsEncoder]

    def get_distance_encoder(self, *, is_learned: bool) -> type[Encoder]:
        return TfidfEncoder if is_learned and self._has_counts else IdentityEncoder

    @cached_property
    def _has_counts(self) -> bool:
        values = self.train_matrix.data
        return bool((values > 0).all() and not (values % 1).any())


_FEATURE_TYPES = {"text": TextFeature, "dense": DenseFeature, "sparse": SparseFeature}


def make_feature(name: str, key: str, block: Block) -> WideFeature:
    return _FEATURE_TYPES[get_block_kind(block)](name, key, block)  # type: ignore[abstract]
