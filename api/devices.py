"""Functions that run on a GPU, or on its emulator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .codegen.build import DataDependentSize
from .codegen.cuda.backend import CudaBackend
from .codegen.cuda.ptx import architecture, ptx
from .dsl.computation import Computation
from .dsl.graph import Array
from .runtime.cpu.records import Accepts
from .runtime.cuda.device import Device
from .runtime.cuda.dlpack import DeviceArray
from .runtime.cuda.executor import DeviceCaller
from .runtime.cuda.gpu import Gpu
from .runtime.cuda.program import CudaBuild, CudaProgram, Feeding
from .runtime.training.dataset import Dataset
from .runtime.values.config import config
from .runtime.values.convert import numbers
from .runtime.values.locks import preparing
from .runtime.values.origin import located
from .segments import Segment

if TYPE_CHECKING:
    from .codegen.cuda.plan import CudaPlan

EMULATOR = "cuda-emulator"


def device_named(name: str) -> Device:
    match = isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if not match and name != EMULATOR:
        raise ValueError(located(f"the device must be 'cpu', 'cuda', 'cuda:N' or {EMULATOR!r}, not {name!r}"))
    with preparing:
        return _gpu(int(match[1] or 0)) if match else _emulator()


@cache
def _gpu(ordinal: int) -> Device:
    return Gpu(ordinal, lambda kernel, capability: ptx(kernel, architecture(capability)))


@cache
def _emulator() -> Device:
    from .codegen.cuda.emulator import Emulator

    return Emulator()


def array_on(device: Device, value: Any) -> DeviceArray:
    array = np.asarray(numbers(value, "to_device"), order="C")
    with device:
        memory = device.holding(array)
        device.wait()
    return DeviceArray(device, memory.address, array.shape, array.dtype, memory)


class DeviceSegment(Segment, DeviceCaller):
    def __init__(
        self, device: Device, computation: Computation, single: bool, accepts: Sequence[Accepts] | None = None
    ) -> None:
        self.device, self.precision = device, config.precision
        super().__init__(computation, single, accepts)

    @property
    def program_count(self) -> int:
        return self.step_count + super().program_count

    def compiled(self, arguments: Sequence[Array], feeding: Feeding | None) -> CudaBuild:
        backend = CudaBackend(self.precision, feeding)
        with self._loader.compiling(arguments, backend.description):
            build = self._loader.compiler.build(arguments, self._loader.states(), backend)
        assert isinstance(build.code.program, CudaProgram)
        return CudaBuild(build.code.program, build.constants, build.checks)

    def _backend(self) -> CudaBackend:
        return CudaBackend(self.precision)

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        try:
            if self._parts is None:
                super().run_steps(data, job, order, totals)
        except DataDependentSize as error:
            self._cut(error)

    def _decisions(self, arguments: Sequence[Array]) -> CudaPlan:
        plan: CudaPlan = self._loader.compiler.plan(arguments, self._loader.states())
        return plan

    def _part(self, computation: Computation, single: bool) -> Segment:
        part = type(self)(self.device, computation, single)
        part.precision, part._loader.compiler.backend = self.precision, self._backend()
        return part
