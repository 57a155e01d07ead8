"""Convolution, its transpose, and the folding of columns into images."""

from __future__ import annotations

import math

from ....dsl import tensor as T
from ....dsl.primitives import Unslice
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from .broadcasting import per_channel
from .integers import centred, fits_int32, quantized_source
from .shaping import padded, reshaped
from .windows import AutoPad, Steps, auto_padded, fixed_padding, given_windows


def conv(
    context: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Steps = None,
    group: int = 1,
    kernel_shape: Steps = None,
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    sizes, scale = context.sizes, None
    windows = given_windows(sizes.shape(filters)[2:], strides, dilations, pads)
    if weights := quantized_source(context, filters, 0):
        scale = weights.scale
        if (image := quantized_source(context, x)) and fits_int32(context, filters, 0):
            x, scale = centred(image.values, image.zero_point), scale * image.scale
        filters = centred(weights.values, _along(weights.zero_point, filters.ndim, 0), x.dtype)
    windows = auto_padded(sizes, windows, sizes.shape(x)[2:], auto_pad)
    if (padding := fixed_padding(windows)) is None:
        x = padded(sizes, x, [(each.before, each.after) for each in windows])
    y = T.nnet.convolve(x, filters, strides or 1, padding or "valid", dilations or 1, group, flip=False)
    y = y if scale is None else T.cast(y, "float32") * _along(scale, y.ndim, 1)
    return y if bias is None else y + per_channel(bias, y.ndim)


def _along(parameter: Tensor | None, rank: int, axis: int) -> Tensor | None:
    """A scale or a zero point that broadcasts against a tensor."""
    return None if parameter is None else per_channel(parameter, rank, axis) if parameter.ndim else parameter


def conv_transpose(
    context: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Steps = None,
    group: int = 1,
    kernel_shape: Steps = None,
    output_padding: Steps = None,
    output_shape: Steps = None,
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    sizes, rank = context.sizes, x.ndim - 2
    windows, extras = given_windows(sizes.shape(filters)[2:], strides, dilations, pads), output_padding or [0] * rank
    outputs = []
    for axis, (each, size, extra) in enumerate(zip(windows, sizes.shape(x)[2:], extras, strict=True)):
        whole = (size - 1) * each.stride + each.span + extra
        if output_shape or auto_pad.startswith("SAME"):
            total = whole - (output_shape[axis - rank] if output_shape else size * each.stride)
            # An output that is larger than the windows reach gains zeros at its end.
            cut = each.with_padding(sizes, sizes.apply("maximum", total, 0), auto_pad)
            windows[axis] = cut._replace(after=total - cut.before)
        outputs.append(whole - windows[axis].before - windows[axis].after)
    options = {"stride": strides or 1, "dilation": dilations or 1, "groups": group, "flip": False}
    padding = fixed_padding(windows)
    if padding and all(extra < each.stride for extra, each in zip(extras, windows, strict=True)):
        y = T.nnet.convolve_transpose(x, filters, sizes.scalars(outputs), padding=padding, **options)  # type: ignore[arg-type]
    else:
        widths = [(-each.before, extra - each.after) for each, extra in zip(windows, extras, strict=True)]
        y = padded(sizes, T.nnet.convolve_transpose(x, filters, **options), widths)  # type: ignore[arg-type]
    return y if bias is None else y + per_channel(bias, y.ndim)


def col2im(
    context: Context,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Steps = None,
    pads: Steps = None,
    strides: Steps = None,
) -> Tensor:
    sizes = context.sizes
    kernel, (batch, rows, _) = sizes.integers(block_shape), sizes.shape(x)
    windows = given_windows(kernel, strides, dilations, pads)
    wholes = [each.before + size + each.after for each, size in zip(windows, sizes.values(image_shape), strict=True)]
    counts = [
        sizes.apply("floordiv", whole - each.span, each.stride) + 1 for each, whole in zip(windows, wholes, strict=True)
    ]
    y = reshaped(sizes, x, (batch, sizes.quotient([rows], [math.prod(kernel)]), *kernel, *counts))
    y = T.transpose(y, [0, 1, *(2 + axis + side for axis in range(len(kernel)) for side in (0, len(kernel)))])
    for axis, (each, whole) in enumerate(zip(windows, wholes, strict=True), 2):
        y = Unslice(axis, 2, False)(y, *sizes.scalars([0, each.dilation, each.stride, whole]))
    return padded(sizes, y, [(-each.before, -each.after) for each in windows])


RULES: dict[str, Rule] = {"Col2Im": col2im, "Conv": conv, "ConvTranspose": conv_transpose}
