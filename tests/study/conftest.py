import pytest

import hpo


@pytest.fixture
def create_study(tmp_path):
    """`hpo.create_study`, with its database and cache in a temporary directory."""
    defaults = {"name": "t", "storage": tmp_path / "t.db", "cache": tmp_path / "cache"}
    return lambda *data, **options: hpo.create_study(*data, **defaults | options)
