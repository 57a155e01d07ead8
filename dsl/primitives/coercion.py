"""The cast, and the builders that make operands for primitives: variables of one dtype and rank, from any values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.convert import numbers
from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import located
from ..graph import Array, Gradients, Op, Pattern
from ..promotion import Promotion, Use, promote
from ..sizes import Shape, Sizes
from ..types import dtype_name
from ..variable import TensorVariable
from . import references
from .slicing import Concatenate
from .sources import TensorConstant
from .views import Shuffle, padded

type Operand = Any  # a variable, an array, a number, or a list of them

_SIGNED = [(f"int{bits}", 2 ** (bits - 1)) for bits in (8, 16, 32, 64)]


@dataclass(frozen=True)
class Cast(Op):
    """To an integer, floats truncate and saturate, and NaN gives 0. To bool, the result is `x != 0`."""

    dtype: str
    pointwise: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.dtype

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return self.dtype, inputs[0].broadcastable

    def is_weak(self, dtype: str, inputs: Sequence[TensorVariable]) -> bool:
        return False

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return sizes.shape(inputs[0])

    def reference(self, *values: Array) -> Array:
        return references.cast(values[0], self.dtype)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (g,)


def _narrowest_dtype(value: float) -> str | None:
    """Theano's dtype for a Python number: the narrowest that holds it, or else `floatX`."""
    if isinstance(value, int):
        return next((dtype for dtype, limit in _SIGNED if -limit <= value < limit), None)
    with np.errstate(over="ignore"):
        return "float32" if float(np.float32(value)) == value else config.floatX


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool | np.generic)


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> TensorConstant:
    """A variable that holds a copy of the array or number `x`, with leading axes added up to `ndim`.

    With no `dtype`, a Python number is int64 or `floatX` by itself, and adapts to the other operands' dtype.
    """
    if type(x) is int and not -(2**63) <= x < 2**64:  # only a float can hold it
        x = float(x)
    data = numbers(x.data if isinstance(x, TensorConstant) else x, "a constant")
    is_literal = dtype is None and _is_number(x)
    if is_literal and (config.strict or isinstance(x, float)):
        dtype = _narrowest_dtype(x) if config.strict else config.floatX
    if dtype is not None:
        with np.errstate(over="ignore" if is_literal else None):
            data = data.astype(dtype_name(dtype), copy=False)
    if ndim is not None:
        if ndim < data.ndim:
            raise ValueError(located(f"a constant of shape {data.shape} has more than {ndim} dimensions"))
        data = data.reshape((1,) * (ndim - data.ndim) + data.shape)
    variable = TensorConstant(data, name)
    if is_literal and not config.strict:
        variable.weak, variable.exact = True, x if isinstance(x, int) and not data.ndim else None
    return variable


def _operand(x: Any, name: str | None) -> TensorConstant:
    """The constant for a value that is written in an expression."""
    variable = constant(x, name)
    if _is_number(x) and is_float(variable.dtype):
        variable.exact = float(x)
    elif config.strict:
        return variable
    elif variable.dtype == "float64" and not variable.ndim:
        variable.weak, variable.exact = True, float(x)  # such as np.sqrt(64)
    elif isinstance(x, list | tuple) and variable.dtype in ("int64", "float64") and _holds_only_numbers(x):
        variable.weak = True
    return variable


def _holds_only_numbers(x: Any) -> bool:
    return all(map(_holds_only_numbers, x)) if isinstance(x, list | tuple) else isinstance(x, int | float)


def _holds_variables(x: Any) -> bool:
    return isinstance(x, TensorVariable) or (isinstance(x, list | tuple) and any(map(_holds_variables, x)))


def _stacked(parts: Sequence[Operand]) -> TensorVariable:
    return Concatenate(0)(*(padded(part, part.ndim + 1) for part in promoted(*parts)))


