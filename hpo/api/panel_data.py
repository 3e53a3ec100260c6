"""Propose settings for panel data: several series, such as stores, in one time-ordered table."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpo.data.dataset import UNSEEN, DataKind
from hpo.data.propose import Proposal, propose_settings
from hpo.splitting.time_detection import find_time_column


def ungroup_time_series(proposal: Proposal, keys: dict[str, Any]) -> Proposal:
    """Turn an inferred group into a feature, if the same groups are to be predicted later on.

    `keys` are the task and the keys of [data] that `proposal` was made with.
    """
    settings, data, group = proposal.settings, proposal.data, proposal.settings.group
    if data.train.kind is not DataKind.TABLE or not group or settings.time is False:
        return proposal
    if settings.fold or not (settings.time or find_time_column(data.train, data.test)):
        return proposal
    changed_keys: dict[str, Any] = {"group": "", "categorical": [*settings.categorical, group]}
    ungrouped = propose_settings(settings.train, settings.test, **keys | changed_keys)
    train, test = ungrouped.data.train, ungrouped.data.test
    if group not in train.columns:
        return proposal
    if test is not None and np.mean(test.values[:, train.columns.index(group)] == UNSEEN) > 0.5:
        return proposal
    note = (
        f"Took {group!r} as a feature, to predict later rows of the same ones. To measure "
        "prediction for new ones, name it with --group."
    )
    return replace(ungrouped, notes=(*ungrouped.notes, note))
