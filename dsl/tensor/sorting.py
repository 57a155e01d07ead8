"""Order along an axis: sorting, searching and permutations."""

from __future__ import annotations

import math
from typing import Any

from ...runtime.values.origin import demanding, located
from ..primitives import Extent, Iota
from ..primitives.windows import cropped
from ..variable import TensorVariable
from .arithmetic import isnan, minimum, switch
from .creation import ones, zeros_like
from .joining import concatenate, pad
from .operands import (
    Operand,
    as_size,
    as_tensor_variable,
    axis_index,
    axis_indices,
    cast,
    checked_size,
    promoted,
    weak_like,
)
from .reductions import mean
from .shaping import (
    axis_or_flattened,
    expand_dims,
    flatten,
    positions,
)
from .sorting_network import Argsort, bit_length, folded, precedes
from .subscripts import along, set_subtensor, take_along_axis

__all__ = [
    "argsort", "argtopk", "inverse_permutation", "median", "permute_row_elements", "searchsorted", "sort", "topk",
    "topk_and_argtopk", "unique",
]  # fmt: skip


def _inverse(order: TensorVariable, axis: int) -> TensorVariable:
    return set_subtensor(take_along_axis(zeros_like(order, "int64"), order, axis), positions(order, axis))


def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None, *, descending: bool = False
) -> TensorVariable:
    """The indices that sort `axis`, or the flattened tensor. NaN is greatest. Every `kind` keeps equals in order."""
    if order is not None:
        raise TypeError(located("tensors have no fields to order by"))
    x, axis = axis_or_flattened(a, axis)
    return Argsort(axis, bool(descending))(x)


def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None, *, descending: bool = False
) -> TensorVariable:
    """The entries in the order that `argsort` gives."""
    x, axis = axis_or_flattened(a, axis)
    return take_along_axis(x, argsort(x, axis, kind, order, descending=descending), axis)


def argtopk(
    x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> TensorVariable:
    """Where the `kth` greatest entries are, or for a negative `kth` the least. The most extreme always comes first."""
    x, axis = axis_or_flattened(x, axis)
    count = as_size(kth)
    if count.known_value is not None:
        return cast(Argsort(axis, count.known_value >= 0, abs(count.known_value))(x), idx_dtype)
    order = switch(count < 0, argsort(x, axis), argsort(x, axis, descending=True))
    with demanding("kth must not exceed the size of the axis"):
        length = Extent(axis)(x)
        count = length - checked_size(length - abs(count))
    return cast(cropped(order, axis, 0, count), idx_dtype)


def topk_and_argtopk(
    x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> tuple[TensorVariable, TensorVariable]:
    """Both `topk` and `argtopk`."""
    x, axis = axis_or_flattened(x, axis)
    indices = argtopk(x, kth, axis)
    return take_along_axis(x, indices, axis), cast(indices, idx_dtype)


def topk(x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True) -> TensorVariable:
    """The entries at `argtopk`."""
    return topk_and_argtopk(x, kth, axis)[0]


def median(a: Operand, axis: int | None = None, keepdims: bool = False) -> TensorVariable:
    """The middle entry along `axis`, or of all; of an even number, the mean of two. It is NaN if any entry is."""
    x, sorted_axis = axis_or_flattened(a, axis)
    ascending, length = sort(x, sorted_axis), Extent(sorted_axis)(x)
    middle = mean(along(ascending, sorted_axis, slice((length - 1) // 2, length // 2 + 1)), sorted_axis)
    result = weak_like(switch(isnan(x).any(sorted_axis), cast(math.nan, middle.dtype), middle), middle)
    return expand_dims(result, axis_indices(axis, as_tensor_variable(a).ndim)) if keepdims else result


def searchsorted(x: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> TensorVariable:
    """Where each of `v` belongs in the sorted vector `x`: before its equals, or with `side="right"` after them."""
    if side not in ("left", "right"):
        raise ValueError(located(f"side is 'left' or 'right', not {side!r}"))
    x, v = promoted(x, v, use="comparison")
    if x.ndim != 1:
        raise TypeError(located(f"searchsorted searches a vector, but {x} has {x.ndim} dimensions"))
    ascending = pad(x if sorter is None else x[sorter], (1, 0))  # entry k is the last of the first k

    def bisect(
        stride: TensorVariable, count: TensorVariable, table: TensorVariable, sought: TensorVariable
    ) -> list[TensorVariable]:
        further = minimum(count + stride, Extent(0)(table) - 1)
        passes = precedes(table[further], sought) if side == "left" else ~precedes(sought, table[further])
        return [switch(passes, further, count)]

    strides = 1 << Iota()(bit_length(Extent(0)(ascending) - 1))[::-1]
    return folded(bisect, strides, [zeros_like(v, "int64")], [ascending, v])[0]


def unique(x: Operand, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct elements in order; on request also where each first occurs, which each element is, and how often."""
    x = flatten(x)
    order = argsort(x)
    ascending = x[order]
    starts = concatenate([ones(minimum(Extent(0)(x), 1), "bool"), precedes(ascending[:-1], ascending[1:])])
    (firsts,) = starts.nonzero()
    results = [ascending[firsts]]
    if return_index:
        results.append(order[firsts])
    if return_inverse:
        results.append((starts.cumsum() - 1)[_inverse(order, 0)])
    if return_counts:
        results.append(concatenate([firsts, x.shape])[1:] - firsts)
    return results if len(results) > 1 else results[0]


def inverse_permutation(perm: Operand) -> TensorVariable:
    """For each permutation along the last axis, the one that undoes it."""
    perm = as_tensor_variable(perm)
    return cast(_inverse(perm, axis_index(-1, perm.ndim)), perm.dtype)


def permute_row_elements(x: Operand, y: Operand, inverse: bool = False) -> TensorVariable:
    """The vectors along the last axis of `x` in the orders `y`, or their inverses. The other axes broadcast."""
    x, y = as_tensor_variable(x), inverse_permutation(y) if inverse else as_tensor_variable(y)
    rank = max(x.ndim, y.ndim)
    return take_along_axis(as_tensor_variable(x, ndim=rank), as_tensor_variable(y, ndim=rank))