def as_tensor_variable(x: Operand, name: str | None = None, ndim: int | None = None) -> TensorVariable:
    """`x` if it is a variable, the stack of a list that holds variables, or else a constant."""
    variable = x
    if not isinstance(variable, TensorVariable):
        variable = _stacked(x) if _holds_variables(x) else _operand(x, name)
    if ndim is not None and ndim < variable.ndim:
        return Shuffle(tuple(range(variable.ndim - ndim, variable.ndim)))(variable)
    return variable if ndim is None else padded(variable, ndim)


def cast(x: Operand, dtype: Any) -> TensorVariable:
    """`x` in another dtype. To an integer type, floats truncate and saturate, and NaN gives 0."""
    variable, name = as_tensor_variable(x), dtype_name(dtype)
    exact = getattr(variable, "exact", None)
    if isinstance(exact, float) and (variable.weak or variable.dtype != name):
        with np.errstate(over="ignore"):
            variable = constant(exact, variable.name, dtype=name if is_float(name) else "float64")
    # A cast makes the dtype explicit, so a weak variable needs a new node even if its dtype is the same.
    was_weak = variable.weak and (name == "float64" or exact is not None)
    return variable if variable.dtype == name and not was_weak else Cast(name)(variable)


def literal(x: TensorVariable) -> float | None:
    """The number in a constant of one element, seen through new axes and casts that keep it."""
    dtypes = []
    while isinstance(x.op, Shuffle | Cast):
        dtypes.append(x.dtype)
        x = x.inputs[0]
    if not isinstance(x, TensorConstant) or x.data.size != 1:
        return None
    value: float = x.data.item()
    with np.errstate(all="ignore"):
        is_kept = all(np.can_cast(x.dtype, dtype) or x.data.astype(dtype).item() == value for dtype in dtypes)
    return value if is_kept else None


def aligned(x: TensorVariable, dtype: str, rank: int) -> TensorVariable:
    """`x` as an operand of this dtype and rank."""
    if isinstance(x, TensorConstant):
        return padded(cast(x, dtype), rank)
    return cast(padded(x, rank), dtype)


def converted(x: TensorVariable, promotion: Promotion, rank: int | None = None) -> TensorVariable:
    """`x` as an operand of a promotion's dtype and of this rank. Unlike a cast, this leaves a weak result weak."""
    rank = x.ndim if rank is None else rank
    if x.dtype == promotion.dtype:
        return padded(x, rank)
    result = aligned(x, promotion.dtype, rank)
    if promotion.weak:
        result.weak = True
    return result


def promoted(*operands: Operand, use: Use = "join") -> list[TensorVariable]:
    """The operands in the one dtype that `promote` gives them."""
    variables = [as_tensor_variable(x) for x in operands]
    promotion = promote(variables, use)
    return [converted(x, promotion) for x in variables]


def floating(x: Operand) -> TensorVariable:
    """`x` in a float dtype."""
    return promoted(x, use="floating")[0]


def keeping_weakness(function: Callable[[TensorVariable], TensorVariable]) -> Callable[[Operand], TensorVariable]:
    """Lets a function of one float tensor take any operand, and keeps its own constants from fixing a weak dtype."""

    @wraps(function)
    def wrapper(x: Operand) -> TensorVariable:
        tensor = floating(x)
        return weak_like(function(tensor), tensor)

    return wrapper


def weak_like(result: TensorVariable, source: TensorVariable) -> TensorVariable:
    """`result`, a new node, made weak unless it has the dtype of a `source` that is not weak."""
    if result is not source and (source.weak or source.dtype != result.dtype):
        result.weak = True
    return result


def as_size(x: Operand) -> TensorVariable:
    """An integer scalar as the int64 that primitives take for sizes, starts and steps."""
    if isinstance(x, int | np.integer):
        return TensorConstant(np.array(x, "int64"))
    x = as_tensor_variable(x)
    if x.ndim or is_float(x.dtype):
        raise TypeError(located(f"a size or index must be an integer scalar, but {x} has type {x.type}"))
    return x if x.dtype == "int64" else cast(x, "int64")
