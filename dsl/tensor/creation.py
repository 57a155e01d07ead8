"""Tensors made from shapes and numbers. `dtype` is `floatX` unless it says otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import located
from ..primitives import Iota
from ..primitives.views import broadcast_like
from ..promotion import promote
from ..types import dtype_name, upcast
from ..variable import TensorVariable
from .arithmetic import ceil, eq, floor, maximum, switch
from .operands import Operand, as_size, as_tensor_variable, cast, extents, literal, span
from .shaping import broadcast_arrays, broadcast_to, expand_dims, flatten

__all__ = [
    "alloc", "arange", "empty", "empty_like", "eye", "fill", "full", "full_like", "identity", "identity_like",
    "linspace", "logspace", "meshgrid", "mgrid", "ogrid", "ones", "ones_like", "second", "tri", "tril", "triu", "zeros",
    "zeros_like",
]  # fmt: skip


def alloc(value: Operand, *shape: Operand) -> TensorVariable:
    """`value`, in its own dtype, broadcast to `shape`."""
    return broadcast_to(value, shape)


def full(shape: Operand, fill_value: Operand, dtype: Any = None) -> TensorVariable:
    """`fill_value` broadcast to `shape`, in its own dtype unless one is given."""
    return broadcast_to(fill_value if dtype is None else cast(fill_value, dtype), shape)


def zeros(shape: Operand, dtype: Any = None) -> TensorVariable:
    """Zeros of this shape."""
    return full(shape, 0, dtype_name(dtype))


def ones(shape: Operand, dtype: Any = None) -> TensorVariable:
    """Ones of this shape."""
    return full(shape, 1, dtype_name(dtype))


def fill(model: Operand, value: Operand) -> TensorVariable:
    """`value`, in its own dtype, broadcast against `model`."""
    return broadcast_like(as_tensor_variable(value), as_tensor_variable(model))


def full_like(model: Operand, fill_value: Operand, dtype: Any = None) -> TensorVariable:
    """`fill_value` in the shape, and by default the dtype, of `model`."""
    model = as_tensor_variable(model)
    return fill(model, cast(fill_value, model.dtype if dtype is None else dtype))


def zeros_like(model: Operand, dtype: Any = None, opt: bool = False) -> TensorVariable:
    """Zeros in the shape, and by default the dtype, of `model`. Theano's `opt` has no effect."""
    return full_like(model, 0, dtype)


def ones_like(model: Operand, dtype: Any = None, opt: bool = False) -> TensorVariable:
    """Ones in the shape, and by default the dtype, of `model`. Theano's `opt` has no effect."""
    return full_like(model, 1, dtype)


def arange(start: Operand, stop: Operand = None, step: Operand = 1, dtype: Any = None) -> TensorVariable:
    """start, start + step, ... up to but excluding `stop`; from 0 if only one is given. Integers give int64."""
    given = (0, start, step) if stop is None else (start, stop, step)
    bounds = [as_tensor_variable(bound) for bound in given]
    if any(bound.ndim for bound in bounds):
        raise TypeError(located("arange takes scalars"))
    if not any(is_float(bound.dtype) for bound in bounds):
        working, length = "int64", span(*map(as_size, given))
    else:
        working, length = promote(bounds, rank=1).dtype, _float_span(*given)
        if dtype is not None:
            working = upcast(working, dtype_name(dtype))
    values, first, stride = (cast(each, working) for each in (Iota()(length), given[0], given[2]))
    if literal(stride) != 1:
        values = values * stride
    if literal(first) != 0:
        values = values + first
    return values if dtype is None else cast(values, dtype)


def _float_span(start: Operand, stop: Operand, step: Operand) -> TensorVariable:
    if literal(as_tensor_variable(step)) == 0:
        raise ValueError(located("a step cannot be zero"))
    if not any(isinstance(bound, TensorVariable) for bound in (start, stop, step)):
        return as_size(max(math.ceil((stop - start) / step), 0))
    start, stop, step = (cast(bound, "float64") for bound in (start, stop, step))
    return switch(eq(step, 0), -1, maximum(cast(ceil((stop - start) / step), "int64"), 0))


