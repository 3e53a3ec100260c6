"""The ensemble for user-item data: the top items of two different models, reranked.

Its time and memory depend on the depth of the members' rankings, and not on the number of items.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.data.dataset import PAD_INDEX, Arrays, Dataset
from hpo.ensemble.base import Ensemble, EnsembleConfig, pack_calibration, unpack_calibration
from hpo.ensemble.comparison import Comparison, SampleScores, compare_models, format_trial_name
from hpo.ensemble.mlp import MLP
from hpo.ensemble.reranker import Reranker, Shortlist, build_shortlist
from hpo.ensemble.threads import limit_library_threads
from hpo.models.base import ItemExplanation, Model, Predictions
from hpo.models.calibration.items import fit_item_calibration
from hpo.models.catalog import ModelCatalog
from hpo.models.parameters import COSINE_KNN
from hpo.neighbors.queries import Queries
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType
from hpo.splitting.base import assign_folds
from hpo.splitting.holdout import count_row_items
from hpo.splitting.split import Split
from hpo.tasks.recommendation import RecommendationTask

_FOLD_COUNT = 4
_HOLDOUT_SAMPLES = 3  # independent samples of hidden items, for each validation user
_MIN_RANKING_DEPTH = 60  # of each member
_QUERIES_PER_CHUNK = 2048


class RerankingEnsemble(Ensemble):
    """Its scores are each shortlisted item's estimated fraction of the user's missing items."""

    version = 1
    task: RecommendationTask

    def __init__(self, members: Sequence[Model], reranker: Reranker, calibration: Arrays) -> None:
        assert isinstance(members[0].task, RecommendationTask)
        self.task = members[0].task
        self.calibration = calibration
        self._members = members
        self._reranker = reranker

    @classmethod
    def train(cls, config: EnsembleConfig) -> tuple[Comparison, Arrays]:
        with limit_library_threads():  # more threads are no faster here, and reorder the sums
            return _train_ensemble(config)

    @classmethod
    def load(cls, arrays: Arrays, catalog: ModelCatalog, test: Dataset | None) -> Self:
        stored_members = json.loads(arrays["members"].item())
        members = [catalog.fit(catalog.spec.make_params(values)) for values in stored_members]
        reranker = Reranker(MLP(arrays["sizes"], arrays["weights"]), arrays["scaling"])
        return cls(members, reranker, unpack_calibration(arrays))

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation | None:
        """The reranker weights no neighbors, so these are the votes in its first member's score."""
        return self._members[0].explain_items(queries, items, max_count, threads)

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        if prediction_type is not PredictionType.SCORES:
            return Predictions(self.rank_items(queries, self.task.top, None, threads).items)
        items, item_scores = self._rerank_items(queries, None, None, threads)
        # PAD_INDEX writes to the extra last column.
        scores = np.zeros((len(items), len(self.task.frequency) + 1))
        np.put_along_axis(scores, items, item_scores * (items != PAD_INDEX), axis=1)
        return Predictions(scores[:, :-1])

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        return self._rerank_items(queries, top, allowed, threads)

    def _rerank_items(
        self, queries: Queries, top: int | None, allowed: np.ndarray | None, threads: int
    ) -> Ranking:
        """Return each query's `top` items, or its whole shortlist if `top` is None."""
        depth = max(top or 0, _get_ranking_depth(self.task))

        def rank_chunk(chunk: Queries) -> Ranking:
            rankings = [
                member.rank_items(chunk, depth, allowed, threads) for member in self._members
            ]
            return self._reranker.rank_items(_merge_rankings(self.task, rankings, chunk), top)

        with limit_library_threads():
            chunks = queries.iter_chunks(_QUERIES_PER_CHUNK)
            return Ranking.concatenate([rank_chunk(chunk) for chunk in chunks])


class _RankedSplit:
    """A split, with the members' rankings of its queries and their merged shortlist."""

    def __init__(self, catalog: ModelCatalog, members: Sequence[ModelParams], split: Split) -> None:
        assert isinstance(catalog.task, RecommendationTask)
        self.task = task = catalog.task
        self.split = split
        self.groups = task.groups[split.rows]
        self.rankings = [
            catalog.get_factory(params)
            .make_evaluator(split, threads=cpu_count())
            .rank_items(params, _get_ranking_depth(task))
            for params in members
        ]
        visible_task = task.remove_hidden_items(split)
        self.shortlist = _merge_rankings(visible_task, self.rankings, task.get_queries(split))

    def compute_relevance(self) -> np.ndarray:
        """Return (queries, positions): 1 / the query's hidden count for a hidden item, else 0.

        So each query has the same weight, as it has in the scorers.
        """
        y_true = self.task.get_targets(self.split)
        return y_true.find_hits(self.shortlist.items).T / np.maximum(y_true.counts, 1)[:, None]

    def score_samples(self, reranked: Ranking) -> SampleScores:
        """Score the members' rankings, and then `reranked`."""
        by_model = [
            self.task.score_samples(ranking.items[:, : self.task.top], self.split)
            for ranking in (*self.rankings, reranked)
        ]
        return SampleScores(by_model, self.groups)


