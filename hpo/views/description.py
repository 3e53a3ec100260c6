"""Format a `Description` as text tables, for `hpo describe` and the report."""

import numpy as np

from hpo.analysis.description import DatasetShape, Description
from hpo.analysis.distances import MAX_QUERIES, WIDTH_SEARCH_K
from hpo.analysis.hide_rule import HideRuleEstimate
from hpo.analysis.item_description import ItemDescription, ItemStatistics
from hpo.analysis.statistics import SummaryStatistics
from hpo.analysis.table_description import (
    CategoricalFeature,
    NumericFeature,
    TableDescription,
    WideFeature,
)
from hpo.views.cards import TextTable
from hpo.views.formatting import format_number, format_percent, to_singular

MAX_LABELS = 30

_STATISTICS_HEADER = ["n", "mean", "median", "SD", "min", "max"]


def build_description_tables(description: Description) -> list[TextTable]:
    size_table = _build_size_table(description)
    if items := description.checklists:
        return [
            size_table,
            *_build_item_tables(items, description),
            *_build_distance_tables(description, ["soft_zero"]),
            *([_build_hide_rule_table(items.hiding, *description.nouns)] if items.hiding else []),
        ]
    assert description.table
    return [
        size_table,
        *_build_feature_tables(description.table, description),
        *_build_distance_tables(description, []),
    ]


def get_dataset_shapes(description: Description) -> dict[str, DatasetShape]:
    """Return the shapes of the "training" set and, if there is one, the "test" set."""
    shapes = {"training": description.train, "test": description.test}
    return {name: shape for name, shape in shapes.items() if shape}


def _format_statistics(statistics: SummaryStatistics) -> list[str]:
    """Return the cells under `_STATISTICS_HEADER`."""
    return [
        format_number(statistics.n),
        format_number(statistics.mean, statistics.sd),
        format_number(statistics.median, statistics.sd),
        format_number(statistics.sd),
        format_number(statistics.min, statistics.sd),
        format_number(statistics.max, statistics.sd),
    ]


def _build_size_table(description: Description) -> TextTable:
    rows = [
        [
            name,
            *map(format_number, (shape.rows, shape.columns, shape.groups, shape.duplicates)),
            format_percent(shape.zero_share),
        ]
        for name, shape in get_dataset_shapes(description).items()
    ]
    return TextTable("Size", ["set", *description.nouns, "groups", "duplicates", "zeros"], rows)


def _build_item_tables(items: ItemDescription, description: Description) -> list[TextTable]:
    user_noun, item_noun = description.nouns

    def build_frequency_table(title: str, listed_items: list[ItemStatistics]) -> TextTable:
        header = [to_singular(item_noun), "total", f"of {user_noun}"]
        rows = [
            [item.name, format_number(item.total), format_percent(item.frequency)]
            for item in listed_items
        ]
        if description.test:
            header.append(f"of test {user_noun}")
            for row, item in zip(rows, listed_items, strict=True):
                row.append(format_percent(item.test_frequency))
        return TextTable(title, header, rows)

    length_rows = [
        [name, *_format_statistics(shape.species_a_checklist)]
        for name, shape in get_dataset_shapes(description).items()
        if shape.species_a_checklist
    ]
    total_rows = [["all", *_format_statistics(items.totals)]]
    for number, statistics in enumerate(items.quintiles, 1):
        total_rows.append([f"quintile {number}", *_format_statistics(statistics)])
    length_title = f"{item_noun.title()} per {to_singular(user_noun)}"
    total_title = f"{to_singular(item_noun).title()} totals, from the least counted fifth up"
    return [
        TextTable(length_title, ["set", *_STATISTICS_HEADER], length_rows),
        build_frequency_table("Most counted", items.most_counted),
        build_frequency_table("Least counted", items.least_counted),
        TextTable(total_title, [item_noun, *_STATISTICS_HEADER], total_rows),
    ]


def _build_feature_tables(table: TableDescription, description: Description) -> list[TextTable]:
    """Return the tables on the features and the target, omitting those without rows."""
    tables = [
        _build_numeric_table([feature for feature in table.features if not feature.is_date]),
        _build_date_table([feature for feature in table.features if feature.is_date]),
        _build_category_table(table.categories, has_test=description.test is not None),
        _build_wide_table(table.wide),
        _build_target_table(table.target, description.target),
        _build_label_table(table.labels or {}),
        _build_shift_table(table.features),
    ]
    return [text_table for text_table in tables if text_table.rows]


def _build_numeric_table(features: list[NumericFeature]) -> TextTable:
    rows = [
        [feature.name, *_format_statistics(feature.train), format_number(feature.gaps)]
        for feature in features
    ]
    return TextTable("Features", ["feature", *_STATISTICS_HEADER, "missing"], rows)


