"""Functions that run on a GPU, or on its emulator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..codegen.cuda.backend import CudaBackend
from ..codegen.cuda.ptx import architecture, ptx
from ..dsl.graph import Array
from ..runtime.cpu.records import Accepts
from ..runtime.cuda.device import Device
from ..runtime.cuda.dlpack import DeviceArray, taking_device_arrays
from ..runtime.cuda.executor import CudaExecutor
from ..runtime.cuda.gpu import Gpu
from ..runtime.cuda.program import CudaBuild, CudaProgram, Feeding
from ..runtime.signature import Signature
from ..runtime.values.convert import numbers
from ..runtime.values.locks import preparing
from ..runtime.values.origin import located
from .loader import Loader

EMULATOR = "cuda-emulator"


class CudaJit:
    """The `JitDevice` for the GPU with a given name."""

    def __init__(self, name: str, precision: str) -> None:
        self.device, self.backend = device_named(name), CudaBackend(precision)

    def executor(self, loader: Loader, accepts: Sequence[Accepts], single: bool) -> CudaExecutor:
        def find_program(feeding: Feeding | None, arguments: Sequence[Array], _: object) -> CudaBuild:
            with self.device:  # which opens it; until then, `explain` shows the schedules for the default card
                loader.compiler.backend = backend = replace(self.backend, card=self.device.card)
            build = loader.build(arguments, feeding and replace(backend, feeding=feeding))
            assert isinstance(build.code.program, CudaProgram)
            return CudaBuild(build.code.program, build.constants, build.checks)

        operands = loader.variables, len(loader.computation.outputs), single
        return CudaExecutor(self.device, find_program, _shuffle, *operands)

    def signature(self, signature: Signature) -> Signature:
        return taking_device_arrays(signature, self.device)


def _shuffle(order: Array, keys: Array) -> None:
    """In the host's machine code, since NumPy would take longer than a GPU takes for an epoch of large batches."""
    from ..codegen.cpu.driver import DRIVER

    DRIVER.shuffle(order, keys)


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
    from ..codegen.cuda.emulator import Emulator

    return Emulator()


def array_on(device: Device, value: Any) -> DeviceArray:
    array = np.asarray(numbers(value, "to_device"), order="C")
    with device:
        memory = device.holding(array)
        device.wait()
    return DeviceArray(device, memory.address, array.shape, array.dtype, memory)
