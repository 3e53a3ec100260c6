"""Decide whether a submission template's ids and order apply to a set of queries."""

import numpy as np

from hpo.data.dataset import Arrays, Dataset, SubmissionTemplate
from hpo.storage.arrays import compute_digest
from hpo.storage.parts import serialize_dataset


def compute_test_fingerprint(test: Dataset) -> Arrays:
    """Return a fingerprint of `test`, used to check that a submission template belongs to it."""
    has_row_numbers = test.ids.tolist() == [str(row + 1) for row in range(len(test))]
    # Row numbers do not identify rows, so the digest then covers the values too.
    identity = {"ids": test.ids, "columns": np.array(test.columns)}
    digest = compute_digest(serialize_dataset(test) if has_row_numbers else identity)
    return {"rows": np.array(len(test)), "digest": np.array(digest)}


def select_template(
    queries: Dataset, template: SubmissionTemplate, test_fingerprint: Arrays
) -> SubmissionTemplate:
    """Return `template` if `queries` have `test_fingerprint`, and otherwise only its header."""
    is_test_set = (
        len(queries) == test_fingerprint["rows"]
        and compute_test_fingerprint(queries)["digest"] == test_fingerprint["digest"]
    )
    return template if is_test_set else template.drop_rows()
