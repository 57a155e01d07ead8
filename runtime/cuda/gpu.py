"""A real GPU, with one stream in the context that other libraries in the process use too."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from itertools import pairwise
from typing import Any

import numpy as np

from ..values.arrays import Array, address
from . import driver
from .card import Card
from .device import CudaGraph, Device, DeviceError, Memory
from .program import ENTRY, CudaKernel, Launch, Span

OLDEST_CAPABILITY = (8, 0)
MIB = 1 << 20

Assembler = Callable[[CudaKernel, tuple[int, int]], bytes]  # PTX or a cubin, for a compute capability


class Gpu(Device):
    """It is opened when first used, so a model file that names it can still be compiled on a machine with none."""

    ordinal: int

    def __init__(self, ordinal: int, assemble: Assembler) -> None:
        super().__init__()
        self.ordinal, self._assemble = ordinal, assemble
        self._process: int | None = None  # that opened it
        self._functions: dict[CudaKernel, int] = {}
        self.queued: list[object] = []  # what the stream may not have finished with, such as an array to upload
        self._events: list[int] = []
        self._popped = byref(c_void_p())

    def __enter__(self) -> None:
        if self._process != os.getpid():
            self._open()
        self._lock.acquire()
        try:
            self.cu.cuCtxPushCurrent_v2(self._context)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self.cu.cuCtxPopCurrent_v2(self._popped)
        finally:
            self._lock.release()

    def allocate(self, size: int, pinned: bool = False) -> Memory:
        cu = self.cu
        if pinned:  # kernels reach it at the host's own address
            start = cu.new(c_void_p, cu.cuMemHostAlloc, max(size, 1), driver.PINNED_FOR_ALL)
            raw = (ctypes.c_char * size).from_address(start)
            self.release_with(raw, cu.cuMemFreeHost, start)
            return Memory(start, size, np.frombuffer(memoryview(raw), np.uint8))
        try:
            memory = Memory(cu.new(c_uint64, cu.cuMemAlloc_v2, max(size, 1)), size)
        except MemoryError:
            raise MemoryError(
                f"GPU {self.ordinal} has {self.free_bytes() / MIB:.0f} MiB free, and no room for a tensor of "
                f"{size / MIB:.0f} MiB. Use smaller batches, or a smaller model"
            ) from None
        self.release_with(memory, cu.cuMemFree_v2, memory.address)
        return memory

    def free_bytes(self) -> int:
        return self.cu.new(c_size_t, self.cu.cuMemGetInfo_v2, byref(c_size_t()))

    def upload(self, target: int, array: Array) -> None:
        if array.size:
            self.queued.append(array)
            self.cu.cuMemcpyHtoDAsync_v2(target, address(array), array.nbytes, self.stream)

    def download(self, array: Array, source: int) -> None:
        if array.size:
            self.cu.cuMemcpyDtoHAsync_v2(address(array), source, array.nbytes, self.stream)
            self.wait()

    def copy(self, target: int, source: Span) -> None:
        if source.size:
            self.queued.append(source)
            self.cu.cuMemcpyDtoDAsync_v2(target, *source, self.stream)

    def graph(self, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> CudaGraph:
        return _Graph(self, launches, needs)

    def timed(self, launches: Sequence[Launch]) -> list[float]:
        """Events stand between the launches of one graph, so the host's pace does not count."""
        cu, events, milliseconds, seconds = self.cu, self._events, c_float(), []
        events += [cu.new(c_void_p, cu.cuEventCreate, 0) for _ in range(len(events), len(launches) + 1)]
        nodes: list[Launch | int] = [events[0]]
        for launch, event in zip(launches, events[1:], strict=False):
            nodes += launch, event
        graph = _Graph(self, nodes, [[], *([number] for number in range(len(nodes) - 1))])
        graph.start()
        self.wait()
        for start, end in pairwise(events[: len(launches) + 1]):
            cu.cuEventElapsedTime(byref(milliseconds), start, end)
            seconds.append(milliseconds.value / 1000)
        return seconds

    def wait(self) -> None:
        self.cu.cuStreamSynchronize(self.stream)
        self.queued.clear()

    def node(self, launch: Launch) -> driver.KernelNode:
        """A launch as the driver takes it. The structure keeps the arguments that it points to."""
        kernel, blocks, arguments = launch
        words = (c_uint64 * len(arguments))(*(each.address if isinstance(each, Span) else each for each in arguments))
        places = (c_void_p * len(words))(*range(start := ctypes.addressof(words), start + 8 * len(words), 8))
        shape = blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        node = driver.KernelNode(self._function(kernel), *shape, ctypes.addressof(places))
        node.kept = words, places
        return node

    def release_with(self, owner: object, function: Callable[..., Any], handle: int) -> None:
        """Call `function` once `owner` is collected. That may be on any thread, and needs no lock."""

        def release() -> None:
            if os.getpid() == self._process:
                with suppress(DeviceError), self._current():  # a broken context has already been reported
                    if self.queued:  # after Ctrl-C, say; the driver does not promise to wait
                        self.cu.cuStreamSynchronize(self.stream)
                    function(handle)

        weakref.finalize(owner, release).atexit = False

    def _open(self) -> None:
        if self._process not in (None, os.getpid()):
            raise DeviceError('a GPU cannot be used after a fork. Start processes with the "spawn" method')
        with self._lock:
            if self._process is None:
                self.cu = cu = driver.CudaDriver()
                self._context = cu.new(c_void_p, cu.cuDevicePrimaryCtxRetain, self._find_card())
                with self._current():
                    self.stream = cu.new(c_void_p, cu.cuStreamCreate, driver.STREAM_NON_BLOCKING)
                self._process = os.getpid()

    def _find_card(self) -> int:
        cu = self.cu
        if self.ordinal >= (count := cu.new(c_int, cu.cuDeviceGetCount)):
            raise DeviceError(f"there is no GPU {self.ordinal}: this process sees {count}, numbered from 0")
        card = cu.new(c_int, cu.cuDeviceGet, self.ordinal)
        attributes = driver.CARD_ATTRIBUTES.values()
        major, minor, *sizes = (cu.new(c_int, cu.cuDeviceGetAttribute, each, card) for each in attributes)
        self.card = Card((major, minor), *sizes)
        if self.card.capability < OLDEST_CAPABILITY:
            raise DeviceError(
                f"GPU {self.ordinal} has compute capability {major}.{minor}, and forno needs 8.0 or newer "
                '(A100, RTX 30 series and later). Use device="cpu"'
            )
        return card

    @contextmanager
    def _current(self) -> Iterator[None]:
        self.cu.cuCtxPushCurrent_v2(self._context)
        try:
            yield
        finally:
            self.cu.cuCtxPopCurrent_v2(self._popped)

    def _function(self, kernel: CudaKernel) -> int:
        if kernel not in self._functions:
            cu, image, log = self.cu, self._assemble(kernel, self.card.capability), ctypes.create_string_buffer(4096)
            options = (c_int * 2)(*driver.JIT_ERROR_LOG), (c_void_p * 2)(ctypes.addressof(log), len(log))
            try:
                module = cu.new(c_void_p, cu.cuModuleLoadDataEx, image, 2, *options)
            except DeviceError as error:
                raise DeviceError(f"the driver refused a kernel: {error}\n{log.value.decode()}".strip()) from None
            function = cu.new(c_void_p, cu.cuModuleGetFunction, module, ENTRY.encode())
            cu.cuFuncSetAttribute(function, driver.MAX_DYNAMIC_SHARED_BYTES, kernel.shared_bytes)
            self._functions[kernel] = function
        return self._functions[kernel]


