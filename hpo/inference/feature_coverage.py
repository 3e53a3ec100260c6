"""Count the queries in which a table's feature is missing, or has a level that training lacked."""

from collections import Counter

import numpy as np

from hpo.data.dataset import UNSEEN, Dataset
from hpo.data.schema import Schema


class FeatureCoverage:
    """Accumulates the counts over the batches of one input."""

    def __init__(self, schema: Schema) -> None:
        self._names = [feature.name for feature in schema.features]
        self._row_count = 0
        self._missing_counts: Counter[str] = Counter()
        self._unseen_counts: Counter[str] = Counter()

    def add_batch(self, dataset: Dataset) -> None:
        self._row_count += len(dataset)
        indices = {name: index for index, name in enumerate(dataset.columns)}
        for name in filter(indices.__contains__, self._names):
            values = dataset.values[:, indices[name]]
            self._missing_counts[name] += int(np.isnan(values).sum())
            if name in dataset.levels:
                self._unseen_counts[name] += int((values == UNSEEN).sum())

    def format_notes(self) -> list[str]:
        """Return one note for the missing values and one for the unseen, if there are any."""
        notes = []
        for description, counts in (
            ("a missing value", self._missing_counts),
            ("an unseen value, which the training data lacks", self._unseen_counts),
        ):
            entries = [f"{count:,} in {name!r}" for name, count in counts.most_common() if count]
            if entries:
                notes.append(
                    f"Of {self._row_count:,} rows, these have {description}: {', '.join(entries)}."
                )
        return notes
