"""Shorten Numba's compilation, by optimizing and emitting only the functions that Python calls.

Numba optimizes every callee and emits its machine code, and then repeats both steps in each caller
that links it. This module uses private Numba APIs, whose gain `benchmarks/private_parts.py`
measures.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_PYTHON_WRAPPER_PREFIX = "_ZN7cpython"


class _DeferringLibrary(JITCodeLibrary):
    """The code of one function. Without an entry point for Python, it stays unoptimized LLVM IR."""

    @cached_property
    def _is_callee(self) -> bool:
        functions = self._final_module.functions
        return not any(function.name.startswith(_PYTHON_WRAPPER_PREFIX) for function in functions)

    @property
    def codegen(self) -> Any:
        # Numba calls `set_env` to write to the machine code's globals, which a callee lacks.
        return SimpleNamespace(set_env=lambda *_: None) if self._is_callee else self._codegen

    def _optimize_final_module(self) -> None:
        if not self._is_callee:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_callee:
            self._finalized = True
        else:
            super()._finalize_final_module()

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0 if self._is_callee else super().get_pointer_to_function(name)


@contextmanager
def defer_callee_optimization() -> Iterator[None]:
    """Use `_DeferringLibrary` for what this thread compiles. Other threads' compilation waits."""
    target_context = cpu_target.target_context
    codegen = target_context.codegen()
    with global_compiler_lock:
        rtsys.initialize(target_context)  # Numba's runtime needs machine code, but has no wrapper
        codegen.create_library = lambda name: _DeferringLibrary(codegen, name)
        try:
            yield
        finally:
            del codegen.create_library
