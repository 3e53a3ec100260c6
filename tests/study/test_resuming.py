"""A stored study keeps its schema when inference would now decide differently."""

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.errors import HpoError

STUDY = 'name = "old"\ntask = "regress"\n[data]\ntrain = "t.csv"\ntarget = "y"\n'


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"], ids=["same file", "saved again"])
@pytest.mark.parametrize("column", [[7] * 20, [-200, -200, *range(1, 36, 2)]])
def test_a_study_keeps_the_columns_that_it_was_created_with(tmp_path, column, line_ending):
    """Inference drops a constant column and stops at -200, so a first study file overrides it."""
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "y"])
    frame.assign(b=column).to_csv(tmp_path / "t.csv", index=False)
    path = tmp_path / "study.toml"
    path.write_text(STUDY + 'features = ["a", "b"]\nmissing = []\n')
    options = {"storage": tmp_path / "s.db", "cache": tmp_path / "cache"}
    study = hpo.open_study_file(path, **options)
    data = study.definition.data.model_copy(update={"features": None, "missing": None})
    study.stored.update(study.definition.model_copy(update={"data": data}), None)

    path.write_text(STUDY)
    frame.assign(b=column).to_csv(tmp_path / "t.csv", index=False, lineterminator=line_ending)
    assert hpo.open_study_file(path, **options).data.train.columns == ("a", "b")
    path.write_text(STUDY + 'ignore = ["b"]\n')
    with pytest.raises(HpoError, match="training data changed"):
        hpo.open_study_file(path, **options)
