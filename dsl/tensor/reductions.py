"""Sums, statistics and extremes. `axis` is one axis, several, or None for all; `keepdims` leaves them to broadcast."""

from __future__ import annotations

import math
from typing import Any

from ...runtime.values.dtypes import is_float, kind_of
from ...runtime.values.origin import located
from ..primitives import Extent, Reduce, ZeroGrad
from ..types import dtype_name, upcast
from ..variable import TensorVariable
from .arithmetic import eq, exp, isinf, isnan, log1p, maximum, root, sqr, switch
from .operands import (
    Axes,
    Operand,
    as_tensor_variable,
    axis_indices,
    cast,
    extents,
    floating,
    product,
    promoted,
    weak_like,
)
from .shaping import broadcast_to, expand_dims, flatten, positions, transpose

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "logsumexp", "max", "max_and_argmax",
    "mean", "min", "norm", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip

_ACCUMULATORS = {"b": "int64", "i": "int64", "u": "uint64"}


def _reduce(kind: str, x: TensorVariable, axis: Axes, keepdims: bool) -> TensorVariable:
    if not (axes := tuple(sorted(axis_indices(axis, x.ndim)))):
        return x
    result = Reduce(kind, axes)(x)
    return expand_dims(result, axes) if keepdims else result


def _accumulate(kind: str, x: Operand, axis: Axes, dtype: Any, keepdims: bool, acc_dtype: Any) -> TensorVariable:
    x = as_tensor_variable(x)
    if dtype is None and x.weak and is_float(x.dtype):
        return weak_like(_accumulate(kind, x, axis, x.dtype, keepdims, acc_dtype), x)
    natural = _ACCUMULATORS.get(kind_of(x.dtype), x.dtype)
    dtype = natural if dtype is None else dtype_name(dtype)
    if acc_dtype is None:
        could_wrap = is_float(dtype) and (kind == "prod" or x.dtype == natural)  # where a float was asked for
        acc_dtype = upcast(natural, dtype) if is_float(natural) or could_wrap else natural
    return cast(_reduce(kind, cast(x, acc_dtype), axis, keepdims), dtype)


def _count(x: TensorVariable, axis: Axes) -> TensorVariable:
    return product([Extent(index)(x) for index in axis_indices(axis, x.ndim)])