def _build_date_table(features: list[NumericFeature]) -> TextTable:
    rows = [
        [
            feature.name,
            *map(_format_date, (feature.train.min, feature.train.median, feature.train.max)),
            format_number(feature.gaps),
        ]
        for feature in features
    ]
    return TextTable("Dates", ["feature", "first", "median", "last", "missing"], rows)


def _format_date(days_since_epoch: float) -> str:
    return str(np.datetime64(int(days_since_epoch // 1), "D"))


def _build_category_table(features: list[CategoricalFeature], *, has_test: bool) -> TextTable:
    header = ["feature", "levels", "most common", "missing"]
    rows = [
        [
            feature.name,
            format_number(feature.levels),
            next(iter(feature.commonest), "-"),
            format_number(feature.gaps),
        ]
        for feature in features
    ]
    if has_test:
        header.append("unseen in the test set")
        for row, feature in zip(rows, features, strict=True):
            row.append(format_percent(feature.unseen_share))
    return TextTable("Categories", header, rows)


def _build_wide_table(features: list[WideFeature]) -> TextTable:
    rows = [
        [
            feature.name,
            f"{feature.width:,} {feature.kind} values" if feature.width else "text",
            *map(format_number, (feature.entries.median, feature.entries.max, feature.empty)),
        ]
        for feature in features
    ]
    header = ["feature", "type", "median length", "longest", "empty"]
    return TextTable("Text and vectors, in characters or nonzero values", header, rows)


def _build_target_table(statistics: SummaryStatistics | None, target_name: str | None) -> TextTable:
    rows = [[target_name or "training", *_format_statistics(statistics)]] if statistics else []
    return TextTable("Target", ["column" if target_name else "set", *_STATISTICS_HEADER], rows)


def _build_label_table(label_counts: dict[str, int]) -> TextTable:
    row_count = sum(label_counts.values())
    rows = [
        [label, format_number(count), format_percent(count / row_count)]
        for label, count in label_counts.items()
    ]
    omitted_count = len(rows) - MAX_LABELS
    remarks = [f"{omitted_count:,} rarer labels are not shown."] if omitted_count > 0 else []
    return TextTable("Labels", ["label", "rows", "share"], rows[:MAX_LABELS], remarks)


def _build_shift_table(features: list[NumericFeature]) -> TextTable:
    rows = []
    for feature in features:
        train, test = feature.train, feature.test
        if test:
            mean, sd = format_number(test.mean, test.sd), format_number(test.sd)
            if feature.is_date:
                mean, sd = _format_date(test.mean), f"{sd} days"
            shift = f"{(test.mean - train.mean) / train.sd:+.2f}" if train.sd else "-"
            rows.append([feature.name, mean, sd, shift, format_percent(feature.outside_share)])
    header = ["feature", "mean", "SD", "shift in training SDs", "outside training range"]
    return TextTable("Features in the test set", header, rows)


def _build_distance_tables(description: Description, extra_fields: list[str]) -> list[TextTable]:
    """`extra_fields` are fields of `DistanceProfile` to show before the suggested widths."""
    profiles = description.distances
    query_count = min(MAX_QUERIES, description.train.rows)
    quartile_table = TextTable(
        f"Median distance from each of {query_count:,} {description.nouns[0]} to the others",
        ["transform", "metric", "Q1", "median", "Q3", "typical neighbor"],
        [
            [
                profile.transform,
                profile.metric,
                *map(format_number, (*profile.quartiles, profile.typical)),
            ]
            for profile in profiles
        ],
        ["sigma_scale and radius_scale are multiples of the typical neighbor distance."],
    )
    fields = [*extra_fields, "sigma", "sigma_score", "radius", "radius_score"]
    score_header = f"its {description.score}"
    width_table = TextTable(
        "Suggested widths",
        ["transform", "metric", *extra_fields, "sigma", score_header, "radius", score_header],
        [
            [
                profile.transform,
                profile.metric,
                *(format_number(getattr(profile, field)) for field in fields),
            ]
            for profile in profiles
            if profile.sigma
        ],
        [
            f"The best of a few widths, each tried with up to {WIDTH_SEARCH_K} neighbors on up to "
            f"{MAX_QUERIES:,} validation queries. A search does better."
        ],
    )
    return [table for table in (quartile_table, width_table) if table.rows]


def _build_hide_rule_table(estimate: HideRuleEstimate, user_noun: str, item_noun: str) -> TextTable:
    remarks = [estimate.format_verdict(to_singular(item_noun))]
    if estimate.position is not None:
        remarks.append(
            f"From uniform (0) to count (1), the test set lies at {estimate.position:.2f}, "
            f"with standard error {estimate.error:.2f}."
        )
    return TextTable(
        f"How {estimate.hide} {item_noun} were hidden for each test {to_singular(user_noun)}",
        ["hide_rule", f"RMS error of the {to_singular(item_noun)} frequencies"],
        [[rule, format_percent(rms_error)] for rule, rms_error in (estimate.gaps or {}).items()],
        remarks,
    )
