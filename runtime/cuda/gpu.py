"""A real GPU. It has one stream in the primary context, which other libraries in the process use too."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from itertools import pairwise
from typing import Any

import numpy as np

from ..system import register_at_fork
from ..values.arrays import Array, address
from ..values.locks import preparing
from . import driver
from .card import Card
from .device import CudaGraph, Device, DeviceError, Memory
from .program import ENTRY, CudaKernel, Launch, Span
from .self_test import SELF_TEST, verify
from .staging import CHUNK_BYTES, StagingBuffer

OLDEST_CAPABILITY = (8, 0)
MIB = 1 << 20

Assembler = Callable[[CudaKernel, tuple[int, int]], bytes]  # PTX or a cubin, for a compute capability


class Gpu(Device):
    """It is opened when first used, so a model file that names it can still be compiled on a machine with none."""

    ordinal: int

    def __init__(self, ordinal: int, assemble: Assembler) -> None:
        super().__init__()
        self.ordinal, self._assemble = ordinal, assemble
        self._is_open = self._is_inherited = False  # the second in a process that was forked after it was opened
        self._context = 0
        self._functions: dict[CudaKernel, int] = {}
        self.uploading: list[Array] = []  # keeps the arrays alive that the stream may still read
        self._staging: StagingBuffer | None = None
        self._events: list[int] = []
        self._pushed: list[bool] = []  # for each `with` that is open, whether it had to push the context
        self._found_context = c_void_p()  # guarded by the lock
        self._found_context_pointer, self._popped = byref(self._found_context), byref(c_void_p())

    def __enter__(self) -> None:
        if not self._is_open:
            self._open()
        self.lock.acquire()
        try:
            if must_push := not self.has_current_context():
                self.cu.cuCtxPushCurrent_v2(self._context)
            self._pushed.append(must_push)
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            if self._pushed.pop():
                self.cu.cuCtxPopCurrent_v2(self._popped)
        finally:
            self.lock.release()

    def has_current_context(self) -> bool:
        """Whether this thread's context is ours. It asks every time, since other libraries change it too.

        A thread that has no context gets that of GPU 0 for good, as it would from CUDA's runtime library. That of
        another GPU is never left current, because it would change the default device of PyTorch and CuPy.
        """
        if status := self._get_context(self._found_context_pointer):
            self.cu.fail(status, self._get_context)
        found = self._found_context.value
        if found is None and self.ordinal == 0:
            self.cu.cuCtxSetCurrent(found := self._context)
        return found == self._context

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
        if array.nbytes > CHUNK_BYTES:
            self._staging = self._staging or StagingBuffer(self, self.cu)
            self._staging.upload(target, array)
        elif array.size:
            self.uploading.append(array)
            self.cu.cuMemcpyHtoDAsync_v2(target, address(array), array.nbytes, self.stream)

    def download(self, array: Array, source: int) -> None:
        if array.size:
            self.cu.cuMemcpyDtoHAsync_v2(address(array), source, array.nbytes, self.stream)
            self.wait()

    def copy(self, target: int, source: Span) -> None:
        if source.size:
            self.cu.cuMemcpyDtoDAsync_v2(target, *source, self.stream)

    def load(self, kernels: Sequence[CudaKernel]) -> None:
        for kernel in kernels:
            self._function(kernel)

    def graph(self, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> CudaGraph:
        return _Graph(self, launches, needs)

    def timed(self, launches: Sequence[Launch]) -> list[float]:
        """Events stand between the launches of one graph, so the time that the host takes to launch does not count."""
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
        self.uploading.clear()

    def node(self, launch: Launch) -> driver.KernelNode:
        """A launch as the driver takes it. Its attribute `values` holds the arguments that it points to."""
        kernel, blocks, arguments = launch
        values = (c_uint64 * len(arguments))(*(each.address if isinstance(each, Span) else each for each in arguments))
        pointers = (c_void_p * len(values))(*range(start := ctypes.addressof(values), start + 8 * len(values), 8))
        shape = blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes
        node = driver.KernelNode(self._function(kernel), *shape, ctypes.addressof(pointers))
        node.values, node.pointers = values, pointers
        return node

    def release_with(self, owner: object, function: Callable[..., Any], handle: int) -> None:
        """Call `function` once `owner` is collected. That may be on any thread, and needs no lock."""

        def release() -> None:
            if not self._is_inherited:
                with suppress(DeviceError), self._current():  # a broken context has already been reported
                    # Work may still be running after Ctrl-C, and the driver does not promise to wait for it.
                    self.cu.cuStreamSynchronize(self.stream)
                    function(handle)

        weakref.finalize(owner, release).atexit = False

    def close_after_fork(self) -> None:
        self._is_open, self._is_inherited = False, True
        self.changes += 1  # so that no prepared call is replayed

    def _open(self) -> None:
        if self._is_inherited:
            raise DeviceError('a GPU cannot be used after a fork. Start processes with the "spawn" method')
        with preparing, self.lock:
            if not self.stream:
                self.cu = cu = driver.CudaDriver()
                self._get_context = cu.unchecked("cuCtxGetCurrent")
                self._handle = self._find_card()
                self._context = cu.new(c_void_p, cu.cuDevicePrimaryCtxRetain, self._handle)
                _opened.add(self)
                with self._current():
                    self.stream = cu.new(c_void_p, cu.cuStreamCreate, driver.STREAM_NON_BLOCKING)
            if not self._is_open:
                with self._current():
                    verify(self, self.description(), self._assemble(SELF_TEST, self.card.capability))
                self._is_open = True

    def description(self) -> str:
        """A line that tells this card and its driver from all others."""
        name, uuid, release = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16), ""
        self.cu.cuDeviceGetName(name, len(name), self._handle)
        self.cu.cuDeviceGetUuid_v2(uuid, self._handle)
        with suppress(OSError), open(driver.RELEASE_FILE, errors="replace") as file:
            release = f" ({' '.join(file.readline().split())})"
        card = "{}, sm_{}{}".format(name.value.decode(errors="replace"), *self.card.capability)
        return f"{card}, UUID {uuid.raw.hex()}, driver for CUDA {self.cu.version_name}{release}"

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


_opened: weakref.WeakSet[Gpu] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for gpu in _opened:
        gpu.close_after_fork()


register_at_fork(after_in_child=_after_fork_in_child)


class _Graph(CudaGraph):
    """A node is a launch, or an event to record."""

    def __init__(self, gpu: Gpu, nodes: Sequence[Launch | int], needs: Sequence[Sequence[int]]) -> None:
        self._gpu, cu = gpu, gpu.cu
        graph = cu.new(c_void_p, cu.cuGraphCreate, 0)
        gpu.release_with(self, cu.cuGraphDestroy, graph)
        self._handles: list[c_void_p] = []
        self._parameters: dict[int, driver.KernelNode] = {}
        for number, (node, earlier) in enumerate(zip(nodes, needs, strict=True)):
            before = (c_void_p * len(earlier))(*(self._handles[each] for each in earlier)) if earlier else None
            if isinstance(node, Launch):
                self._parameters[number] = parameters = gpu.node(node)
                made = cu.new(c_void_p, cu.cuGraphAddKernelNode_v2, graph, before, len(earlier), parameters)
            else:
                made = cu.new(c_void_p, cu.cuGraphAddEventRecordNode, graph, before, len(earlier), node)
            self._handles.append(c_void_p(made))
        executable = cu.new(c_void_p, cu.cuGraphInstantiateWithFlags, graph, 0)
        gpu.release_with(self, cu.cuGraphExecDestroy, executable)
        self._executable, self._stream = c_void_p(executable), c_void_p(gpu.stream)
        self._launch, self._wait, self._update = map(
            cu.unchecked, ("cuGraphLaunch", "cuStreamSynchronize", "cuGraphExecKernelNodeSetParams_v2")
        )

    def change(self, number: int, launch: Launch) -> None:
        self._parameters[number] = parameters = self._gpu.node(launch)
        self._gpu.cu.cuGraphExecKernelNodeSetParams_v2(self._executable, self._handles[number], parameters)

    def redirect(self, uses: Sequence[tuple[int, int]], span: Span) -> None:
        for number, position in uses:
            parameters = self._parameters[number]
            parameters.values[position] = span.address
            if status := self._update(self._executable, self._handles[number], byref(parameters)):
                self._gpu.cu.fail(status, self._update)

    def start(self) -> None:
        if status := self._launch(self._executable, self._stream):
            self._gpu.cu.fail(status, self._launch)

    def run(self) -> None:
        gpu = self._gpu
        if not gpu.has_current_context():
            with gpu:
                self.start()
                return gpu.wait()
        if status := self._launch(self._executable, self._stream):
            gpu.cu.fail(status, self._launch)
        if status := self._wait(self._stream):
            gpu.cu.fail(status, self._wait)
        gpu.uploading.clear()
