"""Trials of model version 1 whose scores have changed are rescored once, with a log message.

`released/model-1.db.xz` holds three small grids on simulated tables, as that version wrote them.
"""

import lzma
from pathlib import Path

import pandas as pd
import pytest

import hpo
from hpo.storage import trials


@pytest.fixture
def load_study(tmp_path):
    archive = Path(__file__).with_name("released") / "model-1.db.xz"
    (tmp_path / "old.db").write_bytes(lzma.decompress(archive.read_bytes()))
    return lambda name: hpo.load_study(name, storage=tmp_path / "old.db", cache=tmp_path / "cache")


def read_stored_scores(study):
    stored_trials = study.stored.read(lambda sql: trials.read_trials(sql, study.stored.study_id))
    return [trial.value for trial in stored_trials]


@pytest.mark.parametrize(
    ("name", "changed"), [("doubled", [True] * 3), ("cutoff", [True, False]), ("xy", [True, False])]
)
def test_affected_trials_get_the_scores_of_a_new_study(load_study, tmp_path, caplog, name, changed):
    before, study = read_stored_scores(load_study(name)), load_study(name)
    with caplog.at_level("INFO", "hpo"):
        after = [trial.value for trial in study.trials()]
        assert (
            read_stored_scores(load_study(name))
            == [trial.value for trial in load_study(name).trials()]
            == after
        )
    assert caplog.text.count(f"Scoring {sum(changed)} of the {len(changed)} trials") == 1
    assert [one != other for one, other in zip(before, after, strict=True)] == changed

    train, definition = study.data.train, study.definition
    fresh = hpo.create_study(
        pd.DataFrame(train.values, columns=train.columns),
        target=train.target,
        task=definition.task,
        name="fresh",
        search={"sampler": "grid"},
        space=definition.space,
        storage=tmp_path / "old.db",
        cache=tmp_path / "cache",
    ).run(workers=1)
    assert [trial.value for trial in fresh.trials()] == after
    assert fresh.summary().estimates == study.run(workers=1).summary().estimates
