"""The operators and methods of variables and types, which call the tensor library.

The library is built on `TensorVariable` and `TensorType`, so those classes cannot import it. Importing this module
attaches the methods to them. Type checkers and editors see `TensorMethods` as the base class of `TensorVariable`.
"""

from __future__ import annotations

import copy
import dis
import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

from ..runtime.values.config import config
from ..runtime.values.dtypes import kind_of
from ..runtime.values.origin import current_origin, is_users
from . import tensor
from .computation import evaluate_now
from .graph import Array
from .primitives import Input
from .tensor.operands import Operand
from .types import TensorType
from .variable import Comparison, TensorVariable


def _reflected(function: Callable[..., TensorVariable]) -> Callable[[Operand, Operand], TensorVariable]:
    def method(self: Operand, other: Operand) -> TensorVariable:
        return function(other, self)

    return method


class TensorMethods:
    """Most are the library's functions themselves, so they have those signatures and docstrings."""

    __add__, __radd__ = tensor.add, _reflected(tensor.add)
    __sub__, __rsub__ = tensor.sub, _reflected(tensor.sub)
    __mul__, __rmul__ = tensor.mul, _reflected(tensor.mul)
    __truediv__, __rtruediv__ = tensor.true_div, _reflected(tensor.true_div)
    __floordiv__, __rfloordiv__ = tensor.int_div, _reflected(tensor.int_div)
    __mod__, __rmod__ = tensor.mod, _reflected(tensor.mod)
    __pow__, __rpow__ = tensor.pow, _reflected(tensor.pow)
    __matmul__, __rmatmul__ = tensor.matmul, _reflected(tensor.matmul)
    __and__, __rand__ = tensor.and_, _reflected(tensor.and_)
    __or__, __ror__ = tensor.or_, _reflected(tensor.or_)
    __xor__, __rxor__ = tensor.xor, _reflected(tensor.xor)
    __lshift__, __rlshift__ = tensor.left_shift, _reflected(tensor.left_shift)
    __rshift__, __rrshift__ = tensor.right_shift, _reflected(tensor.right_shift)
    __lt__, __le__, __gt__, __ge__ = tensor.lt, tensor.le, tensor.gt, tensor.ge
    __neg__, __pos__, __abs__, __invert__ = tensor.neg, tensor.positive, tensor.abs_, tensor.invert
    __getitem__ = tensor.subtensor

    astype, copy, clip, round = tensor.cast, tensor.copy, tensor.clip, tensor.round
    sum, prod, mean, var, std = tensor.sum, tensor.prod, tensor.mean, tensor.var, tensor.std
    max, min, argmax, argmin = tensor.max, tensor.min, tensor.argmax, tensor.argmin
    any, all, ptp, norm = tensor.any, tensor.all, tensor.ptp, tensor.norm
    flatten, ravel, squeeze, swapaxes = tensor.flatten, tensor.ravel, tensor.squeeze, tensor.swapaxes
    dot, take, repeat, diagonal, trace = tensor.dot, tensor.take, tensor.repeat, tensor.diagonal, tensor.trace
    cumsum, cumprod, sort, argsort = tensor.cumsum, tensor.cumprod, tensor.sort, tensor.argsort
    nonzero, nonzero_values, searchsorted, choose = (
        tensor.nonzero,
        tensor.nonzero_values,
        tensor.searchsorted,
        tensor.choose,
    )
    zeros_like, ones_like, fill = tensor.zeros_like, tensor.ones_like, tensor.fill

    # NumPy calls these by name, so `np.sqrt(variable)` works too.
    exp, exp2, expm1, sqrt = tensor.exp, tensor.exp2, tensor.expm1, tensor.sqrt
    log, log2, log10, log1p = tensor.log, tensor.log2, tensor.log10, tensor.log1p
    sin, cos, tan, sinh, cosh, tanh = tensor.sin, tensor.cos, tensor.tan, tensor.sinh, tensor.cosh, tensor.tanh
    arcsin, arccos, arctan = tensor.arcsin, tensor.arccos, tensor.arctan
    arcsinh, arccosh, arctanh = tensor.arcsinh, tensor.arccosh, tensor.arctanh
    floor, ceil, trunc = tensor.floor, tensor.ceil, tensor.trunc

    def __eq__(self, other: object) -> Any:
        return _compare(tensor.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return _compare(tensor.neq, self, other)

    __hash__ = object.__hash__

    def __round__(self) -> TensorVariable:
        return tensor.round(self)

    def __divmod__(self, other: Operand) -> tuple[TensorVariable, TensorVariable]:
        return self // other, self % other

    def eval(self, inputs_to_values: Mapping[TensorVariable, Any] | None = None) -> Array:
        """The value, computed by NumPy with no compiling. `inputs_to_values` gives an array for each input."""
        return evaluate_now(cast(TensorVariable, self), inputs_to_values or {})

    def dimshuffle(self, *pattern: Any) -> TensorVariable:
        """Reorder the axes. "x" adds one that broadcasts, and one that broadcasts may be left out."""
        return tensor.dimshuffle(self, _listed(pattern))

    def transpose(self, *axes: Any) -> TensorVariable:
        """The axes in the given order, as in `x.transpose(1, 0)` or `x.transpose((1, 0))`, or else reversed."""
        return tensor.transpose(self, _listed(axes) if axes else None)

    def reshape(self, shape: Operand, *more: Operand, ndim: int | None = None) -> TensorVariable:
        """The elements in row-major order under a new shape, as in `x.reshape(2, -1)` or `x.reshape((2, -1))`.

        One size may be -1, and is then inferred from the others. A symbolic shape of unknown length needs `ndim`.
        """
        if len(more) == 1 and (isinstance(shape, tuple | list) or getattr(shape, "ndim", None)):
            return tensor.reshape(self, shape, more[0])
        return tensor.reshape(self, (shape, *more) if more else shape, ndim)

    def compress(self, condition: Operand, axis: int | None = None) -> TensorVariable:
        """The entries of `axis`, or of the flattened tensor, at which the vector `condition` is not 0."""
        return tensor.compress(condition, self, axis)

    @property
    def shape(self) -> TensorVariable:
        """The size of each axis, as a symbolic int64 vector."""
        return tensor.shape(self)

    @property
    def size(self) -> TensorVariable:
        """The number of elements, as a symbolic int64 scalar."""
        return tensor.size(self)

    @property
    def mT(self) -> TensorVariable:
        """The tensor with its last two axes swapped."""
        return tensor.matrix_transpose(self)

    @property
    def T(self) -> TensorVariable:
        """The tensor with its axes reversed."""
        return tensor.transpose(self)


def make_variable(self: TensorType, name: str | None = None) -> TensorVariable:
    """A new input variable of this type."""
    variable = TensorVariable(self, Input(), (), current_origin())
    variable.name = name
    return variable


def _listed(arguments: tuple[Any, ...]) -> Any:
    """Methods take `x.f(1, 0)` as well as `x.f((1, 0))`."""
    return arguments[0] if len(arguments) == 1 and not isinstance(arguments[0], int | str) else arguments


def _compare(function: Callable[..., TensorVariable], left: Operand, right: Any) -> Any:
    is_variable = isinstance(right, TensorVariable)
    is_operand = is_variable or isinstance(right, int | float | list | tuple) or hasattr(right, "__array__")
    if config.strict or not is_operand:
        return NotImplemented
    # Identity would be a wrong answer to `if x == 0` or `assert x.shape == y.shape`. But `in` and `list.index` come
    # here too, and must search any list; only the caller's instruction tells them from a written `==`.
    caller = sys._getframe(2)
    is_written = is_users(caller) and dis.opname[caller.f_code.co_code[caller.f_lasti]] == "COMPARE_OP"
    asks_for_values = is_written and left is not right and (not is_variable or _is_size(left) or _is_size(right))
    truth = None if asks_for_values else (left is right) == (function is tensor.eq)
    return Comparison(function, left, right if is_variable else copy.copy(right), truth)


def _is_size(x: TensorVariable) -> bool:
    return x.weak and x.ndim <= 1 and kind_of(x.dtype) == "i"


def _attach(owner: type, members: Mapping[str, Any]) -> None:
    for name, member in members.items():
        if callable(member) or isinstance(member, property):
            setattr(owner, name, member)


_attach(TensorVariable, vars(TensorMethods))
_attach(TensorType, {"__call__": make_variable, "make_variable": make_variable})
