"""The kernel language on NumPy. A value is an array with an element for each thread, and threads run in lockstep."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....dsl.graph import Array
from ....dsl.primitives import SCALAR_OPS, Elementwise, references
from ....runtime.cuda.program import CudaKernel, Report
from ....runtime.values.dtypes import DTYPES, itemsize_of, kind_of
from ...kernels.names import intrinsic_name
from ..hardware import TF32_BITS, TF32_ROUNDING, WARP
from .memory import ATOMICALLY, SEVERAL, EmulatedPointer, KernelFault, Region


class _Cast:
    """The intrinsic that casts to a dtype."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def __call__(self, x: Any) -> Array:
        return references.cast(np.atleast_1d(x), self.dtype)


def _scalar_op(op: Elementwise, *operands: Any) -> Array:
    return op.reference(*map(np.atleast_1d, operands))


def _limit(upper: bool, kind: _Cast) -> Array:
    if kind_of(kind.dtype) in "fb":
        return kind(upper if kind.dtype == "bool" else np.inf if upper else -np.inf)
    return np.array([getattr(np.iinfo(kind.dtype), "max" if upper else "min")], kind.dtype)


def _multiply_add(a: Array, b: Array, total: Array) -> Array:
    wide = np.float64 if total.dtype.kind == "f" else total.dtype
    return (a.astype(wide) * b + total).astype(total.dtype)


