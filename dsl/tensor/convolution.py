"""Convolution along any number of axes.

Images are (batch, channels, *places) and filters are (filters, channels of a group, *taps). Padding is "valid" (none),
"half" or "same" (half the filter's length), "full" (all but one tap), a number of zeros for both sides of every axis,
or for each axis such a number or a pair (before, after).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..origin import demanding, located
from ..primitives import Convolution, Extent
from ..variable import TensorVariable
from .operands import Operand, as_shape, as_size, as_tensor_variable, checked_size, extents, promoted
from .shaping import specify_shape

__all__ = [
    "conv1d", "conv2d", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights", "conv2d_transpose", "conv3d", "convolve",
    "convolve_filters", "convolve_transpose", "separable_conv2d",
]  # fmt: skip

Steps = int | Sequence[int]


def per_axis(value: Any, count: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `count` axes, from one for all or from a list."""
    values = list(value) if np.iterable(value) else [value] * count
    if len(values) != count or not all(isinstance(each, int | np.integer) and each >= least for each in values):
        raise ValueError(located(f"{name} must be an integer of at least {least}, or {count} of them, not {value!r}"))
    return tuple(map(int, values))


def window_count(length: TensorVariable, window: Operand, stride: int, subject: str) -> TensorVariable:
    """How many windows fit in `length`. That none does is an error."""
    with demanding(f"the {subject} must not be larger than the padded image"):
        slack = checked_size(length - window)
    count: TensorVariable = (slack if stride == 1 else slack // stride) + 1
    return count


class _Geometry:
    """The checked options of a convolution of tensors of `rank` dimensions."""

    def __init__(self, rank: int, stride: Steps, padding: Any, dilation: Steps, groups: int, flip: bool) -> None:
        if rank < 3:
            raise TypeError(located(f"a convolution takes a batch, channels and places, but got {rank} dimensions"))
        self.strides, self.dilations = (
            per_axis(stride, rank - 2, "a stride"),
            per_axis(dilation, rank - 2, "a dilation"),
        )
        (self.groups,), self.flip = per_axis(groups, 1, "the number of groups"), bool(flip)
        paddings = [padding] * (rank - 2) if isinstance(padding, str) or not np.iterable(padding) else list(padding)
        if len(paddings) != rank - 2:
            raise ValueError(located(f"the padding {padding} does not fit {rank - 2} axes"))
        self.paddings = [self._padding(each) for each in paddings]

    @staticmethod
    def _padding(padding: Any) -> str | tuple[int, ...]:
        if not isinstance(padding, str):
            return per_axis(padding, 2, "padding", least=0)
        if padding not in ("valid", "half", "same", "full"):
            raise ValueError(located(f"padding is 'valid', 'half', 'same', 'full' or numbers, not {padding!r}"))
        return (0, 0) if padding == "valid" else padding

    def span(self, axis: int, taps: TensorVariable) -> TensorVariable:
        return taps if self.dilations[axis] == 1 else as_size((taps - 1) * self.dilations[axis] + 1)

    def borders(self, axis: int, taps: TensorVariable) -> list[TensorVariable]:
        if isinstance(padding := self.paddings[axis], str):
            return [self.span(axis, taps) - 1 if padding == "full" else self.span(axis, taps) // 2] * 2
        return [as_size(width) for width in padding]

    def sizes(self, image: Sequence[TensorVariable], filters: Sequence[TensorVariable]) -> list[TensorVariable]:
        """What `Convolution` takes after its tensors, for these spatial lengths."""
        sizes = []
        for axis, (length, taps) in enumerate(zip(image, filters, strict=True)):
            with demanding("a filter must have at least one tap"):
                taps = checked_size(taps - 1) + 1
            before, after = self.borders(axis, taps)
            count = window_count(before + length + after, self.span(axis, taps), self.strides[axis], "filter")
            sizes += [before, length, taps, count]
        return sizes

    def grouped(self, x: TensorVariable, axis: int, subject: str) -> TensorVariable:
        if self.groups == 1:
            return x
        with demanding(f"the {subject} must divide evenly into {self.groups} groups"):
            return _with_lengths(x, axis, [Extent(axis)(x) // self.groups * self.groups])

    def op(self, result: str) -> Convolution:
        pads = any(padding != (0, 0) for padding in self.paddings)
        return Convolution(result, self.strides, self.dilations, self.groups, self.flip, pads)


def _with_lengths(x: TensorVariable, first: int, lengths: Sequence[TensorVariable]) -> TensorVariable:
    return specify_shape(x, [None] * first + list(lengths) + [None] * (x.ndim - first - len(lengths)))


def _operands(a: Operand, b: Operand, rank: int | None = None) -> list[TensorVariable]:
    a, b = promoted(a, b)
    if a.ndim != b.ndim or rank not in (None, a.ndim):
        wanted = "equally many" if rank is None else rank
        raise TypeError(located(f"this convolution takes tensors of {wanted} dimensions, not {a.ndim} and {b.ndim}"))
    return [a, b]


def convolve(
    input: Operand,
    filters: Operand,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """The convolution of each image with each filter, or with `flip=False` their correlation."""
    image, filters = _operands(input, filters)
    geometry = _Geometry(image.ndim, stride, padding, dilation, groups, flip)
    with demanding("the image must have as many channels as the filters take"):
        image = _with_lengths(image, 1, [Extent(1)(filters) * geometry.groups])
    sizes = geometry.sizes(extents(image)[2:], extents(filters)[2:])
    return geometry.op("output")(image, geometry.grouped(filters, 0, "filters"), *sizes)


def convolve_transpose(
    input: Operand,
    filters: Operand,
    output_size: Operand = None,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """The gradient of `convolve` for its image, where `input` stands in the place of its result.

    So `filters` is (channels of `input`, result channels of a group, *taps). A stride maps several image sizes to one
    result; `output_size` gives the spatial lengths, each of which is the smallest that fits if it is None.
    """
    values, filters = _operands(input, filters)
    geometry = _Geometry(values.ndim, stride, padding, dilation, groups, flip)
    taps = extents(filters)[2:]
    lengths = _spatial([None] * len(taps) if output_size is None else output_size, len(taps))
    for axis, count in enumerate(extents(values)[2:]):
        if lengths[axis] is None:
            before, after = geometry.borders(axis, taps[axis])
            lengths[axis] = (count - 1) * geometry.strides[axis] + geometry.span(axis, taps[axis]) - before - after
    sizes = geometry.sizes(as_shape(lengths), taps)
    with demanding("the input must have the shape that convolving the output with these filters gives"):
        values = _with_lengths(values, 1, [Extent(0)(filters), *sizes[3::4]])
    return geometry.op("image")(geometry.grouped(filters, 0, "input's channels"), values, *sizes)


def convolve_filters(
    input: Operand,
    output_grad: Operand,
    filter_size: Operand,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """The gradient of `convolve` for filters with the spatial lengths `filter_size`."""
    image, values = _operands(input, output_grad)
    geometry = _Geometry(image.ndim, stride, padding, dilation, groups, flip)
    sizes = geometry.sizes(extents(image)[2:], as_shape(filter_size, image.ndim - 2))
    with demanding("the gradient must have the shape of the convolution's result"):
        values = _with_lengths(values, 0, [Extent(0)(image), Extent(1)(values), *sizes[3::4]])
    return geometry.op("filters")(
        geometry.grouped(image, 1, "channels"), geometry.grouped(values, 1, "filters"), *sizes
    )


def _spatial(shape: Operand, count: int) -> list[Any]:
    """The last `count` entries of a shape, which may hold None."""
    if isinstance(shape, TensorVariable):
        return [shape[axis] for axis in range(-count, 0)]
    if len(shape) not in (count, count + 2):
        raise ValueError(located(f"the shape {shape} does not fit {count} spatial axes"))
    return list(shape[-count:])


def _theano_convolution(count: int) -> Any:
    def convolution(
        input: Operand,
        filters: Operand,
        input_shape: Any = None,
        filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Steps = 1,
        filter_flip: bool = True,
        image_shape: Any = None,
        filter_dilation: Steps = 1,
        num_groups: int = 1,
    ) -> TensorVariable:
        """`convolve` under Theano's keywords. The shape hints have no effect: the compiler sees the real shapes."""
        image, filters = _operands(input, filters, count + 2)
        return convolve(image, filters, subsample, border_mode, filter_dilation, num_groups, filter_flip)

    convolution.__name__ = f"conv{count}d"
    return convolution


conv1d, conv2d, conv3d = map(_theano_convolution, (1, 2, 3))


def conv2d_grad_wrt_inputs(
    output_grad: Operand,
    filters: Operand,
    input_shape: Operand,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """The gradient of `conv2d` for an image of `input_shape`."""
    values, filters = _operands(output_grad, filters, 4)
    options = subsample, border_mode, filter_dilation, num_groups, filter_flip
    return convolve_transpose(values, filters, input_shape, *options)


def conv2d_transpose(
    input: Operand,
    filters: Operand,
    output_shape: Operand,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """`convolve_transpose` of images, under Theano's keywords. `input_dilation` is the stride."""
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups
    return conv2d_grad_wrt_inputs(input, filters, output_shape, filter_shape, *options)


def conv2d_grad_wrt_weights(
    input: Operand,
    output_grad: Operand,
    filter_shape: Operand,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """The gradient of `conv2d` for filters of `filter_shape`."""
    image, values = _operands(input, output_grad, 4)
    options = subsample, border_mode, filter_dilation, num_groups, filter_flip
    return convolve_filters(image, values, _spatial(filter_shape, 2), *options)


def separable_conv2d(
    input: Operand,
    depthwise_filters: Operand,
    pointwise_filters: Operand,
    num_channels: int,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
) -> TensorVariable:
    """A convolution of each of the `num_channels` channels on its own, and then a 1 x 1 convolution across them."""
    image, filters = _operands(as_tensor_variable(input), depthwise_filters, 4)
    spread = convolve(image, filters, subsample, border_mode, filter_dilation, num_channels, filter_flip)
    return convolve(spread, pointwise_filters)
