"""Linear quantisation to 8, 16 or 32 bits. Integer products are summed exactly, in int32."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ....dsl import tensor as T
from ....dsl.tensor.operands import axis_index
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import itemsize_of
from ..context import Context, Quantized, Rule
from ..dtypes import dtype_of
from . import convolution, products
from .broadcasting import per_channel
from .integers import centred, centred_matmul, unless_zero


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of `x`, for each entry of an axis, or for each block along it."""
    if block_size:
        axis = axis_index(axis, x.ndim)
        return T.take(parameter, T.arange(T.extents(x)[axis]) // block_size, axis)
    if all(parameter.broadcastable):
        return T.squeeze(parameter)
    return per_channel(parameter, x.ndim, axis) if parameter.ndim == 1 else parameter


def _zero(x: Tensor, zero_point: Tensor | None, axis: int, block_size: int = 0) -> Tensor | None:
    return None if (given := unless_zero(zero_point)) is None else _spread(given, x, axis, block_size)


def _centred(x: Tensor, zero_point: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    return centred(x, _zero(x, zero_point, axis, block_size))


def _saturated(x: Tensor, zero_point: Tensor) -> Tensor:
    """A cast from a float saturates."""
    return T.cast(T.rint(x) + T.cast(zero_point, x.dtype), zero_point.dtype)


def quantize_linear(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Tensor:
    zero: Tensor
    if zero_point is None:
        zero = T.constant(np.zeros((), dtype_of(output_dtype) if output_dtype else "uint8"))
    else:
        zero = _spread(zero_point, x, axis, block_size)
    return _saturated(T.cast(x, "float32") / T.cast(_spread(scale, x, axis, block_size), "float32"), zero)


def dequantize_linear(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = T.cast(_centred(x, zero_point, axis, block_size), scale.dtype) * _spread(scale, x, axis, block_size)
    y = T.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)
    if itemsize_of(x.dtype) == 1 and y.dtype == scale.dtype == "float32" and not block_size and scale.ndim < 2:
        along = None if all(scale.broadcastable) else axis_index(axis, x.ndim)
        zero = unless_zero(zero_point)
        context.dequantized[y] = Quantized(x, T.squeeze(scale), None if zero is None else T.squeeze(zero), along)
    return y


def dynamic_quantize_linear(context: Context, x: Tensor) -> tuple[Tensor, ...]:
    low, high = T.minimum(T.min(x), 0), T.maximum(T.max(x), 0)
    scale = T.switch(T.eq(low, high), 1, (high - low) / 255)
    zero_point = T.cast(T.rint(-low / scale), "uint8")
    return _saturated(x / scale, zero_point), scale, zero_point


def matmul_integer(
    context: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if a.ndim > 1 and b.ndim == 2:
        return centred_matmul(a, _zero(a, a_zero, -2), b, _zero(b, b_zero, -1))
    return products.matmul(context, _centred(a, a_zero, -2), _centred(b, b_zero, -1))


def qlinear_matmul(
    context: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    *result: Tensor,
) -> Tensor:
    (scale, zero_point), total = result, matmul_integer(context, a, b, a_zero, b_zero)
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(scale, total, -2)
    return _saturated(T.cast(total, "float32") * factor, _spread(zero_point, total, -2))


def conv_integer(
    context: Context,
    x: Tensor,
    filters: Tensor,
    x_zero: Tensor | None = None,
    filters_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return convolution.conv(context, _centred(x, x_zero, 1), _centred(filters, filters_zero, 0), **attributes)


def qlinear_conv(
    context: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    filters: Tensor,
    filters_scale: Tensor,
    filters_zero: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    total = conv_integer(context, x, filters, x_zero, filters_zero, bias=bias, **attributes)
    factor = _spread(x_scale, x, 1) * _spread(filters_scale, total, 1) / _spread(scale, total, 1)
    return _saturated(T.cast(total, "float32") * factor, _spread(zero_point, total, 1))


RULES: dict[str, Rule] = {
    "ConvInteger": conv_integer,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "MatMulInteger": matmul_integer,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "QuantizeLinear": quantize_linear,
}
