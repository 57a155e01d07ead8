"""What Theano keeps in `tensor.extra_ops`."""

from __future__ import annotations

from typing import Any

from ..origin import located
from ..primitives import Iota, Scatter
from ..types import KINDS
from ..variable import TensorVariable
from .arithmetic import switch
from .creation import eye, ones, zeros
from .joining import diff, repeat
from .operands import Operand, as_size, as_tensor_variable, cast, extents
from .shaping import broadcast_to, flatten, reshape, squeeze, unbroadcast

__all__ = ["broadcast_to", "diff", "fill_diagonal", "repeat", "squeeze", "to_one_hot"]


def to_one_hot(y: Operand, nb_class: Operand, dtype: Any = None) -> TensorVariable:
    """For each integer, a new last axis of `nb_class` with 1 at that index. One out of range raises IndexError."""
    y = as_tensor_variable(y)
    if KINDS[y.dtype] not in "iu":
        raise TypeError(located(f"to_one_hot takes integers, but {y} is of {y.dtype}"))
    labels, classes = unbroadcast(flatten(y), 0), as_size(nb_class)
    (rows,) = extents(labels)
    table = Scatter("set")(zeros((rows, classes), dtype), ones(1, dtype), Iota()(rows), labels)
    return table if y.ndim == 1 else reshape(table, (*extents(y), classes))


def fill_diagonal(a: Operand, val: Operand) -> TensorVariable:
    """A copy of a matrix with `val` on its main diagonal."""
    a = as_tensor_variable(a)
    if a.ndim != 2:
        raise TypeError(located(f"fill_diagonal takes a matrix, but {a} has {a.ndim} dimensions"))
    rows, columns = extents(a)
    return switch(eye(rows, columns, dtype="bool"), cast(val, a.dtype), a)
