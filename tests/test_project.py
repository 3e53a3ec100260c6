"""The project as distributed: its examples, its manual and its wheel."""

import filecmp
import inspect
import os
import re
import shutil
import subprocess
import sys

import pytest

import hpo
from hpo.data.simulated.checklists import simulate_competition, write_competition
from tests.support import REPOSITORY_ROOT, require_program

GRID_SIZES = {"1": 69, "2": 15, "3": 100, "4": 29 * 13, "5": 56 * 21, "6": 35 * 20 * 20, "r": 1}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / page).read_text(), re.DOTALL)


EXAMPLES = {
    f"{page}-{number}": code
    for page in ("python", "saving", "optuna", "search-cv", "baskets")
    for number, code in enumerate(read_code_blocks(f"docs/{page}.md", "python"))
}


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_the_python_examples_run(tmp_path, code):
    (tmp_path / "example.py").write_text(code)
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=200)


@pytest.mark.slow
def test_the_manuals_study_file_runs(project):
    project.simulate_checklists()
    (project.directory / "study.toml").write_text(read_code_blocks("docs/study-file.md", "toml")[0])
    project.run("run", "study.toml")
    assert project.run_json("status", "birds")["trials"] == 100


@pytest.mark.slow
def test_the_example_studies_run(tmp_path):
    studies = shutil.copytree(REPOSITORY_ROOT / "studies", tmp_path / "studies")
    write_competition(simulate_competition(0, 30, 400, 20), tmp_path / "demo")
    subprocess.run([sys.executable, studies / "make_tables.py"], check=True)
    files = sorted(studies.rglob("*.toml"))
    assert len(files) == 10
    for file in files:
        study = hpo.open_study_file(file, storage=tmp_path / "s.db", cache=tmp_path / "cache")
        if file.parent.name == "winning":
            assert study.status().total == GRID_SIZES[file.name[0]]
        best, *_, baseline = study.run(12, workers=1).summary().estimates
        assert (best.value > baseline.value) == study.definition.maximize
        study.export(tmp_path / "submission.csv")


@pytest.mark.parametrize("name", sorted(set(hpo.__all__) - {"HpoError"}))
def test_editors_can_show_public_signatures(name):
    public = getattr(hpo, name)
    methods = inspect.getmembers(public, inspect.isfunction)
    for call in [public, *(method for name, method in methods if not name.startswith("_"))]:
        assert "ForwardRef" not in str(inspect.signature(call))


def test_links_resolve():
    for page in [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_help_imports_nothing_heavy():
    code = "import sys, hpo.cli.main; print({'numpy', 'pydantic', 'sqlalchemy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_it_runs_outside_the_checkout_from_a_wheel_built_from_git(project):
    require_program(shutil.which("git") and (REPOSITORY_ROOT / ".git").exists(), "A git checkout")
    pip, site = [sys.executable, "-m", "pip", "-q"], project.directory / "site"
    build = ["wheel", "--no-deps", "--no-build-isolation", f"git+{REPOSITORY_ROOT.as_uri()}"]
    subprocess.run([*pip, *build], cwd=project.directory, check=True)
    (wheel,) = project.directory.glob("knn_hpo-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, wheel], check=True)
    project.env["PYTHONPATH"] = os.fspath(site)
    project.simulate_checklists()
    project.run("run", project.write_study_file(), "--trials", 5, "-o", "submission.csv")
    project.run("report", "birds", "-o", "report.html")
    project.run("save", "birds", "-o", "birds.hpo")
    shutil.rmtree(project.directory / "storage")
    project.run("predict", "birds.hpo", "test_set.csv", "-o", "again.csv")
    assert filecmp.cmp(project.directory / "again.csv", project.directory / "submission.csv", False)
    assert list(site.glob("hpo/neighbors/**/__pycache__/*.nbi")), "the installed copy did not run"
