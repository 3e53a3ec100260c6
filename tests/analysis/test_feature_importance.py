"""Permutation importance of a wide table, which searches incrementally."""

import numpy as np
import pandas as pd
import pytest

from hpo.analysis.feature_importance import compute_feature_importances
from hpo.data.in_memory.training import load_frames
from hpo.neighbors.dense import incremental
from tests.factories import make_catalog


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_incremental_search_changes_no_importance(task, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("acgt"), (200, 12))).add_prefix("x")
    target = 1.0 * (frame.x3 == "a") + 2.0 * (frame.x7 == "c")
    catalog = make_catalog(load_frames(task, frame, target=target).train, task, folds=2)
    params = catalog.spec.make_params({"k": 9, "kernel": "inverse", "power": 2, "trend": 0.3})
    split = catalog.task.make_splits().search

    with monkeypatch.context() as patch:
        patch.setattr(incremental, "MAX_STORED_SUMS", 0)
        expected = compute_feature_importances(catalog, params, split)
    assert set(list(expected)[:2]) == {"x3", "x7"}
    assert compute_feature_importances(catalog, params, split) == pytest.approx(expected)
