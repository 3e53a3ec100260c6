"""The scorers of recommendations, against their definitions on sets."""

import numpy as np
import pytest

from hpo.data.dataset import PAD_INDEX
from hpo.scoring.ranking import HeldOutItems
from hpo.scoring.registry import SCORERS

ITEM_COUNT = 40


def compute_reference_scores(ranking, held_out, top):
    ranks = [rank for rank, item in enumerate(ranking, 1) if item in held_out]
    ideal_gain = sum(1 / np.log2(rank + 2) for rank in range(min(top, len(held_out))))
    scores = {"mae": len(set(ranking) ^ held_out) / ITEM_COUNT}
    if held_out:
        scores["recall"] = len(ranks) / len(held_out)
        scores["ndcg"] = sum(1 / np.log2(rank + 1) for rank in ranks) / ideal_gain
        scores["map"] = sum(hits / rank for hits, rank in enumerate(ranks, 1)) / len(held_out)
    return scores


def sample_padded_items(rng, width):
    items = rng.permuted(np.tile(np.arange(ITEM_COUNT), (200, 1)), axis=1)[:, :width]
    return np.where(np.arange(width) < rng.integers(width + 1, size=(200, 1)), items, PAD_INDEX)


@pytest.mark.parametrize(("top", "max_hidden"), [(1, 1), (5, 3), (3, 9), (20, 30)])
def test_scores_equal_their_definitions(top, max_hidden):
    rng = np.random.default_rng(max_hidden)
    rankings, hidden = sample_padded_items(rng, top), sample_padded_items(rng, max_hidden)
    references = [
        compute_reference_scores(ranking[ranking >= 0], set(items[items >= 0]), top)
        for ranking, items in zip(rankings, hidden, strict=True)
    ]
    for name, scorer in SCORERS["recommend"].items():
        expected = np.mean([scores[name] for scores in references if name in scores])
        assert scorer(rankings, HeldOutItems(hidden, ITEM_COUNT)) == pytest.approx(expected)
