"""Parts of type and shape rules that several primitives have in common."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.values.dtypes import kind_of
from ...runtime.values.origin import located
from ..graph import Array, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable


def common_dtype(op: Op, operands: Sequence[TensorVariable], kinds: str = "biuf") -> str:
    """The dtype that all the operands must have, which must be of one of NumPy's `kinds`."""
    dtype = operands[0].dtype
    if kind_of(dtype) not in kinds or any(operand.dtype != dtype for operand in operands):
        raise TypeError(located(f"{op.label} cannot take {' and '.join(operand.dtype for operand in operands)}"))
    return dtype


def widened(values: Array) -> Array:
    """References add float32 in float64, so that they are rounded once."""
    return values.astype("float64") if values.dtype == "float32" else values


def broadcast_pattern(operands: Sequence[TensorVariable]) -> Pattern:
    """The axes along which all the operands, of one rank, broadcast."""
    return tuple(map(all, zip(*[operand.broadcastable for operand in operands], strict=True)))


def broadcast_shape(sizes: Sizes, operands: Sequence[TensorVariable], subject: str) -> Shape:
    """The shape to which the operands broadcast. Only an axis that is declared to broadcast does."""
    shape = [None] * operands[0].ndim
    for operand in operands:
        for axis, (size, broadcasts) in enumerate(zip(sizes.shape(operand), operand.broadcastable, strict=True)):
            if broadcasts:
                continue
            if shape[axis] is None:
                shape[axis] = size
            else:
                reason = f"{subject} have sizes {{}} and {{}} on axis {axis}, which is not declared to broadcast"
                shape[axis] = sizes.same(shape[axis], size, reason)
    return tuple(1 if size is None else size for size in shape)


def declared(sizes: Sizes, shape: Sequence[object], pattern: Pattern) -> Shape:
    """`shape`, which must be 1 wherever `pattern` broadcasts."""
    return tuple(
        sizes.same(1, size, "an axis that broadcasts must have size {}, not {}") if broadcasts else size
        for size, broadcasts in zip(shape, pattern, strict=True)
    )