def _quotient(top: Any, bottom: Any) -> Any:
    """Unsigned, as on a GPU."""
    return (np.atleast_1d(top).astype(np.uint64) // np.uint64(max(np.max(bottom), 1))).astype(np.int64)


def _short_quotient(top: Any, bottom: Any) -> Any:
    return _quotient(np.atleast_1d(top) & 0xFFFFFFFF, bottom)


def _range(stop: Any) -> range:
    if np.size(stop) > 1:
        raise KernelFault("threads may disagree on the length of a loop")
    return range(np.max(stop))


def _uniform(condition: Any) -> bool:
    if np.any(condition) != np.all(condition):
        raise KernelFault("threads disagree on a branch")
    return bool(np.all(condition))


PURE_INTRINSICS: dict[str, Callable[..., Any]] = {
    **{intrinsic_name(name): partial(_scalar_op, Elementwise(name)) for name in SCALAR_OPS},
    **{intrinsic_name(dtype): _Cast(dtype) for dtype in DTYPES},
    "highest": partial(_limit, True),
    "longest": np.max,
    "lowest": partial(_limit, False),
    "multiply_add": _multiply_add,
    "quotient": _quotient,
    "range": _range,
    "short_quotient": _short_quotient,
    "uniform": _uniform,
    "unrolled": range,
}


class Blocks:
    """Some blocks of a launch. Its public methods are the intrinsics that depend on the thread.

    A branch on which threads disagree is refused by NumPy itself, so no barrier can be reached by only some.
    """

    def __init__(self, kernel: CudaKernel, blocks: range, regions: Sequence[Region]) -> None:
        self._kernel, self._regions = kernel, regions
        self._numbers = np.arange(blocks.start * kernel.threads, blocks.stop * kernel.threads)
        self._all = np.arange(len(self._numbers))
        self._shared: dict[range, Region] = {}
        self._copies: deque[list[Callable[[], None]]] = deque([[]])

    def thread_number(self) -> Array:
        return self._numbers % self._kernel.threads

    def block_number(self) -> Array:
        return self._numbers // self._kernel.threads

    def barrier(self) -> None:
        for region in (*self._regions, *self._shared.values()):
            region.synchronise()

    def exchange(self, x: Array, distance: int) -> Array:
        return self._each(x).take(self._all ^ distance % WARP)

    def shared(self, kind: _Cast, count: int, start: int) -> EmulatedPointer:
        extent = range(start, start + count * itemsize_of(kind.dtype))
        if extent not in self._shared:
            if extent.stop > self._kernel.shared_bytes or any(start in x or x.start in extent for x in self._shared):
                raise KernelFault(f"bytes {extent.start} to {extent.stop} of shared memory are not free")
            self._shared[extent] = Region.blank("shared memory", kind.dtype, count, self._all // self._kernel.threads)
        return EmulatedPointer(self._shared[extent])

    def scratch(self, kind: _Cast, count: int) -> EmulatedPointer:
        return EmulatedPointer(Region.blank("registers", kind.dtype, count, self._all))

    def read(self, pointer: EmulatedPointer, mask: Any = True) -> Array:
        rows, values = self._active(mask), np.zeros(len(self._all), pointer.region.data.dtype)
        values[rows] = pointer.region.read(self._indices(pointer, rows), self._numbers[rows])
        return values

    def write(self, pointer: EmulatedPointer, x: Any, mask: Any = True) -> None:
        rows, values = self._active(mask), self._each(x)
        if values.dtype != pointer.region.data.dtype:
            raise KernelFault(f"{values.dtype} is written to {pointer.region.label}, of {pointer.region.data.dtype}")
        pointer.region.write(self._indices(pointer, rows), self._numbers[rows], values[rows])

    def copy_ahead(self, target: EmulatedPointer, source: EmulatedPointer, count: int, mask: Any = True) -> None:
        rows, run, threads = self._active(mask), np.arange(count), self._numbers[:, None]
        if (self._each(target.offset) % count).any() or (self._each(source.offset)[rows] % count).any():
            raise KernelFault(f"a copy of {count} elements from {source.region.label} is not aligned")
        values = np.zeros((len(self._all), count), source.region.data.dtype)
        values[rows] = source.region.read(self._indices(source, rows, run), threads[rows])
        land = partial(target.region.write, self._indices(target, self._all, run), threads, values)
        land(lands=False)
        self._copies[-1].append(land)

    def close_copies(self) -> None:
        self._copies.append([])

    def await_copies(self, left: int) -> None:
        while len(self._copies) > left + 1:
            for land in self._copies.popleft():
                land()

    def check_index(
        self, index: Array, extent: int, number: int, fault: EmulatedPointer, report: EmulatedPointer, mask: Any = True
    ) -> Array:
        given = self._each(index).astype(np.int64)
        wrapped = np.where(given < 0, given + extent, given) if index.dtype.kind == "i" else given
        outside = (wrapped < 0) | (wrapped >= extent)
        culprits, was = given[outside & mask], fault.region.data[0]
        fault.region.write(np.zeros(1, int), ATOMICALLY, was or len(culprits) > 0)
        if len(culprits) and not was:
            report.region.data[[Report.CHECK, Report.INDEX, Report.EXTENT]] = number, culprits[0], np.max(extent)
        return np.where(outside, 0, wrapped)

    def zero_sums(self, kind: _Cast, rows: int, columns: int) -> Array:
        """For each warp, its sums and their corrections."""
        return np.zeros((2, len(self._all) // WARP, rows, columns), kind.dtype)

    def add_matmul_fma(self, sums: Array, *arguments: Any) -> None:
        left, right = self._operands(sums, arguments)
        sums[0] += left @ right

    def add_matmul_tf32x3(self, sums: Array, *arguments: Any) -> None:
        (left, left_rest), (right, right_rest) = map(_split, self._operands(sums, arguments))
        sums[1] += left_rest @ right + left @ right_rest
        sums[0] += left @ right

    def add_matmul_tf32(self, sums: Array, *arguments: Any) -> None:
        (left, _), (right, _) = map(_split, self._operands(sums, arguments))
        sums[0] += left @ right

    def add_matmul_bf16(self, sums: Array, *arguments: Any) -> None:
        left, right = map(_to_bfloat16, self._operands(sums, arguments))
        sums[0] += left @ right

    def spill_sums(self, sums: Array, target: EmulatedPointer, *strides: int) -> None:
        indices = self._tile(target, strides[0], strides[1], *sums.shape[2:])
        warps = -self._numbers[::WARP, None, None] + ATOMICALLY - 1  # like no thread, since any of the warp's may write
        target.region.write(indices, warps, np.where(np.isfinite(sums[0]), sums[0] + sums[1], sums[0]))

    def _each(self, x: Any) -> Array:
        return np.broadcast_to(x, self._all.shape)

    def _active(self, mask: Any) -> Array:
        return self._all if mask is True else np.flatnonzero(self._each(mask))

    def _indices(self, pointer: EmulatedPointer, rows: Array, run: Array | int = 0) -> Array:
        return pointer.region.locate(np.add.outer(self._each(pointer.offset)[rows], run), rows)

    def _operands(self, sums: Array, arguments: Sequence[Any]) -> tuple[Array, Array]:
        rows, columns, depth = *sums.shape[2:], arguments[6]
        left = arguments[0].region.read(self._tile(*arguments[:3], rows, depth), SEVERAL)
        return left, arguments[3].region.read(self._tile(*arguments[3:6], columns, depth), SEVERAL).swapaxes(1, 2)

    def _tile(self, start: EmulatedPointer, along: int, deep: int, *shape: int) -> Array:
        """For each warp, the indices of a matrix's elements."""
        offsets = self._each(start.offset).reshape(-1, WARP)
        if (offsets != offsets[:, :1]).any():
            raise KernelFault("the threads of a warp disagree on where a tile lies")
        return self._indices(
            start, self._all[::WARP], np.add.outer(np.arange(shape[0]) * along, np.arange(shape[1]) * deep)
        )


def _split(x: Array) -> tuple[Array, Array]:
    """The high part and the rest, as tensor cores read them, in float64."""
    exact = x.astype(np.float64) * (1 + TF32_ROUNDING)
    nearest = exact.astype(np.float32)
    towards_zero = nearest.view(np.int32) - (abs(nearest) > abs(exact))
    high = (towards_zero & TF32_BITS).view(np.float32)
    rest = ((x - high).view(np.int32) & TF32_BITS).view(np.float32)
    return high.astype(np.float64), rest.astype(np.float64)


def _to_bfloat16(x: Array) -> Array:
    """Rounded to the nearest, with ties to even, in float64."""
    bits = x.view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(x), x, rounded).astype(np.float64)
