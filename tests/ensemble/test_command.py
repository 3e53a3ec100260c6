"""`hpo stack` and `Study.stack`, on stored studies."""

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.data.simulated.checklists import simulate_competition
from hpo.ensemble.checklists.ensemble import ChecklistEnsemble
from hpo.study import stacking

pytestmark = pytest.mark.in_process


def create_small_study(tmp_path, counts, **options):
    storage = f"sqlite:///{tmp_path}/studies.db"
    return hpo.create_study(
        counts, counts[:9], name="small", storage=storage, cache=tmp_path / "cache", **options
    )


def test_stack_then_export_and_recommend(service):
    service.run_study("study.toml", 20)
    assert "`hpo stack`" in service.run_failing("export", "birds", "--stack", "-o", "stack.csv")
    output = service.run("stack", "birds")
    assert "Training the combiner" in output.stderr
    for text in ("(best)", "PCA + k-means", "95% paired interval", "Audit", "The stack wins"):
        assert text in output.stdout

    assert "the stack" in service.run("export", "birds", "--stack", "-o", "stack.csv").stdout
    assert "from trial" in service.run("export", "birds", "-o", "best.csv").stdout
    stack_predictions, best_predictions = (
        pd.read_csv(service.directory / name)["Expected"].to_numpy().reshape(100, 30)
        for name in ("stack.csv", "best.csv")
    )
    assert (stack_predictions.sum(axis=1) == 5).all()
    assert (stack_predictions != best_predictions).any()
    recommended = np.zeros_like(stack_predictions)
    for record in service.run_json("recommend", "birds", "test_set.csv", "--stack"):
        recommended[int(record["checklist"][4:]) - 1, int(record["species"][-2:]) - 1] = 1
    np.testing.assert_array_equal(recommended, stack_predictions)


def test_best_trial_is_used_if_the_stack_does_not_win(project):
    # On identical checklists the best trial already has an MAE of 0.
    ids = [f"c{index}" for index in range(40)]
    frame = pd.DataFrame(np.tile([[1], [2], [3], [0]], 40), list("ABCD"), ids)
    frame.to_csv(project.directory / "same.csv")
    study_file = project.write_study_file(
        data={"train": "same.csv", "test": "same.csv", "layout": "species-rows"},
        validation={"hide": 1, "min_species": 2},
        space={"k": 3},
    )
    project.run_study(study_file, 2)
    assert "does not win on validation" in project.run("stack", "birds").stdout
    comparison = project.run_json("stack", "birds", "--seed", 3)
    assert comparison["seed"] == 3
    assert comparison["stack_wins"] is False
    assert comparison["audit_queries"] == 0
    zeros = dict.fromkeys(["value", "mae", "difference", "low", "high"], 0)
    assert comparison["models"][-1]["validation"] == zeros
    output = project.run("export", "birds", "--stack", "-o", "out.csv")
    assert f"from trial {comparison['best_trial']}" in output.stdout
    assert "did not win" in output.stderr


def test_stack_rejects_a_study_without_trials_and_a_negative_seed(tmp_path):
    counts = simulate_competition(0, 20, 60, 1).train.values
    study = create_small_study(tmp_path, counts, validation={"min_species": 6})
    with pytest.raises(hpo.HpoError, match="no complete trial"):
        study.stack()
    with pytest.raises(hpo.HpoError, match="seed"):
        study.stack(seed=-1)


def test_outdated_stack_is_reported(tmp_path, monkeypatch, caplog):
    counts = simulate_competition(0, 20, 200, 1).train.values
    study = create_small_study(tmp_path, counts, validation={"hide": 2, "min_species": 4})
    first_best = study.run(1, workers=1).stack().best_trial
    assert study.run(40, workers=1).trial().number != first_best
    with caplog.at_level("INFO", "hpo"):
        stacking.load_stack(study)
    assert "Run `hpo stack` again" in caplog.text
    monkeypatch.setattr(ChecklistEnsemble, "version", 0)
    with pytest.raises(hpo.HpoError, match="another version"):
        stacking.load_stack(study)
    assert stacking.load_stack_comparison(study) is None
