"""The neighbors that contribute most to each recommendation's score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import cpu_count

from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.models.base import Model
from hpo.neighbors.queries import Queries

NEIGHBORS_PER_ITEM = 3


@dataclass(frozen=True)
class SupportingNeighbor:
    """A training user (`checklist`) or, for the item kNN, one of the query's items (`species`)."""

    checklist: str | None
    count: float
    distance: float
    share: float  # the fraction of the recommended item's kNN score
    species: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    date: str | None = None

    @property
    def user(self) -> str | None:
        return self.checklist

    @property
    def item(self) -> str | None:
        return self.species

    def __str__(self) -> str:
        name = self.user if self.item is None else self.item
        details = [f"count {self.count:g}", f"distance {self.distance:.3g}"]
        if self.latitude is not None:
            details.append(f"at {self.latitude:.8g},{self.longitude:.8g}")
        if self.date:
            details.append(f"on {self.date}")
        return f"{name} ({self.share:.0%}: {', '.join(details)})"


def find_supporting_neighbors(
    model: Model, queries: Queries, items: np.ndarray, is_recommended: np.ndarray
) -> list[tuple[SupportingNeighbor, ...]]:
    """Return the neighbors with the largest votes for each recommendation, in row-major order.

    Args:
        model: The model whose votes are reported.
        queries: The queries that `items` were ranked for.
        items: (queries, top) item indices.
        is_recommended: (queries, top) mask of the items to explain.
    """
    explanation = model.explain_items(queries, items, NEIGHBORS_PER_ITEM, cpu_count())
    if explanation is None:
        raise HpoError(f"{type(model).__name__} cannot explain its scores. Leave out --explain.")
    is_item_based = explanation.kind == "item"
    names = explanation.names[is_recommended]
    context_fields = _get_context_fields(model.task.train, names)

    def make_neighbor(
        name: str, count: float, distance: float, fraction: float
    ) -> SupportingNeighbor:
        if is_item_based:
            return SupportingNeighbor(None, count, distance, fraction, species=name)
        return SupportingNeighbor(name, count, distance, fraction, **context_fields.get(name, {}))

    recommendations = zip(
        names.tolist(),
        explanation.counts[is_recommended].tolist(),
        explanation.distances[is_recommended].tolist(),
        explanation.fractions[is_recommended].tolist(),
        strict=True,
    )
    return [
        tuple(
            make_neighbor(name, count, distance, fraction)
            for name, count, distance, fraction in zip(*votes, strict=True)
            if fraction > 0  # padding has a fraction of 0
        )
        for votes in recommendations
    ]


def _get_context_fields(train: Dataset, ids: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return the known coordinates and date of each training row whose id is in `ids`."""
    context = train.context
    if not context:
        return {}
    fields_by_id = {}
    for row in np.flatnonzero(np.isin(train.ids, ids)):
        fields: dict[str, Any] = {}
        if not np.isnan(context.latitude[row]):
            fields["latitude"] = float(context.latitude[row])
            fields["longitude"] = float(context.longitude[row])
        if not np.isnan(context.day[row]):
            fields["date"] = str(np.datetime64(int(context.day[row]), "D"))
        fields_by_id[str(train.ids[row])] = fields
    return fields_by_id
