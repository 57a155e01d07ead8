"""A stand-in for NVIDIA's driver library, whose functions ctypes calls as it would the real ones.

Work on its stream waits until someone waits for it, even a copy from the host, and the launches of a graph run as late
as their edges allow. On its clock, each kernel takes a millisecond.
"""

import ctypes
import itertools
import threading
import traceback
from collections import Counter, defaultdict
from functools import cache

import numpy as np

import forno
from forno.dsl.graph import postorder
from forno.runtime.cuda.driver import LIBRARY, PROTOTYPES, KernelNode
from tests.support.cuda.ptx_machine import Launch, Module, Trap

ERRORS = {2: b"CUDA_ERROR_OUT_OF_MEMORY", 100: b"CUDA_ERROR_NO_DEVICE", 218: b"CUDA_ERROR_INVALID_PTX", 999: b"UNKNOWN"}
NEED_NO_CONTEXT = ("cuGet", "cuInit", "cuDriver", "cuDevice", "cuCtxPush", "cuCtxGet", "cuCtxSet")
CONTEXT, STREAM = 0xC0, 0x5E
ARENA_BYTES = 1 << 28


@cache
def has_gpu():
    """With FORNO_DEVICE=cuda, one is expected, so its absence fails the tests."""
    try:
        return forno.config.device == "cuda" or not ctypes.CDLL(LIBRARY).cuInit(0)
    except OSError:
        return False