def sum(
    input: Operand, axis: Axes = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> TensorVariable:
    """The sum. Floats keep their dtype; integers and bools add up in 64 bits."""
    return _accumulate("sum", input, axis, dtype, keepdims, acc_dtype)


def prod(
    input: Operand,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> TensorVariable:
    """The product, in the dtype of `sum`. The gradient is right at zeros, whatever `no_zeros_in_input` says."""
    return _accumulate("prod", input, axis, dtype, keepdims, acc_dtype)


def mean(
    input: Operand,
    axis: Axes = None,
    dtype: Any = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: Any = None,
) -> TensorVariable:
    """The mean. Floats keep their dtype; integers and bools give float64. Theano's `op` has no effect."""
    x = as_tensor_variable(input)
    if dtype is None or not is_float(dtype := dtype_name(dtype)):
        natural = x.dtype if is_float(x.dtype) else "float64"
        return weak_like(mean(x, axis, natural, op, keepdims, acc_dtype), x)
    return sum(x, axis, dtype, keepdims, acc_dtype) / cast(_count(x, axis), dtype)


def average(a: Operand, axis: Axes = None, weights: Operand = None, keepdims: bool = False) -> TensorVariable:
    """The mean with `weights`, which have the shape of `a` or are a vector along one `axis`."""
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = promoted(a, weights, use="floating")
    if weights.ndim != a.ndim:
        if weights.ndim != 1 or len(axes := axis_indices(axis, a.ndim)) != 1:
            raise TypeError(located(f"weights need the shape of {a}, or must be a vector along one given axis"))
        weights = expand_dims(weights, [each for each in range(a.ndim) if each not in axes])
    weights = broadcast_to(weights, extents(a))
    return sum(a * weights, axis, keepdims=keepdims) / sum(weights, axis, keepdims=keepdims)


def var(
    input: Operand, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> TensorVariable:
    """The variance, from centred values, over `count - ddof`. `corrected` also takes out the mean's rounding error."""
    x = as_tensor_variable(input)
    centred = x - mean(x, axis, keepdims=True)
    if corrected:
        centred = centred - mean(centred, axis, keepdims=True)
    count = maximum(_count(x, axis) - ddof, 0) if ddof else _count(x, axis)
    return weak_like(sum(sqr(centred), axis, keepdims=keepdims) / cast(count, centred.dtype), x)


def std(
    input: Operand, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> TensorVariable:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return root(var(input, axis, ddof, keepdims, corrected))


def max(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The greatest element, or NaN if there is one. Equal maxima share the gradient evenly."""
    return _reduce("max", as_tensor_variable(x), axis, keepdims)


def min(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The least element, as `max` gives the greatest."""
    return _reduce("min", as_tensor_variable(x), axis, keepdims)


def ptp(a: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """`max` minus `min`."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def _first_extreme(kind: str, x: Operand, axis: Axes, keepdims: bool) -> TensorVariable:
    x = as_tensor_variable(x)
    axes = sorted(axis_indices(axis, x.ndim))
    if len(axes) == 1:
        (along,) = axes
    else:
        kept = [index for index in range(x.ndim) if index not in axes]
        x, along = flatten(transpose(x, kept + axes), len(kept) + 1), len(kept)
    found = eq(x, _reduce(kind, x, along, keepdims=True))
    if is_float(x.dtype):
        found = found | isnan(x)
    result = min(switch(found, positions(x, along), Extent(along)(x)), along)
    return expand_dims(result, axes) if keepdims else result


def argmax(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The position of the first maximum, or of the first NaN. Several axes count as one, flattened."""
    return _first_extreme("max", x, axis, keepdims)


def argmin(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The position of the first minimum, or of the first NaN. Several axes count as one, flattened."""
    return _first_extreme("min", x, axis, keepdims)


def max_and_argmax(a: Operand, axis: Axes = None, keepdims: bool = False) -> list[TensorVariable]:
    """Both `max` and `argmax`."""
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


def count_nonzero(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """How many elements are not 0."""
    return sum(cast(x, "bool"), axis, keepdims=keepdims)


def any(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """Whether some element is not 0. False for an empty tensor."""
    return count_nonzero(x, axis, keepdims) > 0


def all(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """Whether no element is 0. True for an empty tensor."""
    return ~any(~cast(x, "bool"), axis, keepdims)


def norm(x: Operand, L: float = 2, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The L-norm of the elements along `axis`, taken as one vector. Where it is 0, so is its gradient."""
    if L == 0:
        raise ValueError(located("there is no 0-norm; use count_nonzero"))
    x = floating(x)
    if math.isinf(L):
        return _reduce("max" if L > 0 else "min", abs(x), axis, keepdims)
    if L == 1:
        return sum(abs(x), axis, keepdims=keepdims)
    if L == 2:
        return root(sum(sqr(x), axis, keepdims=keepdims))
    size = root(sum(root(abs(x), L), axis, keepdims=keepdims), 1 / L)
    return size if L > 0 else size * all(x, axis, keepdims)  # one element of 0 makes a norm of negative order 0


def logsumexp(x: Operand, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """log(sum(exp(x))), without overflow. If all the elements are -inf, so is the result, and their gradient is 0."""
    x = floating(x)
    top = ZeroGrad()(max(x, axis))  # any shift gives the same result, so the shift needs no gradient
    axes = axis_indices(axis, x.ndim)
    shifted = x - expand_dims(switch(isinf(top), 0, top), axes)
    # The largest term is 1. It stays out of the sum, where it would round away terms that are tiny beside it.
    is_top = cast(eq(shifted, 0), x.dtype)
    result = top + log1p(sum(exp(shifted) - is_top, axis) + maximum(sum(is_top, axis) - 1, 0))
    return weak_like(expand_dims(result, axes) if keepdims else result, x)


amax, amin = max, min
