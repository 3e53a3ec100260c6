"""The user's own scores and samplers: which modules this process may import, and given objects.

A stored study holds only a name, such as "my_scores:compute_cost". That name is resolved only if
the user gave its module to this process: in a study file, with --import, or in Python.
"""

import importlib
import io
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from hpo.errors import HpoError

_MODULE_PATTERN = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"({_MODULE_PATTERN}):([^\W\d]\w*)")
# Some of Optuna's samplers hold a lock. Each copy of one gets a new lock.
LOCK_FACTORIES: dict[type, Callable[[], Any]] = {
    type(make_lock()): make_lock for make_lock in (threading.Lock, threading.RLock)
}

# Like `sys.modules`, these belong to the process.
_allowed_modules: dict[str, Path | None] = {}  # each with a further directory to search
_objects: dict[str, Any] = {}  # by a score's digest, or for a sampler by its study's uid


class UserCode(NamedTuple):
    """What a launcher passes to workers in other processes. It is never stored."""

    modules: dict[str, Path | None]
    pickled_objects: bytes

    def install(self) -> None:
        """Make the launcher's modules and objects available in this process."""
        _allowed_modules.update(self.modules)
        if not self.pickled_objects:
            return
        import cloudpickle

        try:
            _objects.update(cloudpickle.loads(self.pickled_objects))
        except Exception as error:
            raise HpoError(
                f"A worker cannot load the score or the sampler ({format_exception(error)}). "
                "Install the same modules on every worker."
            ) from error


def export_user_code(keys: Iterable[str]) -> UserCode:
    """Return the allowed modules, and those objects of `keys` that are registered."""
    objects = {key: _objects[key] for key in keys if key in _objects}
    if not objects:
        return UserCode(dict(_allowed_modules), b"")
    try:
        return UserCode(dict(_allowed_modules), _pickle_objects(objects))
    except Exception as error:
        raise HpoError(
            f"The score or the sampler cannot be sent to workers ({format_exception(error)}). "
            'Give it as "module:function", or use one worker.'
        ) from error


def register_object(key: str, value: Any) -> None:
    _objects[key] = value


def get_object(key: str) -> Any:
    """Return the object that was registered under `key`, or None."""
    return _objects.get(key)


def is_reference(name: str | None) -> bool:
    """Return whether `name` has the form "module:function"."""
    return bool(name and _REFERENCE.fullmatch(name))


def allow_module(module: str, directory: Path | None = None) -> None:
    """Allow `module` to be imported when it is needed, from `sys.path` or from `directory`."""
    if not re.fullmatch(_MODULE_PATTERN, module) or module.endswith(".py"):
        raise HpoError(
            f"--import cannot be {module!r}. Give a module's name, such as my_scores for the "
            "file my_scores.py."
        )
    _allowed_modules[module] = directory.resolve() if directory else None


def allow_reference(name: str | None, directory: Path | None = None) -> None:
    """Allow the module of `name`, if that has the form "module:function"."""
    if name and is_reference(name):
        allow_module(name.partition(":")[0], directory)


def import_reference(reference: str, role: str) -> Any:
    """Return the object "module:function". `role` is "score" or "sampler", for messages."""
    module_name, _, attribute = reference.partition(":")
    if module_name not in _allowed_modules:
        raise HpoError(
            f"The study's {role} is {reference}, and a database cannot cause an import. If you "
            f"trust that module, add --import {module_name}, or give the study file. In Python, "
            f"pass imports=[{module_name!r}] to load_study."
        )
    directory = _allowed_modules[module_name]
    if directory and str(directory) not in sys.path:
        sys.path.append(str(directory))  # last, so that no file in it shadows a library
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        location = f"in {directory} or " if directory else ""
        raise HpoError(
            f"Cannot import the {role} {reference} ({format_exception(error)}). "
            f"Put a working {module_name} {location}on PYTHONPATH."
        ) from error
    _check_not_shadowed(module_name, directory)
    if not callable(value := getattr(module, attribute, None)):
        raise HpoError(
            f"The module {module_name} has no function {attribute!r}. "
            f"Define it, or correct the {role}."
        )
    return value


def format_exception(error: BaseException) -> str:
    """Return the type and the message of `error` on one line."""
    return " ".join(traceback.format_exception_only(error)[-1].split())


def _pickle_objects(objects: dict[str, Any]) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            make_lock = LOCK_FACTORIES.get(type(value))
            return (make_lock, ()) if make_lock else super().reducer_override(value)

    stream = io.BytesIO()
    Pickler(stream).dump(objects)
    return stream.getvalue()


def _check_not_shadowed(module_name: str, directory: Path | None) -> None:
    """Raise HpoError if `directory` has the module, but one from elsewhere was imported."""
    package = module_name.partition(".")[0]
    local = PathFinder.find_spec(package, [str(directory)]) if directory else None
    imported_file = getattr(sys.modules[package], "__file__", None) or "Python itself"
    if local and local.origin and Path(local.origin).resolve() != Path(imported_file).resolve():
        raise HpoError(
            f"The module {package} comes from {imported_file}, which shadows {local.origin}. "
            "Rename your module."
        )
