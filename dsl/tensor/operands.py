"""What every tensor function does to its arguments first: make variables of them, align them, read axes and shapes.

The builders that the primitives need too are defined beside them, and the tensor library takes them from here.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...runtime.values.origin import located
from ..graph import postorder
from ..primitives import Broadcast, Cast, Concatenate, Elementwise, Extent, Iota, Shuffle, TensorConstant
from ..primitives.coercion import Operand as Operand
from ..primitives.coercion import aligned as aligned
from ..primitives.coercion import as_size as as_size
from ..primitives.coercion import as_tensor_variable, cast, constant
from ..primitives.coercion import converted as converted
from ..primitives.coercion import floating as floating
from ..primitives.coercion import keeping_weakness as keeping_weakness
from ..primitives.coercion import literal as literal
from ..primitives.coercion import promoted as promoted
from ..primitives.coercion import weak_like as weak_like
from ..primitives.elementwise import apply, eq, switch
from ..primitives.sources import extents
from ..primitives.views import padded as padded
from ..primitives.views import pattern_of as pattern_of
from ..variable import TensorVariable

__all__ = [
    "NotScalarConstantError", "as_tensor", "as_tensor_variable", "asarray", "astype", "cast", "constant", "extents",
    "get_scalar_constant_value", "get_vector_length",
]  # fmt: skip

type Axes = int | Sequence[int] | None

as_tensor = asarray = as_tensor_variable
astype = cast


def get_scalar_constant_value(x: Operand) -> Any:
    """The value of a scalar that is known when the graph is built. Raises NotScalarConstantError otherwise."""
    x = as_tensor_variable(x)
    if (value := literal(x) if x.known_value is None else x.known_value) is None:
        raise NotScalarConstantError(located(f"{x} is not a constant scalar"))
    return np.array(value, x.dtype)


class NotScalarConstantError(ValueError):
    """A value that is not known until a call."""


def get_vector_length(x: Operand) -> int:
    """The length of a vector, if it is known when the graph is built."""
    tensor = as_tensor_variable(x)
    if tensor.ndim != 1 or (length := tensor.type.extents[0]) is None:
        raise ValueError(located(f"{tensor} is not a vector of known length"))
    return length


def uniform_value(x: TensorVariable) -> float | None:
    """The constant number that `x` holds throughout, as zeros and ones do."""
    return literal(x.inputs[0] if isinstance(x.op, Broadcast) else x)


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
        raise ValueError(located(f"the axes {axes} name one axis twice"))
    return indices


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


def product(sizes: Sequence[TensorVariable]) -> TensorVariable:
    """The number of elements in a shape."""
    return reduce(operator.mul, sizes) if sizes else as_size(1)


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
        return distance if never_negative(distance) else apply("maximum", distance, 0)
    length = apply("maximum", -((start - stop) // step), 0)
    return length if known else switch(eq(step, 0), -1, length)
