"""What the runtime needs of a GPU. The driver provides it, and so does the emulator."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ..values.arrays import Array
from ..values.locks import device_locks, preparing
from ..values.memory import require
from .card import H100, Card
from .program import CudaKernel, Launch, Shape, Span


class DeviceError(RuntimeError):
    """A GPU cannot be used."""


@dataclass(eq=False)
class Memory:
    """An allocation, which lasts as long as this object. If it is pinned in the host's memory, `host` has its bytes."""

    address: int
    size: int
    host: Array | None = None

    def span(self, size: int | None = None) -> Span:
        return Span(self.address, self.size if size is None else size)


class CudaGraph(ABC):
    """Kernel launches that are submitted together. Each waits for those that `recording.dependencies` names."""

    @abstractmethod
    def change(self, number: int, launch: Launch) -> None:
        """Give a launch another number of blocks and other arguments from now on."""

    @abstractmethod
    def redirect(self, uses: Sequence[tuple[int, int]], span: Span) -> None:
        """Pass `span` from now on in each of `uses`: the number of a launch, and that of one of its parameters."""

    @abstractmethod
    def start(self) -> None:
        """Returns at once. The work runs after all that the device was given before."""

    @abstractmethod
    def run(self) -> None:
        """Start, and wait until all work is done. The caller needs the device's lock, but not `with device`."""


class Device(ABC):
    """A thread calls the methods inside `with device`, where it has the device to itself."""

    ordinal: int | None = None  # CUDA's number for it
    stream = 0
    card: Card = H100  # a real GPU gives its own once it has been entered

    def __init__(self) -> None:
        self.changes = 0  # goes up whenever the host fetches or replaces a variable that is on the device
        self.lock = threading.RLock()
        with preparing:
            device_locks.append(self.lock)

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    @abstractmethod
    def allocate(self, size: int, pinned: bool = False) -> Memory:
        """Raises MemoryError if there is no room."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def upload(self, target: int, array: Array) -> None:
        """Start to copy a C-contiguous array to the device. It must not change until the next `wait` or `download`."""

    @abstractmethod
    def download(self, array: Array, source: int) -> None:
        """Wait for all earlier work, and copy from the device into a C-contiguous array."""

    @abstractmethod
    def copy(self, target: int, source: Span) -> None: ...

    def load(self, kernels: Sequence[CudaKernel]) -> None:  # noqa: B027
        """Compile kernels now, which would otherwise happen when a graph first holds them."""

    @abstractmethod
    def graph(self, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> CudaGraph: ...

    @abstractmethod
    def timed(self, launches: Sequence[Launch]) -> list[float]:
        """Run them one after another, and return the seconds that each took."""

    @abstractmethod
    def wait(self) -> None:
        """Wait until all work is done."""

    def fetched(self, source: int, shape: Shape, dtype: DTypeLike) -> Array:
        """A copy of device memory, in a new array on the host."""
        require(math.prod(shape) * np.dtype(dtype).itemsize, f"an array of shape {shape} from the GPU")
        self.download(array := np.empty(shape, dtype), source)
        return array

    def holding(self, array: Array) -> Memory:
        """New device memory that holds a copy of a C-contiguous array."""
        memory = self.allocate(array.nbytes)
        self.upload(memory.address, array)
        return memory
