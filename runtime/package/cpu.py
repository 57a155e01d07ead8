"""A package whose programs are in a shared library for the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..cpu.binding import Executable
from ..cpu.executor import CpuExecutor
from ..cpu.native import NativeDriver
from ..cpu.pool import pool, thread_count
from ..cpu.records import Accepts
from ..executor import Executor, first_accepting
from ..values.arrays import Array
from ..values.dtypes import itemsize_of
from ..values.storage import VariableStorage
from .model import Operands, Package, refusal
from .reading import program_of

if TYPE_CHECKING:
    from .manifest import FunctionEntry, ProgramEntry, StageEntry, TensorEntry

MOST_REBUILDS = 1000  # of one folder, that a single process can load; not tuned


class CpuPackage(Package):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        prefix, targets = self.manifest["prefix"], " or ".join(self.manifest["targets"])
        self.read_checked(f"lib{prefix}.so")  # the system's loader would run a damaged one, or crash
        # A path that was loaded before a rebuild gives the old library, but adding "/." to it gives the new one.
        for dots in range(MOST_REBUILDS):
            try:
                library = ctypes.CDLL(f"{self.folder}{'/.' * dots}/lib{prefix}.so")
            except OSError as error:
                raise ImportError(f"cannot load the library of {folder}, built for {targets}: {error}") from None
            self._address = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)((f"{prefix}_address", library))
            if self.address("build_" + self.manifest["build"]):
                break
        else:
            raise ImportError(f"the library and the manifest of {folder} are from different builds; compile it again")
        target = ctypes.CFUNCTYPE(ctypes.c_char_p)((f"{prefix}_target", library))()
        if target is None:
            raise ImportError(f"{folder} is built for {targets}, which this CPU (or FORNO_CPU) rules out")
        self.target = target.decode()
        self._driver = NativeDriver(lambda part: self.address)

    def executor(
        self, function: FunctionEntry, stage: StageEntry, accepts: Sequence[Accepts], operands: Operands
    ) -> Executor:
        entries, threads = stage["programs"][self.target], thread_count()

        def find_program(arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> Executable:
            if found := first_accepting((self._executable(each, threads) for each in entries), arguments, storages):
                return found
            raise refusal(function, arguments)

        return CpuExecutor(self._driver, find_program, accepts, *operands)

    def address(self, symbol: str) -> int:
        return int(self._address(symbol.encode()))

    def _executable(self, entry: ProgramEntry, threads: int) -> Executable:
        program = program_of(entry)
        plan, run = self.address(program.name + "_plan"), self.address(program.name + "_run")
        constants, checks = tuple(map(self._constant, entry["constants"])), tuple(entry["checks"])
        return Executable(program, plan, run, constants, checks, threads, self._driver.parallel, pool(threads), self)

    def _constant(self, entry: TensorEntry) -> Array:
        memory = ctypes.c_char * (math.prod(entry["shape"]) * itemsize_of(entry["dtype"]))
        return np.ndarray(entry["shape"], entry["dtype"], memoryview(memory.from_address(self.address(entry["name"]))))
