import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import PostgresCluster, Project

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _clear_hpo_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HPO_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres():
    cluster = PostgresCluster()
    yield cluster
    cluster.remove_cluster()


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request, tmp_path):
    """The URL of an empty database, once for each backend."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/studies.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def is_in_process(request):
    """A slow test keeps its subprocesses, since it checks the commands end to end."""
    markers = {marker.name for marker in request.node.iter_markers()}
    return "in_process" in markers and "slow" not in markers


@pytest.fixture
def project(tmp_path, is_in_process):
    """An empty working directory with the default storage."""
    project = Project(tmp_path, is_in_process=is_in_process)
    yield project
    project.close()


@pytest.fixture
def service(tmp_path, storage, is_in_process):
    """A working directory with simulated checklists and study.toml, once for each backend."""
    project = Project(tmp_path, storage, is_in_process=is_in_process)
    project.simulate_checklists()
    project.write_study_file()
    yield project
    project.close()
