"""Loads compiled code into this process, to run on its CPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ..codegen.build import Build, Code
from ..codegen.cpu.backend import CpuBackend
from ..codegen.cpu.driver import DRIVER
from ..codegen.llvm.machine import Library
from ..codegen.target import host_target
from ..runtime.cpu.binding import Executable
from ..runtime.cpu.executor import CpuExecutor
from ..runtime.cpu.pool import pool, thread_count
from ..runtime.cpu.records import Accepts
from ..runtime.program import CpuProgram
from ..runtime.signature import Signature
from .loader import Loader

LOADED_PROGRAMS = 256  # stay loaded with no function left, since a search over models makes the same ones again


class CpuJit:
    """The `JitDevice` for this machine's CPU. With `instrument`, its programs time their kernels."""

    def __init__(self, precision: str, instrument: bool = False) -> None:
        self.backend = CpuBackend(host_target(), thread_count(), instrument, precision)

    def executor(self, loader: Loader, accepts: Sequence[Accepts], single: bool) -> CpuExecutor:
        operands = loader.variables, len(loader.computation.outputs), single
        return CpuExecutor(DRIVER, lambda arguments, _: self.load(loader.build(arguments)), accepts, *operands)

    def signature(self, signature: Signature) -> Signature:
        return signature

    def load(self, build: Build) -> Executable:
        program, library, threads = build.code.program, _library(build.code), self.backend.threads
        assert isinstance(program, CpuProgram)
        plan, run = library.address(program.name + "_plan"), library.address(program.name + "_run")
        parallel = DRIVER.parallel, pool(threads)
        return Executable(program, plan, run, build.constants, build.checks, threads, *parallel, library)


@lru_cache(LOADED_PROGRAMS)
def _library(code: Code) -> Library:
    return Library(code.objects, [code.program.name + "_plan", code.program.name + "_run"])
