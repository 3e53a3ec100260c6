"""Which trials become members of an ensemble."""

from hpo.ensemble.base import CandidateTrial
from hpo.ensemble.diversity import select_blend_trials, select_stack_trials
from hpo.models.registry import get_search_space_spec
from tests.factories import RECOMMEND_SPEC, make_knn_params


def make_trials(*ranked_params):
    return [CandidateTrial(number, params) for number, params in enumerate(ranked_params)]


def test_stack_prefers_other_distances_then_other_variants():
    def select_numbers(*ranked_params):
        trials = select_stack_trials(make_trials(*ranked_params), RECOMMEND_SPEC)
        return [trial.number for trial in trials]

    best = make_knn_params("log", "manhattan", k=20)
    similar_k = best.replace(k=21)
    large_k = best.replace(k=90)
    distances = [
        best.replace(metric="cosine"),
        best.replace(transform="sqrt"),
        best.replace(transform="none"),
    ]
    assert select_numbers(best, similar_k, large_k, *distances) == [0, 3, 4]
    assert select_numbers(best, similar_k, large_k, best.replace(k="all")) == [0, 2, 3]
    assert select_numbers(best, similar_k, best) == [0]
    numeric_changes = [best.replace(soft_zero=0.2), best.replace(cutoff=3.0)]
    assert select_numbers(best, *numeric_changes, best.replace(vote="count")) == [0, 3]


def test_blend_takes_variants_of_k_and_trend_grouped_by_distance():
    spec = get_search_space_spec("classify")
    best = spec.make_params({"transform": "zscore", "metric": "manhattan", "k": 10})
    trials = make_trials(
        best,
        best.replace(metric="euclidean"),
        best.replace(k=30, trend=0.2, balance=1.0, kernel="inverse"),  # the same variant as best
        best.replace(trend=0.5),
        best.replace(k="all"),
        best.replace(k=100),  # the same power of 6 as all 200 rows
        best.replace(k=1),
        best.replace(trend=1.0),  # a fifth variant
    )
    assert [trial.number for trial in select_blend_trials(trials, spec, 200)] == [0, 3, 4, 6, 1]
