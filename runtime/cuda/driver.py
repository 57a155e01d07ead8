"""NVIDIA's driver library: the functions that forno calls, and their failures as exceptions."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NoReturn

from .device import DeviceError

LIBRARY = "libcuda.so.1"
RELEASE_FILE = "/proc/driver/nvidia/version"  # the library itself tells only its version of CUDA
OLDEST_VERSION = 12000  # CUDA 12.0
OUT_OF_MEMORY = 2
CARD_ATTRIBUTES = {  # in the order of the fields of `Card`
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "MULTIPROCESSOR_COUNT": 16,
    "MAX_THREADS_PER_MULTIPROCESSOR": 39,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 81,
}
MAX_DYNAMIC_SHARED_BYTES = 8
STREAM_NON_BLOCKING = 1
EVENT_WITHOUT_TIMING = 2
PINNED_FOR_ALL = 3  # portable between contexts, and mapped so that kernels can access it
JIT_ERROR_LOG = (5, 6)  # the options for the buffer and its size


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("func", c_void_p),
        ("gridDimX", c_uint),
        ("gridDimY", c_uint),
        ("gridDimZ", c_uint),
        ("blockDimX", c_uint),
        ("blockDimY", c_uint),
        ("blockDimZ", c_uint),
        ("sharedMemBytes", c_uint),
        ("kernelParams", c_void_p),
        ("extra", c_void_p),
        ("kern", c_void_p),
        ("ctx", c_void_p),
    )


_HANDLE = POINTER(c_void_p)
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxGetCurrent": (_HANDLE,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_HANDLE,),
    "cuStreamCreate": (_HANDLE, c_uint),
    "cuStreamSynchronize": (c_void_p,),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (_HANDLE, c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuModuleLoadDataEx": (_HANDLE, c_char_p, c_uint, POINTER(c_int), _HANDLE),
    "cuModuleGetFunction": (_HANDLE, c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventSynchronize": (c_void_p,),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuGraphCreate": (_HANDLE, c_uint),
    "cuGraphAddKernelNode_v2": (_HANDLE, c_void_p, _HANDLE, c_size_t, POINTER(KernelNode)),
    "cuGraphAddEventRecordNode": (_HANDLE, c_void_p, _HANDLE, c_size_t, c_void_p),
    "cuGraphInstantiateWithFlags": (_HANDLE, c_void_p, c_uint64),
    "cuGraphExecKernelNodeSetParams_v2": (c_void_p, c_void_p, POINTER(KernelNode)),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphDestroy": (c_void_p,),
}


def _load() -> ctypes.CDLL:
    return ctypes.CDLL(LIBRARY)


class CudaDriver:
    """Its attributes are the functions in `PROTOTYPES`, which raise if they fail."""

    def __init__(self) -> None:
        try:
            self._library = _load()
        except OSError as error:
            raise DeviceError(f'no NVIDIA driver was found ({error}). Install one, or use device="cpu"') from None
        self.version = version = self.new(c_int, self.cuDriverGetVersion)
        if version < OLDEST_VERSION:
            known = self.version_name
            raise DeviceError(f"the NVIDIA driver is for CUDA {known}, and forno needs 12.0 or newer (driver 525)")
        try:
            self.cuInit(0)
        except DeviceError as error:
            raise DeviceError(f'the NVIDIA driver found no GPU that it can use ({error}). Use device="cpu"') from None

    @property
    def version_name(self) -> str:
        """That of the newest CUDA that the driver supports, such as "12.4"."""
        return f"{self.version // 1000}.{self.version % 1000 // 10}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in PROTOTYPES:
            raise AttributeError(name)
        function = self._library[name]
        function.argtypes, function.errcheck = PROTOTYPES[name], self._check  # type: ignore[assignment]
        setattr(self, name, function)
        return function

    def unchecked(self, name: str) -> Callable[..., int]:
        """A function without the cost of ctypes' conversions and callback.

        Its arguments must be ctypes objects of the prototype's types. Pass a status other than 0 to `fail`.
        """
        return self._library[name]

    @staticmethod
    def new(kind: Any, function: Callable[..., Any], *arguments: Any) -> int:
        """Call a function, and return what it stores through its first parameter."""
        function(ctypes.byref(result := kind()), *arguments)
        return int(result.value)

    def fail(self, status: int, function: Any) -> NoReturn:
        self._library["cuGetErrorName"](status, ctypes.byref(name := c_char_p()))
        problem = f"{function.__name__} failed with {name.value.decode() if name.value else status}"
        raise MemoryError(problem) if status == OUT_OF_MEMORY else DeviceError(problem)

    def _check(self, status: int, function: Any, _: object) -> None:
        if status:
            self.fail(status, function)
