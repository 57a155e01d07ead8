"""Pooling. ONNX's windows may be dilated, padded unevenly, or reach past the image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from ....codegen.ir.index import Size
from ....dsl import tensor as T
from ....dsl.primitives import Pool
from ....dsl.primitives.windows import windows as window_view
from ....dsl.tensor.arithmetic import root
from ....dsl.tensor.convolution import window_count
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported
from .reductions import extreme_value
from .shaping import padded, reshaped
from .windows import AutoPad, Steps, auto_padded, given_windows


class _Pooling:
    """The windows over the spatial dimensions of `x`. Its methods take any tensor whose last axes are like those."""

    def __init__(
        self,
        context: Context,
        x: Tensor,
        kernel: Sequence[int],
        strides: Steps,
        dilations: Steps,
        pads: Steps,
        auto_pad: str,
        ceil_mode: int,
    ) -> None:
        self.sizes, self.kernel, self.image = context.sizes, tuple(kernel), context.sizes.shape(x)[2:]
        self.windows = auto_padded(self.sizes, given_windows(kernel, strides, dilations, pads), self.image, auto_pad)
        self.rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
        self.counts: list[Tensor] = []
        self.borders: list[tuple[Size, Size]] = []
        for each, size in zip(self.windows, self.image, strict=True):
            after = each.after + (each.stride - 1) * self.rounds_up
            length, span, last = self.sizes.scalars([each.before + size + after, each.span, each.before + size - 1])
            count = window_count(length, span, each.stride, "pool")
            # Rounding up must not add a window that starts beyond the image.
            self.counts.append(T.minimum(count, last // each.stride + 1) if self.rounds_up else count)
            self.borders.append((each.before, after))

    def view(self, x: Tensor, fill: Tensor | float = 0) -> Tensor:
        """Each window's elements, along a new last axis."""
        rank, x = x.ndim, padded(self.sizes, x, self.borders, value=fill)
        for axis, (each, count, kernel) in enumerate(zip(self.windows, self.counts, self.kernel, strict=True)):
            axis += rank - len(self.kernel)
            x = T.moveaxis(window_view(x, axis, 0, (each.stride, each.dilation), (count, kernel)), axis + 1, -1)
        return T.flatten(x, rank + 1)

    def reduce(self, kind: str, x: Tensor, fill: Tensor | float = 0) -> Tensor:
        if any(each.dilation > 1 for each in self.windows):
            return T.max(self.view(x, fill), -1) if kind == "max" else T.sum(self.view(x), -1)
        strides = tuple(each.stride for each in self.windows)
        return Pool(kind, self.kernel, strides)(padded(self.sizes, x, self.borders, value=fill), *self.counts)

    def divisor(self, includes_padding: bool) -> Tensor | int:
        """How many elements each window averages."""
        if not self.rounds_up and (includes_padding or all(pair == (0, 0) for pair in self.borders)):
            return math.prod(self.kernel)
        factors = []
        for axis, (each, size) in enumerate(zip(self.windows, self.image, strict=True)):
            ends = (0, each.before + size + each.after) if includes_padding else (each.before, each.before + size)
            low, high = self.sizes.scalars(ends)
            places = T.arange(self.counts[axis])[:, None] * each.stride + T.arange(self.kernel[axis]) * each.dilation
            factors.append(T.shape_padright(T.sum((places >= low) & (places < high), 1), len(self.kernel) - 1 - axis))
        return T.mul(*factors)


def max_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Steps = None,
    pads: Steps = None,
    storage_order: Literal[0, 1] = 0,
    strides: Steps = None,
) -> tuple[Tensor, ...]:
    pooling = _Pooling(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    lowest = extreme_value(x.dtype, is_lowest=True)
    maxima = pooling.reduce("max", x, lowest)
    if not context.wants(1):
        return (maxima,)
    shape, order = context.sizes.shape(x), [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    count = context.sizes.scalar(math.prod(shape))
    places = T.transpose(reshaped(context.sizes, T.arange(count), [shape[axis] for axis in order]), order)
    values, places = pooling.view(x, lowest), pooling.view(places, -1)
    is_maximum = (T.eq(values, T.expand_dims(maxima, -1)) | T.neq(values, values)) & (places >= 0)
    return maxima, T.take_along_axis(places, T.argmax(is_maximum, -1, keepdims=True))[..., 0]


def average_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Steps = None,
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    pooling = _Pooling(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if pooling.rounds_up and count_include_pad and max(dilations or [1]) > 1:
        raise Unsupported("ONNX's tests and ONNX Runtime disagree on dilations with ceil_mode and count_include_pad")
    return T.true_div(pooling.reduce("sum", x), T.cast(pooling.divisor(bool(count_include_pad)), x.dtype))


def lp_pool(
    context: Context,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Steps = None,
    p: int = 2,
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    pooling = _Pooling(context, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return root(pooling.reduce("sum", abs(x) ** p), 1 / p)


def max_unpool(
    context: Context,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    sizes, windows = context.sizes, given_windows(kernel_shape, strides, None, pads)
    batch, channels, *counts = sizes.shape(x)
    image = [
        (n - 1) * each.stride + each.span - each.before - each.after for each, n in zip(windows, counts, strict=True)
    ]
    shape = [batch, channels, *image] if output_shape is None else sizes.values(output_shape)
    flat = T.zeros([sizes.scalar(math.prod(shape))], x.dtype)
    return reshaped(sizes, T.set_subtensor(flat[indices], x), shape)


RULES: dict[str, Rule] = {
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda context, x: T.mean(x, range(2, x.ndim), keepdims=True),
    "GlobalLpPool": lambda context, x, p=2: T.norm(x, p, range(2, x.ndim), keepdims=True),
    "GlobalMaxPool": lambda context, x: T.max(x, range(2, x.ndim), keepdims=True),
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
}
