"""Write a study's report, and inspect it as HTML or in a browser."""

import json
import re

import hpo
from hpo.views.report.page import render_report
from hpo.views.report.report_data import collect_report_data

# Lists the elements that overflow their card or the page, and the chart labels that overlap.
FIND_LAYOUT_ERRORS = """() => {
  const errors = [], getBox = element => element.getBoundingClientRect();
  const pageRight = getBox(document.querySelector("main")).right;
  if (document.documentElement.scrollWidth > innerWidth) errors.push("horizontal page overflow");
  const selector = matchMedia("print").matches ? "svg.main-svg, table" : "svg.main-svg";
  for (const card of document.querySelectorAll(".card")) {
    const title = card.querySelector("h3")?.textContent, cardBox = getBox(card);
    const labels = [...card.querySelectorAll("svg text")].filter(label => getBox(label).width);
    for (const element of [...card.querySelectorAll(selector), ...labels]) {
      const {left, right} = getBox(element);
      if (left < cardBox.left || right > cardBox.right || right > pageRight) {
        errors.push(`${title}: overflow`);
      }
    }
    labels.forEach((first, index) => labels.slice(index + 1).forEach(second => {
      const [a, b] = [first, second].map(getBox);
      const overlapX = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const overlapY = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (overlapX > 1 && overlapY > 3) {
        errors.push(`${title}: ${first.textContent} overlaps ${second.textContent}`);
      }
    }));
  }
  return errors;
}"""


def run_study(directory, train, trial_count=None, **options):
    defaults = {"name": "birds", "storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.create_study(train, **defaults | options).run(trial_count, workers=1)


def render_study(study):
    return render_report(collect_report_data(study))


def extract_json(html, element_id="figures"):
    return json.loads(re.search(rf'id="{element_id}">(.*?)</script>', html)[1])


def open_report(page, path):
    """Load the report, and check that every chart renders without errors or network requests."""
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert page.errors == []
    assert all(url.startswith(("data:", "blob:", "file:")) for _, url in page.sent_requests)
    for key in extract_json(path.read_text()):
        assert page.locator(f"#{key} :is(canvas, .point, .js-line, .hm image)").count(), key
