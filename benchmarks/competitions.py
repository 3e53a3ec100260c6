"""Competitions in memory, from the real checklists, for benchmarks that need their own splits."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import hpo
from hpo.splitting.holdout import remove_hidden_items, sample_items

TEST_FRACTION = 6009 / (6009 + 14_832)


class Competition(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame  # with the hidden species set to zero
    hidden: np.ndarray  # (test checklists, species)

    def run_study(self, directory: Path, name: str, **options: Any) -> hpo.Study:
        """A default study, run to its end."""
        paths = {"storage": directory / "studies.db", "cache": directory / "cache"}
        return hpo.create_study(self.train, self.test, name=name, **paths, **options).run()

    def compute_mae(self, study: hpo.Study) -> float:
        return float((study.fit_model().predict(study.load_test_set()) != self.hidden).mean())


def read_checklists(data: Path, name: str) -> pd.DataFrame:
    """(checklists, species) counts."""
    return pd.read_csv(data / f"{name}.csv.gz", index_col=0).T


def read_context(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "bbs_context.csv.gz", index_col=0)


def make_competition(
    counts: pd.DataFrame,
    test_mask: np.ndarray,
    hide: Any,
    rng: np.random.Generator,
    rule: str = "uniform",
) -> Competition:
    """`tested` marks the test checklists. `hide` is one count, or one for each of them."""
    full = counts[test_mask]
    visible = remove_hidden_items(
        full.to_numpy(copy=True), sample_items(full.to_numpy(), hide, rule, rng)
    )
    test = pd.DataFrame(visible, full.index, full.columns)
    return Competition(counts[~test_mask], test, visible != full.to_numpy())
