"""The Python side of a package that is compiled for a GPU. It needs NumPy and NVIDIA's driver alone."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from .. import program as plain
from ..cpu.executor import Caller
from ..cpu.native import NativeDriver
from ..cpu.records import Accepts
from ..cuda.device import DeviceError
from ..cuda.dlpack import taking_device_arrays
from ..cuda.executor import DeviceCaller
from ..cuda.gpu import Gpu
from ..cuda.program import CudaBuild, CudaKernel, CudaProgram, Feed, Feeding, Role
from ..cuda.step import planned
from ..signature import Signature
from ..training.dataset import Dataset
from ..values.arrays import Array
from . import model
from .manifest import FunctionEntry, ProgramEntry, StageEntry, program_of, read_manifest


def kernel_file(kernel: CudaKernel) -> str:
    return f"kernels/{hashlib.sha256(repr(kernel).encode()).hexdigest()[:24]}.ptx"


def constant_file(symbol: str) -> str:
    return f"constants/{symbol}.bin"


class Package(model.Package):
    """Its files are read now, so that a rebuild of the folder cannot reach a process that is using it."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.manifest, self.states = read_manifest(folder), itertools.count()
        [self.target] = self.manifest["targets"]
        names = (name for name in self.manifest["files"] if name.startswith(("kernels/", "constants/")))
        self._files = {name: model.read_checked(folder, self.manifest, name) for name in names}
        self.driver, self.device = _Shuffler(), Gpu(0, self._assemble)

    def compiled(self, entry: ProgramEntry) -> CudaBuild:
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


class Model(model.Model):
    package: Package

    def _stage(self, function: FunctionEntry, stage: StageEntry, accepts: Sequence[Accepts]) -> Caller:
        caller = _Stage(self.package.driver, None, accepts, *self._stage_operands(function, stage))
        caller.package, caller.device = self.package, self.package.device
        caller.function, caller.stage = function, stage
        return caller

    def _stages(self, stages: Sequence[Caller], accepts: Sequence[Accepts]) -> Caller:
        caller = _Stages(stages, accepts)
        caller.device = self.package.device
        return caller

    def _signature(self, signature: Signature) -> Signature:
        return taking_device_arrays(signature, self.package.device)


class _Stage(DeviceCaller):
    package: Package
    function: FunctionEntry
    stage: StageEntry

    def compiled(self, arguments: Sequence[Array], feeding: Feeding | None) -> CudaBuild | None:
        for each in map(self.package.compiled, self.stage["programs"][self.package.target]):
            if each.program.feeding == feeding and planned(each.program, arguments, self._cells):
                return each
        if feeding is None:
            raise model.refusal(self.function, arguments)
        return None


class _Stages(model.Stages, DeviceCaller):
    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        """Each step needs a call."""


class _Shuffler(NativeDriver):
    """The package has no machine code for its host, so NumPy makes the same order as the native driver would."""

    def __init__(self) -> None:
        pass

    def shuffle(self, order: Array, keys: Array) -> None:
        counts = np.arange(1, len(order) + 1, dtype=np.uint64)
        bits = model.mixed(model.mixed(model.mixed(keys[:1]) + keys[1:]) + counts * model.GOLDEN)
        others = (bits >> 32) * counts + ((bits & 0xFFFFFFFF) * counts >> 32) >> 32
        rows = [0] * len(order)
        for row, other in enumerate(others.tolist()):
            rows[row], rows[other] = rows[other], row
        order[:] = rows


def _program(entry: ProgramEntry) -> CudaProgram:
    own: dict[str, Any] = dict(entry["program"])
    common = {field.name: own.pop(field.name) for field in fields(plain.Program)}
    kernels = (x | {"dtypes": tuple(x["dtypes"]), "roles": tuple(map(Role, x["roles"]))} for x in own["kernels"])
    own["kernels"] = tuple(CudaKernel(**each) for each in kernels)
    own["feeding"] = own["feeding"] and Feeding(tuple(map(Feed, own["feeding"][0])), own["feeding"][1])
    return CudaProgram(**vars(program_of(entry | {"program": common})), **own)
