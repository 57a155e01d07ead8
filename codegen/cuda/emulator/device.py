"""The emulator's allocations, launches and graphs."""

from __future__ import annotations

import itertools
import sys
import time
import traceback
import weakref
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType

import numpy as np

from ....dsl.graph import Array, postorder
from ....runtime.cuda.device import CudaGraph, Device, Memory
from ....runtime.cuda.program import ALIGNMENT, ENTRY, Launch, Role, Span
from ..hardware import MOST_BLOCKS, MOST_PARAMETERS, shared_bytes_per_block
from .intrinsics import PURE_INTRINSICS, Blocks
from .memory import EmulatedPointer, KernelFault, Region

ADDRESS_BITS = 48  # for the offset within an allocation; the higher bits hold the allocation's number
THREADS_AT_ONCE = 1 << 16  # enough to hide NumPy's cost per call, while a value takes at most 512 KiB
FILENAME = "<kernel>"


class Emulator(Device):
    def __init__(self, capacity: int = sys.maxsize) -> None:
        super().__init__()
        self._capacity, self._numbers = capacity, itertools.count(1)
        self._allocations: dict[int, Array] = {}  # the bytes, and whether each has been written

    def allocate(self, size: int, pinned: bool = False) -> Memory:
        if size > self.free_bytes():
            raise MemoryError(f"the emulated GPU has no room for {size} more bytes")
        number, rows = next(self._numbers), np.zeros((2, -(-size // ALIGNMENT) * ALIGNMENT), np.uint8)[:, :size]
        rows[1] = pinned
        self._allocations[number] = rows
        memory = Memory(number << ADDRESS_BITS, size, rows[0] if pinned else None)
        weakref.finalize(memory, self._allocations.pop, number)
        return memory

    def free_bytes(self) -> int:
        return self._capacity - sum(rows.shape[1] for rows in list(self._allocations.values()))

    def upload(self, target: int, array: Array) -> None:
        data, defined = self._bytes(Span(target, array.nbytes))
        data[:], defined[:] = array.reshape(-1).view(np.uint8), 1

    def download(self, array: Array, source: int) -> None:
        data, defined = self._bytes(Span(source, array.nbytes))
        if not defined.all():
            raise KernelFault("the host reads memory that no kernel has written")
        array.reshape(-1).view(np.uint8)[:] = data

    def copy(self, target: int, source: Span) -> None:
        self._bytes(Span(target, source.size))[:] = self._bytes(source)

    def graph(self, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> CudaGraph:
        return _EmulatedGraph(self, launches, needs)

    def timed(self, launches: Sequence[Launch]) -> list[float]:
        moments = [time.perf_counter()]
        for launch in launches:
            self.launch(launch)
            moments.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(moments)]

    def wait(self) -> None:
        """Work is done as it is given."""

    def launch(self, launch: Launch) -> None:
        kernel, blocks, arguments = launch
        if kernel.shared_bytes > shared_bytes_per_block(self.card) or not 0 < blocks <= MOST_BLOCKS:
            raise KernelFault(f"no GPU runs {blocks} blocks with {kernel.shared_bytes} bytes of shared memory")
        if len(arguments) > MOST_PARAMETERS:
            raise KernelFault(f"no GPU runs a kernel with {len(arguments)} parameters")
        spans = [each.address for each in arguments if isinstance(each, Span)]
        values: list[EmulatedPointer | int] = []
        for number, (argument, dtype, role) in enumerate(zip(arguments, kernel.dtypes, kernel.roles, strict=True)):
            if not isinstance(argument, Span):
                values.append(argument)
                continue
            if argument.address % ALIGNMENT or (role is not Role.READ and spans.count(argument.address) > 1):
                raise KernelFault(f"parameter {number} is not aligned, or shares its memory with another")
            data, defined = self._bytes(argument)
            if role is Role.CREATE:
                data[:], defined[:] = 0xFF, 0
            values.append(
                EmulatedPointer(Region(f"parameter {number}", data.view(dtype), defined, role is not Role.READ))
            )
        regions = [each.region for each in values if isinstance(each, EmulatedPointer)]
        for region in regions if blocks > 1 else ():
            region.share_among_blocks(kernel.threads)
        for start in range(0, blocks, step := THREADS_AT_ONCE // kernel.threads):
            _run(kernel.source, Blocks(kernel, range(start, min(start + step, blocks)), regions), values)

    def _bytes(self, span: Span) -> Array:
        number, start = divmod(span.address, 1 << ADDRESS_BITS)
        rows = self._allocations.get(number)
        if rows is None or start + span.size > rows.shape[1]:
            raise KernelFault(f"{span.size} bytes at {span.address:#x} are not within an allocation")
        return rows[:, start : start + span.size]


class _EmulatedGraph(CudaGraph):
    """Runs each launch as late as it may, so that a missing dependency shows."""

    def __init__(self, device: Emulator, launches: Sequence[Launch], needs: Sequence[Sequence[int]]) -> None:
        self._device, self._launches = device, list(launches)
        self._order = postorder(reversed(range(len(launches))), needs.__getitem__)

    def change(self, number: int, launch: Launch) -> None:
        self._launches[number] = launch

    def redirect(self, uses: Sequence[tuple[int, int]], span: Span) -> None:
        for number, position in uses:
            kernel, blocks, arguments = self._launches[number]
            self._launches[number] = Launch(kernel, blocks, (*arguments[:position], span, *arguments[position + 1 :]))

    def start(self) -> None:
        for number in self._order:
            self._device.launch(self._launches[number])

    def run(self) -> None:
        self.start()


def _run(source: str, blocks: Blocks, values: Sequence[EmulatedPointer | int]) -> None:
    namespace = PURE_INTRINSICS | {name: getattr(blocks, name) for name in vars(Blocks) if not name.startswith("_")}
    exec(_compiled(source), namespace)
    try:
        with np.errstate(all="ignore"):
            namespace.pop(ENTRY)(*values)
    except (KernelFault, ValueError) as error:
        [line] = (each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == FILENAME)
        reason = "threads disagree on a branch" if "truth value" in str(error) else error
        raise KernelFault(f"{reason}, at line {line} of this kernel:\n{source}") from error


@lru_cache(1024)
def _compiled(source: str) -> CodeType:
    return compile(source, FILENAME, "exec")
