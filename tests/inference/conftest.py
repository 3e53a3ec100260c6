import pytest

import hpo


@pytest.fixture
def locations(tmp_path):
    """The `storage` and `cache` arguments of a study in the test's own directory."""
    return {"storage": tmp_path / "t.db", "cache": tmp_path / "cache"}


@pytest.fixture
def create_study(locations):
    """`hpo.create_study`, with a default name and the test's `locations`."""
    return lambda *data, **options: hpo.create_study(*data, **{"name": "t"} | locations | options)
