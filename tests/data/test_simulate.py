import numpy as np
import pytest

from hpo.config.data import DataSettings
from hpo.data.load import load_data
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.data.submissions.solutions import read_predictions_and_solution
from hpo.errors import HpoError


def test_the_default_simulation_has_the_competitions_statistics():
    competition = simulate_competition()
    counts, sites = competition.train.values, competition.train.groups
    assert (counts.shape, competition.test.values.shape) == ((14832, 85), (6009, 85))
    assert 0.78 < (counts == 0).mean() < 0.84
    assert counts.max() > 30 * np.median(counts[counts > 0])
    seen = counts[np.argsort(sites)] > 0
    revisits = (seen[1:] & seen[:-1]).sum()
    assert revisits > 1.3 * ((counts[1:] > 0) & (counts[:-1] > 0)).sum()


@pytest.mark.parametrize(
    ("species", "train", "test", "hide"), [(2, 1, 1, 1), (6, 9, 4, 5), (300, 50, 20, 3)]
)
def test_hidden_species_and_seeds(species, train, test, hide):
    first, second = (simulate_competition(1, species, train, test, hide) for _ in range(2))
    assert (first.hidden.sum(axis=1) == hide).all()
    assert not first.test.values[first.hidden].any()
    assert first.test.values.any(axis=1).all()
    np.testing.assert_array_equal(first.train.values, second.train.values)


def test_the_written_files_round_trip_and_are_not_overwritten(tmp_path):
    competition = simulate_competition(species=12, train=40, test=10)
    write_competition(competition, tmp_path)
    settings = DataSettings(train=tmp_path / "training_set.csv", test=tmp_path / "test_set.csv")
    data = load_data(settings, "recommend")
    assert data.train.columns == competition.train.columns
    np.testing.assert_array_equal(data.train.values, competition.train.values)
    np.testing.assert_array_equal(data.test.values, competition.test.values)
    solution = tmp_path / "solution.csv"
    np.testing.assert_array_equal(
        read_predictions_and_solution(solution, solution)[1], competition.hidden.ravel()
    )
    with pytest.raises(HpoError, match="already exists"):
        write_competition(competition, tmp_path)
