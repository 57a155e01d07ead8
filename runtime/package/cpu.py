"""A package whose programs are in a shared library for the CPU."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator, Sequence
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
SYSTEMS = {".so": "linux", ".dylib": "darwin", ".dll": "win32"}


def _paths_to(folder: str, name: str, content: bytes) -> Iterator[str]:
    """Paths to a library, to be tried in turn, since one that was loaded before a rebuild gives the old library."""
    if sys.platform == "linux":
        yield from (f"{folder}{'/.' * dots}/{name}" for dots in range(MOST_REBUILDS))
    else:  # other systems see through "/."
        yield os.path.join(folder, name)
        import tempfile

        with tempfile.TemporaryDirectory(prefix="forno-", ignore_cleanup_errors=True) as elsewhere:
            with open(path := os.path.join(elsewhere, name), "wb") as file:
                file.write(content)
            yield path


class CpuPackage(Package):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        prefix, targets = self.manifest["prefix"], " or ".join(self.manifest["targets"])
        (name,) = self.manifest["checksums"]
        if (built_for := SYSTEMS[os.path.splitext(name)[1]]) != sys.platform:
            raise ImportError(f"{folder} is built for {built_for}, but this system is {sys.platform}; compile it again")
        content = self.read_checked(name)  # the system's loader would run a damaged one, or crash
        for path in _paths_to(self.folder, name, content):
            try:
                library = ctypes.CDLL(path)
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
