"""What every tensor function does to its arguments first: make variables of them, align them, read axes and shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.convert import numbers
from ...runtime.values.origin import located
from .. import tensor as T
from ..graph import Pattern, postorder
from ..primitives import Broadcast, Cast, Concatenate, Elementwise, Extent, Iota, Shuffle, TensorConstant
from ..promotion import Promotion, Use, promote
from ..types import KINDS, dtype_name
from ..variable import TensorVariable

__all__ = [
    "NotScalarConstantError", "as_tensor", "as_tensor_variable", "asarray", "astype", "cast", "constant", "extents",
    "get_scalar_constant_value", "get_vector_length",
]  # fmt: skip

Operand: TypeAlias = Any  # a variable, an array, a number, or a list of them
Axes: TypeAlias = int | Sequence[int] | None

_SIGNED = [(f"int{bits}", 2 ** (bits - 1)) for bits in (8, 16, 32, 64)]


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

    With no `dtype`, a Python number is int64 or `floatX` by itself, and gives way to the tensors that it meets.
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
    if _is_number(x) and KINDS[variable.dtype] == "f":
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


def as_tensor_variable(x: Operand, name: str | None = None, ndim: int | None = None) -> TensorVariable:
    """`x` if it is a variable, the stack of a list that holds variables, or else a constant."""
    variable = x
    if not isinstance(variable, TensorVariable):
        variable = T.stack(x) if _holds_variables(x) else _operand(x, name)
    if ndim is not None and ndim < variable.ndim:
        return Shuffle(tuple(range(variable.ndim - ndim, variable.ndim)))(variable)
    return variable if ndim is None else padded(variable, ndim)


as_tensor = asarray = as_tensor_variable


def cast(x: Operand, dtype: Any) -> TensorVariable:
    """`x` in another dtype. To an integer type, floats truncate and saturate, and NaN gives 0."""
    variable, name = as_tensor_variable(x), dtype_name(dtype)
    exact = getattr(variable, "exact", None)
    if isinstance(exact, float) and (variable.weak or variable.dtype != name):
        with np.errstate(over="ignore"):
            variable = constant(exact, variable.name, dtype=name if KINDS[name] == "f" else "float64")
    # The dtype has now been chosen, so it must no longer give way to a narrower one.
    gives_way = variable.weak and (name == "float64" or exact is not None)
    return variable if variable.dtype == name and not gives_way else Cast(name)(variable)


astype = cast


def extents(x: TensorVariable) -> list[TensorVariable]:
    """The length of each axis, as int64 scalars."""
    return [Extent(axis)(x) for axis in range(x.ndim)]


def get_scalar_constant_value(x: Operand) -> Any:
    """The value of a scalar that is plain without any call. Raises NotScalarConstantError otherwise."""
    x = as_tensor_variable(x)
    if (value := literal(x) if x.known_value is None else x.known_value) is None:
        raise NotScalarConstantError(located(f"{x} is not a constant scalar"))
    return np.array(value, x.dtype)


class NotScalarConstantError(ValueError):
    """A value that only a call can tell."""


def get_vector_length(x: Operand) -> int:
    """The length of a vector, if it is plain without any call."""
    tensor = as_tensor_variable(x)
    if tensor.ndim != 1 or (length := tensor.type.extents[0]) is None:
        raise ValueError(located(f"{tensor} is not a vector of known length"))
    return length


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


def uniform_value(x: TensorVariable) -> float | None:
    """The constant number that `x` holds throughout, as zeros and ones do."""
    return literal(x.inputs[0] if isinstance(x.op, Broadcast) else x)


def padded(x: TensorVariable, rank: int) -> TensorVariable:
    """`x` with leading axes that broadcast, up to `rank`."""
    if x.ndim > rank:
        raise TypeError(located(f"{x} has {x.ndim} dimensions, where at most {rank} fit"))
    return x if x.ndim == rank else Shuffle((None,) * (rank - x.ndim) + tuple(range(x.ndim)))(x)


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
    """`result`, a new node, made weak unless it has its dtype from a `source` whose dtype was chosen."""
    if result is not source and (source.weak or source.dtype != result.dtype):
        result.weak = True
    return result


def axis_index(axis: Any, rank: int) -> int:
    """An axis, counted from the front."""
    try:
        index = operator.index(get_scalar_constant_value(axis) if isinstance(axis, TensorVariable) else axis)
    except TypeError:
        raise TypeError(located(f"an axis must be one integer here, not {axis!r}")) from None
    if not -rank <= index < rank:
        raise ValueError(located(f"axis {index} is out of range for {rank} dimensions"))
    return index % rank


def axis_indices(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or all for None, counted from the front and in the order given."""
    if axes is None:
        return tuple(range(rank))
    several = isinstance(axes, Sequence) or getattr(axes, "ndim", None)
    indices = tuple(axis_index(axis, rank) for axis in (axes if several else [axes]))
    if len(set(indices)) != len(indices):
        raise ValueError(located(f"the axes {axes} hold a repeat"))
    return indices


