"""`hpo report`: its numbers against the study's, and its page in a browser."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.analysis import surface
from hpo.analysis.trial_table import TrialTable
from hpo.data.simulated.checklists import simulate_competition
from hpo.data.simulated.examples import simulate_purchases
from hpo.models import registry
from hpo.models.knn.evaluator import KnnEvaluator
from hpo.models.objective import Objective
from hpo.storage.cache import CacheDirectory
from hpo.storage.studies import write_part
from hpo.study.summary import load_ranking, summarize_study
from hpo.views.report import write_report
from hpo.views.report.export_commands import build_export_commands
from hpo.views.report.page import render_report
from hpo.views.report.report_data import collect_report_data
from tests.models.toy_model import TOY_MODELS
from tests.support import NARROW_SPACE, PostgresCluster, Project
from tests.views.browser import open_page
from tests.views.reports import (
    FIND_LAYOUT_ERRORS,
    extract_json,
    open_report,
    render_study,
    run_study,
)

INJECTION_NAME = "</title></script><script>alert(1)</script> =1+1 '; -- $(x)"
MARKUP_NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "'; --",
    '<a href="x">link</a>',
    "<b>a</b><br>b",
    "&lt;i&gt; &amp;",
    "%{x} {{ 7 }}",
    "2020-01-01",
    "<img src=x onerror=alert(1)>",
]
PINNED_SPACE = {
    "transform": "log",
    "metric": "manhattan",
    "soft_zero": 0.5,
    "vote": "count",
    "kernel": "uniform",
    "k": 9,
}
TABLE_SPACE = {"transform": "zscore", "metric": "euclidean"}
REQUIRED_CHARTS = {"audit", "kernel", "distances"}

COUNT_LAYOUT_CHANGES = """() => {
  window.layoutChangeCount = 0;
  const observer = new MutationObserver(changes => (layoutChangeCount += changes.length));
  observer.observe(document.documentElement, {attributeFilter: ["class"]});
}"""


def simulate_counts(row_count):
    return simulate_competition(0, 30, row_count, 1).train.values


@pytest.fixture(scope="module")
def checklist_study(tmp_path_factory):
    competition = simulate_competition(0, 30, 1200, 100)
    species = MARKUP_NAMES + [f"bird {index}" for index in range(21)]
    train = pd.DataFrame(competition.train.values, columns=species)
    test = pd.DataFrame(competition.test.values, columns=species)
    space = NARROW_SPACE | {"kernel": ["exponential", "triangular"]}
    directory = tmp_path_factory.mktemp("checklists")
    return run_study(directory, train, 60, test=test, name=INJECTION_NAME, space=space)


@pytest.fixture(scope="module")
def checklist_report(checklist_study):
    return collect_report_data(checklist_study)


@pytest.fixture(scope="module")
def classification_study(tmp_path_factory):
    """26 long labels that differ only in their suffixes."""
    rng = np.random.default_rng(0)
    classes = rng.integers(26, size=520)
    table = pd.DataFrame(classes[:, None] + rng.normal(size=(520, 3)), columns=MARKUP_NAMES[:3])
    labels = [f"Developed, Medium Intensity, with some open space {index}" for index in range(24)]
    target = np.array(labels + MARKUP_NAMES[3:5])[classes]
    directory = tmp_path_factory.mktemp("classification")
    return run_study(directory, table, 20, task="classify", target=target, space=TABLE_SPACE)


@pytest.fixture(scope="module")
def spatial_study(tmp_path_factory):
    """Inverse distance weighting within one city. Only `power` is searched."""
    rng = np.random.default_rng(0)
    latitudes, longitudes = 45.5 + rng.random(200) / 20, -122.64 + rng.random(200) / 20
    pm25 = 200 * (latitudes - 45.5) + rng.normal(size=200)
    pm25[17] = 90
    directory = tmp_path_factory.mktemp("spatial")
    table = pd.DataFrame({"lat": latitudes, "lon": longitudes, "pm25": pm25})
    table.to_csv(directory / "air.csv", index=False)
    study_file = directory / Project(directory).write_study_file(
        task="regress",
        data={"train": "air.csv", "target": "pm25"},
        space={"transform": "none", "metric": "haversine", "kernel": "inverse", "k": 12},
    )
    study = hpo.open_study_file(study_file, storage=directory / "studies.db", cache=directory)
    return study.run(15, workers=1)


@pytest.fixture
def toy_models(monkeypatch):
    monkeypatch.setattr(registry, "MODELS", (*registry.MODELS, *TOY_MODELS))
    registry.get_search_space_spec.cache_clear()
    yield
    registry.get_search_space_spec.cache_clear()


def test_error_analysis_and_kernel_profile_agree_with_the_summary(checklist_report):
    best, _, popularity = checklist_report.summary.estimates
    errors, kernel = checklist_report.errors, checklist_report.kernel
    for estimate in (best, popularity):
        recall = errors.hit_counts[estimate.model].sum() / errors.hidden_counts.sum()
        assert 10 * (1 - recall) / 30 == pytest.approx(estimate.value)
        assert errors.hit_rates[estimate.model].mean() == pytest.approx(recall)
        assert errors.scores[estimate.model]["mae"] == pytest.approx(estimate.value)
    assert errors.is_hit.sum() == errors.hit_counts[best.model].sum()
    assert errors.probabilities.mean() == pytest.approx(errors.is_hit.mean(), abs=0.05)
    assert kernel.neighbor_fractions.sum() == pytest.approx(0.99, abs=0.011)
    assert (np.diff(kernel.curve_weights) <= 0).all()


@pytest.mark.slow
def test_page_renders_offline_escapes_names_and_is_interactive(
    browser, checklist_study, checklist_report, tmp_path
):
    write_report(checklist_study, path := tmp_path / "report.html")
    data_charts = {"totals", "quintiles", "most-counted", "least-counted", "lengths", "hiding"}
    search_charts = {"history", "importances", "by-k", "by-sigma_scale", "surface"}
    expected_charts = REQUIRED_CHARTS | data_charts | search_charts | {"recall-quintiles", "ranks"}
    assert extract_json(path.read_text()).keys() >= expected_charts
    errors = checklist_report.errors
    with open_page(browser) as page:
        open_report(page, path)
        assert page.text_content("h1") == INJECTION_NAME
        assert shlex.split(page.text_content("#command"))[:3] == ["hpo", "export", INJECTION_NAME]
        assert page.locator("main :is(script, img, b), figure text a").count() == 0

        cells = page.locator("#recall-items td")
        assert set(MARKUP_NAMES) <= set(cells.all_text_contents())
        page.click("#recall-items th:has-text('found')")
        assert int(cells.nth(2).text_content()) == errors.hit_counts["best trial"].max()
        page.fill("#recall-items input", "BIRD 17")
        hidden_count = errors.hidden_counts[len(MARKUP_NAMES) + 17]
        assert cells.count() == 6
        assert cells.all_text_contents()[:2] == ["bird 17", str(hidden_count)]

        z_expression = "JSON.stringify(document.getElementById('surface').data[0].z)"
        initial_z = page.evaluate(z_expression)
        page.locator("#surface .slider-rail-touch-rect").click(position={"x": 5, "y": 10})
        page.wait_for_selector("#surface .slider-label:text-is('k = 3')")
        assert page.evaluate(z_expression) != initial_z


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["checklist_study", "classification_study", "spatial_study"])
def test_charts_fit_their_cards_on_desktop_in_print_and_on_a_phone(
    browser, request, tmp_path, fixture
):
    write_report(request.getfixturevalue(fixture), path := tmp_path / "report.html")
    with open_page(browser) as page:
        open_report(page, path)
        assert page.evaluate(FIND_LAYOUT_ERRORS) == []
        for chart in page.locator("figure > div").all():
            toolbar_box = chart.locator(".modebar").bounding_box()
            assert toolbar_box["y"] + toolbar_box["height"] <= chart.bounding_box()["y"]

        # If the screen layout returned during printing, the browser would shrink or crop the page.
        page.evaluate(COUNT_LAYOUT_CHANGES)
        page.pdf(format="A4", page_ranges="1")
        page.wait_for_selector("html:not(.printing)")
        assert page.evaluate("layoutChangeCount") == 2
        page.emulate_media(media="print")
        page.wait_for_selector("html.printing")
        assert page.locator("main").bounding_box()["width"] <= 186 / 25.4 * 96  # A4 minus margins
        assert page.evaluate(FIND_LAYOUT_ERRORS) == []

        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 390, "height": 800})
        page.wait_for_function(
            "() => [...document.querySelectorAll('svg.main-svg')].every(c => c.clientWidth < 390)"
        )
        page.wait_for_selector("body[data-drawn]")
        assert page.evaluate(FIND_LAYOUT_ERRORS) == []


@pytest.mark.slow
def test_swipe_on_a_chart_scrolls_the_page(browser, checklist_study, tmp_path):
    write_report(checklist_study, path := tmp_path / "report.html")
    with open_page(
        browser, viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True
    ) as page:
        open_report(page, path)
        session = page.context.new_cdp_session(page)
        for key in ("history", "surface"):
            page.evaluate(f"document.getElementById('{key}').scrollIntoView({{block: 'center'}})")
            initial_scroll = page.evaluate("scrollY")
            for step, event in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
                points = [] if event == "touchEnd" else [{"x": 200, "y": 430 - 25 * step}]
                session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
            page.wait_for_function(f"() => scrollY > {initial_scroll} + 50")


def test_page_size_is_bounded_at_20000_trials(checklist_study, checklist_report):
    rng = np.random.default_rng(0)
    trials = [
        replace(trial, number=number, value=trial.value + rng.random() / 100)
        for number, trial in enumerate(checklist_study.trials() * 334)
    ]
    table = TrialTable.from_trials(trials, checklist_report.definition)
    html = render_report(replace(checklist_report, trials=table))
    assert len(html.encode()) < 6_000_000
    markers, running_best, _ = extract_json(html)["history"]["data"]
    best_value = min(trial.value for trial in trials)
    assert min(markers["y"]) == running_best["y"][-1] == pytest.approx(best_value)


def test_surface_of_a_grid_search_equals_its_trials_on_one_color_scale(tmp_path):
    grid = {"kernel": "exponential", "sigma": [1, 4], "soft_zero": [0.2, 1], "k": [5, 20]}
    study = run_study(
        tmp_path, simulate_counts(300), space=PINNED_SPACE | grid, search={"sampler": "grid"}
    )
    report = collect_report_data(study)
    axes, scores = report.surface.axes, report.surface.scores
    assert list(axes) == ["sigma", "soft_zero", "k"]
    assert scores.size == len(study.trials()) == 8
    for trial in study.trials():
        index = tuple(values.index(trial.params[name]) for name, values in axes.items())
        assert scores.T[index] == trial.value
    html = render_report(report)
    figures = extract_json(html)
    assert "No point here beats the best trial" in html
    assert set(figures["by-sigma"]["data"][0]["x"]) == {1, 4}
    assert figures["surface"]["data"][0]["cmin"] == pytest.approx(scores.min())

    scores[1, 0, 1] = 0.0123
    expected_caption = "better than the best trial: sigma 4, soft_zero 0.2, k 20 scores 0.0123"
    assert expected_caption in render_report(report)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"k": "all", "kernel": "inverse", "power": 2},
        {"kernel": "exponential", "sigma": 1e-9, "cutoff": 0},
        {"kernel": "triangular", "radius": 0.001, "k": 1},
    ],
)
def test_single_trial_without_audit_or_test_set_is_reported(tmp_path, overrides):
    html = render_study(run_study(tmp_path, simulate_counts(200), space=PINNED_SPACE | overrides))
    chart_keys = extract_json(html).keys()
    assert chart_keys >= REQUIRED_CHARTS
    assert not chart_keys & {"history", "importances", "by-k", "surface"}
    assert "There is no audit" in html
    assert "--test TEST_FILE" in html


def test_confusion_matrix_has_every_count_and_full_labels(classification_study):
    html = render_study(classification_study)
    matrix_html = html[html.index('id="confusion"') :].partition("</table>")[0]
    counts = np.array(re.findall(r">(\d+)</td>", matrix_html), int).reshape(26, 26)
    assert np.trace(counts) / counts.sum() == pytest.approx(classification_study.trial().value)
    assert matrix_html.count("Developed, Medium Intensity, with some open space 23<") == 2
    assert "<b>" not in matrix_html
    rows = extract_json(html, "tables")["recall-labels"]["rows"]
    assert sum(row[2] for row in rows) == np.trace(counts)


def test_spatial_regression_has_maps_and_charts_only_the_searched_parameter(spatial_study):
    html = render_study(spatial_study)
    figures, train = extract_json(html), spatial_study.data.train
    assert {key for key in figures if key.startswith(("by-", "surface"))} == {"by-power"}
    trace = figures["map-residuals"]["data"][0]
    assert np.abs(trace["marker"]["color"]).mean() == pytest.approx(spatial_study.trial().value)
    latitudes, longitudes = train.values.T
    np.testing.assert_allclose(sorted(trace["x"]), sorted(longitudes), rtol=1e-9)
    cells = re.findall(r"<td>(.*?)</td>", html.partition("The worst rows")[2])
    assert cells[0] == train.ids[17]
    assert list(map(float, cells[1:4])) == pytest.approx([longitudes[17], latitudes[17], 90], 1e-6)
    assert "Map of the predicted pm25" in html


@pytest.mark.slow
def test_stack_is_reported_and_its_command_has_its_own_output_file(tmp_path):
    competition = simulate_competition(0, 30, 1200, 50)
    study = run_study(
        tmp_path, competition.train.values, test=competition.test.values, space=PINNED_SPACE
    )
    comparison = study.stack()
    assert comparison.stack_wins
    report = collect_report_data(study)
    trace = extract_json(render_report(report))["stack"]["data"][0]
    assert trace["x"][-1] == pytest.approx(comparison.models[-1].audit.difference)
    assert "--stack -o submission.csv" in report.commands["stack"]
    assert "--trial 0 -o trial-0.csv" in report.commands["best trial"]


@pytest.mark.slow
def test_command_reproduces_the_export_in_another_directory_and_has_no_password(service):
    service.write_study_file(name="-my 'birds'", space=PINNED_SPACE)
    service.run("run", "study.toml", "--workers", 1, "-o", "first.csv")
    for input_file in ("study.toml", "training_set.csv"):
        assert "an input" in service.run_failing("report", "study.toml", "-o", input_file)
    service.run("report", "study.toml", "-o", "report.html")
    assert "s3cret" not in (service.directory / "report.html").read_text()

    study = hpo.load_study("-my 'birds'", storage=service.storage)
    service.env["PGPASSWORD"] = PostgresCluster.PASSWORD
    del service.env["HPO_STORAGE"]
    other_directory = service.directory / "other"
    other_directory.mkdir()
    (command,) = build_export_commands(study, 0, include_stack=False).values()
    service.wait_for_exit(service.start_command(*shlex.split(command)[1:], cwd=other_directory))
    expected_bytes = (service.directory / "first.csv").read_bytes()
    assert (other_directory / "submission.csv").read_bytes() == expected_bytes


def test_interactions_are_reported_as_users_and_items(project):
    rng, directory = np.random.default_rng(0), project.directory
    pairs = {
        (user, (user % 5 * 20 + offset) % 100)
        for user in range(300)
        for offset in rng.integers(25, size=12)
    }
    pd.DataFrame(sorted(pairs), columns=["user", "item"]).to_csv(directory / "a.csv", index=False)
    data = {"train": "a.csv", "layout": "long", "columns": {"checklist": "user", "species": "item"}}
    for model in ("user_knn", "item_knn"):
        study_file = directory / project.write_study_file(
            name=model, data=data, validation={"hide": 0.2, "score": "ndcg"}, space={"model": model}
        )
        study = hpo.open_study_file(study_file, storage=directory / "studies.db", cache=directory)
        report = collect_report_data(study.run(12, workers=1))
        assert report.errors.scores["best trial"]["ndcg"] == pytest.approx(study.trial().value)
        assert shlex.split(report.commands["best trial"])[1:3] == ["recommend", model]
        html = render_report(report)
        for text in ("Recall by item", "Items per user", "300 users of", 'id="surface"'):
            assert text in html


def test_context_has_an_ablation_and_leaks_no_location_or_observer(tmp_path):
    rng = np.random.default_rng(0)
    sites = rng.integers(40, size=400)
    counts = (rng.random((400, 30)) < rng.beta(0.4, 0.6, (40, 30))[sites]).astype(int)
    context = pd.DataFrame({"latitude": 41.2345 + sites, "longitude": -71.9876 - sites})
    context["observer"] = [f"obsr{site}" for site in sites]
    space = PINNED_SPACE | {"place_weight": 3.0}
    report = collect_report_data(run_study(tmp_path, counts, context=context, space=space))
    plain_score = run_study(tmp_path, counts, name="plain", space=PINNED_SPACE).trial().value
    best, ablated = report.ablations
    assert (ablated.model, ablated.difference.lead) == ("place_weight = 0", "ahead")
    assert (best.value, ablated.value) == pytest.approx((report.summary.value, plain_score))
    html = render_report(report).partition("<script>")[0]
    assert "What each part adds" in html
    assert not re.search(r"obsr|\b\d\d\.(2345|9876)\b", html)


def test_mixed_table_has_feature_importances_roc_curve_and_calibration(tmp_path):
    rng, feature_name = np.random.default_rng(0), MARKUP_NAMES[3]
    table = pd.DataFrame({"noise": rng.random(300), feature_name: rng.choice(list("abc"), 300)})
    table.loc[::7, "noise"] = np.nan
    probabilities = np.where(table[feature_name] == "a", 0.9, 0.1)
    target = np.where(rng.random(300) < probabilities, "yes", "no")
    study = run_study(
        tmp_path,
        table,
        12,
        space=TABLE_SPACE,
        task="classify",
        target=pd.Series(target, name="churn"),
        validation={"score": "auc"},
    )
    html = render_study(study)
    figures = extract_json(html)
    top_feature = figures["feature-shares"]["data"][0]["hovertext"][0]
    assert top_feature == '&lt;a href="x"&gt;link&lt;/a&gt;'
    assert f"The area under the curve is {study.trial().value:.4f}" in html
    assert "tuned to predict churn" in html
    bins = figures["calibration"]["data"][1]
    bin_sizes = [int(label.split()[0]) for label in bins["hovertext"]]
    assert np.average(bins["y"], weights=bin_sizes) == pytest.approx((target == "yes").mean())


def test_command_names_the_default_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = hpo.create_study(simulate_counts(200), name="birds", space=PINNED_SPACE)
    (command,) = build_export_commands(study, 0, include_stack=False).values()
    assert shlex.split(command)[-1] == f"sqlite:///{tmp_path}/storage/studies.db"


@pytest.mark.usefixtures("toy_models")
@pytest.mark.parametrize(
    ("task", "error_chart"),
    [("recommend", "ranks"), ("classify", "roc"), ("regress", "residuals")],
)
def test_model_without_neighbors_is_reported_without_knn_sections(tmp_path, task, error_chart):
    counts = simulate_counts(120)
    values = counts[:, :3].sum(axis=1, dtype=float)
    targets = {"classify": np.where(values > np.median(values), "high", "low"), "regress": values}
    study = run_study(
        tmp_path, counts, 3, task=task, target=targets.get(task), space={"model": "ridge"}
    )
    html = render_study(study)
    chart_keys = extract_json(html).keys()
    assert chart_keys >= {"audit", "history", "by-penalty", error_chart}
    assert not chart_keys & {"kernel", "distances", "surface"}
    assert "The model ridge, tuned to" in html
    assert "neighbor" not in html.partition('id="reproduce"')[0]


def test_surface_is_the_same_with_and_without_the_cache_and_writes_no_cache_file(
    tmp_path, monkeypatch
):
    space = PINNED_SPACE | {
        "kernel": "exponential",
        "soft_zero": {"low": 0, "high": 1},
        "k": {"low": 3, "high": 150},
    }
    study = run_study(tmp_path, simulate_counts(300), space=space)
    cache = CacheDirectory(study.cache)
    with monkeypatch.context() as patch:
        patch.delattr(KnnEvaluator, "find_candidates")
        expected = collect_report_data(study).surface.scores
    cache.clear()
    np.testing.assert_array_equal(collect_report_data(study).surface.scores, expected)
    assert not cache.list_files()


def test_surface_of_a_hybrid_is_scored_on_a_sample_and_says_so(tmp_path, monkeypatch):
    pairs = simulate_purchases(np.random.default_rng(0), 200, 60, 3000)
    space = {"model": "hybrid_knn", "rank": 4}
    study = run_study(tmp_path, pairs, 12, space=space)
    monkeypatch.setattr(surface, "_GRID_SIZES", [(2, 2)])
    exact = collect_report_data(study)
    assert exact.surface.get_center_score() == pytest.approx(study.trial().value)
    assert "Scored for this page on the search" in render_report(exact)

    monkeypatch.setattr(surface, "_SAMPLE_SIZE", 50)
    sampled = collect_report_data(study)
    objective = Objective(study.data.catalog, study.data.splits.search)
    query_scores = objective.score_samples(study.params())
    expected = query_scores[np.linspace(0, len(query_scores) - 1, 50, dtype=int)].mean()
    html = render_report(sampled)
    assert "Estimated for this page on a sample of 50 of the search" in html
    assert extract_json(html)["surface"]["data"][1]["z"] == pytest.approx([expected])


def test_errors_reuse_the_ranking_of_a_stored_summary_of_the_same_trial(tmp_path):
    study = run_study(tmp_path, simulate_counts(300), space=PINNED_SPACE)
    summary = summarize_study(study, keep=False)
    study.stored.save_arrays("summary", {"json": np.array(summary.model_dump_json())})
    assert load_ranking(study, summary) is None
    expected = collect_report_data(study).errors

    study.stored.write(lambda sql: write_part(sql, study.stored.uid, "summary", b""))
    assert summarize_study(study, keep=True) == summary
    assert load_ranking(study, summary.model_copy(update={"trial": 99})) is None
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("hpo.analysis.errors.rank_recommendations")
        np.testing.assert_equal(collect_report_data(study).errors, expected)


def test_errors_reuse_the_calibration_of_a_saved_model(tmp_path, monkeypatch):
    study = run_study(tmp_path, simulate_counts(300), space=PINNED_SPACE)
    expected = collect_report_data(study).errors.probabilities
    study.save(tmp_path / "model.hpo")
    monkeypatch.setattr("hpo.analysis.errors.calibrate_model", lambda *_: pytest.fail("Refitted."))
    np.testing.assert_allclose(collect_report_data(study).errors.probabilities, expected)
