"""Count the new rows that lie beyond the horizon or distance that a model was validated at."""

from hpo.data.dataset import Dataset
from hpo.inference.contents import ModelContents
from hpo.splitting.extrapolation import ExtrapolationSplitter


def get_validated_distance(contents: ModelContents) -> float | None:
    """Return the largest distance of a validation query, or None if the scheme has no distances."""
    splitter, splits = contents.catalog.task.splitter, contents.splits
    if splits is None or not isinstance(splitter, ExtrapolationSplitter):
        return contents.validated_distance
    distances = map(splitter.measure_query_distances, (splits.search, splits.audit))
    return max(float(split_distances.max(initial=0)) for split_distances in distances)


class DistantRowCounter:
    """Accumulates over the batches of one prediction."""

    def __init__(self, contents: ModelContents) -> None:
        splitter = contents.catalog.task.splitter
        self._splitter = splitter if isinstance(splitter, ExtrapolationSplitter) else None
        self._limit = get_validated_distance(contents)
        self._row_count = self._distant_count = 0

    def add_batch(self, dataset: Dataset) -> None:
        if self._splitter and self._limit is not None:
            self._row_count += len(dataset)
            self._distant_count += self._splitter.count_distant_rows(dataset, self._limit)

    def format_notes(self) -> list[str]:
        """Return a sentence on the distant rows, or none if there is no such row."""
        if not (self._splitter and self._limit is not None and self._distant_count):
            return []
        return [
            f"{self._distant_count:,} of the {self._row_count:,} rows lie beyond the "
            f"{self._splitter.limit_name} that was validated, "
            f"{self._splitter.format_distance(self._limit)}. Their errors may exceed the estimate."
        ]
