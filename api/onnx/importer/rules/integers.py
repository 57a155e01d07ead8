"""Products of quantised tensors, with operands that the compiler reads as 8-bit or 16-bit integers."""

from __future__ import annotations

from ....dsl import tensor as T
from ....dsl.primitives import Broadcast, TensorConstant
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import itemsize_of
from ..context import Context, Quantized

LONGEST_SUM = (2**31 - 1) // 255**2  # terms; a longer one could overflow int32


def quantized_source(context: Context, x: Tensor, axis: int | None = None) -> Quantized | None:
    """What `x` was dequantised from, if that has one scale in all, or one for each entry of `axis`."""
    if isinstance(x.op, Broadcast) and context.sizes.shape(x) == context.sizes.shape(x.inputs[0]):
        x = x.inputs[0]
    found = context.dequantized.get(x)
    return found if found and found.axis in (None, axis) else None


def unless_zero(zero_point: Tensor | None) -> Tensor | None:
    return None if isinstance(zero_point, TensorConstant) and not zero_point.data.any() else zero_point


def centred(x: Tensor, zero_point: Tensor | None, dtype: str = "int32") -> Tensor:
    """`x - zero_point` in `dtype`, by way of the narrowest integers that hold it."""
    if zero_point is None:
        return T.cast(x, dtype)
    between = "int16" if itemsize_of(x.dtype) == 1 else "int32"
    return T.cast(T.cast(x, between) - T.cast(zero_point, between), dtype)


def centred_matmul(a: Tensor, a_zero: Tensor | None, matrix: Tensor, zero: Tensor | None) -> Tensor:
    """`(a - a_zero) @ (matrix - zero)` in int32. The zero points stay outside the sum, which then multiplies bytes."""

    def total(x: Tensor, axis: int) -> Tensor:
        return T.sum(x, axis, dtype="int32", acc_dtype="int32", keepdims=True)

    result = T.matmul(T.cast(a, "int32"), T.cast(matrix, "int32"))
    if a_zero is not None:
        result -= T.cast(a_zero, "int32") * total(centred(matrix, zero), 0)
    return result if zero is None else result - T.cast(zero, "int32") * total(a, -1)


def fits_int32(context: Context, weights: Tensor, channel_axis: int) -> bool:
    """Whether no sum over one output channel's weights can overflow."""
    terms = 1
    for axis, size in enumerate(context.sizes.shape(weights)):
        terms *= 1 if axis == channel_axis else size if isinstance(size, int) else LONGEST_SUM + 1
    return terms <= LONGEST_SUM
