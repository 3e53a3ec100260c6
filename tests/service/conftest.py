import pytest

from tests.service.harness import ServiceFixture


@pytest.fixture
def harness(tmp_path, storage):
    fixture = ServiceFixture(tmp_path, storage)
    yield fixture
    fixture.close()
