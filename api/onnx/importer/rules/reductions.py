"""Ops that reduce, accumulate or sort along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....dsl import tensor as T
from ....dsl.tensor.operands import axis_index, axis_indices
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float, kind_of
from ..context import Context, Rule
from .shaping import Integers, padded

type Reduction = Callable[[Tensor, tuple[int, ...]], Tensor]


def extreme_value(dtype: str, is_lowest: bool) -> Tensor:
    """What a maximum or a minimum starts from."""
    if kind_of(dtype) in "iu":
        return T.constant(np.iinfo(dtype).min if is_lowest else np.iinfo(dtype).max, dtype=dtype)
    return T.constant((-np.inf if is_lowest else np.inf) if is_float(dtype) else not is_lowest, dtype=dtype)


def _reducing(function: Reduction, of_nothing: Callable[[str], Tensor] | None = None) -> Rule:
    """`of_nothing` gives the result for an axis that is plainly empty."""

    def rule(
        context: Context, x: Tensor, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        given = context.sizes.integers(() if axes is None else axes)
        chosen, shape = axis_indices(given or (() if noop_with_empty_axes else None), x.ndim), context.sizes.shape(x)
        if of_nothing and any(shape[axis] == 0 for axis in chosen):
            result = T.fill(T.sum(x, chosen), of_nothing(x.dtype))
        else:
            result = T.cast(function(x, chosen), x.dtype)
        return T.expand_dims(result, chosen) if keepdims else result

    return rule


def _as_float(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else T.cast(x, "float64")


def _arg_extreme(function: Callable[..., Tensor]) -> Rule:
    def rule(context: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return function(x, axis, bool(keepdims))
        return T.sub(T.extents(x)[axis] - 1, function(T.flip(x, axis), axis, bool(keepdims)))

    return rule


def _running(function: Callable[..., Tensor], start: int) -> Rule:
    def rule(context: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        sizes, (along,) = context.sizes, axis_indices(context.sizes.integers(axis), x.ndim)
        shape, x = sizes.shape(x), T.flip(x, along) if reverse else x
        if exclusive:
            x = padded(sizes, x, [(1, -1)] + [(0, 0)] * (x.ndim - 1 - along), value=start)
        totals = function(x, along, x.dtype)
        return T.specify_shape(T.flip(totals, along) if reverse else totals, sizes.scalars(shape))

    return rule


def top_k(
    context: Context, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    count, axis = context.sizes.value(k), axis_index(axis, x.ndim)
    left_out = context.sizes.shape(x)[axis] - count
    order = T.argsort(x, axis, descending=bool(largest))
    indices = T.split(order, context.sizes.scalars([count, left_out]), 2, axis)[0]
    return T.take_along_axis(x, indices, axis), indices


def unique(context: Context, x: Tensor, *, sorted: int = 1) -> tuple[Tensor, ...]:
    values, firsts, inverse, counts = T.unique(x, True, True, True)
    if sorted:
        return values, firsts, inverse, counts
    order = T.argsort(firsts)
    return values[order], firsts[order], T.inverse_permutation(order)[inverse], counts[order]


RULES: dict[str, Rule] = {
    "ArgMax": _arg_extreme(T.argmax),
    "ArgMin": _arg_extreme(T.argmin),
    "CumProd": _running(T.cumprod, 1),
    "CumSum": _running(T.cumsum, 0),
    "ReduceL1": _reducing(lambda x, axes: T.sum(abs(x), axes)),
    "ReduceL2": _reducing(lambda x, axes: T.norm(_as_float(x), 2, axes)),
    "ReduceLogSum": _reducing(lambda x, axes: T.log(T.sum(_as_float(x), axes))),
    "ReduceLogSumExp": _reducing(
        lambda x, axes: T.logsumexp(_as_float(x), axes), lambda dtype: extreme_value(dtype, True)
    ),
    "ReduceMax": _reducing(T.max, lambda dtype: extreme_value(dtype, True)),
    "ReduceMean": _reducing(T.mean),
    "ReduceMin": _reducing(T.min, lambda dtype: extreme_value(dtype, False)),
    "ReduceProd": _reducing(T.prod),
    "ReduceSum": _reducing(T.sum, lambda dtype: T.cast(0, dtype)),
    "ReduceSumSquare": _reducing(lambda x, axes: T.sum(T.square(x), axes)),
    "TopK": top_k,
    "Unique": unique,
}
