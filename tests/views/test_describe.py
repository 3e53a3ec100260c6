"""`hpo describe` and `describe_files`."""

import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import hpo
from hpo.api.describing import describe_files
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.errors import HpoError
from hpo.splitting.holdout import remove_hidden_items, sample_items

pytestmark = pytest.mark.in_process


def write_counts(path, counts):
    """Write (checklists, species) `counts` in the species-rows layout."""
    species = [f"bird {index}" for index in range(counts.shape[1])]
    ids = [f"{path.stem}{row}" for row in range(len(counts))]
    pd.DataFrame(counts.T.astype(int), species, ids).to_csv(path)
    return path


def test_init_and_describe_infer_the_same_hide_rule(project):
    counts = simulate_competition(0, 60, 2000, 1).train.values
    hidden = sample_items(counts[:500], 5, "count", np.random.default_rng(0))
    write_counts(project.directory / "train.csv", counts[500:])
    write_counts(project.directory / "test.csv", remove_hidden_items(counts[:500].copy(), hidden))
    assert 'hide_rule = "count"' in project.run("init", "train.csv", "test.csv").stdout
    settings = tomllib.loads((project.directory / "study.toml").read_text())
    assert settings["validation"]["hide_rule"] == "count"
    assert project.run_json("describe", "study.toml")["checklists"]["hiding"]["rule"] == "count"
    assert not (project.directory / "storage").exists()


def test_statistics_match_a_reference_implementation(tmp_path):
    counts = simulate_competition(0, 30, 300, 1).train.values.astype(float)
    counts[[5, 6]] = counts[0]
    train_file = write_counts(tmp_path / "train.csv", counts)
    description, _ = describe_files(train_file, layout="species-rows")
    items = description.checklists
    totals = pd.Series(counts.sum(axis=0))
    expected = [30, totals.mean(), totals.median(), totals.std(), totals.min(), totals.max()]
    assert list(dict(items.totals).values()) == pytest.approx(expected)
    assert [item.total for item in items.most_counted] == totals.nlargest(10).tolist()
    assert [item.total for item in items.least_counted] == totals.nsmallest(10).tolist()
    quintile_means = np.sort(totals).reshape(5, 6).mean(axis=1)
    assert [quintile.mean for quintile in items.quintiles] == pytest.approx(quintile_means)
    assert (description.train.duplicates, description.test, items.hiding) == (2, None, None)
    assert description.train.zero_share == pytest.approx((counts == 0).mean())
    assert description.train.species_a_checklist.mean == pytest.approx((counts > 0).sum() / 300)


@pytest.mark.parametrize("row_count", [2, 3, 300, 301])
def test_quartiles_are_those_of_the_median_distances(tmp_path, row_count):
    counts = simulate_competition(0, 30, 400, 1).train.values[:row_count]
    train_file = write_counts(tmp_path / "train.csv", counts)
    description, _ = describe_files(train_file, layout="species-rows")
    distances = cdist(np.log1p(counts), np.log1p(counts), "cityblock")
    np.fill_diagonal(distances, np.nan)
    quartiles = np.quantile(np.nanmedian(distances, axis=1), [0.25, 0.5, 0.75])
    (log_profile,) = (profile for profile in description.distances if profile.transform == "log")
    assert log_profile.quartiles == pytest.approx(quartiles)


def test_suggested_widths_score_within_2_percent_of_a_grid_search(project):
    directory = project.directory
    project.simulate_checklists(train=400)
    description, _ = describe_files(directory / project.write_study_file())
    profile = description.distances[0]
    assert profile.transform == "none"
    for name, kernel in (("sigma", "exponential"), ("radius", "triangular")):
        suggested_width = getattr(profile, name)
        space = {
            "transform": "none",
            "k": 50,
            "kernel": kernel,
            "soft_zero": profile.soft_zero,
            name: [suggested_width, *np.geomspace(0.1, 100, 30).tolist()],
        }
        study_file = project.write_study_file(name=name, space=space, search={"sampler": "grid"})
        study = hpo.open_study_file(
            directory / study_file, storage=directory / "studies.db", cache=directory / "cache"
        )
        scores = {trial.params[name]: trial.value for trial in study.run(workers=1).trials()}
        assert scores[suggested_width] == getattr(profile, f"{name}_score")
        assert scores[suggested_width] < 1.02 * min(scores.values())


def test_typical_distance_equals_the_unit_of_sigma_scale(project):
    project.simulate_checklists(train=400)
    study_file = project.directory / project.write_study_file()
    study = hpo.open_study_file(study_file, storage=project.directory / "studies.db")
    description, _ = describe_files(study_file)
    typical = {profile.transform: profile.typical for profile in description.distances}
    trials = [trial for trial in study.run(20, workers=1).trials() if "sigma_scale" in trial.params]
    units = [trial.attributes["sigma"] / trial.params["sigma_scale"] for trial in trials]
    assert units
    assert units == pytest.approx([typical[trial.params["transform"]] for trial in trials])


def test_data_options_are_rejected_with_a_study_file(project):
    project.simulate_checklists(train=400)
    with pytest.raises(HpoError, match="already says how"):
        describe_files(project.directory / project.write_study_file(), layout="long")


@pytest.mark.parametrize("counts", [[[1, 0, 2]], [[1, 0, 2], [1, 0, 2]], [[3, 1], [0, 1], [1, 0]]])
def test_data_too_small_to_split_is_still_described(project, counts):
    write_counts(project.directory / "train.csv", np.array(counts))
    description = project.run_json("describe", "train.csv", "--layout", "species-rows")
    assert description["train"]["rows"] == len(counts)
    assert not any("typical" in profile for profile in description["distances"])


def test_markup_and_escape_sequences_in_names_are_printed_as_text(project):
    names = ("<script>x</script>", "=1+1", "'; --", "[bold]a[/bold]", "b\x1b[31m")
    competition = simulate_competition(0, 10, 60, 40)
    train, test = (
        replace(dataset, columns=names + dataset.columns[5:])
        for dataset in (competition.train, competition.test)
    )
    write_competition(replace(competition, train=train, test=test), project.directory)
    result = project.run("describe", "training_set.csv", "test_set.csv")
    assert all(name in result.stdout for name in names[:4])
    assert "b\\x1b[31m" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_table_description_has_features_target_and_test_set_shift(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=90), "b": rng.random(90), "y": rng.random(90)})
    table.to_csv(project.directory / "train.csv", index=False)
    (table[["a", "b"]] + [0, 10]).to_csv(project.directory / "test.csv", index=False)
    table.assign(y=["up", "up", "down"] * 30).to_csv(project.directory / "labels.csv", index=False)

    description = project.run_json("describe", "train.csv", "test.csv", "--target", "y")
    assert description["table"]["target"]["sd"] == pytest.approx(table.y.std())
    assert [feature["outside_share"] for feature in description["table"]["features"]] == [0, 1]
    transforms = {profile["transform"] for profile in description["distances"]}
    assert transforms == {"none", "minmax", "zscore", "rank"}
    lines = project.run("describe", "labels.csv", "--target", "y").stdout.splitlines()
    assert ["up", "60", "66.7%"] in [line.split() for line in lines]