class MockDriver:
    def __init__(self, capability=(9, 0), version=12040, cards=1, capacity=ARENA_BYTES // 2):
        self.capability, self.version, self.cards, self.capacity = capability, version, cards, capacity
        self.calls, self.complaints, self.kernels_run = Counter(), [], 0
        self.allocations, self.pinned = {}, set()
        self._bytes, self._valid = np.zeros(ARENA_BYTES, "u1"), np.zeros(ARENA_BYTES, bool)
        self._base = self._bytes.ctypes.data
        self._end = -self._base % 256
        self._contexts = defaultdict(list)  # each thread's stack
        self._objects, self._numbers, self._queue = {}, itertools.count(1), []

    def __getitem__(self, name):
        def call(*arguments):
            self.calls[name] += 1
            try:
                assert name.startswith(NEED_NO_CONTEXT) or self.contexts[-1:] == [CONTEXT], "the context is not current"
                return getattr(self, "_" + name.removesuffix("_v2"))(*arguments) or 0
            except Exception:
                self.complaints.append(traceback.format_exc())
                return 999

        # A package has its own copy of the class `KernelNode`.
        kinds = (ctypes.c_void_p if each is ctypes.POINTER(KernelNode) else each for each in PROTOTYPES[name])
        function = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(call)
        function.__name__ = name
        return function

    @property
    def contexts(self):
        """This thread's stack. A test may put another library's context on it."""
        return self._contexts[threading.get_ident()]

    def view(self, address, size):
        start = address - self._base
        assert 0 <= start <= ARENA_BYTES - size and self._valid[start : start + size].all(), "not within an allocation"
        return self._bytes[start : start + size]

    def _locate(self, addresses, size):
        indices = (addresses - self._base)[:, None] + np.arange(size)
        if ((indices < 0) | (indices >= ARENA_BYTES)).any() or not self._valid[indices].all():
            raise Trap("a kernel reaches outside every allocation")
        return self._bytes, indices

    def _new(self, handle, value):
        handle[0] = number = next(self._numbers)
        self._objects[number] = value

    def _cuGetErrorName(self, status, name):
        name[0] = ERRORS[status]

    def _cuInit(self, flags):
        return 0 if self.cards else 100

    def _cuDriverGetVersion(self, version):
        version[0] = self.version

    def _cuDeviceGetCount(self, count):
        count[0] = self.cards

    def _cuDeviceGet(self, card, ordinal):
        card[0] = range(self.cards)[ordinal]

    def _cuDeviceGetAttribute(self, value, attribute, card):
        value[0] = {75: self.capability[0], 76: self.capability[1], 16: 132, 39: 2048, 81: 228 << 10}[attribute]

    def _cuDeviceGetName(self, name, length, card):
        ctypes.memmove(name, b"Mock GPU\0", 9)

    def _cuDeviceGetUuid(self, uuid, card):
        ctypes.memset(uuid, card, 16)

    def _cuDevicePrimaryCtxRetain(self, context, card):
        context[0] = CONTEXT

    def _cuCtxPushCurrent(self, context):
        assert context == CONTEXT
        self.contexts.append(context)

    def _cuCtxGetCurrent(self, context):
        context[0] = self.contexts[-1] if self.contexts else None

    def _cuCtxSetCurrent(self, context):
        self.contexts[-1:] = [context]

    def _cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    def _cuStreamCreate(self, stream, flags):
        stream[0] = STREAM

    def _cuStreamSynchronize(self, stream):
        assert stream == STREAM
        work, self._queue = self._queue, []
        for each in work:
            each()

    def _cuMemGetInfo(self, free, total):
        used = sum(size for address, size in self.allocations.items() if address not in self.pinned)
        free[0], total[0] = self.capacity - used, self.capacity

    def _cuMemAlloc(self, address, size):
        self._cuMemGetInfo(free := [0], [0])
        return 2 if size > free[0] else self._allocate(address, size)

    def _cuMemHostAlloc(self, address, size, flags):
        self._allocate(address, size)
        self.pinned.add(address[0])

    def _allocate(self, address, size):
        assert size > 0
        start, self._end = self._end, self._end + size // 256 * 256 + 512
        self._valid[start : start + size], self._bytes[start : start + size] = True, 0xEE
        address[0] = self._base + start
        self.allocations[address[0]] = size

    def _cuMemFree(self, address):
        self._valid[address - self._base :][: self.allocations.pop(address)] = False

    def _cuMemFreeHost(self, address):
        self.pinned.remove(address)
        self._cuMemFree(address)

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.calls["bytes uploaded"] += size
        self._queue.append(lambda: ctypes.memmove(self.view(target, size).ctypes.data, source, size))

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.calls["bytes downloaded"] += size
        self._queue.append(lambda: ctypes.memmove(target, self.view(source, size).ctypes.data, size))

    def _cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._queue.append(lambda: np.copyto(self.view(target, size), self.view(source, size)))

    def _cuModuleLoadDataEx(self, handle, image, count, options, values):
        module = Module(image.decode())
        if int(module.target) > 10 * self.capability[0] + self.capability[1]:
            log, _ = (dict(zip(options[:count], values[:count], strict=True))[option] for option in (5, 6))
            ctypes.memmove(log, b"the target is too new", 22)
            return 218
        return self._new(handle, module)

    def _cuModuleGetFunction(self, handle, module, name):
        self._new(handle, {"module": self._objects[module], "name": name.decode(), "shared bytes": 48 << 10})

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= 227 << 10
        self._objects[function]["shared bytes"] = value

    def _cuEventCreate(self, handle, flags):
        self._new(handle, {})

    def _cuEventRecord(self, event, stream):
        self._objects[event]["marker"] = marker = lambda: None
        self._queue.append(marker)

    def _cuEventSynchronize(self, event):
        while self._objects[event].get("marker") in self._queue:
            self._queue.pop(0)()

    def _cuEventElapsedTime(self, milliseconds, start, end):
        assert not self._queue
        milliseconds[0] = self._objects[end]["time"] - self._objects[start]["time"]

    def _cuGraphAddEventRecordNode(self, handle, graph, needs, count, event):
        self._add_node(handle, graph, needs, count, lambda: self._objects[event].update(time=self.kernels_run))

    def _cuGraphCreate(self, handle, flags):
        self._new(handle, {})

    def _cuGraphAddKernelNode(self, handle, graph, needs, count, node):
        self._add_node(handle, graph, needs, count, self._launch(KernelNode.from_address(node)))

    def _add_node(self, handle, graph, needs, count, work):
        self._new(handle, None)
        self._objects[graph][handle[0]] = work, needs[:count] if count else []

    def _cuGraphInstantiateWithFlags(self, handle, graph, flags):
        self._new(handle, dict(self._objects[graph]))

    def _cuGraphExecKernelNodeSetParams(self, executable, number, node):
        nodes = self._objects[executable]
        nodes[number] = self._launch(KernelNode.from_address(node)), nodes[number][1]

    def _cuGraphLaunch(self, executable, stream):
        nodes = self._objects[executable]
        self._queue += [nodes[number][0] for number in postorder(reversed(nodes), lambda number: nodes[number][1])]

    def _cuGraphDestroy(self, handle):
        del self._objects[handle]

    _cuGraphExecDestroy = _cuGraphDestroy

    def _launch(self, node):
        function = self._objects[node.func]
        module, name, shape = function["module"], function["name"], (node.gridDimX, node.blockDimX, node.sharedMemBytes)
        assert (node.gridDimY, node.gridDimZ, node.blockDimY, node.blockDimZ) == (1, 1, 1, 1)
        assert (
            node.gridDimX and node.blockDimX <= module.most_threads and node.sharedMemBytes <= function["shared bytes"]
        )
        pointers = (ctypes.c_void_p * len(module.functions[name].parameters)).from_address(node.kernelParams)
        words = [ctypes.c_uint64.from_address(pointer).value for pointer in pointers]

        def run():
            self.kernels_run += 1
            Launch(module, *shape, self._locate).run(name, words)

        return run
