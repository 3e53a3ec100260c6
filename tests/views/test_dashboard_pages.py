"""What knn-hpo adds to the dashboard's pages, in a browser."""

import re
import signal

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import hpo
from tests.support import Project
from tests.views.browser import open_page
from tests.views.processes import start_dashboard
from tests.views.wsgi import make_study

pytestmark = pytest.mark.slow
expect.set_options(timeout=90_000)

GRID = {"sampler": "grid"}
SMALL_TRIAL_COUNT, LARGE_TRIAL_COUNT = 24, 2100


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A read-only dashboard with a small study (1) and a large one (2)."""
    project = Project(tmp_path_factory.mktemp("dashboard"))
    (project.directory / "storage").mkdir()
    table = pd.DataFrame(np.random.default_rng(0).random((80, 3)), columns=["a", "b", "label"])
    # `balance` is pinned at 0 and comes first in the alphabet, and 1 in 6 trials has `trend` 0.
    space = {"balance": 0.0, "transform": "none", "metric": "euclidean", "kernel": "exponential"}
    space |= {"sigma_scale": 1.0, "k": {"low": 1, "high": 4, "step": 1}}
    space["trend"] = {"low": 0.0, "high": 1.0, "step": 0.2}
    options = {"storage": project.storage, "cache": project.directory / "cache"}
    target = np.where(table.pop("label") < table.a, "yes", "no")
    hpo.create_study(table, name="small", target=target, space=space, search=GRID, **options).run(
        workers=1
    )
    space = {"k": {"low": 1, "high": 60}, "sigma": {"low": 0.1, "high": 5, "step": 0.1}}
    large_study = make_study(**options, name="large", search=GRID, kernel="exponential", **space)
    large_study.run(LARGE_TRIAL_COUNT, workers=1)
    yield start_dashboard(project)[1]
    project.close()


@pytest.fixture(scope="module")
def page(browser, url):
    with open_page(browser) as page:
        page.goto(f"{url}dashboard/studies/1")
        yield page


def test_importance_labels_are_not_clipped_and_have_a_caption(page):
    chart = page.locator("#graph-hyperparameter-importances")
    label = chart.locator(".bartext").last
    expect(label).to_have_text(re.compile(r"^\d\.\d\d$"))
    clip_paths = label.evaluate("""element => {
      const paths = [];
      for (; element.tagName !== "svg"; element = element.parentElement) {
        paths.push(getComputedStyle(element).clipPath);
      }
      return paths;
    }""")
    assert set(clip_paths) == {"none"}
    label_box, chart_box = label.bounding_box(), chart.bounding_box()
    assert label_box["x"] + label_box["width"] <= chart_box["x"] + chart_box["width"]
    expect(page.locator(".hpo-caption")).to_contain_text("share of the score's variance")


def test_best_trial_shows_the_width_beside_its_scale(page):
    expect(page.get_by_text("Params = [")).to_contain_text(re.compile(r"sigma_scale: 1.0, sigma: "))


def test_click_in_the_history_opens_the_trial_with_all_its_parameters(page):
    point = page.locator("#plot-history .point").nth(5)
    point.hover(force=True)
    page.wait_for_selector("#plot-history .hovertext")
    point.click(force=True)
    expect(page.locator("main h4")).to_contain_text("Trial 5 ")
    parameters = page.locator("p:text-is('Parameter') + div")
    assert parameters.locator("p").count() > 6
    assert parameters.evaluate("element => element.scrollHeight == element.clientHeight")
    assert page.errors == []


def test_analytics_open_on_varying_parameters_with_every_trial(page):
    page.click("a[href$='/analytics']")
    for chart_id in ("plot-slice", "graph-contour", "graph-rank"):
        expect(page.locator(f"#{chart_id} .point")).to_have_count(SMALL_TRIAL_COUNT)
    titles = page.locator("#graph-rank :is(.xtitle, .ytitle)").all_text_contents()
    assert set(titles) == {"k", "trend"}
    assert page.errors == []


def test_link_opens_a_trial_outside_the_sample_or_says_that_there_is_none(page, url):
    sample = page.request.get(f"{url}api/studies/2?one_in=auto").json()["trials"]
    number = max(set(range(LARGE_TRIAL_COUNT)) - {trial["number"] for trial in sample})
    page.goto(f"{url}dashboard/studies/2/trials?numbers={number},99999")
    expect(page.locator("main h4")).to_contain_text(f"Trial {number} ")
    expect(page.locator("#hpo-notices")).to_contain_text("1 in 4 of the rest")
    expect(page.locator("#hpo-notices")).to_contain_text("has no trial 99999")


def test_error_banners_can_be_closed(page, url):
    page.goto(url)
    page.get_by_label("delete study").first.click()
    page.get_by_role("button", name="Yes").click()
    for selector in (".notistack-MuiContent-error", "#hpo-error"):
        page.locator(selector).get_by_label("Close").click()
        assert page.locator(selector).is_hidden()


def test_progress_follows_a_run_its_interruption_and_its_completion(browser, project):
    project.simulate_checklists(train=200)
    project.write_study_file()
    storage_directory = project.directory / "storage"
    storage_directory.mkdir()
    study = hpo.open_study_file(
        project.directory / "study.toml", storage=project.storage, cache=storage_directory / "cache"
    )
    _, url = start_dashboard(project)
    with open_page(browser) as page:
        page.goto(url)
        progress = page.locator(".hpo-progress")
        expect(progress).to_contain_text(re.compile(r"idle 0 of \d+ trials · 0 workers"))
        search = project.start_command("run", "study.toml", "--trials", 10**6, "--workers", 2)
        running_pattern = r"running [\d,]+ of 1,000,000 trials · 2 workers · \d+:\d\d:\d\d left"
        expect(progress).to_have_text(re.compile(running_pattern))
        page.get_by_label("delete study").click()
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("2 live workers")
        assert "study birds?" in dialog.inner_text()
        assert "200 checklists of 30 species" in dialog.inner_text()
        assert "id=" not in dialog.inner_text()
        search.send_signal(signal.SIGINT)
        search.communicate(timeout=90)
        page.get_by_role("button", name="No").click()

        trial_count = study.status().trials
        idle_text = f"idle {trial_count:,} of 1,000,000 trials · 0 workers"
        expect(progress).to_contain_text(idle_text)
        page.goto(f"{url}dashboard/studies/1/note")
        expect(progress).to_contain_text(idle_text)
        total = study.run(trial_count + 2, workers=1).status().total
        expect(progress).to_have_text(f"finished {total:,} of {total:,} trials · 0 workers")
        assert page.errors == []


def test_download_behind_the_password_equals_the_export(browser, service):
    study = hpo.open_study_file(
        service.directory / "study.toml", storage=service.storage, cache=service.directory / "cache"
    )
    best_number = study.run(6, workers=1).trial().number
    worst_number = study.rank_trials()[-1].number
    service.env["HPO_DASHBOARD_PASSWORD"] = "hush"
    _, url = start_dashboard(service)
    service.run("export", "birds", "-o", "best.csv")
    study.export(service.directory / "worst.csv", trial=worst_number)
    with open_page(browser, http_credentials={"username": "", "password": "hush"}) as page:
        page.goto(f"{url}dashboard/studies/1/trials?numbers={worst_number}")
        contents = set()
        for subject, number, file in (
            ("the best trial", best_number, "best.csv"),
            (f"trial {worst_number}", worst_number, "worst.csv"),
        ):
            with page.expect_download() as download:
                page.get_by_text(f"Download submission of {subject}").click()
            assert download.value.suggested_filename == f"birds-trial-{number}-submission.csv"
            contents.add(content := download.value.path().read_bytes())
            assert content == (service.directory / file).read_bytes()
        assert len(contents) == 2
        assert page.errors == []
    with open_page(browser) as page:
        assert page.request.get(f"{url}hpo/download/1/submission.csv").status == 401
