"""A package whose programs are for a GPU. It needs NumPy and NVIDIA's driver alone."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ..cpu.records import Accepts
from ..cuda.device import DeviceError
from ..cuda.dlpack import taking_device_arrays
from ..cuda.executor import CudaExecutor
from ..cuda.gpu import Gpu
from ..cuda.program import CudaBuild, CudaKernel, CudaProgram, Feed, Feeding, Role
from ..executor import Executor, first_accepting
from ..signature import Signature
from ..values.arrays import Array
from ..values.storage import VariableStorage
from .manifest import FunctionEntry, ProgramEntry, StageEntry
from .model import GOLDEN, Operands, Package, mixed, refusal
from .reading import program_fields


def kernel_file(kernel: CudaKernel) -> str:
    return f"kernels/{hashlib.sha256(repr(kernel).encode()).hexdigest()[:24]}.ptx"


def constant_file(symbol: str) -> str:
    return f"constants/{symbol}.bin"


class CudaPackage(Package):
    """Its files are read now, so that a rebuild of the folder cannot reach a process that is using it."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        [self.target] = self.manifest["targets"]
        names = (name for name in self.manifest["files"] if name.startswith(("kernels/", "constants/")))
        self._files = {name: self.read_checked(name) for name in names}
        self.device = Gpu(0, self._assemble)

    def executor(
        self, function: FunctionEntry, stage: StageEntry, accepts: Sequence[Accepts], operands: Operands
    ) -> Executor:
        def find_program(
            feeding: Feeding | None, arguments: Sequence[Array], storages: Sequence[VariableStorage]
        ) -> CudaBuild | None:
            builds = map(self._build, stage["programs"][self.target])
            found = first_accepting((each for each in builds if each.program.feeding == feeding), arguments, storages)
            if found is None and feeding is None:
                raise refusal(function, arguments)
            return found

        return CudaExecutor(self.device, find_program, shuffle, *operands)

    def signature(self, signature: Signature) -> Signature:
        return taking_device_arrays(signature, self.device)

    def _build(self, entry: ProgramEntry) -> CudaBuild:
        constants = (
            np.frombuffer(self._files[constant_file(each["name"])], each["dtype"]).reshape(each["shape"])
            for each in entry["constants"]
        )
        return CudaBuild(_program(entry), tuple(constants), tuple(entry["checks"]))

    def _assemble(self, kernel: CudaKernel, capability: tuple[int, int]) -> bytes:
        if capability < divmod(int(self.target.removeprefix("sm_")), 10):
            have = "sm_{}{}".format(*capability)
            raise DeviceError(f"{self.folder} is built for {self.target}, but this GPU is {have}. Build it for sm_80")
        return self._files[kernel_file(kernel)]


def shuffle(order: Array, keys: Array) -> None:
    """The package has no machine code for its host, so NumPy makes the same order as the native driver would."""
    counts = np.arange(1, len(order) + 1, dtype=np.uint64)
    bits = mixed(mixed(mixed(keys[:1]) + keys[1:]) + counts * GOLDEN)
    others = (bits >> 32) * counts + ((bits & 0xFFFFFFFF) * counts >> 32) >> 32
    rows = [0] * len(order)
    for row, other in enumerate(others.tolist()):
        rows[row], rows[other] = rows[other], row
    order[:] = rows


def _program(entry: ProgramEntry) -> CudaProgram:
    fields = program_fields(entry)
    kernels = (x | {"dtypes": tuple(x["dtypes"]), "roles": tuple(map(Role, x["roles"]))} for x in fields["kernels"])
    fields["kernels"] = tuple(CudaKernel(**each) for each in kernels)
    fields["feeding"] = fields["feeding"] and Feeding(tuple(map(Feed, fields["feeding"][0])), fields["feeding"][1])
    return CudaProgram(**fields)
