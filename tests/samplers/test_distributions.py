"""A trial's parameters are encoded as Optuna would encode them."""

import json

import pytest
from optuna.distributions import (
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)

from hpo.config.space import Choices, Range
from hpo.samplers.distributions import encode_param


@pytest.mark.parametrize(
    ("dimension", "value", "expected"),
    [
        (Range(3, 200, 1, log=True), 7, IntDistribution(3, 200, log=True)),
        (Range(1, 9, 4), 5, IntDistribution(1, 9, step=4)),
        (Range(1, 9, 4), 12, IntDistribution(1, 12)),
        (Range(0.01, 3.0, log=True), 0.5, FloatDistribution(0.01, 3, log=True)),
        (Range(0.0, 0.9, 0.3), 0.6, FloatDistribution(0, 0.9, step=0.3)),
        (Choices((5,)), 5, IntDistribution(5, 5)),
        (Choices((0.25,)), 0.25, FloatDistribution(0.25, 0.25)),
        (Choices((3, "all")), "all", CategoricalDistribution([3, "all"])),
    ],
)
def test_encoded_param_matches_optuna(dimension, value, expected):
    encoded = encode_param("x", dimension, value)
    assert json.loads(encoded.distribution) == json.loads(distribution_to_json(expected))
    assert encoded.internal_value == expected.to_internal_repr(value)
