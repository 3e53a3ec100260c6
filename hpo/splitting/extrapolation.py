"""The base class of the schemes whose queries lie at a distance from their training rows."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from hpo.data.dataset import Dataset
from hpo.splitting.base import Splitter
from hpo.splitting.split import Split

MIN_RESAMPLING_BLOCKS = 8


class ExtrapolationSplitter(Splitter):
    """A scheme for dependent rows. A *distance* is a span of time or a length in space."""

    is_exchangeable = False
    distance_name: ClassVar[str]  # labels a plot's axis
    limit_name: ClassVar[str]  # what users call the largest distance that was validated

    @property
    @abstractmethod
    def distance_unit(self) -> str:
        """The plural name of the unit of distances."""

    @abstractmethod
    def measure_distances(self, values: np.ndarray, train_mask: np.ndarray | slice) -> np.ndarray:
        """Return the distance of each of the (rows, features) `values` from the training rows.

        Only the rows in `train_mask` count. A row without a time or location gets NaN.
        """

    def get_batch_blocks(self, split: Split) -> np.ndarray:
        """Return (queries,) codes of the periods or regions, each like one batch of new rows."""
        return self.get_resampling_groups(split)

    def measure_query_distances(self, split: Split) -> np.ndarray:
        """Return the (queries,) distance of each query from the rows that it may use."""
        distances = np.empty(len(split.rows))
        for fold, train_mask in enumerate(split.train_masks):
            in_fold = split.query_folds == fold
            values = self.train.values[split.rows[in_fold]]
            distances[in_fold] = self.measure_distances(values, train_mask)
        return distances

    def count_distant_rows(self, dataset: Dataset, limit: float) -> int:
        """Return the number of new rows that lie more than `limit` from the training set."""
        distances = self.measure_distances(dataset.values, slice(None))
        return int(np.count_nonzero(distances > limit * (1 + 1e-6)))

    def format_distance(self, distance: float) -> str:
        number = np.format_float_positional(distance, 3, fractional=False, trim="-")
        return f"{number} {self.distance_unit}"


def get_resampling_block_count(query_count: int) -> int:
    """Return the number of blocks for a block bootstrap, which grows with the cube root."""
    return max(MIN_RESAMPLING_BLOCKS, round(query_count ** (1 / 3)))
