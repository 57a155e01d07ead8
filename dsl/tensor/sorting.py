"""Order along an axis. Each entry counts those before it, so the work grows with the square of the axis's length."""

from __future__ import annotations

import math
from typing import Any

from ..origin import demanding, located
from ..primitives import Extent, Iota
from ..primitives.windows import cropped
from ..types import KINDS
from ..variable import TensorVariable
from .arithmetic import isnan, minimum, switch
from .creation import ones, zeros_like
from .joining import concatenate
from .operands import Operand, as_size, as_tensor_variable, axis_index, axis_indices, cast, promoted
from .reductions import mean, sum
from .shaping import expand_dims, flatten, positions, shape_padright
from .subscripts import along, set_subtensor, take_along_axis

__all__ = [
    "argsort", "argtopk", "inverse_permutation", "median", "permute_row_elements", "searchsorted", "sort", "topk",
    "topk_and_argtopk", "unique",
]  # fmt: skip


def _precedes(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """a < b, with NaN above every number."""
    return (a < b) | (isnan(b) & ~isnan(a)) if KINDS[a.dtype] == "f" else a < b


def _operand(x: Operand, axis: int | None) -> tuple[TensorVariable, int]:
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return x, axis_index(axis or 0, x.ndim)


def _inverse(order: TensorVariable, axis: int) -> TensorVariable:
    return set_subtensor(take_along_axis(zeros_like(order, "int64"), order, axis), positions(order, axis))


def argsort(
    a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None, *, descending: bool = False
) -> TensorVariable:
    """The indices that sort `axis`, or the flattened tensor. NaN is greatest. Every `kind` keeps equals in order."""
    if order is not None:
        raise TypeError(located("tensors have no fields to order by"))
    x, axis = _operand(a, axis)
    other, own = expand_dims(x, axis + 1), expand_dims(x, axis)
    earlier = positions(other, axis) < positions(own, axis + 1)
    low, high = (own, other) if descending else (other, own)
    ahead = _precedes(low, high) | (earlier & ~_precedes(high, low))
    return _inverse(sum(ahead, axis, "int32", acc_dtype="int32"), axis)


def sort(
    a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None, *, descending: bool = False
) -> TensorVariable:
    """The entries in the order that `argsort` gives."""
    x, axis = _operand(a, axis)
    return take_along_axis(x, argsort(x, axis, kind, order, descending=descending), axis)


def argtopk(
    x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> TensorVariable:
    """Where the `kth` greatest entries are, or for a negative `kth` the least. The most extreme always comes first."""
    x, axis = _operand(x, axis)
    count = as_size(kth)
    if count.known_value is None:
        order = switch(count < 0, argsort(x, axis), argsort(x, axis, descending=True))
    else:
        order = argsort(x, axis, descending=count.known_value >= 0)
    with demanding("there must be as many entries as are asked for"):
        length = Extent(axis)(x)
        count = length - Extent(0)(Iota()(length - abs(count)))
    return cast(cropped(order, axis, 0, count), idx_dtype)


def topk_and_argtopk(
    x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> tuple[TensorVariable, TensorVariable]:
    """Both `topk` and `argtopk`."""
    x, axis = _operand(x, axis)
    places = argtopk(x, kth, axis)
    return take_along_axis(x, places, axis), cast(places, idx_dtype)


def topk(x: Operand, kth: Operand, axis: int | None = -1, sorted: bool = True) -> TensorVariable:
    """The entries at `argtopk`."""
    return topk_and_argtopk(x, kth, axis)[0]


def median(a: Operand, axis: int | None = None, keepdims: bool = False) -> TensorVariable:
    """The middle entry along `axis`, or of all; of an even number, the mean of two. It is NaN if any entry is."""
    x, place = _operand(a, axis)
    rising, length = sort(x, place), Extent(place)(x)
    middle = mean(along(rising, place, slice((length - 1) // 2, length // 2 + 1)), place)
    result = switch(isnan(x).any(place), cast(math.nan, middle.dtype), middle)
    return expand_dims(result, axis_indices(axis, as_tensor_variable(a).ndim)) if keepdims else result


def searchsorted(x: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> TensorVariable:
    """Where each of `v` belongs in the sorted vector `x`: before its equals, or with `side="right"` after them."""
    if side not in ("left", "right"):
        raise ValueError(located(f"side is 'left' or 'right', not {side!r}"))
    x, v = promoted(x, v)
    if x.ndim != 1:
        raise TypeError(located(f"searchsorted searches a vector, but {x} has {x.ndim} dimensions"))
    # A count does not depend on the order of x, so `sorter` is not needed.
    x = shape_padright(x, v.ndim)
    return sum(_precedes(x, v) if side == "left" else ~_precedes(v, x), 0)


def unique(x: Operand, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct elements in order; on request also where each first occurs, which each element is, and how often."""
    x = flatten(x)
    order = argsort(x)
    rising = x[order]
    starts = concatenate([ones(minimum(Extent(0)(x), 1), "bool"), _precedes(rising[:-1], rising[1:])])
    (firsts,) = starts.nonzero()
    results = [rising[firsts]]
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
