"""Finding and counting entries. Where a result's length depends on the data, a function runs in two stages."""

from __future__ import annotations

from typing import Any

from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import demanding, located
from ..primitives import Extent, Gather, Iota, Scatter
from ..variable import TensorVariable
from .arithmetic import maximum, switch
from .compaction import flatnonzero, unravel
from .creation import ones, zeros
from .joining import concatenate, stack
from .operands import Operand, as_shape, as_size, as_tensor_variable, cast, extents, product
from .shaping import flatten, positions, specify_shape, unbroadcast
from .subscripts import subtensor, take, unwrapped

__all__ = [
    "argwhere", "bincount", "choose", "compress", "flatnonzero", "nonzero", "nonzero_values", "ravel_multi_index",
    "unravel_index", "where",
]  # fmt: skip


def nonzero(a: Operand, return_matrix: bool = False) -> Any:
    """For each axis, the indices of the elements that are not 0; as a tuple, or as the rows of a matrix."""
    a = as_tensor_variable(a)
    if not a.ndim:
        raise ValueError(located("nonzero takes a tensor of at least one dimension"))
    indices = unravel(flatnonzero(a), extents(a))
    return stack(indices) if return_matrix else indices


def where(condition: Operand, ift: Operand = None, iff: Operand = None) -> Any:
    """`switch`, or with a condition alone `nonzero`."""
    return nonzero(condition) if ift is None and iff is None else switch(condition, ift, iff)


def argwhere(a: Operand) -> TensorVariable:
    """A row of indices for each element that is not 0."""
    return stack(nonzero(a), axis=1)


def nonzero_values(a: Operand) -> TensorVariable:
    """The elements that are not 0."""
    return flatten(a)[flatnonzero(a)]


def compress(condition: Operand, x: Operand, axis: int | None = None) -> TensorVariable:
    """The entries of `axis`, or of the flattened tensor, at which the vector `condition` is not 0."""
    return take(x, flatnonzero(condition), axis)


def choose(a: Operand, choices: Operand, out: None = None, mode: str = "raise") -> TensorVariable:
    """For each element of `a`, that element of `choices[a]`. `mode` is "raise", "wrap" or "clip"."""
    if out is not None:
        raise TypeError(located("a variable cannot be written to, so choose takes no `out`"))
    a, choices = as_tensor_variable(a), as_tensor_variable(choices)
    count = Extent(0)(choices)
    if mode != "raise":
        a = take(Iota()(count), a, 0, mode)
    others = [positions(choices, axis)[0] for axis in range(1, choices.ndim)]
    return subtensor(choices, (unwrapped(a), *others))


def bincount(x: Operand, weights: Operand = None, minlength: Operand = None, assert_nonneg: bool = True) -> Any:
    """How often each of 0, 1, ... up to the greatest occurs in a vector, or the sum of its `weights`."""
    x = as_tensor_variable(x)
    if x.ndim != 1 or is_float(x.dtype):
        raise TypeError(located(f"bincount takes a vector of integers, but {x} has type {x.type}"))
    x = unbroadcast(cast(x, "int64"), 0)
    length = maximum(concatenate([x, [-1]]).max() + 1, as_size(minlength or 0))
    weights = ones(1, "int64") if weights is None else specify_shape(weights, extents(x))
    with demanding("bincount takes no negative numbers"):
        return Scatter("add")(zeros([length], weights.dtype), weights, unwrapped(x))


def _in_range(index: Operand, extent: TensorVariable) -> TensorVariable:
    """`index` as int64, which raises IndexError unless it is at least 0 and below `extent`."""
    return Gather()(Iota()(extent), unwrapped(as_tensor_variable(index)))


def _in_order(sizes: list[Any], order: str) -> list[Any]:
    if order not in ("C", "F"):
        raise ValueError(located(f"order is 'C' or 'F', not {order!r}"))
    return sizes if order == "C" else sizes[::-1]


def unravel_index(indices: Operand, dims: Operand, order: str = "C", ndim: int | None = None) -> Any:
    """For each axis of the shape `dims`, the index along it of these positions in the flattened tensor."""
    shape = _in_order(as_shape(dims, ndim), order)
    return tuple(_in_order(list(unravel(_in_range(indices, product(shape)), shape)), order))


def ravel_multi_index(multi_index: Operand, dims: Operand, mode: str = "raise", order: str = "C") -> TensorVariable:
    """The inverse of `unravel_index`. `mode` is "raise", "wrap" or "clip"."""
    flat = as_size(0)
    for index, extent in _in_order(list(zip(multi_index, as_shape(dims, len(multi_index)), strict=True)), order):
        flat = flat * extent + (_in_range(index, extent) if mode == "raise" else take(Iota()(extent), index, 0, mode))
    return flat