def as_size(x: Operand) -> TensorVariable:
    """An integer scalar as the int64 that primitives take for lengths, starts and steps."""
    if isinstance(x, int | np.integer):
        return TensorConstant(np.array(x, "int64"))
    x = as_tensor_variable(x)
    if x.ndim or KINDS[x.dtype] == "f":
        raise TypeError(located(f"a length or position must be an integer scalar, but {x} is of {x.type}"))
    return x if x.dtype == "int64" else cast(x, "int64")


def checked_size(x: Operand) -> TensorVariable:
    """`as_size` of a number that must not be negative. Within `demanding`, the error says why."""
    return Extent(0)(Iota()(as_size(x)))


def as_shape(shape: Operand, rank: int | None = None) -> list[TensorVariable]:
    """The sizes in an integer, a list of integers or a vector. A vector of unknown length needs `rank`."""
    if isinstance(shape, TensorConstant):
        shape = shape.data
    if isinstance(shape, TensorVariable) and shape.ndim:
        if (entries := stacked_scalars(shape)) is not None:
            shape = entries
        elif shape.type.extents[0] is None:
            if rank is None:
                raise ValueError(located(f"the length of the shape {shape} is unknown; give ndim, or a list of sizes"))
            shape = shape.reshape((rank,))
    sizes = [
        as_size(size) for size in (shape if isinstance(shape, Sequence) or getattr(shape, "ndim", None) else [shape])
    ]
    if rank is not None and len(sizes) != rank:
        raise ValueError(located(f"a shape of {len(sizes)} sizes cannot have ndim={rank}"))
    return sizes


def stacked_scalars(x: TensorVariable) -> list[TensorVariable] | None:
    """The scalars of which a vector, such as a shape, is the stack."""
    if isinstance(x.op, Concatenate) and all(
        part.op == Shuffle((None,)) and not part.inputs[0].ndim for part in x.inputs
    ):
        return [part.inputs[0] for part in x.inputs]
    return None


def pattern_of(sizes: Sequence[TensorVariable]) -> Pattern:
    """An axis broadcasts if its length is plainly 1."""
    return tuple(size.known_value == 1 for size in sizes)


def product(sizes: Sequence[TensorVariable]) -> TensorVariable:
    """The number of elements in a shape."""
    return T.mul(*sizes) if sizes else as_size(1)


_KEEP_SIGN = {Elementwise(name) for name in ("add", "mul", "floordiv", "maximum", "minimum")} | {Cast("int64")}


def never_negative(size: TensorVariable) -> bool:
    """Whether a size is made of extents and constants in a way that cannot give a negative number."""
    terms = postorder([size], lambda node: node.inputs if node.op in _KEEP_SIGN else ())
    return all(
        node.op in _KEEP_SIGN or isinstance(node.op, Extent) or (node.known_value is not None and node.known_value >= 0)
        for node in terms
    )


def span(start: TensorVariable, stop: TensorVariable, step: TensorVariable) -> TensorVariable:
    """The length of `range(start, stop, step)`. A step that turns out to be 0 gives -1, which no axis accepts."""
    if (known := literal(step)) == 0:
        raise ValueError(located("a step cannot be zero"))
    if known == 1:
        distance = stop if literal(start) == 0 else stop - start
        return distance if never_negative(distance) else T.maximum(distance, 0)
    length = T.maximum(-((start - stop) // step), 0)
    return length if known else T.switch(T.eq(step, 0), -1, length)
