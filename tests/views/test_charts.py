"""The shared chart builders."""

import numpy as np
import pytest

from hpo.views.charts import make_category_axis, make_score_color_scale
from hpo.views.report.sections.errors.maps import unwrap_longitudes


def test_score_color_scale_ignores_an_outlier():
    scores = np.array([*np.linspace(2, 3, 20), 1000, np.nan])
    assert 2.5 < make_score_color_scale(scores, False, "")["zmax"] < 3
    assert -3 < make_score_color_scale(-scores, True, "")["zmin"] < -2.5


def test_shortened_axis_labels_stay_distinct():
    names = [f"{'a' * 30}{infix}{'z' * 30}{suffix}" for infix in "12" for suffix in "12"]
    assert len(set(make_category_axis(names)["ticktext"])) == 4


def test_labels_that_differ_in_the_middle_show_that_part():
    template = "On a scale of 1 to 5, how satisfied were you with the {} during your latest visit?"
    topics = ["price", "staff", "staff's friendliness", "parking"]
    labels = make_category_axis([template.format(topic) for topic in topics])["ticktext"]
    assert len(set(labels)) == 4
    assert all(topic in label for topic, label in zip(topics, labels, strict=True))


@pytest.mark.parametrize(
    ("longitudes", "expected"),
    [
        ([179, -179, 178], [179, 181, 178]),
        ([359, 1], [359, 361]),
        ([-1, 1], [-1, 1]),
        ([-170, -90, 0, 80, 170], [-170, -90, 0, 80, 170]),
        ([5], [5]),
    ],
)
def test_longitudes_are_unwrapped_only_across_the_seam(longitudes, expected):
    assert unwrap_longitudes(np.array(longitudes, float)).tolist() == expected
