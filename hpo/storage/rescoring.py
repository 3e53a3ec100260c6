"""Replace the scores of stored trials, together with the definition that produced them."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hpo.config.definition import Definition
from hpo.data.dataset import Arrays
from hpo.storage.arrays import pack_arrays
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy, write_definition, write_part


def replace_scores(
    study: StoredStudy,
    definition: Definition,
    results: Mapping[int, tuple[float | None, dict[str, Any]]],
    parts: dict[str, Arrays],
) -> StoredStudy:
    """Store `definition`, `parts` and `results` in one transaction, and delete the cached summary.

    `results` maps trial numbers to their new scores and attributes. An empty part is deleted.
    """
    packed_parts = {name: pack_arrays(arrays) if arrays else b"" for name, arrays in parts.items()}
    packed_parts["summary"] = b""

    def write_scores(sql: Transaction) -> None:
        query = "SELECT number, trial_id FROM trials WHERE study_id = :study"
        trial_ids = dict(map(tuple, sql.run(query, study=study.study_id)))
        for number, (score, attributes) in results.items():
            _update_trial(sql, trial_ids[number], score, attributes)
        for name, content in packed_parts.items():
            write_part(sql, study.uid, name, content)
        write_definition(sql, study.uid, definition)

    study.write(write_scores)
    return replace(study, definition=definition)


def _update_trial(
    sql: Transaction, trial_id: int, score: float | None, attributes: dict[str, Any]
) -> None:
    sql.run("UPDATE trial_values SET value = :score WHERE trial_id = :id", score=score, id=trial_id)
    for key, value in attributes.items():
        sql.run(
            "UPDATE trial_user_attributes SET value_json = :value "
            "WHERE trial_id = :id AND key = :key",
            value=json.dumps(value),
            id=trial_id,
            key=key,
        )