class _Graph(CudaGraph):
    """A node is a launch, or an event to record."""

    def __init__(self, gpu: Gpu, nodes: Sequence[Launch | int], needs: Sequence[Sequence[int]]) -> None:
        self._gpu, cu = gpu, gpu.cu
        graph = cu.new(c_void_p, cu.cuGraphCreate, 0)
        gpu.release_with(self, cu.cuGraphDestroy, graph)
        self._nodes: list[int] = []
        for node, earlier in zip(nodes, needs, strict=True):
            before = (c_void_p * len(earlier))(*(self._nodes[number] for number in earlier)) if earlier else None
            if isinstance(node, Launch):
                made = cu.new(c_void_p, cu.cuGraphAddKernelNode_v2, graph, before, len(earlier), gpu.node(node))
            else:
                made = cu.new(c_void_p, cu.cuGraphAddEventRecordNode, graph, before, len(earlier), node)
            self._nodes.append(made)
        self._executable = cu.new(c_void_p, cu.cuGraphInstantiateWithFlags, graph, 0)
        gpu.release_with(self, cu.cuGraphExecDestroy, self._executable)

    def change(self, number: int, launch: Launch) -> None:
        self._gpu.cu.cuGraphExecKernelNodeSetParams_v2(self._executable, self._nodes[number], self._gpu.node(launch))

    def start(self) -> None:
        self._gpu.queued.append(self._executable)
        self._gpu.cu.cuGraphLaunch(self._executable, self._gpu.stream)