def linspace(
    start: Operand, stop: Operand, num: Operand = 50, endpoint: bool = True, dtype: Any = None
) -> TensorVariable:
    """`num` evenly spaced numbers from `start` to `stop`."""
    num, dtype = as_size(num), dtype_name(dtype)
    working = dtype if is_float(dtype) else "float64"
    indices, start, stop = Iota()(num), cast(start, working), cast(stop, working)
    gaps = maximum(num - int(endpoint), 1)
    values = switch(eq(indices, gaps), stop, start + cast(indices, working) * ((stop - start) / cast(gaps, working)))
    return values if dtype == working else cast(floor(values), dtype)


def logspace(
    start: Operand, stop: Operand, num: Operand = 50, endpoint: bool = True, base: Operand = 10, dtype: Any = None
) -> TensorVariable:
    """`base` to the power of each number of `linspace`."""
    return cast(cast(base, "float64") ** linspace(start, stop, num, endpoint, "float64"), dtype)


def meshgrid(*vectors: Operand, indexing: str = "xy") -> list[TensorVariable]:
    """Each vector broadcast along the axes of the others. "xy" swaps the first two axes, and "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise ValueError(located(f"indexing is 'xy' or 'ij', not {indexing!r}"))
    grids = broadcast_arrays(*_spread([flatten(vector) for vector in vectors]))
    return [grid.swapaxes(0, 1) for grid in grids] if indexing == "xy" and len(grids) > 1 else grids


def _spread(vectors: Sequence[TensorVariable]) -> list[TensorVariable]:
    axes = range(len(vectors))
    return [expand_dims(vector, [axis for axis in axes if axis != own]) for own, vector in enumerate(vectors)]


class _Grid:
    """`mgrid[0:3, 0:4]` lists each range, broadcast along the other's axis. `ogrid` leaves them to broadcast."""

    def __init__(self, stretched: bool) -> None:
        self._stretched = stretched

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        slices = key if isinstance(key, tuple) else (key,)
        ranges = [arange(each.start or 0, each.stop, 1 if each.step is None else each.step) for each in slices]
        grids = broadcast_arrays(*_spread(ranges)) if self._stretched else _spread(ranges)
        return grids if len(grids) > 1 else grids[0]


def _offsets(rows: Operand, columns: Operand) -> TensorVariable:
    """How far above the main diagonal each element of a matrix lies."""
    return Iota()(as_size(rows if columns is None else columns)) - Iota()(as_size(rows)).dimshuffle(0, "x")


def eye(n: Operand, m: Operand = None, k: Operand = 0, dtype: Any = None) -> TensorVariable:
    """An n x m matrix with ones on the diagonal `k` above the main one."""
    return cast(eq(_offsets(n, m), k), dtype)


def identity(n: Operand, dtype: Any = None) -> TensorVariable:
    """The n x n identity matrix."""
    return eye(n, dtype=dtype)


def identity_like(x: Operand) -> TensorVariable:
    """`eye` in the shape and dtype of the matrix `x`."""
    x = as_tensor_variable(x)
    rows, columns = extents(x)
    return eye(rows, columns, dtype=x.dtype)


def tri(N: Operand, M: Operand = None, k: Operand = 0, dtype: Any = None) -> TensorVariable:
    """An N x M matrix with ones on and below the diagonal `k`."""
    return cast(_offsets(N, M) <= k, dtype)


def tril(m: Operand, k: Operand = 0) -> TensorVariable:
    """The last two axes with zeros above the diagonal `k`."""
    m = as_tensor_variable(m)
    return switch(_offsets(m.shape[-2], m.shape[-1]) <= k, m, cast(0, m.dtype))


def triu(m: Operand, k: Operand = 0) -> TensorVariable:
    """The last two axes with zeros below the diagonal `k`."""
    m = as_tensor_variable(m)
    return switch(_offsets(m.shape[-2], m.shape[-1]) >= k, m, cast(0, m.dtype))


empty, empty_like = zeros, zeros_like
mgrid, ogrid, second = _Grid(stretched=True), _Grid(stretched=False), fill
