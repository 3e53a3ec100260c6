"""What the report states in a browser, for awkward data and after the project has changed."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.views.formatting import format_number
from hpo.views.report import write_report
from tests.support import Project
from tests.views.browser import open_page
from tests.views.reports import FIND_LAYOUT_ERRORS, extract_json, open_report, run_study

pytestmark = pytest.mark.slow

PHONE = {"width": 390, "height": 800}
TOPICS = ["price", "staff", "parking", "cleanliness", "opening hours"]
QUESTION = "On a scale from 1 to 500, how satisfied were you with the {} during your latest visit?"
PREFECTURES = ["東京都", "北海道", "大阪府", "京都府", "沖縄県", "青森県", "岩手県", "宮城県"]
PREFECTURES += ["秋田県", "山形県", "福島県", "茨城県"]
PLAIN_SPACE = {
    "transform": "none",
    "metric": "euclidean",
    "kernel": "uniform",
    "k": 5,
}

# Lists the numbers in tables that span two lines, or that their container cuts off or hides.
FIND_BROKEN_NUMBERS = """() => [...document.querySelectorAll("td")].filter(cell => {
  if (!/^[-\\d.,]+%?$/.test(cell.textContent)) return false;
  const range = document.createRange();
  range.selectNodeContents(cell);
  const [box, ...otherLines] = range.getClientRects();
  const edge = cell.closest(".scroll").getBoundingClientRect().right;
  const isScrolledAway = cell.closest(".matrix") && box.left >= edge;
  return otherLines.length || (box.right > edge + 1 && !isScrolledAway);
}).map(cell => cell.textContent)"""


def save_report(study, directory):
    write_report(study, path := directory / "report.html")
    return path


def read_entries(page, card_id):
    names, values = (page.locator(f"#{card_id} {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


@pytest.fixture(scope="module")
def survey_study(tmp_path_factory):
    """Long questions as column names, and Japanese labels."""
    rng = np.random.default_rng(0)
    classes = rng.integers(len(PREFECTURES), size=400)
    ratings = 40 * classes[:, None] + rng.normal(0, 25, (400, 5)) + 123_456
    table = pd.DataFrame(ratings, columns=[QUESTION.format(topic) for topic in TOPICS])
    space = PLAIN_SPACE | {"kernel": "exponential", "sigma_scale": [0.5, 2.0]}
    target, directory = np.array(PREFECTURES)[classes], tmp_path_factory.mktemp("survey")
    return run_study(directory, table, 2, task="classify", target=target, space=space)


@pytest.fixture(scope="module")
def survey_page(browser, survey_study, tmp_path_factory):
    with open_page(browser, color_scheme="dark") as page:
        open_report(page, save_report(survey_study, tmp_path_factory.mktemp("report")))
        yield page


def test_best_trial_shows_the_width_and_its_scale(survey_page, survey_study):
    entries, trial = read_entries(survey_page, "best"), survey_study.trial()
    assert entries["sigma_scale"] == format_number(trial.params["sigma_scale"])
    assert entries["sigma"] == format_number(trial.attributes["sigma"])


def test_japanese_column_labels_are_not_rotated(survey_page):
    label = survey_page.locator("#confusion thead span").first
    style = label.evaluate(
        "e => (s => [s.rotate, s.transform, s.textOrientation])(getComputedStyle(e))"
    )
    assert style == ["none", "none", "mixed"]


def test_dark_theme_covers_the_charts_and_print_is_light_with_whole_numbers(survey_page):
    page = survey_page

    def get_brightness(selector, name):
        color = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{name}")
        return np.mean([int(channel) for channel in re.findall(r"\d+", color)[:3]])

    assert get_brightness(".card", "backgroundColor") < 60
    assert get_brightness("#audit .main-svg", "backgroundColor") < 60
    assert get_brightness("#audit .xtick text", "fill") > 180
    page.emulate_media(media="print")
    page.wait_for_selector("html.printing")
    assert get_brightness(".card", "backgroundColor") > 240
    assert get_brightness("#audit .xtick text", "fill") < 80
    assert page.evaluate(FIND_BROKEN_NUMBERS) == page.evaluate(FIND_LAYOUT_ERRORS) == []
    labels = page.locator("#features .ytick").all_text_contents()
    assert all(topic in label for topic, label in zip(TOPICS, labels, strict=True))
    page.emulate_media(media="screen")
    page.wait_for_selector("html:not(.printing)")


def test_names_and_whole_figures_stay_in_view_on_a_phone(survey_page):
    page = survey_page
    page.set_viewport_size(PHONE)
    page.wait_for_selector("table.stacked")
    page.wait_for_selector("body[data-drawn]")
    assert page.evaluate(FIND_BROKEN_NUMBERS) == page.evaluate(FIND_LAYOUT_ERRORS) == []
    page.evaluate("document.querySelectorAll('.scroll').forEach(e => e.scrollTo(9999, 0))")
    assert page.locator("#confusion .scroll").evaluate("e => e.scrollLeft") > 0
    name_cells = page.locator("tbody tr > :first-child")
    assert min(name_cells.evaluate_all("c => c.map(e => e.getBoundingClientRect().left)")) > 0


def test_shop_data_has_its_own_words_and_searchable_items(browser, project):
    rng, directory = np.random.default_rng(0), project.directory
    items = ["Turdus_migratorius_poster", "Big Turdus-migratorius mug", "Turdus_migratorius"]
    items += [f"sku {index}" for index in range(37)]
    popularity = 1 / np.arange(2, 42)
    rows = [
        (f"c{user}", item, rng.integers(1, 6))
        for user in range(200)
        for item in rng.choice(items, 10, replace=False, p=popularity / popularity.sum())
    ]
    table = pd.DataFrame(rows, columns=["customer", "product", "quantity"])
    table.to_csv(directory / "orders.csv", index=False)
    columns = {"user": "customer", "item": "product", "count": "quantity"}
    study_file = project.write_study_file(
        name="shop", data={"train": "orders.csv", "layout": "long", "columns": columns}, space={}
    )
    study = hpo.open_study_file(directory / study_file, storage=directory / "a.db", cache=directory)
    path = save_report(study.run(3, workers=1), directory)
    with open_page(browser) as page:
        open_report(page, path)
        text = page.inner_text("main")
        assert not re.search("bird|species|checklist|competition|recipe", text, re.IGNORECASE)
        headline = page.inner_text("#headline")
        assert re.search(rf"The {study.definition.score} (is|counts) ", headline)
        assert "The recall is the share of a user's hidden items" in headline
        recall = next(v for k, v in read_entries(page, "headline").items() if "recall" in k)
        table_recall = page.locator(".card:has(h3:has-text('Every score')) [data-label=recall]")
        expected_percent = 100 * float(table_recall.first.text_content())
        assert float(recall.rstrip("%")) == pytest.approx(expected_percent, abs=0.06)
        for cell in page.locator("td[data-label*='against it']:not(:empty)").all_text_contents():
            assert re.search("better|worse|equal", cell)

        page.fill("#recall-items input", "turdus migratorius")
        names = page.locator("#recall-items td:first-child").all_text_contents()
        assert names == [items[2], items[0], items[1]]


def test_map_across_longitude_180_is_one_cluster_and_counts_omitted_rows(browser, tmp_path):
    rng = np.random.default_rng(0)
    longitudes = 178 + 4 * rng.random(120)
    table = pd.DataFrame({"lat": -17 + rng.random(120), "lon": (longitudes + 180) % 360 - 180})
    table.loc[:6, "lon"] = np.nan
    study = run_study(tmp_path, table, 1, task="regress", target=longitudes, space=PLAIN_SPACE)
    path = save_report(study, tmp_path)
    assert np.ptp(extract_json(path.read_text())["map-residuals"]["data"][0]["x"]) < 4
    with open_page(browser) as page:
        open_report(page, path)
        assert "coordinates: 7 of 120" in page.text_content("#map-residuals + figcaption")
        assert {"179", "180", "-179"} <= set(
            page.locator("#map-residuals .xtick").all_text_contents()
        )
        assert "nan" not in page.locator("td").all_text_contents()


def test_overtaken_stack_is_marked_and_not_exported(browser, tmp_path, caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((330, 6)), columns=list("abcdef"))
    target = 1000 * table.a + rng.normal(0, 1000, 330)
    options = {"task": "regress", "target": target[:300], "test": table[300:]}
    space = PLAIN_SPACE | {"k": 1, "metric": ["euclidean", "manhattan"]}
    study = run_study(tmp_path, table[:300], space=space, search={"sampler": "grid"}, **options)
    stack = study.stack()
    assert stack.stack_wins
    assert "the stack" in study.export(tmp_path / "stack.csv", stack=True)
    study.to_optuna().enqueue_trial({"k": 30, "metric": "euclidean"})
    best_trial = study.run(workers=1).trial()
    deficit = stack.models[-1].validation.value - best_trial.value
    assert deficit > 0

    assert f"trial {best_trial.number} of" in study.export(tmp_path / "stack.csv", stack=True)
    assert re.search("out of date.*worse", caplog.text)
    with open_page(browser) as page:
        open_report(page, save_report(study, tmp_path))
        assert next(iter(read_entries(page, "headline"))) == "validation mae of the best trial"
        headline = page.inner_text("#headline")
        assert "of the stack (out of date)" in headline
        assert f"worse by {format_number(deficit)} on validation" in headline
        assert "--stack" not in page.text_content("#command")


def test_command_exports_the_current_test_file_after_the_project_moves(tmp_path, monkeypatch):
    directory, moved_directory = tmp_path / "project", tmp_path / "moved"
    directory.mkdir()
    monkeypatch.chdir(directory)
    table = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "price"])
    table[:50].to_csv("train.csv", index_label="Id")
    table[50:].to_csv("test.csv", index_label="Id", columns=["a", "b"])
    data = {"train": "train.csv", "test": "test.csv", "target": "price"}
    study_file = Project(directory).write_study_file(task="regress", data=data, space=PLAIN_SPACE)
    hpo.open_study_file(study_file).run(1, workers=1).stored.database.close()
    html = save_report(hpo.load_study("birds"), directory).read_text()
    command, absolute_command = (
        shlex.split(re.search(rf'id="{key}">(.*?)<', html)[1])[1:]
        for key in ("command", "absolute-command")
    )

    shutil.move(directory, moved_directory)
    table[55:].to_csv(moved_directory / "test.csv", index_label="Id", columns=["a", "b"])
    project = Project(moved_directory)
    project.run(*command)
    assert pd.read_csv(moved_directory / "submission.csv").Id.tolist() == list(range(55, 60))
    assert "project was moved" in project.run_failing(*absolute_command)
