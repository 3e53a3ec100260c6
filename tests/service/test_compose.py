"""Validate the compose file, and run its command lines without containers."""

import base64
import os
import re
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
import yaml

from tests.support import (
    REPOSITORY_ROOT,
    PostgresCluster,
    find_free_port,
    require_program,
    wait_until,
)

REQUIRED_VARIABLES = {
    "POSTGRES_PASSWORD": PostgresCluster.PASSWORD,
    "HPO_DASHBOARD_PASSWORD": "open sesame, please",
    "PROJECT": "./demo",
}


def run_compose_config(variables):
    program = require_program(shutil.which("docker-compose"), "docker-compose")
    env = {"PATH": os.environ["PATH"]} | variables
    with tempfile.TemporaryDirectory() as directory:  # away from any .env in the checkout
        shutil.copy(REPOSITORY_ROOT / "docker-compose.yml", directory)
        return subprocess.run(
            [program, "config"], cwd=directory, env=env, capture_output=True, text=True
        )


@pytest.fixture(scope="module")
def services():
    resolved = run_compose_config(REQUIRED_VARIABLES)
    assert resolved.returncode == 0, resolved.stderr
    return yaml.safe_load(resolved.stdout)["services"]


@pytest.mark.parametrize("missing", ["POSTGRES_PASSWORD", "HPO_DASHBOARD_PASSWORD"])
def test_no_password_has_a_default(missing):
    result = run_compose_config(REQUIRED_VARIABLES | {missing: ""})
    assert result.returncode and "choose a password" in result.stderr


def test_nothing_runs_as_root_or_listens_beyond_loopback(services):
    assert {service["user"] for service in services.values()} == {"postgres", "1000:1000"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    # Compose 1 prints a port as text, and later versions as a table.
    hosts = [port.split(":")[0] if isinstance(port, str) else port["host_ip"] for port in ports]
    assert hosts == ["127.0.0.1"] * 2
    assert not services["worker"].keys() & {"ports", "container_name"}, "it could not scale"
    assert re.findall(r"^USER (.*)", (REPOSITORY_ROOT / "Dockerfile").read_text(), re.M) == ["1000"]


def test_each_user_has_its_own_cache_directories(services):
    resolved = run_compose_config(REQUIRED_VARIABLES | {"PROJECT_USER": "1001:1001"})
    other_services = yaml.safe_load(resolved.stdout)["services"]
    for name in services.keys() - {"db"}:
        for variable in ("HPO_CACHE", "NUMBA_CACHE_DIR"):
            assert services[name]["environment"][variable].startswith("/cache/1000:1000/")
            assert other_services[name]["environment"][variable].startswith("/cache/1001:1001/")


def test_each_services_command_line_runs(services, postgres, project, tmp_path_factory):
    database, port = postgres.create_database().rpartition("/")[2], find_free_port()
    substitutions = {"0.0.0.0": "127.0.0.1", "8080": port, "5432": str(postgres.port)}

    def start_service(name):
        program, *arguments = (
            substitutions.get(argument, argument) for argument in services[name]["command"]
        )
        env = project.env | services[name]["environment"]
        env["HPO_CACHE"] = f"{project.directory}{env['HPO_CACHE']}"
        del env["NUMBA_CACHE_DIR"]  # an empty one would cost a compilation
        url = env["HPO_STORAGE"].replace("db:5432/hpo", f"127.0.0.1:{postgres.port}/{database}")
        assert program == "hpo" and url != env["HPO_STORAGE"]
        has_files = "/project" in str(services[name]["volumes"])
        directory = project.directory if has_files else tmp_path_factory.mktemp(name)
        return project.start_command(*arguments, env=env | {"HPO_STORAGE": url}, cwd=directory)

    def fetch_studies_page():
        login = base64.b64encode(
            f"hpo:{REQUIRED_VARIABLES['HPO_DASHBOARD_PASSWORD']}".encode()
        ).decode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/api/studies", headers={"Authorization": f"Basic {login}"}
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(urllib.error.URLError), opener.open(request) as response:
            return response.read().decode()

    _, check, *arguments = services["db"]["healthcheck"]["test"]
    subprocess.run(
        [
            postgres.bin_directory / check,
            *(substitutions.get(argument, argument) for argument in arguments),
        ],
        check=True,
    )
    project.simulate_checklists(train=300)
    project.write_study_file(name="another", search={"trials": 60})
    project.wait_for_exit(start_service("create"))
    export, _ = start_service("export"), start_service("dashboard")
    assert any("0/60" in line for line in export.stderr)
    for worker in [start_service("worker"), start_service("worker")]:
        project.wait_for_exit(worker)
    assert "Wrote submission.csv" in project.wait_for_exit(export).stdout
    assert len((project.directory / "submission.csv").read_text().splitlines()) == 1 + 30 * 100
    assert '"birds"' in wait_until(fetch_studies_page)
