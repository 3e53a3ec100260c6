"""Small simulated checklist studies, without a database."""

from dataclasses import replace

from hpo.data.simulated.checklists import simulate_competition
from hpo.ensemble.base import CandidateTrial, EnsembleConfig, discard_progress
from hpo.ensemble.checklists.ensemble import ChecklistEnsemble, compare_stack
from hpo.ensemble.checklists.training import train_stack
from tests.factories import make_catalog, make_knn_params

TRIALS = [
    CandidateTrial(
        7, make_knn_params("log", "manhattan", 0.3, 20, "exponential", sigma=1.0, vote="presence")
    ),
    CandidateTrial(
        2, make_knn_params("sqrt", "cosine", 0.5, "all", "inverse", power=4.0, vote="count")
    ),
]


class StackFixture:
    """The data, catalog and splits of a study whose trials are TRIALS."""

    def __init__(self, train, test=None, **validation):
        self.test = test
        self.catalog = make_catalog(train, test=test, **validation)
        self.task = self.catalog.task
        self.splits = self.task.make_splits()

    @classmethod
    def from_simulation(cls, row_count=300, species_count=30, grouped=False, **validation):
        """The result also has `y_test`, the indicator of the test set's hidden species."""
        test_count = max(row_count // 3, 1)
        hidden_count = validation.get("hide", 5)
        competition = simulate_competition(0, species_count, row_count, test_count, hidden_count)
        train = competition.train if grouped else replace(competition.train, groups=None)
        fixture = cls(train, competition.test, **validation)
        fixture.y_test = competition.hidden
        return fixture

    def make_config(self, seed=0, on_progress=discard_progress):
        return EnsembleConfig(
            "birds", self.catalog, self.test, self.splits, TRIALS, seed, on_progress
        )

    def train_stack(self, seed=0, on_progress=discard_progress):
        return train_stack(self.make_config(seed, on_progress))

    def compare_stack(self, result):
        return compare_stack(self.make_config(), result)

    def predict_scores(self, stack, dataset=None):
        """Return the scores of `dataset`, which is by default the test set."""
        ensemble = ChecklistEnsemble(stack, self.catalog, self.test)
        return ensemble.predict_scores(self.test if dataset is None else dataset)


def take_ungrouped(dataset, selection):
    return replace(
        dataset, ids=dataset.ids[selection], values=dataset.values[selection], groups=None
    )
