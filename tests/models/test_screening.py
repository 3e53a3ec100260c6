"""The subsample that recognizes poor models of checklists."""

import pytest

import hpo
from hpo.data.simulated.checklists import simulate_competition
from hpo.models.cache import MemoryCache
from hpo.models.screening import ProbeScreen
from hpo.storage.cache import CacheDirectory
from tests.factories import make_knn_params

GOOD = make_knn_params("log", "manhattan", 0.3, 40, vote="transformed")
POOR = make_knn_params("none", "euclidean", 1.0, 1, vote="count")


@pytest.fixture(scope="module")
def counts():
    return simulate_competition(0, 40, 3000, 10).train.values


def create_study(counts, directory, **validation):
    locations = {"storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.create_study(counts, name="birds", validation=validation, **locations)


@pytest.mark.parametrize("score", ["mae", "ndcg"])
def test_only_clearly_worse_models_are_rejected(counts, tmp_path, score):
    study = create_study(counts, tmp_path, score=score, queries=2000)
    screen = ProbeScreen(study.data.make_objective(MemoryCache()))
    assert screen.supports(GOOD.to_dict())
    assert screen.is_clearly_worse([POOR, POOR.replace(k=2)], GOOD)
    assert not screen.is_clearly_worse([POOR, GOOD.replace(k=38)], GOOD)
    assert not screen.is_clearly_worse([GOOD], GOOD)
    assert not screen.is_clearly_worse([GOOD], POOR)


def test_only_the_first_baseline_gets_its_cache_on_the_first_trial(counts, tmp_path):
    study = create_study(counts, tmp_path, queries=200)
    cache = CacheDirectory(tmp_path / "cache")
    objective = study.data.make_objective(cache)
    objective.prepare()
    assert not cache.list_files()
    objective.evaluate([POOR])
    objective.evaluate([GOOD])
    (file,) = cache.list_files()
    assert (file.key["transform"], file.key["metric"]) == ("log", "manhattan")


@pytest.mark.parametrize(("query_count", "tries_all"), [(500, True), (2000, False)])
def test_study_of_many_queries_omits_poor_regions(counts, tmp_path, query_count, tries_all):
    study = create_study(counts, tmp_path, queries=query_count).run(190, workers=1)
    regions = {(trial.params["transform"], trial.params["metric"]) for trial in study.trials()}
    assert (len(regions) == 20) is tries_all
    assert len({value for region in regions for value in region}) == 5 + 4
