"""Read a study's best trial: the top score, unless the attributes of `models.selection` differ."""

import json
from statistics import fmean, stdev

from hpo.storage.driver import Transaction
from hpo.storage.trials import COMPLETE, IS_SCORED, Trial, read_trials


def read_best_trial(sql: Transaction, study_id: int, maximize: bool) -> Trial | None:
    """Return the best scored trial. That is Optuna's `best_trial`, unless a foreign one wins.

    If the trials have a Brier score, it selects among those within one standard error of that one.
    If they have block scores, the result must also beat the reference trial.
    """
    order = "DESC" if maximize else "ASC"
    select_complete = (
        "SELECT t.trial_id FROM trials t JOIN trial_values d ON t.trial_id = d.trial_id "
        f"WHERE t.study_id = :study AND t.state = '{COMPLETE}' AND d.objective = 0"
    )
    infinity_sign = "CASE d.value_type WHEN 'INF_NEG' THEN -1 WHEN 'FINITE' THEN 0 ELSE 1 END"
    # The first query mirrors Optuna's, so that the database breaks ties in the same way.
    optuna_query = f"{select_complete} ORDER BY {infinity_sign} {order}, d.value {order} LIMIT 1"
    scored_query = (
        f"{select_complete} AND d.value IS NOT NULL AND {IS_SCORED} "
        f"ORDER BY d.value {order}, number LIMIT 1"
    )
    for query in (optuna_query, scored_query):
        ids = [trial_id for (trial_id,) in sql.run(query, study=study_id)]
        if trials := read_trials(sql, study_id, ids=ids):
            best = _select_by_brier_score(sql, study_id, trials[0])
            return _compare_with_reference(sql, study_id, best, maximize)
    return None


def _compare_with_reference(sql: Transaction, study_id: int, best: Trial, maximize: bool) -> Trial:
    """Return the first reference trial, unless `best` beats it by two standard errors."""
    if "block_scores" not in best.attributes:
        return best
    rows = sql.run(
        "SELECT t.trial_id FROM trials t "
        "JOIN trial_user_attributes a ON t.trial_id = a.trial_id AND a.key = 'is_reference' "
        f"WHERE t.study_id = :study AND t.state = '{COMPLETE}' AND {IS_SCORED} "
        "ORDER BY number LIMIT 1",
        study=study_id,
    )
    if not (references := read_trials(sql, study_id, ids=[trial_id for (trial_id,) in rows])):
        return best
    pairs = zip(*(trial.attributes["block_scores"] for trial in (best, references[0])), strict=True)
    sign = 1 if maximize else -1
    gains = [sign * (pair[0] - pair[1]) for pair in pairs if None not in pair]
    if len(gains) < 2 or fmean(gains) > 2 * stdev(gains) / len(gains) ** 0.5:
        return best
    return references[0]


def _select_by_brier_score(sql: Transaction, study_id: int, best: Trial) -> Trial:
    """Return the trial with the lowest Brier score, of those about as accurate as `best`."""
    if "standard_error" not in best.attributes:
        return best
    rows = sql.run(
        "SELECT a.value_json, t.trial_id FROM trials t "
        "JOIN trial_values d ON t.trial_id = d.trial_id "
        "JOIN trial_user_attributes a ON t.trial_id = a.trial_id AND a.key = 'brier_score' "
        f"WHERE t.study_id = :study AND t.state = '{COMPLETE}' AND d.value >= :low "
        f"AND {IS_SCORED}",
        study=study_id,
        low=best.value - best.attributes["standard_error"],
    )
    _, trial_id = min((json.loads(score), trial_id) for score, trial_id in rows)
    return read_trials(sql, study_id, ids=[trial_id])[0]
