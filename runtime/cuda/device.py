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
from .program import Launch, Shape, Span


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
    """Launches that start together, and wait for each other as `recording.dependencies` says."""

    @abstractmethod
    def change(self, number: int, launch: Launch) -> None:
        """Give a launch other blocks and arguments from now on."""

    @abstractmethod
    def start(self) -> None:
        """Returns at once. The work runs after all that the device was given before."""


class Device(ABC):
    """A thread calls the methods inside `with device`, where it has the device to itself."""

    ordinal: int | None = None  # CUDA's number for it
    stream = 0
    card: Card = H100  # a real GPU gives its own once it has been entered

    def __init__(self) -> None:
        self.changes = 0  # counts the times that the host has taken a variable back
        self._lock = threading.RLock()
        with preparing:
            device_locks.append(self._lock)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @abstractmethod
    def allocate(self, size: int, pinned: bool = False) -> Memory:
        """Raises MemoryError if there is no room."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def upload(self, target: int, array: Array) -> None:
        """From a C-contiguous array, which must not change until the next `wait` or `download`."""

    @abstractmethod
    def download(self, array: Array, source: int) -> None:
        """Into a C-contiguous array, after all earlier work."""

    @abstractmethod
    def copy(self, target: int, source: Span) -> None: ...

    @abstractmethod
    def graph(self, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> CudaGraph: ...

    @abstractmethod
    def timed(self, launches: Sequence[Launch]) -> list[float]:
        """Run them one after another, and return the seconds that each took."""

    @abstractmethod
    def wait(self) -> None:
        """Until all work is done."""

    def fetched(self, source: int, shape: Shape, dtype: DTypeLike) -> Array:
        """A new array on the host."""
        require(math.prod(shape) * np.dtype(dtype).itemsize, f"an array of shape {shape} from the GPU")
        self.download(array := np.empty(shape, dtype), source)
        return array

    def holding(self, array: Array) -> Memory:
        """A copy of a C-contiguous array."""
        memory = self.allocate(array.nbytes)
        self.upload(memory.address, array)
        return memory
