"""Joins the compiler to the runtime: it loads compiled code into this process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from .codegen import cache
from .codegen.backend import Backend
from .codegen.build import Code, VariableState
from .codegen.compiler import Compiler
from .codegen.cpu.backend import CpuBackend
from .codegen.cpu.driver import DRIVER
from .codegen.llvm.machine import Library
from .codegen.target import host_target
from .dsl.computation import Computation
from .dsl.graph import Array
from .runtime.cpu.binding import Executable
from .runtime.cpu.pool import pool, thread_count
from .runtime.values.storage import VariableStorage

LOADED_PROGRAMS = 256  # stay loaded with no function left, since a search over models makes the same ones again


class Loader:
    """Makes a computation's executables."""

    def __init__(self, computation: Computation, backend: Backend[Any] | None = None) -> None:
        self.computation, self.threads = computation, thread_count()
        self.compiler = Compiler(computation, backend or CpuBackend(host_target(), self.threads))
        self.newest_code: Code | None = None
        self.cells = [variable.storage for variable in self.compiler.variables]
        for storage in self.cells:
            storage.attach()
        self.newest: list[Array] | None = None

    def __call__(self, arguments: Sequence[Array], cells: Sequence[VariableStorage]) -> Executable:
        with self.compiling(arguments, self.compiler.backend.description):
            build = self.compiler.build(arguments, self.states())
        self.newest_code = build.code
        program, library = build.code.program, _library(build.code)
        plan, run = library.address(program.name + "_plan"), library.address(program.name + "_run")
        parallel = DRIVER.parallel, pool(self.threads)
        return Executable(program, plan, run, build.constants, build.checks, self.threads, *parallel, library)

    @contextmanager
    def compiling(self, arguments: Sequence[Array], device: str) -> Iterator[None]:
        """Notes the arguments of a build that succeeds, and says why if the cache lacked its program."""
        with cache.watching() as missed:
            yield
        self.newest = [_outline(argument) for argument in arguments]
        if missed:
            from .codegen.cache_misses import report

            layouts = cache.lasting_key(repr([cell.layout for cell in self.cells]))
            facts = {
                "the arguments' shapes": str([each.shape for each in arguments]),
                "the variables' shapes": str([cell.shape for cell in self.cells]),
                "the variables' layout": layouts[:6] if any(cell.layout for cell in self.cells) else "undecided",
                "the device": device,
                "the number of threads": str(self.threads),
            }
            report(self.computation, *missed[0], facts)

    def states(self) -> list[VariableState]:
        return [VariableState(cell.shape, cell.layout, cell.integer) for cell in self.cells]

    def usual_arguments(self) -> list[Array]:
        """Arguments like those of the newest program, or plausible ones if there is none yet."""
        return self.compiler.example_arguments(self.states()) if self.newest is None else self.newest


@lru_cache(LOADED_PROGRAMS)
def _library(code: Code) -> Library:
    return Library(code.objects, [code.program.name + "_plan", code.program.name + "_run"])


def _outline(array: Array) -> Array:
    """All that a compile looks at, which is a scalar's value or an array's shape, in no memory."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape) if array.ndim else array.copy()
