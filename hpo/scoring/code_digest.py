"""A checksum of a score's code, which tells whether two processes compute the same score.

It covers the function, and the constants and helpers that it reads from the user's own modules.
Comments, docstrings, layout, file paths and unrelated functions do not count. A library counts by
name only.
"""

import ast
import dis
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_SCALAR_TYPES = (str, bytes, Number, np.generic, Enum, range, date, timedelta)
_SCORER_ATTRIBUTES = ("_score_func", "_kwargs", "_sign", "_response_method")


def compute_code_digest(score: Any) -> str:
    description = _CodeDescriber(unwrap_score(score)).describe_value(score)
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def unwrap_score(score: Any) -> Any:
    """Return the function or the class that holds the code of a scorer, a partial or an object."""
    if hasattr(score, "_score_func"):
        return unwrap_score(score._score_func)
    if isinstance(score, partial):
        return unwrap_score(score.func)
    if isinstance(score, MethodType):
        return type(score.__self__)
    return inspect.unwrap(score) if hasattr(score, "__qualname__") else type(score)


def is_importable(value: Any) -> bool:
    """Return whether another process can import the function or class `value` by its name."""
    module = getattr(value, "__module__", None) or "__main__"
    name = getattr(value, "__qualname__", "")
    exported = getattr(sys.modules.get(module), name, None)
    return (
        module != "__main__"
        and callable(exported)
        and value in (exported, inspect.unwrap(exported))
    )


class _CodeDescriber:
    """Converts values to nested lists of text. `root` decides which modules are the user's."""

    def __init__(self, root: Any) -> None:
        self._root_module = getattr(root, "__module__", None) or ""
        self._visited: dict[int, Any] = {}  # holds each value, so that its id is not reused

    def describe_value(self, value: Any) -> Any:
        if value is None or isinstance(value, _SCALAR_TYPES):
            return repr(value)
        if isinstance(value, Set):
            return sorted(repr(self.describe_value(item)) for item in value)
        if isinstance(value, tuple):
            return [self.describe_value(item) for item in value]
        if id(value) in self._visited:
            return "visited"
        self._visited[id(value)] = value
        if isinstance(value, Mapping | list):
            return self.describe_value(
                tuple(value.items() if isinstance(value, Mapping) else value)
            )
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return self.describe_value((value.co_code, value.co_names, value.co_consts))
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType) and self._is_own_module(value.__module__):
            return self._describe_function(value)
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, partial):
            return self.describe_value((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.describe_value((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe_value(value.fget)
        if hasattr(value, "_score_func"):
            return self.describe_value(tuple(getattr(value, name) for name in _SCORER_ATTRIBUTES))
        if hasattr(value, "__wrapped__"):
            return self.describe_value(value.__wrapped__)
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
            return [array.shape, hashlib.sha256(content).hexdigest()]
        if self._is_own_module(type(value).__module__):
            return self.describe_value((type(value), getattr(value, "__dict__", None)))
        return getattr(value, "__qualname__", type(value).__qualname__)

    def _describe_class(self, cls: type) -> Any:
        members = {
            name: member
            for base in reversed(cls.__mro__)
            if self._is_own_module(base.__module__)
            for name, member in vars(base).items()
            if name == "__call__" or not name.startswith(("__", "_abc_"))
        }
        return [cls.__qualname__, self.describe_value(members)]

    def _describe_function(self, function: FunctionType) -> Any:
        codes = _list_code_objects(function.__code__)
        names = sorted(
            {name for code in codes for name in code.co_names if not name.startswith("__")}
        )
        loaded = {
            instruction.argval
            for code in codes
            for instruction in dis.get_instructions(code)
            if instruction.opname == "LOAD_GLOBAL"
        }
        variables = {name: function.__globals__.get(name) for name in names if name in loaded}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the cell is empty
                variables[name] = cell.cell_contents
        for module in [value for value in variables.values() if isinstance(value, ModuleType)]:
            if self._is_own_module(module.__name__):
                members = vars(module)
                variables |= {
                    f"{module.__name__}.{name}": members[name] for name in names if name in members
                }
        code = _read_normalized_source(function) or function.__code__
        return self.describe_value(
            (code, function.__defaults__, function.__kwdefaults__, variables)
        )

    def _is_own_module(self, name: str | None) -> bool:
        """The user's modules are the root's package, and the files in the root's directory."""
        package = (name or "").partition(".")[0]
        if package == "sklearn" or package in sys.stdlib_module_names - {"__main__"}:
            return False
        if package == self._root_module.partition(".")[0]:
            return True
        directory = _get_module_directory(name or "")
        return directory is not None and directory == _get_module_directory(self._root_module)


def _get_module_directory(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file).resolve().parent if file else None


def _list_code_objects(code: CodeType) -> list[CodeType]:
    """Return `code` and the code of all functions and classes that are nested in it."""
    children = (value for value in code.co_consts if isinstance(value, CodeType))
    return [code, *(nested for child in children for nested in _list_code_objects(child))]


def _read_normalized_source(function: FunctionType) -> str | None:
    """Return the source, which unlike bytecode is the same in every Python version, or None."""
    code = function.__code__
    if code.co_name == "<lambda>":
        return None  # its source is the whole statement around it
    try:
        module = compile(
            "".join(inspect.findsource(code)[0]), code.co_filename, "exec", dont_inherit=True
        )
        if code not in _list_code_objects(module):
            return None  # the file was edited after it was imported
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except OSError, SyntaxError, ValueError:
        return None
    if isinstance(definition, ast.FunctionDef) and ast.get_docstring(definition):
        del definition.body[0]
    return ast.unparse(definition)