def _train_ensemble(config: EnsembleConfig) -> tuple[Comparison, Arrays]:
    """Fit the reranker to the search's users, and validate it by cross-validation over them."""
    rng = np.random.default_rng([config.seed, 1])
    members = _select_members(config)
    member_params = list(members.values())
    samples = _rank_holdout_samples(config, member_params, rng)
    reranker, held_out_ranking = _fit_reranker(config, samples, rng)
    validation = samples[0]
    audit_scores = None
    if config.splits.has_audit:
        audit = _RankedSplit(config.catalog, member_params, config.splits.audit)
        audit_scores = audit.score_samples(reranker.rank_items(audit.shortlist))
    task = validation.task
    member_values = {name: params.to_dict() for name, params in members.items()}
    comparison = compare_models(
        task.scorer,
        member_values,
        validation.score_samples(held_out_ranking),
        audit_scores,
        study_name=config.study_name,
        seed=config.seed,
        best_trial=config.ranked_trials[0].number,
    )
    queries = task.get_queries(validation.split)
    calibration = fit_item_calibration(task, [(queries, held_out_ranking, validation.split.hidden)])
    return comparison, {
        **pack_calibration(calibration),
        "members": np.array(json.dumps(list(member_values.values()))),
        "sizes": reranker.network.layer_sizes,
        "weights": reranker.network.weights,
        "scaling": reranker.scaling,
    }


def _select_members(config: EnsembleConfig) -> dict[str, ModelParams]:
    """Return the best trial, and the best trial of another model or else an untuned kNN."""
    best = config.ranked_trials[0]
    members = {format_trial_name(best.number, is_best=True): best.params}
    for trial in config.ranked_trials:
        if trial.params.model != best.params.model:
            return members | {format_trial_name(trial.number, is_best=False): trial.params}
    other_model = next(name for name in config.catalog.factories if name != best.params.model)
    untuned = config.catalog.spec.make_params(COSINE_KNN | {"model": other_model})
    return members | {f"untuned {other_model}": untuned}


def _rank_holdout_samples(
    config: EnsembleConfig, members: Sequence[ModelParams], rng: np.random.Generator
) -> list[_RankedSplit]:
    """Rank the search's users several times, each time with newly hidden items.

    The study's own hidden items would favor the best trial, which was selected on them.
    """
    stage, split = "Ranking with both members", config.splits.search
    samples: list[_RankedSplit] = []
    for sample_index in range(_HOLDOUT_SAMPLES):
        config.on_progress(stage, sample_index, _HOLDOUT_SAMPLES)
        hidden = config.catalog.task.splitter.sample_hidden_items(split.rows, rng)
        if samples and np.array_equal(hidden, samples[0].split.hidden):
            break  # the time scheme always hides the same items
        samples.append(_RankedSplit(config.catalog, members, replace(split, hidden=hidden)))
    config.on_progress(stage, _HOLDOUT_SAMPLES, _HOLDOUT_SAMPLES)
    return samples


def _fit_reranker(
    config: EnsembleConfig, samples: list[_RankedSplit], rng: np.random.Generator
) -> tuple[Reranker, Ranking]:
    """Return a reranker fitted to all `samples`, and out-of-fold rankings of the first sample."""
    stage, validation = "Training the reranker", samples[0]
    shortlist = Shortlist.concatenate([sample.shortlist for sample in samples])
    relevance = np.concatenate([sample.compute_relevance() for sample in samples])
    groups = np.unique(validation.groups, return_inverse=True)[1]
    folds = assign_folds(-np.bincount(groups), _FOLD_COUNT, rng)[groups]
    items = np.empty_like(validation.shortlist.items)
    scores = np.empty(items.shape)
    for fold in range(_FOLD_COUNT):
        config.on_progress(stage, fold, _FOLD_COUNT)
        in_fold = folds == fold
        if in_fold.any():
            train_mask = np.tile(~in_fold, len(samples))
            reranker = Reranker.fit(shortlist, relevance * train_mask[:, None], rng)
            items[in_fold], scores[in_fold] = reranker.rank_items(
                validation.shortlist.take(in_fold)
            )
    reranker = Reranker.fit(shortlist, relevance, rng)
    config.on_progress(stage, _FOLD_COUNT, _FOLD_COUNT)
    return reranker, Ranking(items, scores)


def _get_ranking_depth(task: RecommendationTask) -> int:
    return min(max(_MIN_RANKING_DEPTH, 3 * task.top), len(task.frequency))


def _merge_rankings(
    task: RecommendationTask, rankings: Sequence[Ranking], queries: Queries
) -> Shortlist:
    item_counts = count_row_items(queries.values)
    return build_shortlist(rankings, task.precedence, task.frequency, item_counts)
