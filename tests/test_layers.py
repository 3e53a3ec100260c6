"""The package's structure: which module may import which, lazy imports included."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from hpo.config.tasks import TaskName
from hpo.models.registry import get_search_space_spec
from tests.support import REPOSITORY_ROOT

# From the top down. A package may import only from those after it.
LAYERS = [
    *("__main__", "cli", "views", "api", "study", "inference", "analysis", "ensemble", "workers"),
    *("samplers", "storage", "models", "tasks", "splitting", "scoring", "neighbors", "data", "io"),
    *("config", "machine", "errors"),
]
MODULES = {
    ".".join(file.relative_to(REPOSITORY_ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): file
    for file in (REPOSITORY_ROOT / "hpo").rglob("*.py")
}
del MODULES["hpo"]  # it only exports the public names


def find_imports(module):
    """The package's modules that this one imports, by statement or by a name in a string."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value.partition(":")[0])
    return names & MODULES.keys() - {module}


def get_layer(module):
    return module.split(".")[1]


def test_every_package_has_its_layer():
    assert set(map(get_layer, MODULES)) <= set(LAYERS)


def test_imports_point_down():
    for module in MODULES:
        for other in find_imports(module):
            assert LAYERS.index(get_layer(other)) >= LAYERS.index(get_layer(module)), (
                module,
                other,
            )


def test_there_is_no_import_cycle():
    TopologicalSorter({module: find_imports(module) for module in MODULES}).prepare()


@pytest.mark.parametrize("package", ["samplers", "workers", "storage"])
def test_the_search_and_the_storage_name_no_parameter_and_no_task(package):
    tasks = TaskName.__args__
    names = {*tasks, *(name for task in tasks for name in get_search_space_spec(task))}
    for file in (REPOSITORY_ROOT / "hpo" / package).rglob("*.py"):
        if "migrations" not in file.parts:
            assert not names & set(re.findall(r'"(\w+)"', file.read_text())), file


@pytest.mark.parametrize(
    ("package", "forbidden"), [("tasks", "neighbors.base"), ("models", "scoring.registry")]
)
def test_tasks_import_no_index_and_models_no_scorer(package, forbidden):
    for module in (module for module in MODULES if get_layer(module) == package):
        assert not [other for other in find_imports(module) if other.startswith(f"hpo.{forbidden}")]
