"""Arguments that are already on the GPU, such as CuPy's and PyTorch's, taken through DLPack."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..cpu.c_api import capsule_pointer
from ..signature import Extents, Parameter, Signature, fits
from ..values.arrays import Array
from .device import Device, Memory
from .program import ALIGNMENT, Shape, Span

CUDA_KINDS = (2, 13)  # DLDeviceType: a GPU's own memory, and managed memory
KIND_NAMES = {0: "int", 1: "uint", 2: "float", 6: "bool"}  # DLDataTypeCode


class Tensor(ctypes.Structure):
    """DLTensor, with which a capsule's DLManagedTensor begins."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(eq=False)
class DeviceArray:
    """A C-contiguous array on a device. It has those attributes of a NumPy array that the runtime needs."""

    device: Device
    address: int
    shape: Shape
    dtype: np.dtype[Any]
    owner: object

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def span(self) -> Span:
        return Span(self.address, math.prod(self.shape) * self.dtype.itemsize)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a GPU cannot reach NumPy without a copy")
        with self.device:
            array = self.device.fetched(self.address, self.shape, self.dtype)
        return np.asarray(array, dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on a GPU>"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """Some rows, on the host."""
        return self._on_host[index]

    @cached_property
    def _on_host(self) -> Array:
        return np.asarray(self)

    def aligned(self) -> DeviceArray:
        if self.address % ALIGNMENT == 0:
            return self
        with self.device:
            memory: Memory = self.device.allocate(self.span.size)
            self.device.copy(memory.address, self.span)
        return DeviceArray(self.device, memory.address, self.shape, self.dtype, (memory, self.owner))


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceParameter(Parameter):
    """An array on the GPU stays there, unless it is a scalar, or must be converted or made contiguous."""

    device: Device

    def take(self, value: Any, extents: Extents) -> Any:
        if type(value) is not np.ndarray:
            if hasattr(value, "__dlpack_device__") and (location := value.__dlpack_device__())[0] in CUDA_KINDS:
                value = self._borrowed(value, location[1])
            if isinstance(value, DeviceArray):
                if (
                    value.device is self.device
                    and value.dtype == self.dtype
                    and value.ndim
                    and fits(value.shape, extents)
                ):
                    return value.aligned()
                value = np.asarray(value)
        return Parameter.take(self, value, extents)

    def _borrowed(self, value: Any, ordinal: int) -> DeviceArray | Array:
        if ordinal != self.device.ordinal:
            raise ValueError(f"{self.label} lies on GPU {ordinal}, which is not the device of this function")
        # The producer makes our stream wait for its work. The capsule is not consumed, so it frees the tensor itself.
        with self.device:
            capsule = value.__dlpack__(stream=self.device.stream)
        tensor = Tensor.from_address(capsule_pointer(capsule, b"dltensor"))
        shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
        kind = KIND_NAMES.get(tensor.code)
        if kind is None or tensor.lanes != 1:
            raise TypeError(f"{self.label} takes {self.dtype}, but got a dtype that forno lacks; convert it first")
        dtype = np.dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
        array = DeviceArray(self.device, tensor.data + tensor.byte_offset, shape, dtype, capsule)
        strides = tensor.strides[: tensor.ndim] if tensor.strides and 0 not in shape else []
        if all(shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides)):
            return array
        return _strided(array, [stride * dtype.itemsize for stride in strides])


def _strided(array: DeviceArray, strides: Sequence[int]) -> Array:
    """A copy on the host of an array that is not contiguous. `strides` are in bytes, and may be negative."""
    offsets = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    before, size = -sum(min(offset, 0) for offset in offsets), sum(map(abs, offsets)) + array.dtype.itemsize
    with array.device:
        raw = array.device.fetched(array.address - before, (size,), np.uint8)
    return np.ndarray(array.shape, array.dtype, raw, before, strides)


def taking_device_arrays(signature: Signature, device: Device) -> Signature:
    settings = ([getattr(each, field.name) for field in fields(Parameter)] for each in signature.parameters)
    return Signature(signature.title, [DeviceParameter(*each, device=device) for each in settings])
