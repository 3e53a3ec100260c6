"""The individual upgrade steps. `test_released.py` runs them on real databases and model files."""

import json

import numpy as np
import pytest

from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.data.dataset import Context, DataKind
from hpo.data.queries import load_queries
from hpo.storage.migrations.definitions import upgrade_definition
from hpo.storage.migrations.parts import UpgradeContext, upgrade_part, upgrade_parts
from hpo.storage.parts import deserialize_schema
from hpo.storage.tables import FORMAT_VERSION


def make_context(item_count=3, count=2, hide=5, train_extras=None, **data_keys):
    train = {
        "ids": np.array(["a", "b", "c", "d"]),
        "columns": np.array([f"item {index}" for index in range(item_count)]),
        "values": np.full((4, item_count), count, np.float32),
    } | (train_extras or {})
    data = DataSettings(train="train.csv", **data_keys) if data_keys else None
    return UpgradeContext("recommend", data, Validation(hide=hide), lambda: train)


def make_old_splits():
    splits = {"audited": np.array([False, False, False, True])}
    for name, rows, folds in (("search", [0, 2, 1], [0, 1, 0, -1]), ("audit", [3], [-1] * 4)):
        splits[f"{name}_rows"] = np.array(rows)
        splits[f"{name}_hidden"] = np.zeros((len(rows), 0), np.int16)
        splits[f"{name}_folds"] = np.array(folds, np.int32)
    return splits


def make_old_stack():
    comparison = {"models": [{"validation": {"mae": 0.25}, "audit": None}]}
    return {"json": np.array(json.dumps(comparison))}


COORDINATES = Context(np.ones(4), np.ones(4), np.ones(4), np.zeros(4, "U1"))._asdict()


@pytest.mark.parametrize(
    ("options", "expected_kind"),
    [
        ({}, DataKind.CHECKLISTS),
        ({"item_count": 1000}, DataKind.CHECKLISTS),
        ({"item_count": 1001}, DataKind.INTERACTIONS),
        ({"item_count": 1001, "train_extras": COORDINATES}, DataKind.CHECKLISTS),
        ({"count": 1}, DataKind.CHECKLISTS),
        ({"hide": 0.2}, DataKind.CHECKLISTS),
        ({"count": 1, "hide": 0.2}, DataKind.INTERACTIONS),
        ({"layout": "baskets"}, DataKind.INTERACTIONS),
        ({"columns": {"checklist": "visit", "species": "species"}}, DataKind.CHECKLISTS),
        ({"columns": {"checklist": "tur", "species": "art"}}, DataKind.CHECKLISTS),
        ({"columns": {"checklist": "customer", "species": "sku"}}, DataKind.INTERACTIONS),
    ],
)
def test_the_derived_kind_follows_the_released_rules(options, expected_kind):
    schema = deserialize_schema(upgrade_part("schema", {}, make_context(**options)))
    assert schema.kind is expected_kind


@pytest.mark.parametrize(
    ("unambiguous_date", "expected"), [("31/01/2024", "2024-02-01"), ("01/31/2024", "2024-01-02")]
)
def test_a_date_order_that_was_not_stored_comes_from_the_query_file(
    tmp_path, unambiguous_date, expected
):
    context = make_context(train_extras=COORDINATES, layout="species-columns", id="id")
    schema = deserialize_schema(upgrade_part("schema", {}, context))
    (tmp_path / "queries.csv").write_text(
        f"id,date,item 0,item 1,item 2\nx,01/02/2024,1,0,2\ny,{unambiguous_date},0,3,0\n"
    )
    days = load_queries(tmp_path / "queries.csv", schema).dataset.context.day
    assert days[0] == np.datetime64(expected).astype(int)


def test_row_folds_become_training_masks():
    splits = upgrade_part("splits", make_old_splits(), make_context())
    assert splits["search_query_folds"].tolist() == [0, 0, 1]
    assert splits["search_train_masks"].astype(int).tolist() == [[0, 1, 0, 1], [1, 0, 1, 1]]
    assert splits["audit_train_masks"].shape == (0, 4)
    assert not splits.keys() & {"search_folds", "audit_folds"}


@pytest.mark.parametrize(
    ("train_extras", "expected"),
    [({}, [0, 1, 2, 3]), ({"groups": np.array([0, 0, 1, 1], np.int32)}, [0, 0, 1, 1])],
)
def test_missing_validation_groups_are_the_training_sets(train_extras, expected):
    splits = upgrade_part("splits", make_old_splits(), make_context(train_extras=train_extras))
    assert splits["groups"].tolist() == expected


def test_a_stack_of_the_first_release_gets_a_kind_and_values():
    stack = upgrade_part("stack", make_old_stack(), make_context())
    assert stack["kind"] == "recommend"
    assert json.loads(stack["json"].item())["models"][0]["validation"]["value"] == 0.25


def test_upgrading_is_idempotent_and_adds_only_the_schema():
    context = make_context()
    assert upgrade_parts({}, context).keys() == {"schema"}
    upgraded = upgrade_parts({"splits": make_old_splits(), "stack": make_old_stack()}, context)
    np.testing.assert_equal(upgrade_parts(upgraded, context), upgraded)


@pytest.mark.parametrize(
    ("version", "definition"),
    [
        (1, {"task": "classify", "stated": [], "typical": {}}),
        (2, {"task": "classify", "stated": [], "maximise": True}),
        (FORMAT_VERSION, {"task": "classify", "explicit_keys": [], "maximize": True}),
    ],
)
def test_a_definition_is_upgraded_through_every_later_format(version, definition):
    search = {"sampler": "racing" if version == FORMAT_VERSION else "tpe"}
    upgraded = json.loads(upgrade_definition(json.dumps(definition | {"search": search}), version))
    assert upgraded.pop("search") == {"sampler": "racing"}
    assert upgraded == {"task": "classify", "explicit_keys": [], "maximize": True}
