"""Compiles a computation for the arguments at hand, and for its variables as they are now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codegen import cache
from ..codegen.backend import Backend
from ..codegen.build import Build, Code, VariableState
from ..codegen.compiler import Compiler
from ..codegen.ir.guards import ShapeGuards
from ..dsl.computation import Computation
from ..dsl.graph import Array
from ..runtime.cpu.pool import thread_count
from ..runtime.executor import variables_of


class Loader:
    """The source of an executor's programs. It remembers its newest build, for reports."""

    def __init__(self, computation: Computation, backend: Backend[Any]) -> None:
        self.computation, self._threads = computation, thread_count()
        self.compiler = compiler = Compiler(computation, backend)
        self.variables = variables_of((each.storage for each in compiler.variables), compiler.updated)
        for storage in self.variables:
            storage.attach()
        self.guards: list[ShapeGuards] = []  # of its programs, apart from variants
        self.newest_code: Code | None = None
        self.newest_arguments: list[Array] | None = None

    def build(self, arguments: Sequence[Array], variant: Backend[Any] | None = None) -> Build:
        """A program that accepts these arguments. If the cache lacked it, the log says why."""
        with cache.watching() as missed:
            build = self.compiler.build(arguments, self.states(), variant)
        self.newest_code, self.newest_arguments = build.code, [_without_data(argument) for argument in arguments]
        if variant is None:
            self.guards.append(self.compiler.guards)
        if missed:
            from ..codegen.cache_misses import report

            report(self.computation, *missed[0], self._facts(arguments, variant or self.compiler.backend))
        return build

    def states(self) -> list[VariableState]:
        return [VariableState(storage.shape, storage.layout, storage.integer) for storage in self.variables]

    def usual_arguments(self) -> list[Array]:
        """Arguments like those of the newest program, or plausible ones if there is none yet."""
        newest = self.newest_arguments
        return self.compiler.example_arguments(self.states()) if newest is None else newest

    def _facts(self, arguments: Sequence[Array], backend: Backend[Any]) -> dict[str, str]:
        """What a program depends on, beside the graph."""
        layouts = [storage.layout for storage in self.variables]
        return {
            "the arguments' shapes": str([each.shape for each in arguments]),
            "the variables' shapes": str([storage.shape for storage in self.variables]),
            "the variables' layout": cache.lasting_key(repr(layouts))[:6] if any(layouts) else "undecided",
            "the device": backend.description,
            "the number of threads": str(self._threads),
        }


def _without_data(array: Array) -> Array:
    """Keeps only what compiling needs, which is a scalar's value or an array's shape, and so takes no memory."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape) if array.ndim else array.copy()
