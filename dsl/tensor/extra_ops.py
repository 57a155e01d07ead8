"""What Theano keeps in `tensor.extra_ops`."""

from __future__ import annotations

from typing import Any

from ...runtime.values.dtypes import kind_of
from ...runtime.values.origin import located
from ..primitives import Iota, Scatter
from ..variable import TensorVariable
from .arithmetic import copy, switch
from .creation import eye, linspace, ones, zeros
from .joining import diff, repeat
from .operands import Operand, as_size, as_tensor_variable, cast, extents
from .running import cumprod, cumsum
from .selection import bincount, compress, ravel_multi_index, unravel_index
from .shaping import broadcast_to, flatten, reshape, squeeze, unbroadcast
from .sorting import searchsorted, unique
from .subscripts import unwrapped

__all__ = [
    "bartlett", "bincount", "broadcast_to", "compress", "cpu_contiguous", "cumprod", "cumsum", "diff", "fill_diagonal",
    "fill_diagonal_offset", "ravel_multi_index", "repeat", "searchsorted", "squeeze", "to_one_hot", "unique",
    "unravel_index",
]  # fmt: skip


def to_one_hot(y: Operand, nb_class: Operand, dtype: Any = None) -> TensorVariable:
    """For each integer, a new last axis of `nb_class` with 1 at that index. One out of range raises IndexError."""
    y = as_tensor_variable(y)
    if kind_of(y.dtype) not in "iu":
        raise TypeError(located(f"to_one_hot takes integers, but {y} has dtype {y.dtype}"))
    labels, classes = unbroadcast(flatten(y), 0), as_size(nb_class)
    (rows,) = extents(labels)
    table = Scatter("set")(zeros((rows, classes), dtype), ones(1, dtype), Iota()(rows), unwrapped(labels))
    return table if y.ndim == 1 else reshape(table, (*extents(y), classes))


def fill_diagonal(a: Operand, val: Operand, offset: Operand = 0) -> TensorVariable:
    """A copy of a matrix with `val` on the diagonal `offset` above the main one."""
    a = as_tensor_variable(a)
    if a.ndim != 2:
        raise TypeError(located(f"fill_diagonal takes a matrix, but {a} has {a.ndim} dimensions"))
    rows, columns = extents(a)
    return switch(eye(rows, columns, offset, "bool"), cast(val, a.dtype), a)


def bartlett(M: Operand) -> TensorVariable:
    """A triangular window of `M` points, in float64."""
    count = as_size(M)
    return switch(count > 1, 1 - abs(linspace(-1, 1, count, dtype="float64")), 1)


fill_diagonal_offset, cpu_contiguous = fill_diagonal, copy
